"""Smooth maps over the water, held as values at the nodes of a coarse lattice."""

import math

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, pad, unfold

from fluidmodel.core.pyramids import pixel_grid, sampled
from fluidmodel.seastate.modes import Tiles

_LEAST_SPACING = 3  # cells
_BEND = 5.0  # nodes: over shorter distances a map's bending costs more than its slope


def _tent(places: Tensor, count: int) -> Tensor:
    return (1 - (places[..., None] - torch.arange(count)).abs()).clamp_min(0)


class Lattice:
    """On the CPU, in float64. Node (1, 1) lies on the ground's first cell."""

    def __init__(self, water: Tensor, most: int) -> None:
        self.size, water = water.shape, water.double().cpu()
        self.spacing = max(_LEAST_SPACING, math.sqrt(float(water.sum()) / most))
        self.shape = [math.ceil((side - 1) / self.spacing) + 3 for side in self.size]
        down, across = (
            _tent(torch.arange(side).double() / self.spacing + 1, count)
            for side, count in zip(self.size, self.shape, strict=True)
        )
        self.wetness = down.T @ water @ across / self.spacing**2
        wet = self.wetness > 0.05 * self.wetness.max()
        self.used = max_pool2d(wet[None].float(), 3, 1, 1)[0] > 0
        self.count = int(self.used.sum())
        numbers = self.used.flatten().cumsum(0).view(1, *self.shape).double() - 1
        self.stencils = unfold(pad(numbers, [1] * 4), 3).T[wet.flatten()].long()  # (wet nodes, 9)

    @property
    def places(self) -> Tensor:
        """Each node's column and row on the ground."""
        return (pixel_grid(self.shape[0], self.shape[1]).movedim(0, 2)[self.used] - 1) * self.spacing

    def under(self, tiles: Tiles) -> Tensor:
        """(tiles, nodes) weights that sum to 1. The slope of a tile's phase weighs its middle most, as a parabola."""
        first, last = tiles.places[:, 0].double().cpu(), tiles.places[:, -1].double().cpu()
        along = torch.linspace(-1, 1, 49, dtype=torch.float64)
        places = ((first + last)[..., None] / 2 + 0.55 * (last - first)[..., None] * along) / self.spacing + 1
        across, down = ((1.01 - along.square()) @ _tent(places[:, axis], self.shape[1 - axis]) for axis in (0, 1))
        weights = (down[:, :, None] * across[:, None] * (self.wetness + 1e-6))[:, self.used]
        return weights / weights.sum(1, keepdim=True).clamp_min(1e-30)

    @staticmethod
    def _derivatives() -> tuple[Tensor, Tensor]:
        """On a 3 × 3 stencil: the gradient (2, 9) and the Hessian (2, 2, 9)."""
        same, slope, bend = torch.tensor([[0, 1, 0], [-0.5, 0, 0.5], [1, -2, 1]], dtype=torch.float64)
        rows = torch.stack(
            [
                torch.kron(*pair)
                for pair in ((same, slope), (slope, same), (same, bend), (slope, slope), (slope, slope), (bend, same))
            ]
        )
        return rows[:2], rows[2:].view(2, 2, 9)

    def grain(self, values: Tensor, weights: Tensor) -> Tensor:
        """(2, 2): scales each direction by how little the map changes along it, as a bed does along the shore."""
        slopes = values[self.stencils] @ self._derivatives()[0].T
        moments = slopes.T @ (slopes * weights[self.stencils[:, 4], None])
        sizes, axes = torch.linalg.eigh(moments / (moments.trace() + 1e-30) + 0.05 * torch.eye(2))
        return axes * (sizes / sizes.prod().sqrt()).rsqrt() @ axes.T

    def roughness(self, grain: Tensor, weights: Tensor) -> Tensor:
        """The (nodes, nodes) quadratic form of a map's squared slope and bending."""
        gradient, hessian = self._derivatives()
        rows = torch.cat(
            [grain @ gradient, _BEND * torch.einsum("ai,bj,ijn->abn", grain, grain, hessian).flatten(0, 1)]
        )
        local = weights[self.stencils[:, 4], None, None] * (rows.T @ rows)
        form = torch.zeros(self.count, self.count, dtype=torch.float64)
        return form.index_put_((self.stencils[:, :, None], self.stencils[:, None]), local, accumulate=True)

    def divergence(self) -> Tensor:
        """The (2·nodes, 2·nodes) quadratic form of the squared divergence of a map's east and north parts."""
        across, down = self._derivatives()[0]
        row, nodes = torch.cat([across, -down]), torch.cat([self.stencils, self.stencils + self.count], 1)
        form = torch.zeros(2 * self.count, 2 * self.count, dtype=torch.float64)
        return form.index_put_((nodes[:, :, None], nodes[:, None]), row.outer(row), accumulate=True)

    def maps(self, values: Tensor) -> Tensor:
        """(C, nodes) on the ground's cells, (C, h, w)."""
        full = torch.zeros(2, len(values), *self.shape)
        full[0][:, self.used], full[1][:, self.used] = values.float(), 1
        sums, known = sampled(full, (pixel_grid(*self.size) / self.spacing + 1).expand(2, -1, -1, -1))
        return sums / known
