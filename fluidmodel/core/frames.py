"""Frames as tensors, and as streams of blocks that can be read again."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.video import Video

Array = Tensor | np.ndarray
Frames = Array | Video | Iterable[Array]

LUMA = (0.299, 0.587, 0.114)
UNKNOWN_FLOW = 1e9  # from here up, as in a .flo file
CACHE_BYTES = 192 * 2**20  # a stream this small is read once and kept
BLOCK_VALUES = 2**22  # pixel values that are turned to float at a time


def as_tensor(array: Any, name: str = "frames") -> Tensor:
    if isinstance(array, np.ndarray) and array.dtype.kind in "biuf":
        if min(array.strides, default=0) < 0 or not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        # DLPack shares a read-only array, such as a memory map, without a copy or a warning.
        return torch.from_dlpack(array)
    if not isinstance(array, Tensor) or array.is_complex():
        raise FluidModelError(f"{name} must be a real tensor or NumPy array, not {type(array).__name__}.")
    return array.detach()


def unit_scale(dtype: torch.dtype) -> float:
    """What turns pixel values of this type to 0..1."""
    return 1.0 if dtype.is_floating_point or dtype == torch.bool else 1 / torch.iinfo(dtype).max


def to_float(frames: Tensor) -> Tensor:
    return frames.float() if frames.is_floating_point() else frames.float().mul_(unit_scale(frames.dtype))


def quantised(frames: Tensor, dtype: torch.dtype) -> Tensor:
    most = torch.iinfo(dtype).max
    return frames if frames.dtype == dtype else (to_float(frames) * most).round_().clamp_(0, most).to(dtype)


def to_bytes(frames: Tensor) -> Tensor:
    return quantised(frames, torch.uint8)


def as_mask(mask: Any, name: str = "mask") -> Tensor:
    """True above half of the largest value, which may be 1 or 255. Compression leaves specks below that."""
    mask = as_tensor(mask, name)
    return mask if mask.dtype == torch.bool or mask.numel() == 0 else mask.float() > mask.float().max() / 2


def luma(pictures: Tensor) -> Tensor:
    """The brightness of (..., C, H, W) float pictures, as one channel."""
    if pictures.shape[-3] == 1:
        return pictures
    red, green, blue = pictures.split(1, -3)
    return (LUMA[0] * red).add_(green, alpha=LUMA[1]).add_(blue, alpha=LUMA[2])


def check_finite(values: Tensor, name: str = "The frames") -> None:
    if values.is_floating_point() and values.numel() and not all(bound.isfinite() for bound in values.aminmax()):
        raise FluidModelError(f"{name} hold NaN or infinite values. Replace them with finite ones.")


def check_range(picture: Tensor, dtype: torch.dtype) -> None:
    """Refuse grey levels of 0..255 in a type that means another range. `picture` has been through `to_float`."""
    if picture.max() > 4:  # noise may take floats somewhat past 1
        raise FluidModelError("Float frames must lie in 0..1, and these are far brighter. Divide them by 255.")
    if not dtype.is_floating_point and dtype.itemsize > 2 and picture.max() < 1e-4:
        raise FluidModelError(
            f"Integer frames span their type, so these {dtype} ones are black. Convert them to uint8."
        )


def check_pictures(shape: tuple[int, ...]) -> None:
    if len(shape) != 4 or shape[1] not in (1, 3):
        raise FluidModelError(
            f"Frames must have the shape (T, C, H, W) with C 1 or 3, not {tuple(shape)}. "
            "Use frames[:, None] for (T, H, W), and move a last colour axis to second place."
        )


def in_blocks(frames: Tensor) -> tuple[Tensor, ...]:
    """Views of consecutive frames, each small enough to turn to float."""
    return frames.split(max(1, BLOCK_VALUES // max(1, frames.shape[1:].numel())))


def as_pictures(pictures: Array, *, finite: bool = True) -> Tensor:
    """An image or a batch, checked, as (B, C, H, W) in its own type."""
    pictures = as_tensor(pictures, "The image")
    batch = pictures[None] if pictures.ndim == 3 else pictures
    if batch.ndim != 4 or batch.shape[1] not in (1, 3) or batch.numel() == 0:
        raise FluidModelError(
            "An image must have the shape (C, H, W) with C 1 or 3, or (B, C, H, W) for several, "
            f"not {tuple(pictures.shape)}. Use image[None] for (H, W), and move a last colour axis to the front."
        )
    if finite:
        check_finite(batch, "The pixels")
    return batch


def check_scale(pictures: Tensor) -> None:
    """By the mean, which strong noise does not move."""
    sample = to_float(pictures[..., :: 1 + pictures.shape[-2] // 64, :: 1 + pictures.shape[-1] // 64])
    if sample.any():
        check_range(sample.abs().mean(), pictures.dtype)


def video_blocks(frames: Frames) -> Iterator[Tensor]:
    frames = frames.frames if isinstance(frames, Video) else frames
    if isinstance(frames, str) or not isinstance(frames, Array | Iterable):
        raise FluidModelError(f"Cannot take frames from a {type(frames).__name__}. Give a tensor, or open_video(path).")
    first = None
    for block in map(as_tensor, [frames] if isinstance(frames, Array) else frames):
        check_pictures(block.shape)
        first = block if first is None else first
        if block.shape[1:] != first.shape[1:] or block.dtype != first.dtype:
            raise FluidModelError("The blocks differ in size or type. A video has one frame size.")
        yield from in_blocks(block) if len(block) else ()


def known_flow(flow: Tensor) -> Tensor:
    """(..., 2, H, W) as floats, NaN where either component is unknown."""
    return flow.float().where((flow.abs() < UNKNOWN_FLOW).all(-3, keepdim=True), torch.nan)


class Replay:
    """An iterable that calls `start` for each new pass."""

    def __init__(self, start: Callable[[], Iterator[Tensor]]) -> None:
        self.start = start

    def __iter__(self) -> Iterator[Tensor]:
        return self.start()


class FrameStream:
    """A tensor or a stream, checked and measured in one pass. Iterating gives blocks along the first axis."""

    def __init__(self, source: "Frames | FrameStream") -> None:
        if isinstance(source, Video):
            source = source.frames
        if isinstance(source, Tensor | np.ndarray):
            source = [source]
        if isinstance(source, Iterator | str) or not isinstance(source, Iterable):
            raise FluidModelError(
                f"Cannot take frames from a {type(source).__name__}. Give a tensor, or a stream of blocks that can be "
                "read more than once, such as a list or fluidmodel.open_video(path)."
            )
        lasting = isinstance(source, list | tuple)
        kept: list[Tensor] = []
        first, count, size = None, 0, 0
        for block in map(as_tensor, source):
            first = block if first is None else first
            if block.ndim < 2 or block.shape[1:] != first.shape[1:] or block.dtype != first.dtype:
                raise FluidModelError(
                    "Frames need two axes or more, and every block the same frame shape and type, but one is "
                    f"{tuple(block.shape)} {block.dtype} and the first {tuple(first.shape)} {first.dtype}."
                )
            check_finite(block)
            count, size = count + len(block), size + block.nbytes
            if lasting or size <= CACHE_BYTES:
                kept.append(block if lasting else block.clone())  # a reader may reuse its buffer
            else:
                kept.clear()
        if first is None or size == 0:
            raise FluidModelError("There are no frames. Give a longer clip.")
        self.shape = torch.Size((count, *first.shape[1:]))
        self.dtype, self.device, self.nbytes = first.dtype, first.device, size
        self.in_memory = bool(kept)
        self._source = kept or source

    @staticmethod
    def of(source: "Frames | FrameStream") -> "FrameStream":
        return source if isinstance(source, FrameStream) else FrameStream(source)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        count = 0
        for block in map(as_tensor, self._source):
            count += len(block)
            if count > len(self):
                break
            if len(block):
                yield block
        if count != len(self):
            raise FluidModelError("The stream gave another number of frames when read again. It must repeat itself.")

    def blocks(self) -> Iterator[Tensor]:
        """Blocks small enough to turn to float."""
        for block in self:
            yield from in_blocks(block)

    def between(self, start: int, stop: int) -> Iterator[Tensor]:
        position = 0
        for block in self:
            if position + len(block) > start:
                yield block[max(0, start - position) : stop - position]
            position += len(block)
            if position >= stop:
                return

    def part(self, start: int, stop: int) -> "FrameStream":
        """Frames `start` to `stop` as a stream of their own."""
        blocks = Replay(lambda: self.between(start, stop))
        return FrameStream(list(blocks) if self.in_memory else blocks)

    def read(
        self, start: int = 0, stop: int | None = None, convert: Callable[[Tensor], Tensor] = lambda block: block
    ) -> Tensor:
        """A new tensor of the frames from `start` to `stop`, converted block by block."""
        stop = len(self) if stop is None else min(stop, len(self))
        result, position = None, 0
        for whole in self.between(start, stop):
            for block in map(convert, in_blocks(whole)):
                result = block.new_empty(stop - start, *block.shape[1:]) if result is None else result
                result[position : position + len(block)] = block
                position += len(block)
        assert result is not None
        return result
