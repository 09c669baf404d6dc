"""Pictures and videos of any size, in overlapping parts of a bounded size."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise, product
from typing import Any, NamedTuple

import torch
from torch import Tensor

Index = tuple[Any, ...]


class Tile(NamedTuple):
    outer: Index  # of the picture: what to work on
    inner: Index  # of the picture: what to keep
    kept: Index  # the same, of the tile


def _spans(length: int, most: int, margin: int) -> Iterator[tuple[slice, slice, slice]]:
    count = max(1, math.ceil((length - 2 * margin) / max(margin, most - 2 * margin)))
    for start, stop in pairwise(length * part // count for part in range(count + 1)):
        first = max(0, start - margin)
        yield slice(first, min(length, stop + margin)), slice(start, stop), slice(start - first, stop - first)


def tiles(height: int, width: int, most_pixels: int, margin: int) -> list[Tile]:
    """Tiles of about `most_pixels` at most, whose inner parts cover the last two axes once."""
    rows = min(height, max(math.isqrt(most_pixels), most_pixels // width))
    spans = product(_spans(height, rows, margin), _spans(width, most_pixels // rows, margin))
    return [Tile(*((..., down, across) for down, across in zip(*pair, strict=True))) for pair in spans]


def windows(blocks: Iterable[Tensor], length: int, margin: int) -> Iterator[tuple[Tensor, slice]]:
    """Runs of frames, each with the part to keep. Those parts follow each other, `margin` frames from any cut end.

    A run has at most `length` frames, and at least 2·margin + 1 if the video has.
    """
    waiting: list[Tensor] = []
    done = 0  # how many of the waiting frames were kept from the last run
    for block in blocks:
        waiting.extend(block.clone())  # a reader may reuse its buffer
        while len(waiting) > length:
            yield torch.stack(waiting[:length]), slice(done, length - margin)
            waiting, done = waiting[length - 2 * margin :], margin
    if waiting:
        yield torch.stack(waiting), slice(done, len(waiting))
