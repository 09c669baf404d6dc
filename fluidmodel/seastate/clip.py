"""Footage of any size and rate, read once into a bounded stack of grey pictures."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.frames import Frames, check_finite, check_scale, luma, to_bytes, video_blocks
from fluidmodel.core.limits import check_sea_length
from fluidmodel.core.memory import check_work
from fluidmodel.core.pyramids import pooled

LEAST_SIDE = 16
_LEAST_RATE = 3.7  # Hz. Frames are averaged down to about this, which still shows waves of 1 s.
_MOST_PIXELS, _MOST_BYTES = 2**19, 2**29
_FRAME_BYTES = 32  # a pixel of one frame as given. The rest of the work is on pictures of a bounded size.
_MOST_PAIRS, _PAIR_SECONDS = 16, 0.1
_BLOCK, _BLOCK_BYTES = 16, 2**25  # pictures to work on at once; and bytes to hold together


@dataclass(frozen=True)
class Clip:
    pictures: list[Tensor]  # each (H, W) uint8
    fps: float
    start: float  # the time of the first picture, which is a mean of frames
    size: tuple[int, int]  # (H, W) as given
    shrink: int
    pairs: dict[int, Tensor]  # by picture: (2, H, W) frames as given, a moment apart and not blurred by the averaging
    pair_seconds: float

    @property
    def seconds(self) -> float:
        return len(self.pictures) / self.fps

    def blocks(self) -> Iterator[Tensor]:
        return (torch.stack(self.pictures[start : start + _BLOCK]) for start in range(0, len(self.pictures), _BLOCK))

    def spaced(self, count: int, lag: int = 0) -> Tensor:
        """The numbers of at most `count` pictures, evenly spread, each with `lag` more after it."""
        return torch.linspace(0, len(self.pictures) - 1 - lag, min(count, len(self.pictures) - lag)).round().long()

    def small(self, numbers: Tensor, most_pixels: int) -> Tensor:
        """Those pictures as floats, pooled by `factor`."""
        factor = self.factor(most_pixels)
        return torch.cat(
            [pooled(torch.stack([self.pictures[n] for n in part.tolist()]), factor) for part in numbers.split(_BLOCK)]
        )

    def factor(self, most_pixels: int) -> int:
        return _factor(self.pictures[0].shape, most_pixels)

    def shrunk(self, factor: int) -> "Clip":
        """This clip is used up, so that the two are never in memory together."""
        _shrink(self.pictures, self.pairs, factor)
        return replace(self, shrink=self.shrink * factor)


def _factor(shape: tuple[int, ...], most_pixels: int) -> int:
    return max(1, min(math.ceil(math.sqrt(math.prod(shape) / most_pixels)), min(shape) // LEAST_SIDE))


def sea_blocks(frames: Frames) -> Iterator[Tensor]:
    """Checked, and in grey if the stream is quicker so."""
    for block in video_blocks(frames.brightness() if hasattr(frames, "brightness") else frames):
        if min(block.shape[2:]) < LEAST_SIDE:
            raise FluidModelError(
                f"The frames are {block.shape[3]} × {block.shape[2]}. A sea needs {LEAST_SIDE} pixels along each side."
            )
        check_finite(block)
        check_scale(block[:1])
        yield block


def _frames(frames: Frames, device: torch.device | None) -> Iterator[Tensor]:
    return (frame for block in sea_blocks(frames) for frame in to_bytes(block.to(device or block.device)))


def _bytes(pictures: Tensor, factor: int, count: int = 1) -> Tensor:
    return (pooled(pictures, factor) / count).round_().byte()


def _append(pictures: list[Tensor], picture: Tensor, spare: list[Tensor]) -> None:
    """Into a large block. Thousands of small ones, between passing temporaries, would double the heap."""
    if not spare or spare[-1].shape != picture.shape:
        spare[:] = picture.new_empty(min(4096, 1 + _BLOCK_BYTES // picture.numel()), *picture.shape)
    pictures.append(spare.pop().copy_(picture))


def _shrink(pictures: list[Tensor], pairs: dict[int, Tensor], factor: int) -> None:
    waiting, spare = pictures[::-1], list[Tensor]()
    pictures.clear()
    while waiting:
        _append(pictures, _bytes(waiting.pop()[None], factor)[0], spare)
    pairs.update({number: _bytes(pair, factor) for number, pair in pairs.items()})


def read_clip(
    frames: Frames, fps: float, device: torch.device | None, check: Callable[[tuple[int, int]], None]
) -> Clip:
    """`check` is given the frames' (H, W) before the rest is read."""
    averaged, gap = max(1, int(fps / _LEAST_RATE)), max(1, round(fps * _PAIR_SECONDS))
    pictures: list[Tensor] = []
    spare: list[Tensor] = []
    starts: dict[int, Tensor] = {}
    pairs: dict[int, Tensor] = {}
    shrink, every, size = 1, max(averaged, 2 * gap), (0, 0)
    for index, frame in enumerate(_frames(frames, device)):
        check_sea_length(index / fps)
        if index == 0:
            check_work("Measuring the sea", frame, _FRAME_BYTES)
            size = frame.shape[1], frame.shape[2]
            total = torch.zeros_like(frame, dtype=torch.int16 if averaged <= 128 else torch.int32)
            check(size)
            shrink = _factor(size, _MOST_PIXELS)
        if index - gap in starts:
            pairs[index - gap] = _bytes(luma(torch.stack([starts.pop(index - gap), frame]).float())[:, 0], shrink)
        if len(pairs) >= _MOST_PAIRS:
            every *= 2
            pairs = {start: pair for start, pair in pairs.items() if start % every == 0}
        if index % every == 0:
            starts[index] = frame.clone()
        total += frame
        if (index + 1) % averaged:
            continue
        _append(pictures, _bytes(luma(total.float()), shrink, averaged)[0], spare)
        total.zero_()
        if len(pictures) * pictures[0].numel() > _MOST_BYTES:
            shrink *= 2
            _shrink(pictures, pairs, 2)
    if not pictures:
        raise FluidModelError("There are too few frames to measure anything. Give a longer clip.")
    by_picture = {min(start // averaged, len(pictures) - 1): pair for start, pair in pairs.items()}
    return Clip(pictures, fps / averaged, (averaged - 1) / 2 / fps, size, shrink, by_picture, gap / fps)
