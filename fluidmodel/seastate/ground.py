"""A north-up grid of square cells on the still water, and the way from pictures to it and back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from fluidmodel.core.camera import PlanView, View
from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.pyramids import pixel_grid, sampled

_LONGEST_PIXEL = 6.0  # m. Farther out, pixels hardly resolve the waves, and a small error of tilt moves them far.
_LEAST_GRAZING = math.sin(math.radians(1.5))


def _corners(places: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """The flat indices and bilinear weights, each (N, 4), of the grid points round (N, 2) columns and rows."""
    corners = places.floor()[:, None] + places.new_tensor([[0, 0], [1, 0], [0, 1], [1, 1]])
    inside = ((corners >= 0) & (corners < places.new_tensor([width, height]))).all(2)
    weights = (1 - (corners - places[:, None]).abs()).prod(2).where(inside, 0)
    return (corners[..., 1] * width + corners[..., 0]).where(inside, 0).long(), weights


def _points(corner: Tensor, cell: float, shape: Sequence[int]) -> Tensor:
    """East and north of each cell of a grid."""
    return corner + pixel_grid(shape[0], shape[1]).movedim(0, 2).double() * torch.tensor([1, -1]) * cell


def _places(corner: Tensor, cell: float, points: Tensor) -> Tensor:
    """The columns and rows of points on that grid."""
    return (points - corner) * torch.tensor([1, -1]) / cell


def _steps(view: View, size: tuple[int, int], pixels: Tensor, shrink: int) -> Tensor:
    """Metres east and north for a step to the next working pixel across, and down: (..., 2, 2)."""
    half = torch.eye(2, dtype=torch.float64) * shrink / 2
    return view.trace(*size, pixels[..., None, :] + half)[0] - view.trace(*size, pixels[..., None, :] - half)[0]


@dataclass(frozen=True)
class Ground:
    view: View
    size: tuple[int, int]  # (H, W) of the pictures as given
    shrink: int  # how many of their pixels span a working pixel
    corner: Tensor  # east and north of the first cell's centre
    cell: float  # m
    water: Tensor  # (h, w)
    steps: Tensor  # (h, w, 2, 2): see `_steps`
    bags: tuple[Tensor, Tensor, Tensor]  # each cell's pixels, where each cell's list starts, and their weights

    @property
    def points(self) -> Tensor:
        """East and north of each cell, (h, w, 2) float64."""
        return _points(self.corner, self.cell, self.water.shape)

    @cached_property
    def footprint(self) -> Tensor:
        """The longer side of a working pixel at each cell, in metres."""
        return self.steps.norm(dim=-1).amax(-1)

    def rectified(self, frames: Tensor) -> Tensor:
        """(T, H, W) working pictures on the grid, as (h, w, T) floats. Cells out of view are 0."""
        pixels, starts, weights = self.bags
        table = frames.flatten(1).T.contiguous().float()
        return embedding_bag(pixels, table, starts, mode="sum", per_sample_weights=weights).view(*self.water.shape, -1)

    def in_picture(self, maps: Tensor) -> Tensor:
        """(C, h, w) maps under each pixel of the pictures as given, (C, H, W). NaN stays NaN."""
        places = _places(self.corner, self.cell, self.view.trace(*self.size)[0])
        inside = ((places > -1) & (places < torch.tensor(self.water.shape[::-1]))).all(2).to(maps.device)
        places = places.nan_to_num().movedim(2, 0)[None].to(maps)
        sums, known = sampled(torch.stack([maps.nan_to_num(), maps.isfinite().to(maps)]), places.expand(2, -1, -1, -1))
        return (sums / known).where(inside & (known > 0.5), torch.nan)


def _layout(
    view: View, points: Tensor, finest: float, most_cells: int, enough: float
) -> tuple[Tensor, float, tuple[int, int]]:
    """The first cell's centre, the cell's side and the grid's shape, round (N, 2) points."""
    least, most = points.aminmax(dim=0)
    cell = max(finest * max(1, enough // finest), math.sqrt(float((most - least + finest).prod()) / most_cells))
    if isinstance(view, PlanView):  # whole pixels, so that nothing is blurred
        cell = finest * math.ceil(cell / finest - 1e-6)
        least, most = least + (cell - finest) / 2, most - (cell - finest) / 2
    across, down = ((most - least).clamp_min(0) / cell + 1 + 1e-6).long().tolist()
    return torch.stack([least[0], most[1]]), cell, (down, across)


def lay_ground(
    view: View, size: tuple[int, int], water: Tensor, shrink: int, most_cells: int, enough: float = 0
) -> Ground:
    """The grid under `water`, a mask of the working pictures, whose pixels are `shrink` times those of `size`.

    Its cells are as fine as the pixels and `most_cells` allow, or as is `enough`.
    """
    device, water = water.device, water.cpu()
    centres = pixel_grid(*water.shape).movedim(0, 2).double() * shrink + (shrink - 1) / 2
    (points, rays), sides = view.trace(*size, centres), _steps(view, size, centres, shrink).norm(dim=-1)
    usable = (rays[..., 2] < -_LEAST_GRAZING) & sides.isfinite().all(2)
    if not (usable & water).any():
        raise FluidModelError(
            "By this camera, all the water lies above the horizon or within 1.5° of it. "
            "Check the camera's tilt, which is measured down from the horizon, and region=."
        )
    usable &= sides.amax(2) <= max(_LONGEST_PIXEL, 3 * float(sides.amax(2)[usable & water].min()))
    water = water & usable
    corner, cell, shape = _layout(view, points[water], float(sides[water].amin(1).median()), most_cells, enough)
    pixels = view.project(*size, _points(corner, cell, shape))

    # A cell reads the picture at its centre, and gathers the pixels that fall on it: right for coarse and fine pixels.
    read, read_weights = _corners(((pixels - (shrink - 1) / 2) / shrink).flatten(0, 1).nan_to_num(-9), *water.shape)
    given, given_weights = _corners(_places(corner, cell, points[usable]), *shape)
    seen = read_weights.sum(1) > 0.7
    cells = torch.cat([torch.arange(len(read)).repeat_interleave(4), given.flatten()])
    sources = torch.cat([read.flatten(), usable.flatten().nonzero()[:, 0].repeat_interleave(4)])
    weights = torch.cat([read_weights.flatten(), given_weights.flatten()]) * seen[cells]
    order = cells.argsort(stable=True)
    order = order[weights[order] > 1e-4]
    cells, sources, weights = (part[order] for part in (cells, sources, weights))
    weights = weights / cells.bincount(weights, len(read))[cells]
    wet = cells.bincount(weights * water.flatten()[sources], len(read)).view(shape) > 0.9
    bags = sources, torch.searchsorted(cells, torch.arange(len(read))), weights.float()
    steps = _steps(view, size, pixels, shrink).nan_to_num(1e4).float().to(device)
    return Ground(
        view,
        size,
        shrink,
        corner,
        cell,
        wet.to(device),
        steps,
        (bags[0].to(device), bags[1].to(device), bags[2].to(device)),
    )
