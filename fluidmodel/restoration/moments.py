"""The posterior's mean and deviation at each pixel, by sampling. Clips are (1, C, T, H, W)."""

import math
from itertools import islice

import torch
from torch import Tensor

from fluidmodel.core.progress import progress
from fluidmodel.kernels.experts import Experts
from fluidmodel.restoration.posterior import denoising_objective, variance_of
from fluidmodel.sampling.samplers import HMC

# The objective's minimum stands in for the posterior mean. By Tweedie's formula the posterior covariance is then the
# inverse Hessian there, which chains measure at a low temperature.
_TEMPERATURE = 0.003
_MOST_LEAPFROGS = 200


def moments(
    experts: Experts,
    noisy: Tensor,
    sigma: Tensor,
    start: Tensor,
    samples: int,
    generator: torch.Generator,
    free: Tensor | None = None,
) -> Tensor:
    """The mean and the deviation along the first axis, from a chain that starts at the minimum.

    No move is rejected: over a million pixels, a Metropolis test would call for ten times as many steps. What that
    costs is a few percent of the variance of the stiffest directions, which hold little of it.
    """
    objective = denoising_objective(experts, noisy, variance_of(sigma), free)

    def cooled(x: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = objective(x)
        return value / _TEMPERATURE, gradient.div_(_TEMPERATURE)

    # The stiffest direction bounds the step. The slowest has the noise's deviation, and a path should cross it.
    step = 0.7 / math.sqrt(experts.stiffness().max() + 1 / variance_of(sigma))
    leapfrogs = min(math.ceil(1.2 * float(sigma) / 255 / step), _MOST_LEAPFROGS)
    sampler = HMC(cooled, leapfrogs=leapfrogs, step_size=step * math.sqrt(_TEMPERATURE), free=free, corrected=False)
    burn_in = 3 + samples // 8
    total, squares = torch.zeros_like(start), torch.zeros_like(start)
    draws = islice(sampler.chain(start, warmup=0, seed=generator), burn_in, burn_in + samples)
    for position, _ in progress(draws, "Sampling", samples):
        total += position - start
        squares += (position - start).square()
    variance = (squares - total.square() / samples).clamp_min(0) / (samples - 1)
    return torch.cat([start + total / samples, (variance / _TEMPERATURE).sqrt()])
