"""Scene cuts and frozen stretches."""

from itertools import chain, pairwise

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, pad

from fluidmodel.core.frames import luma, to_float
from fluidmodel.core.streams import FrameStream
from fluidmodel.core.workers import Share

_REACH = 3  # frames on each side that must all differ, so that a flash is no cut
_NEIGHBOURS = 15  # frames on each side that say how much change is usual
_LEAST_CHANGE = 0.08  # of 1 − correlation
_JUMP = 5  # times the usual change

Span = tuple[int, int]  # a first frame, and the one after the last


def _thumbnails(frames: Tensor) -> Tensor:
    """Of zero mean and about unit length, so that a change of exposure is no change."""
    small = adaptive_avg_pool2d(luma(to_float(frames)), (18, 32)).flatten(1).cpu()
    small = small - small.mean(1, keepdim=True)
    return small / (small.norm(dim=1, keepdim=True) + 0.05)


def _changes(stream: FrameStream) -> Tensor:
    """(T, lags): 1 − the correlation of each frame with those 1, 2, ... before it. The first stands in before it."""
    share, lags = Share.of(len(stream)), 2 * _REACH - 1
    first, row, before = max(0, share.start - lags), 0, None
    changes = torch.empty(share.stop - first, lags)  # small results kept between large blocks would fragment the heap
    for small in map(_thumbnails, stream.part(first, share.stop).blocks()):
        rows, row = slice(row, row + len(small)), row + len(small)
        small = torch.cat([small[:1].expand(lags, -1) if before is None else before, small])
        for lag in range(1, lags + 1):
            changes[rows, lag - 1] = (small[lags:] - small[lags - lag : -lag]).square().sum(1) / 2
        before = small[-lags:]
    return share.whole(changes[share.start - first :])


def _cuts(changes: Tensor) -> list[int]:
    """The frames that begin a new shot: where the picture changes far more than is usual there, and stays changed."""
    change = changes[1:, 0]
    windows = pad(change, (_NEIGHBOURS, _NEIGHBOURS), value=torch.nan).unfold(0, 2 * _NEIGHBOURS + 1, 1)
    usual = torch.cat([part.nanquantile(0.85, 1) for part in windows.split(2**14)])
    cuts = []
    for frame in ((change > _LEAST_CHANGE) & (change > _JUMP * usual)).nonzero()[:, 0].add(1).tolist():
        across = [row[after : after + _REACH].min() for after, row in enumerate(changes[frame : frame + _REACH])]
        if min(across) > change[frame - 1] / 2:
            cuts.append(frame)
    return cuts


def _freezes(changes: Tensor, least: int) -> list[Span]:
    """The stretches of `least` frames or more that repeat the frame before exactly, as a gap in a recording does."""
    repeats = pad((changes[1:, 0] == 0).int(), (1, 1))
    edges = (repeats.diff().nonzero()[:, 0] + 1).view(-1, 2).tolist()
    return [(start, stop) for start, stop in edges if stop - start >= least]


def find_breaks(stream: FrameStream, fps: float) -> tuple[list[int], list[Span]]:
    """The scene cuts, and the frozen stretches, of a clip of two frames or more."""
    changes = _changes(stream)
    freezes = _freezes(changes, max(_NEIGHBOURS, round(fps)))
    ends = {stop for _, stop in freezes}
    return [cut for cut in _cuts(changes) if cut not in ends], freezes


def longest_shot(cuts: list[int], freezes: list[Span], count: int) -> Span:
    edges = sorted({0, count, *(min(edge, count) for edge in chain(cuts, *freezes))})
    shots = [shot for shot in pairwise(edges) if not any(start <= shot[0] < stop for start, stop in freezes)]
    return max(shots, key=lambda shot: shot[1] - shot[0])
