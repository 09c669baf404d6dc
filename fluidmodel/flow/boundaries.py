"""Two moves that put a flow's edges in their place, which small steps down the energy cannot do."""

import math
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from fluidmodel.core.pyramids import smoothed
from fluidmodel.flow.data_term import Pair
from fluidmodel.kernels.medians import weighted_median

_NEAREST, _FARTHEST = 12.0, 80.0  # pixels to the neighbours whose flow is tried
_MARGIN, _LEAST_GAIN = 0.1, 0.2  # the share and the amount by which such a flow must fit better
_LEAST_CHANGE = 0.5  # pixels
_WORST_FIT = 10.0
_SPREAD = 1.0  # pixels over which a misfit is averaged
_NEIGHBOURS = 32
_ALIKE = 0.3  # in brightness, for pictures of deviation 1
_POOR_FIT, _SQUEEZE = 2.5, 0.3  # the misfit, and the flow's convergence, at which trust falls to a quarter


def mean_misfit(misfit: Tensor) -> Tensor:
    return smoothed(misfit.clamp_max(_WORST_FIT**2).sqrt_(), _SPREAD)


def borrowed(pair: Pair, flow: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each pixel takes the flow of a distant one, if that fits clearly better. Also returns the mean misfit."""
    best, result = mean_misfit(pair.misfit(flow)).mul_(1 - _MARGIN).sub_(_LEAST_GAIN), flow
    for index in range(count):
        distance = _NEAREST * (_FARTHEST / _NEAREST) ** ((index + 0.5) / count)
        turn, reach = index * math.pi * (3 - math.sqrt(5)), min(distance, min(flow.shape[2:]) / 2)
        across, down = round(reach * math.cos(turn)), round(reach * math.sin(turn))
        candidate = pad(flow, (across, -across, down, -down), mode="replicate")
        misfit = mean_misfit(pair.misfit(candidate))
        better = (misfit < best) & ((candidate - flow).square_().sum(1, keepdim=True) > _LEAST_CHANGE**2)
        result, best = candidate.where(better, result), misfit.where(better, best)
    return result, best.clamp_min_(0)


@lru_cache(8)
def _offsets(radius: int) -> Tensor:
    """A spiral that is densest at its centre, and its mirror image, so that a sloping flow keeps its value."""
    index = torch.arange(_NEIGHBOURS // 2)
    distance, turn = 1 + (radius - 1) * index / index[-1], index * math.pi * (3 - math.sqrt(5)) / 2
    half = (distance * torch.stack([turn.sin(), turn.cos()])).T.round().long()
    return torch.cat([half[:1] * 0, half, -half])


def median_filtered(flow: Tensor, guide: Tensor, misfit: Tensor, radius: int) -> Tensor:
    """The median of the neighbours that look alike and stay visible (Sun, Roth and Black 2010).

    A pixel that is about to be hidden fits poorly, and the flow converges on it.
    """
    wide = pad(flow, [1] * 4, mode="replicate")
    u, v = wide[:, :1, 1:-1], wide[:, 1:, :, 1:-1]
    divergence = (u[..., 2:] - u[..., :-2]).add_(v[:, :, 2:]).sub_(v[:, :, :-2])
    doubt = divergence.clamp_max_(0).div_(2 * _SQUEEZE).square_().add_(1).mul_((misfit / _POOR_FIT).square_().add_(1))
    return weighted_median(flow, guide / (_ALIKE * math.sqrt(guide.shape[1])), doubt.pow_(-2), _offsets(radius))
