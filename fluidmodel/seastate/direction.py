"""The way that waves travel, corrected for the light.

Brightness follows the slope along one line, the light's. It shows a wave that travels at θ with the power
cos²(θ − φ), and so hides those that cross that line. Left in, this turns a 20° spread by up to 25°. The gap that it
leaves among the short waves, which spread widely, gives φ. Angles are radians anticlockwise from east.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fluidmodel.core.camera import Camera
from fluidmodel.core.solvers import least_squares
from fluidmodel.seastate.ground import Ground
from fluidmodel.seastate.modes import Modes
from fluidmodel.seastate.profiles import ANGLES, COUNT, Profiles, opposite, read_profiles
from fluidmodel.seastate.tile_spectra import TileSpectra

_ORDERS = torch.arange(17, dtype=torch.float64)
_GROUP_EDGES = (0.7, 1.3, 1.9, 2.7, 3.8, 5.4, 7.6)  # times the peak's frequency: each has its own direction and spread
_TURNING = 0.3  # radians over Hz²: a current stretches the short waves that follow it, and those show best
_STARTS = 8
_SCATTER = 0.2  # of a profile's cube root, at a weight of 1
_LEAST_DEVIATION, _CORRECTION_DOUBT = 0.012, 0.12  # radians; and the share of the correction that may be wrong


@dataclass(frozen=True)
class Directions:
    mean: float  # at the peak
    mean_deviation: float
    spread: float
    spread_deviation: float
    frequencies: Tensor  # (B,)
    distribution: Tensor  # (B, COUNT), each row summing to 1
    fitted: Tensor  # (B, COUNT): the same, by the Gaussian that was fitted
    light: Tensor  # (h, w): the way that bright facets face, up to a half turn in a plan view
    light_deviation: float
    unlit: float  # the share of the waves' brightness that no slope along the light explains

    def contrast(self, frequency: float, light: Tensor) -> Tensor:
        """The RMS of cos(θ − light) over the waves near a frequency."""
        shares = self.fitted[(self.frequencies - frequency).abs().argmin()]
        moment = complex((shares * torch.exp(2j * ANGLES)).sum()) * (1 - self.unlit)
        return ((1.001 + moment.real * (2 * light).cos() + moment.imag * (2 * light).sin()) / 2).sqrt()


class _Parameters(NamedTuple):
    mean: Tensor  # of each group
    log_spread: Tensor
    log_floor: Tensor  # the noise
    light: Tensor  # the weights of four smooth patterns
    unlit: Tensor  # a logit


def _gaussian(mean: Tensor, spread: Tensor, orders: Tensor) -> Tensor:
    """The Fourier coefficients of wrapped Gaussians."""
    return torch.polar((-0.5 * (spread[..., None] * orders) ** 2).exp(), -mean[..., None] * orders)


def _synthesis(coefficients: Tensor) -> Tensor:
    return torch.fft.irfft(coefficients, COUNT, norm="forward").clamp_min(0)


def _wrapped(angles: Tensor) -> Tensor:
    return (angles + math.pi) % (2 * math.pi) - math.pi


class _Shading:
    """What the profiles would be, for a Gaussian spread in each group of frequencies and a light over the picture."""

    def __init__(self, data: Profiles, group: Tensor, groups: int, ground: Ground) -> None:
        self.data, self.group, self.groups, self.oblique = data, group, groups, isinstance(ground.view, Camera)
        points = ground.points.flatten(0, 1)
        pixels = ground.view.project(*ground.size, points).nan_to_num()
        least, most = pixels[ground.water.flatten().cpu()].aminmax(dim=0)
        u, v = ((2 * pixels - least - most) / (most - least + 1)).clamp(-1, 1).T
        self.patterns, self.look = torch.stack([torch.ones_like(u), u, v, u * v], 1), torch.zeros_like(u)
        if isinstance(ground.view, Camera):
            self.look = torch.complex(*(points - points.new_tensor(ground.view.position)).T).angle()
        self.cells, self.tile = data.cells.unique(dim=0, return_inverse=True)
        self.shares = data.shares.new_zeros(self.cells.shape).index_put_((self.tile,), data.shares)
        self.blurred, self.roots = (-0.5 * data.blur[:, None] * _ORDERS**2).exp(), (data.power + 0.01) ** (1 / 3)

    def split(self, parameters: Tensor) -> _Parameters:
        return _Parameters(*parameters.split([self.groups] * 3 + [4, 1], -1))

    def profiles(self, parameters: Tensor) -> Tensor:
        mean, log_spread, log_floor, light, unlit = self.split(parameters)
        angle = self.look[self.cells] + torch.einsum("tpc,bc->btp", self.patterns[self.cells], light)
        turn = (torch.polar(self.shares, -2 * angle).sum(2) * (1 - unlit.sigmoid()))[:, self.tile, None] / 2
        middle, below, above = (_gaussian(mean, log_spread.exp(), _ORDERS + by)[:, self.group] for by in (0, -2, 2))
        lit = middle.addcmul_(turn, below).addcmul_(turn.conj(), above)
        seen = lit * (self.blurred / lit[..., :1].real.clamp_min(1e-4))
        power = _synthesis(seen) + log_floor.exp()[:, self.group, None]
        return power.addcmul_(self.data.doubt, opposite(power), value=-1).clamp_min_(0)

    def misfit(self, parameters: Tensor) -> Tensor:
        """Cube roots make the scatter of a power about even."""
        model = self.profiles(parameters).add_(0.01).log_().div_(3).exp_()
        scale = (model * self.roots).sum(2, keepdim=True) / model.square().sum(2, keepdim=True)
        return model.mul_(scale).sub_(self.roots).mul_((self.data.weight[:, None] / COUNT).sqrt() / _SCATTER).flatten(1)

    def residuals(self, parameters: Tensor) -> Tensor:
        """With what is usual: groups travel alike, short waves spread more, a tower's light lies along its view."""
        mean, log_spread, log_floor, light, unlit = self.split(parameters)
        doubts = torch.tensor([0.4, 0.3, 0.3, 0.3] if self.oblique else [100, 0.15, 0.15, 0.15])
        beliefs = (
            (2 * (mean.diff() / 2).sin()).tanh() * 2,
            (log_spread.diff() - 0.1) / 0.15,
            log_spread + 0.9,
            light / doubts,
        )
        return torch.cat([self.misfit(parameters), *beliefs, unlit + 4, (log_floor + 3) / 2], 1)

    def starts(self, seen: Tensor) -> list[Tensor]:
        turns = torch.tensor([-0.4, 0, 0.4]) if self.oblique else seen[0] + torch.arange(_STARTS) * (math.pi / _STARTS)
        return [torch.cat([seen, 0 * seen - 0.8, 0 * seen - 3, torch.tensor([turn, 0, 0, 0, -4])]) for turn in turns]


def _agreed(means: Tensor, errors: Tensor) -> tuple[float, float]:
    """The first group's direction, and its variance. A short clip of a small patch holds few independent waves
    there, so the shorter waves count too, for as long as they agree.
    """
    offsets, offset, variance = _wrapped(means - means[0]), 0.0, float(errors[0, 0])
    for last in range(1, len(means)):
        if abs(offsets[last] - offset) > 2.5 * (variance + errors[last, last]).sqrt() + 0.1:
            break
        weights = (-errors.diagonal()[: last + 1].log()).softmax(0)
        offset = float(weights @ offsets[: last + 1])
        variance = float(weights @ errors[: last + 1, : last + 1] @ weights)
    return float(means[0]) + offset, variance


def find_directions(modes: Modes, spectra: list[TileSpectra], peak: float) -> Directions:
    (data, bands), ground = read_profiles(modes, spectra, _GROUP_EDGES[0] * peak), modes.ground
    present, group = torch.bucketize(bands.frequency / peak, torch.tensor(_GROUP_EDGES[1:])).unique(return_inverse=True)
    groups, members = len(present), one_hot(data.band, len(group)).double().T * data.weight
    shading, observed = _Shading(data, group[data.band], groups, ground), members @ data.power
    seen = (one_hot(group).double().T @ observed * torch.exp(1j * ANGLES)).sum(1).angle()
    tries = [least_squares(shading.residuals, start, 3) for start in shading.starts(seen)]
    reach = max(sorted(cost for _, cost, _ in tries)[1], min(cost for _, cost, _ in tries) + 6)
    fits = [least_squares(shading.residuals, parameters, 12) for parameters, cost, _ in tries if cost <= reach]
    best, cost, curvature = min(fits, key=lambda fit: fit[1])
    excess = max(0.5, float(shading.misfit(best[None]).square().sum() / data.weight.sum()))
    curvature[3 * groups, 3 * groups] += 10  # lights that differ by more are the other fits
    covariance, found = torch.linalg.pinv(curvature) * excess, shading.split(best)

    spread, breadth = found.log_spread.exp(), math.sqrt(float(ground.water.sum())) * ground.cell
    waves = group.bincount(bands.bins * (1 + 0.4 * bands.wavenumber * breadth * spread[group]))
    turned = _TURNING * group.bincount(bands.frequency.square()) / group.bincount()
    sampling = spread.square() / waves + (_LEAST_DEVIATION * torch.arange(groups)) ** 2 + turned.square()
    agreed = [_agreed(fit[0][:groups], covariance[:groups, :groups] + sampling.diag()) for fit in fits]
    # Where the waves do not show the light, its corrections either way cancel, and widen the interval.
    odds = torch.tensor([(cost - fit[1]) / 2 / excess for fit in fits], dtype=torch.float64).softmax(0)
    means, variances = torch.tensor(agreed, dtype=torch.float64).T
    corrections = _wrapped(means - seen[0])
    correction = float(odds @ corrections)
    variance = float(odds @ (variances + (corrections - correction).square()))

    # What the Gaussian misses, such as a second swell, is carried over from the brightness.
    expected = members @ shading.profiles(best[None])[0]
    margin = 0.05 * expected.mean(1, keepdim=True) + 1e-20
    fitted = _synthesis(_gaussian(found.mean, spread.clamp_min(0.12), _ORDERS)[group])
    distribution = fitted * ((observed + margin) / (expected + margin)).clamp_max(2)
    distribution += (observed - 2 * expected - margin).clamp_min(0) / (20 * margin)
    return Directions(
        float(seen[0]) + correction,
        math.hypot(math.sqrt(variance), _LEAST_DEVIATION, _CORRECTION_DOUBT * correction),
        float(spread[0]),
        math.hypot(float(spread[0] * (covariance[groups, groups] + 0.5 / waves[0] + 0.08**2).sqrt()), 0.02),
        bands.frequency,
        distribution / distribution.sum(1, keepdim=True),
        fitted / fitted.sum(1, keepdim=True),
        (shading.look + shading.patterns @ found.light).view(ground.water.shape).to(modes.power),
        min(math.pi / 4, math.hypot(float(covariance[3 * groups, 3 * groups].sqrt()), 0.03)),
        float(found.unlit.sigmoid()),
    )
