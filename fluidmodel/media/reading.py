"""Footage as blocks of frames at a steady rate."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from itertools import islice
from typing import Any

import torch
from av.video.frame import VideoFrame
from torch import Tensor

from fluidmodel.core.errors import FluidModelError, check_positive
from fluidmodel.core.files import PathLike, existing_path
from fluidmodel.core.limits import check_frames, check_rate
from fluidmodel.core.memory import check_memory, narrower
from fluidmodel.core.progress import progress
from fluidmodel.core.video import Video
from fluidmodel.media.pictures import Converter, choose_framing, is_deep, is_gray, shown_size
from fluidmodel.media.sources import ImageFolder, VideoFile

_BLOCK_BYTES, _BLOCK_FRAMES = 2**24, 1024


def _nearest_to_grid(
    frames: Iterable[tuple[float, VideoFrame]], start: float, stop: float, fps: float, source_fps: float, slot: int
) -> Iterator[tuple[float, VideoFrame]]:
    """For each time start + k/fps from k = `slot` until `stop`, the frame nearest to it, with its own time."""
    held = None
    slack = 0.05 / source_fps  # timestamps are rounded, and that must not decide a tie or add a frame

    def fill(until: float) -> Iterator[tuple[float, VideoFrame]]:
        nonlocal slot
        while held is not None and start + slot / fps < min(until, stop - slack):
            slot += 1
            yield held

    for time, frame in frames:
        if held is not None:
            yield from fill((held[0] + time) / 2 + slack)
        if start + slot / fps >= stop - slack:
            return
        held = time, frame
    if held is not None:
        yield from fill(held[0] + 1 / source_fps - 0.5 / max(fps, source_fps))


def _ahead[Item](frames: Iterator[Item], count: int) -> Iterator[Item]:
    """The same frames or blocks, each `count` of them made on another thread while those before are in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(list, islice(frames, count))
        while batch := coming.result():
            coming = pool.submit(list, islice(frames, count))
            yield from batch


class VideoReader:
    """A stream of (t, C, H, W) blocks that can be read any number of times. See `open_video`."""

    def __init__(
        self,
        path: PathLike,
        *,
        start: float = 0.0,
        seconds: float | None = None,
        crop: Sequence[int] | None = None,
        width: int | None = None,
        fps: float | None = None,
        gray: bool | None = None,
        keep_depth: bool = False,
    ) -> None:
        check_positive("start", start, or_zero=True)
        for name, value in (("seconds", seconds), ("fps", fps)):
            if value is not None:
                check_positive(name, value)
        check_rate(fps or 0)
        self.path = existing_path(path)
        self.source = ImageFolder(self.path, fps) if self.path.is_dir() else VideoFile(self.path)
        self.fps = float(fps or self.source.fps)
        self.start, self.stop = start, math.inf if seconds is None else start + seconds
        if self.source.truncated and self.stop > self.source.seconds:
            raise FluidModelError(
                f"{self.path} is truncated: it breaks off after {self.source.seconds:.1f} s. "
                "Copy it again, or keep to the part before that with seconds=."
            )
        if start >= self.source.seconds:
            raise FluidModelError(f"start={start:g} is past the end of {self.path} ({self.source.seconds:.1f} s).")
        check_frames(f"{self.path} at {self.fps:.4g} frames a second", self.seconds * self.fps)
        first = next((frame for _, frame in self.source.frames()), None)
        if first is None:
            raise FluidModelError(f"No frame of {self.path} can be decoded: it is damaged. Check that it plays.")
        self._first, self._any_luma = first, False
        self.dtype = torch.uint16 if keep_depth and is_deep(first) else torch.uint8
        source_size = shown_size(self._first, self.source.pixel_aspect)
        self.framing = choose_framing(source_size, crop, width, is_gray(self._first) if gray is None else gray)

    @property
    def seconds(self) -> float:
        return min(self.stop, self.source.seconds) - self.start

    def shrink(self, widest: int | None) -> None:
        self.framing = self.framing.at_width(min(self.framing.size[0], widest or self.framing.size[0]))

    def part(self, start: float, seconds: float) -> "VideoReader":
        """Another stretch of the same source, which is not opened again."""
        other = copy(self)
        other.start, other.stop = start, start + seconds
        return other

    def brightness(self) -> "VideoReader":
        """The same stream in grey, as quickly as it can be read."""
        other = copy(self)
        other.framing, other._any_luma = replace(self.framing, gray=True), True
        return other

    def about(self) -> torch.Size:
        """(T, C, H, W), where T may be off by a frame or two."""
        return torch.Size((math.ceil(self.seconds * self.fps), 1 if self.framing.gray else 3, *self.framing.size[::-1]))

    @property
    def _block_length(self) -> int:
        return max(1, min(_BLOCK_FRAMES, _BLOCK_BYTES // self.about()[1:].numel()))

    def _chosen(self, first: int) -> Iterator[tuple[float, VideoFrame]]:
        frames = self.source.frames(self.start + first / self.fps)
        return _nearest_to_grid(frames, self.start, self.stop, self.fps, self.source.fps, first)

    def count(self) -> int:
        """The exact number of frames, from decoding the last few."""
        for first in (max(0, self.about()[0] - 4 - math.ceil(4 * self.fps / self.source.fps)), 0):
            if rest := sum(1 for _ in self._chosen(first)):
                return first + rest
        raise FluidModelError(f"{self.path} has no frame in the chosen part. Lower start= or raise seconds=.")

    def _converted(self, first: int, stop: int | None) -> Iterator[tuple[Tensor, Tensor]]:
        convert = Converter(self.framing, self._first, keep_depth=self.dtype == torch.uint16, any_luma=self._any_luma)
        shape, count = self.about()[1:], None if stop is None else stop - first
        length, lead = self._block_length, min(64, 1 + _BLOCK_BYTES // 2 // math.prod(self.framing.source))
        chosen = _ahead(islice(self._chosen(first), count), lead)
        while True:
            block, times = torch.empty(length, *shape, dtype=self.dtype).numpy(), []
            for picture, (time, frame) in zip(block, islice(chosen, length), strict=False):
                picture[:] = convert(frame).transpose(2, 0, 1)
                times.append(time)
            if not times:
                return
            yield torch.from_numpy(block[: len(times)]), torch.tensor(times, dtype=torch.float64)

    def timed_blocks(self, start: int = 0, stop: int | None = None) -> Iterable[tuple[Tensor, Tensor]]:
        """Blocks from one frame up to another, each made while the one before is in use, with their own timestamps.

        A frame that fills a gap repeats its timestamp too.
        """
        blocks = math.ceil(((self.about()[0] if stop is None else stop) - start) / self._block_length)
        return progress(_ahead(self._converted(start, stop), 1), f"Reading {self.path.name}", blocks)

    def between(self, start: int, stop: int | None) -> Iterator[Tensor]:
        return (block for block, _ in self.timed_blocks(start, stop))

    def __iter__(self) -> Iterator[Tensor]:
        return self.between(0, None)

    def read(self) -> Video:
        length, *shape = self.about()
        check_memory(
            f"Holding {length} frames of {self.path.name}",
            self.about().numel() * self.dtype.itemsize,
            lambda share: f"{narrower(shape[2])(share)} Or set seconds={int(share * self.seconds)}, or use open_video.",
        )
        frames, count = torch.empty(length + 1, *shape, dtype=self.dtype), 0
        for block in self:
            if count + len(block) > len(frames):  # more frames than packets
                frames = torch.cat([frames, frames.new_empty(count + len(block), *shape)])
            frames[count : count + len(block)] = block
            count += len(block)
        return Video(frames[: count or self.count()], self.fps)


def open_video(path: PathLike, **options: Any) -> VideoReader:
    """A video file or a folder of images as a stream of uint8 blocks, with `.fps`. Takes `read_video`'s options."""
    return VideoReader(path, **options)


def read_video(path: PathLike, **options: Any) -> Video:
    """A video file or a folder of images, in memory, upright and with square pixels.

    start, seconds: the part to read.
    crop: (left, top, width, height) in the picture as a player shows it.
    width: resize to this, after the crop, by area averaging.
    fps: take the nearest frame to each tick of this rate. For a folder it states the rate, and every image is kept.
    gray: one channel, or three. By default, as the source is stored.
    keep_depth: give uint16 for a source of more than 8 bits. By default frames are uint8.
    """
    return open_video(path, **options).read()
