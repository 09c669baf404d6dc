"""Maps of depth and current that explain every tile's waves, each with its uncertainty."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fluidmodel.core.dispersion import GRAVITY, wavenumber
from fluidmodel.core.progress import progress
from fluidmodel.core.pyramids import smoothed
from fluidmodel.seastate.direction import Directions
from fluidmodel.seastate.first_guess import DEPTHS, FASTEST, FirstGuess
from fluidmodel.seastate.lattice import Lattice
from fluidmodel.seastate.modes import Modes, Tiles, lay_tiles
from fluidmodel.seastate.rings import SIDE, Readings, read_rings
from fluidmodel.seastate.tile_spectra import TileSpectra

_TILES, _BED_NODES, _FLOW_NODES, _ROUNDS = 150, 700, 60, 3
_BAND_ERROR, _TILE_ERROR = 0.01, 0.005  # of a wavenumber, however clear the waves: in one band, and in all of a tile's
_TREND_ERROR = 0.03  # in all of a tile's too, for each factor e of frequency: bound harmonics and wakes do this
_OVERLAP = 2.0  # how many tiles share one tile's worth of evidence
_STEEPEST = 0.2  # the RMS slope of the roughest bed that is expected
_USUAL_CURRENT = 0.5  # m/s
_DIVERGENCE = 300  # what it costs beside shear. Water is kept, so a patch of onshore current is more likely a depth.
_DEPTH_FLOOR, _CURRENT_FLOOR = 0.02, 0.02  # relative, and m/s: what linear theory leaves however good the footage
_MOST_DEPTH_DOUBT, _MOST_CURRENT_DOUBT = 0.2, 0.25  # the same units. Past these deviations, a map holds NaN.
_BREAKING = 5  # times the share of foam: the relative error of depth, since breakers outrun linear waves
_STEEP = 0.08  # the most that it adds within a tile or two, where waves are about to break
_MOST_KH = 2.3  # at the peak, where the bed changes a wavelength by 2%
_MOST_MISFIT, _LEAST_EXPLAINED = 0.04, 0.25


@dataclass(frozen=True)
class Maps:
    """On the ground's cells."""

    depth: Tensor  # (2, h, w): metres and their deviation, NaN where the waves do not tell
    current: Tensor  # (4, h, w): m/s to the east and north, and their deviations, likewise
    fitted: Tensor  # (3, water cells): depth and current, known or not. In deep water, any depth that is deep.


class _Fit:
    """Gaussian maps of ln depth and of the current. The evidence sets how smooth each is (MacKay 1992)."""

    def __init__(self, modes: Modes) -> None:
        self.tilings, self.cell = list[Tiles](), modes.ground.cell
        for level in modes.levels:
            self.tilings.append(lay_tiles(level, SIDE, _TILES))
            if len(self.tilings[-1].index) == 1:
                break
        self.bed, self.flow = (Lattice(modes.ground.water, most) for most in (_BED_NODES, _FLOW_NODES))
        lattices = self.bed, self.flow, self.flow
        self.under = [torch.cat([lattice.under(tiles) for tiles in self.tilings]) for lattice in lattices]
        self.level = torch.cat([torch.full((len(tiles.index),), n) for n, tiles in enumerate(self.tilings)])
        self.sizes = [lattice.count for lattice in lattices]
        self.values, self.variances = torch.zeros(2, sum(self.sizes), dtype=torch.float64)
        self.stiffness = [20.0, 30.0]
        shear = self.flow.roughness(torch.eye(2).double(), torch.ones(self.flow.count).double())
        self.flow_form = torch.block_diag(shear, shear) + _DIVERGENCE * self.flow.divergence()

    def at_tiles(self) -> Tensor:
        return torch.stack(
            [under @ part for under, part in zip(self.under, self.values.split(self.sizes), strict=True)], 1
        )

    def pool(self, readings: Readings, targets: Tensor, residuals: Tensor) -> Tensor:
        """Each tile's normal equations, (tiles, 3, 4), under Student's t with a scale for each level."""
        variance, level = readings.variance + _BAND_ERROR**2, self.level[readings.tile]
        squares = residuals.square() / variance
        scales = torch.stack([squares[level == n].median() for n in range(len(self.tilings))]).nan_to_num(1)
        weights = 5 / (4 * (scales / 0.55).clamp_min(0.5)[level] + squares) / variance
        logs, strength = readings.frequency.log(), weights * readings.uniform.square()
        middle = readings.tile.bincount(strength * logs) / readings.tile.bincount(strength)
        shared = readings.uniform * _TILE_ERROR, readings.uniform * _TREND_ERROR * (logs - middle[readings.tile])
        rows = torch.cat([readings.jacobian, torch.stack([targets, *shared], 1)], 1)
        sums = rows.new_zeros(len(self.level), 6, 6)
        sums.index_add_(0, readings.tile, weights[:, None, None] * rows[:, :, None] * rows[:, None])
        sums -= sums[:, :, 4:] @ torch.linalg.solve(sums[:, 4:, 4:] + torch.eye(2), sums[:, 4:])
        return sums[:, :3, :4] / _OVERLAP

    def solve(self, equations: Tensor, *, along_shore: bool) -> None:
        under, spans = list(enumerate(self.under)), (slice(self.bed.count), slice(self.bed.count, None))
        normal = torch.cat([torch.cat([a.T @ (equations[:, i, j, None] * b) for j, b in under], 1) for i, a in under])
        bed, trust = self.values[spans[0]], normal[spans[0], spans[0]].sum(1).clamp_min(0)
        # A bed's slope varies less from place to place in metres than in ln depth.
        weights = (bed - bed.median()).exp().clamp(0.05, 2)
        grain = self.bed.grain(bed, along_shore * weights * trust / (trust + trust.median() + 1e-9))
        forms = self.bed.roughness(grain, weights), self.flow_form
        # Loosely, the depth stays where it is and the current is small.
        doubts = zip(self.sizes, (1, _USUAL_CURRENT, _USUAL_CURRENT), strict=True)
        anchor = torch.cat([bed.new_full((size,), 1 / (size * doubt**2)) for size, doubt in doubts])
        pulls = torch.cat([a.T @ equations[:, i, 3] for i, a in under])
        pulls[spans[0]] += anchor[spans[0]] * bed
        least = (float(bed.median().exp()) / (_STEEPEST * self.bed.spacing * self.cell)) ** 2, 0.3
        for _ in range(2):
            prior = torch.block_diag(*(stiffness * form for stiffness, form in zip(self.stiffness, forms, strict=True)))
            covariance = torch.cholesky_inverse(torch.linalg.cholesky(normal + prior + anchor.diag()))
            values = covariance @ pulls
            for index, span in enumerate(spans):
                determined = max(0.5, float((covariance[span] * normal[span]).sum()) - 1 - index)
                rough = float(values[span] @ forms[index] @ values[span])
                self.stiffness[index] = min(1e5, max(least[index], determined / (rough + 1e-9)))
        values[spans[0]] = values[spans[0]].clamp(bed - 0.7, bed + 0.7).clamp(*map(math.log, DEPTHS))
        self.values, self.variances = values, covariance.diagonal()

    def maps(self, equations: Tensor, water: Tensor, peak: float, foam: Tensor) -> Maps:
        """A value is known only under tiles that could tell it by themselves, and not from its neighbours alone."""
        told = equations[:, 0, 0] > 0.25**-2, equations[:, 1, 1] + equations[:, 2, 2] > 0.5**-2
        near = self.under[0] / self.under[0].amax(1, keepdim=True).clamp_min(1e-30)
        (bed, *flow), (bed_variance, *flow_variance) = self.values.split(self.sizes), self.variances.split(self.sizes)
        nodes = torch.stack([bed, (bed_variance + _DEPTH_FLOOR**2).sqrt(), *(near[good].sum(0) for good in told)])
        log_depth, doubt, *support = self.bed.maps(nodes).to(water.device)
        deviations = ((variance + _CURRENT_FLOOR**2).sqrt() for variance in flow_variance)
        depth, current = log_depth.exp(), self.flow.maps(torch.stack([*flow, *deviations])).to(water.device)
        here, nearby = (_BREAKING * smoothed((foam * water)[None, None], reach)[0, 0] for reach in (2.5, SIDE))
        breaking = here.maximum(nearby.clamp_max(_STEEP))
        misplaced = torch.hypot(*torch.gradient(log_depth)).nan_to_num()  # by a cell: a tile blurs a steep bed
        doubt = torch.stack([doubt, breaking, misplaced]).norm(dim=0)
        current[2:] = torch.hypot(current[2:], breaking * (GRAVITY * depth).sqrt() / 2)
        felt = wavenumber(depth.new_tensor(2 * math.pi * peak), depth) * depth < _MOST_KH
        return Maps(
            torch.stack([depth, depth * doubt]).where(
                water & felt & (support[0] > 0.15) & (doubt < _MOST_DEPTH_DOUBT), torch.nan
            ),
            current.where(water & (support[1] > 0.15) & (current[2:].amax(0) < _MOST_CURRENT_DOUBT), torch.nan),
            torch.cat([depth[None], current[:2]])[:, water],
        )


def fit_maps(
    modes: Modes, spectra: list[TileSpectra], directions: Directions, peak: float, foam: Tensor
) -> Maps | None:
    """None if no depth and current explain the waves. `foam` is the share of the time that each cell is white."""
    fit, lowest = _Fit(modes), 0.75 * peak
    first = FirstGuess(modes, spectra, lowest)
    fit.values = torch.cat([first.log_depth(fit.bed.places), *first.current(fit.flow.places).T]).double().cpu()
    for number in progress(range(_ROUNDS), "Fitting depth and current"):
        guess = fit.at_tiles()
        readings = read_rings(modes, fit.tilings, guess, directions, lowest)
        if not len(readings.tile):
            return None
        targets = readings.value + (readings.jacobian * guess[readings.tile]).sum(1)
        for _ in range(2):
            residuals = targets - (readings.jacobian * fit.at_tiles()[readings.tile]).sum(1)
            equations = fit.pool(readings, targets, residuals)
            fit.solve(equations, along_shore=number > 0)
    near_peak = (readings.frequency < 4 * peak) & (readings.variance < 0.03**2)
    misfit, explained = residuals[near_peak].abs().median(), readings.share[near_peak].median()
    bed, *speeds = fit.at_tiles().median(0).values.tolist()
    possible = bed > math.log(1.05 * DEPTHS[0]) and math.hypot(*speeds) < 1.2 * FASTEST
    good = possible and misfit < _MOST_MISFIT and explained > _LEAST_EXPLAINED
    return fit.maps(equations, modes.ground.water, peak, foam) if good else None
