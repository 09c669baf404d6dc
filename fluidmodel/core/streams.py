"""Frames that may be larger than memory: a stream of known shape, of which any stretch can be read again."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor

from fluidmodel.core.errors import CannotWrite, FluidModelError
from fluidmodel.core.frames import Array, Frames, as_tensor, check_finite, in_blocks
from fluidmodel.core.video import Video
from fluidmodel.core.workers import Share

CACHE_BYTES = 192 * 2**20  # a stream this small is read once and kept
_BATCH_BYTES, _BATCH_FRAMES = 2**26, 1024
_CHANGED = "The stream gave another number of frames when read again. It must repeat itself."

Reader = Callable[[int, int], Iterator[Tensor]]  # the blocks from one frame up to another


@runtime_checkable
class Seekable(Protocol):
    """A source that need not be read from its start."""

    dtype: torch.dtype

    def about(self) -> torch.Size: ...
    def count(self) -> int: ...
    def between(self, start: int, stop: int) -> Iterator[Tensor]: ...


class Replay:
    """An iterable that calls `start` for each new pass."""

    def __init__(self, start: Callable[[], Iterator[Tensor]]) -> None:
        self.start = start

    def __iter__(self) -> Iterator[Tensor]:
        return self.start()


def _from_the_start(blocks: Iterable[Any], total: int, start: int, stop: int) -> Iterator[Tensor]:
    position = 0
    for block in map(as_tensor, blocks):
        if position + len(block) > total:
            raise FluidModelError(_CHANGED)
        if len(block) and position + len(block) > start:
            yield block[max(0, start - position) : stop - position]
        position += len(block)
        if stop <= position and stop < total:
            return


@dataclass(frozen=True)
class FrameStream:
    """Iterating gives blocks along the first axis. Unless they are `in_memory`, the next may overwrite the last."""

    shape: torch.Size
    dtype: torch.dtype
    device: torch.device
    reader: Reader
    in_memory: bool = False

    @staticmethod
    def of(source: "Frames | FrameStream") -> "FrameStream":
        """A source that cannot seek is checked and measured in one pass."""
        if isinstance(source, FrameStream):
            return source
        if isinstance(source, Seekable) and source.about().numel() * source.dtype.itemsize > CACHE_BYTES:
            shape = torch.Size((source.count(), *source.about()[1:]))
            return FrameStream(shape, source.dtype, torch.device("cpu"), source.between)
        source = source.frames if isinstance(source, Video) else source
        source = [source] if isinstance(source, Array) else source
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
        reader = partial(_from_the_start, kept or source, count)
        return FrameStream(torch.Size((count, *first.shape[1:])), first.dtype, first.device, reader, bool(kept))

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def frame_bytes(self) -> int:
        return self.shape[1:].numel() * self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return len(self) * self.frame_bytes

    def between(self, start: int, stop: int) -> Iterator[Tensor]:
        for block in self.reader(start, stop) if start < stop else ():
            start += len(block)
            yield block
        if start != stop:
            raise FluidModelError(_CHANGED)

    def __iter__(self) -> Iterator[Tensor]:
        return self.between(0, len(self))

    def blocks(self) -> Iterator[Tensor]:
        """Blocks small enough to turn to float."""
        for block in self:
            yield from in_blocks(block)

    def batches(self) -> Iterator[Tensor]:
        """Blocks with enough frames for a matrix product to run at full speed."""
        if self.in_memory:
            yield from (batch for block in self for batch in block.split(4 * _BATCH_FRAMES))
            return
        length = max(1, min(len(self), _BATCH_FRAMES, _BATCH_BYTES // self.frame_bytes))
        batch, filled = torch.empty(length, *self.shape[1:], dtype=self.dtype, device=self.device), 0
        for block in self:
            while len(block):
                taken = min(len(block), length - filled)
                batch[filled : filled + taken], block = block[:taken], block[taken:]
                if not (filled := (filled + taken) % length):
                    yield batch
        if filled:
            yield batch[:filled]

    def part(self, start: int, stop: int) -> "FrameStream":
        """Frames `start` to `stop` as a stream of their own."""
        return replace(
            self,
            shape=torch.Size((stop - start, *self.shape[1:])),
            reader=lambda first, last: self.between(start + first, start + last),
        )

    def shard(self) -> "FrameStream":
        """This worker's part."""
        share = Share.of(len(self))
        return self.part(share.start, share.stop)

    def own_rows(self) -> Iterator[tuple[slice, Tensor]]:
        """This worker's batches, each with its place in the whole."""
        start = Share.of(len(self)).start
        for batch in self.shard().batches():
            yield slice(start, start + len(batch)), batch
            start += len(batch)

    def last(self, least: int, most: int, fitting: float) -> "FrameStream":
        """The last frames: as many as are `fitting` in some budget, within those bounds."""
        count = min(max(least, int(fitting)), most)
        return self.part(max(0, len(self) - count), len(self))

    def read(self, convert: Callable[[Tensor], Tensor] = lambda block: block) -> Tensor:
        """A new tensor of the frames, converted block by block."""
        result, position = None, 0
        for block in map(convert, self.blocks()):
            result = block.new_empty(len(self), *block.shape[1:]) if result is None else result
            result[position : position + len(block)] = block
            position += len(block)
        assert result is not None
        return result

    def kept(self) -> "FrameStream":
        """For frames that are dear to make. Each is made once, unless that would take half of the free disk."""
        if self.nbytes <= CACHE_BYTES:
            return self if self.in_memory else FrameStream.of(self.read())
        if 2 * self.nbytes > shutil.disk_usage(tempfile.gettempdir()).free:
            return self
        return replace(self, device=torch.device("cpu"), reader=_Spool(self).between)


class _Spool:
    """Frames in a temporary file that has no name, so that it goes however the process ends."""

    def __init__(self, stream: FrameStream) -> None:
        self.stream, self.stored = stream, torch.zeros(len(stream), dtype=torch.bool)
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def between(self, start: int, stop: int) -> Iterator[Tensor]:
        stream, writing = self.stream, not self.stored[start:stop].all()
        length = max(1, _BATCH_BYTES // 4 // stream.frame_bytes)
        shapes = ((min(length, stop - first), *stream.shape[1:]) for first in range(start, stop, length))
        for block in stream.between(start, stop) if writing else (torch.empty(s, dtype=stream.dtype) for s in shapes):
            block = block.cpu().contiguous()
            try:
                self.file.seek(start * stream.frame_bytes, os.SEEK_SET)
                (self.file.write if writing else self.file.readinto)(block.numpy().data)
            except OSError as error:
                raise CannotWrite(
                    f"Cannot write in {tempfile.gettempdir()}: {error.strerror}. Free some space, or set TMPDIR."
                ) from error
            self.stored[start : start + len(block)] = True
            start += len(block)
            yield block
