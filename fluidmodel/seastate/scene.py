"""A clip made ready to measure: steadied, its exposure evened, its water found and laid on the ground."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fluidmodel.core.camera import Camera, PlanView, View
from fluidmodel.core.pyramids import pooled, unpooled
from fluidmodel.seastate.clip import Clip
from fluidmodel.seastate.ground import Ground, lay_ground
from fluidmodel.seastate.steady import steady
from fluidmodel.seastate.water import exposures, find_water

LEAST_CELLS = 100  # of water, for anything to be measured
_PLAN_CELLS, _TOWER_CELLS, _MOST_CELLS = 60_000, 45_000, 240_000  # of the ground: as a rule, and if those are coarse
_MOST_VALUES = 350_000_000  # of the rectified clip
_COARSEST_CELL = 3.5  # m: a quarter of a wave of 3 s. Longer waves hardly tell a current.


@dataclass(frozen=True)
class Scene:
    clip: Clip
    moving: bool  # too far to be steadied
    shake: float  # RMS pixels
    water: Tensor  # of the clip's pictures; empty if there is too little
    gains: Tensor  # (T,)
    ground: Ground  # in pixels, if there is no view
    video: Tensor  # (T, h, w) uint8, on the ground
    moments: Tensor  # (2, H, W): the mean and variance of the clip's pictures

    def as_given(self, pictures: Tensor) -> Tensor:
        """(C, H, W) like the clip's, at the size of the frames."""
        return unpooled(pictures, self.clip.shrink, self.clip.size, "bilinear")

    def shrunk(self, most_pixels: int) -> "Scene":
        """With smaller pictures, which frees most of the memory. The ground stays as it is."""
        if (factor := self.clip.factor(most_pixels)) == 1:
            return self
        water, moments = pooled(self.water[None], factor)[0] > 0.5, pooled(self.moments, factor)
        return replace(self, clip=self.clip.shrunk(factor), water=water, moments=moments)


def _ground(view: View | None, clip: Clip, water: Tensor) -> Ground:
    most, usual = _MOST_VALUES // len(clip.pictures), _TOWER_CELLS if isinstance(view, Camera) else _PLAN_CELLS
    ground = lay_ground(view or PlanView(), clip.size, water, clip.shrink, min(most, usual))
    if view is None or ground.cell <= _COARSEST_CELL or most <= usual:
        return ground
    return lay_ground(view, clip.size, water, clip.shrink, min(most, _MOST_CELLS), _COARSEST_CELL)


def _rectified(clip: Clip, ground: Ground, gains: Tensor) -> tuple[Tensor, Tensor]:
    video = torch.empty(len(gains), *ground.water.shape, dtype=torch.uint8, device=gains.device)
    origin, start = clip.pictures[0].float(), 0
    sums = origin.new_zeros(2, *origin.shape)
    for block in clip.blocks():
        span = slice(start, start := start + len(block))
        video[span] = ground.rectified(block).div_(gains[span]).round_().clamp_(0, 255).byte().movedim(2, 0)
        for picture, gain in zip(block, gains[span].tolist(), strict=True):
            change = torch.sub(origin, picture, alpha=1 / gain)
            sums[0].sub_(change)
            sums[1].addcmul_(change, change)
    mean, square = sums / len(gains)
    return video, torch.stack([origin + mean, (square - mean.square()).clamp_min(0)])


def prepare(clip: Clip, view: View | None, region: Tensor | None) -> Scene:
    first = clip.pictures[0]
    given = None if region is None else pooled(region[None].to(first.device), clip.shrink)[0] > 0.5
    moving, shake = steady(clip, torch.ones_like(first, dtype=torch.bool) if given is None else ~given)
    lit = clip.small(clip.spaced(16), first.numel()).amax(0) > 0  # a rectified view is black out of sight
    water = lit & (find_water(clip) if given is None else given)
    water &= water.sum() >= LEAST_CELLS
    gains = torch.ones(len(clip.pictures), device=lit.device) if moving else exposures(clip, water)
    ground = _ground(view, clip, water if water.any() else ~water)
    return Scene(clip, moving, shake, water, gains, ground, *_rectified(clip, ground, gains))
