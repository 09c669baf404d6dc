"""The spectra of a label's training footage, and the parts of it that are held out in turn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from fluidmodel.seastate.motion import Aspect, Piece, describe, disturbed

FOLDS = 4
_DISTURBED_SECONDS = 20


@dataclass(frozen=True)
class Excerpts:
    """Of one label, whose clips are laid one after another on a line of time."""

    span: float  # seconds
    spectra: Tensor  # (n, D)
    starts: Tensor  # (n,) seconds
    clips: Tensor  # (n,) the number of each one's clip
    shifts: Tensor  # (S, D): what another camera, light or coast does to a spectrum

    def __getitem__(self, chosen: Tensor) -> Self:
        return replace(self, spectra=self.spectra[chosen], starts=self.starts[chosen], clips=self.clips[chosen])

    @property
    def count(self) -> float:
        """How many would cover the same footage without overlapping."""
        return 1 + float((self.starts.diff() / self.span).clamp_max(1).sum())

    def means_within(self, outer: "Excerpts") -> Tensor:
        """The mean spectrum of those that lie within each of `outer`, which are no shorter."""
        slack, sums = 0.1 * self.span, pad(self.spectra.cumsum(0), (0, 0, 1, 0))
        first = torch.searchsorted(self.starts, outer.starts - slack)
        last = torch.searchsorted(self.starts, outer.starts + outer.span - self.span + slack)
        return (sums[last] - sums[first]) / (last - first)[:, None]

    def apart_from(self, held: "Excerpts") -> Self:
        """Those that share no frame with any of `held`, which lie together."""
        if not len(held.starts):
            return self
        slack = 0.01 * self.span  # for rounding
        before = self.starts + self.span < held.starts[0] + slack
        after = self.starts > held.starts[-1] + held.span - slack
        return self[before | after]

    def held_out(self, fold: int) -> Self:
        """Whole clips if there are several, or else a stretch of time. None, if nothing would be left to train on."""
        groups = self.clips.unique(return_inverse=True)[1]
        groups = groups if groups[-1] > 0 else torch.arange(len(groups))
        held = self[groups * FOLDS // (groups[-1] + 1) == fold]
        return held if len(self.apart_from(held).starts) else self[groups < 0]


class Gatherer:
    """Takes a label's pieces one by one."""

    def __init__(self, aspect: Aspect, generator: torch.Generator) -> None:
        self.aspect, self.span, self.generator = aspect, aspect.span, generator
        self.parts: list[tuple[Tensor, Tensor, Tensor]] = []
        self.shifts = torch.empty(0)

    def add(self, piece: Piece, start: float, clip: int) -> None:
        if not piece.holds(self.span):
            return
        if not self.parts:
            sample = replace(piece, pictures=piece.pictures[: round(_DISTURBED_SECONDS * piece.fps)])
            plain, *others = (
                describe(one, self.aspect).mean(0) for one in (sample, *disturbed(sample, self.generator))
            )
            self.shifts = torch.stack(others) - plain
        starts = start + piece.starts(self.span).double() / piece.fps
        self.parts.append((describe(piece, self.aspect), starts, torch.full(starts.shape, clip)))

    def excerpts(self, size: int) -> Excerpts:
        """With the first `size` values of each spectrum."""
        spectra, starts, clips = zip(*self.parts, strict=True)
        kept = torch.cat([part[:, :size] for part in spectra])
        return Excerpts(self.span, kept, torch.cat(starts), torch.cat(clips), self.shifts[:, :size])


def gathered(labels: Sequence[Gatherer]) -> list[Excerpts]:
    """In the bands that the slowest footage has, or the frame rate would tell the label."""
    size = min(part[0].shape[1] for label in labels for part in label.parts)
    return [label.excerpts(size) for label in labels]
