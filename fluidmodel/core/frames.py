"""Frames and pictures as tensors: their types, ranges and checks."""

from collections.abc import Iterable, Iterator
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
