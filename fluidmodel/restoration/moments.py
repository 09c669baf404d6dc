"""The posterior's mean and deviation at each pixel, by sampling. Clips are (1, C, T, H, W)."""

import math
from itertools import islice

import torch
from torch import Tensor

from fluidmodel.core.progress import progress
from fluidmodel.core.solvers import Objective
from fluidmodel.priors.field import FieldOfExperts
from fluidmodel.restoration.posterior import denoising_objective, variance_of
from fluidmodel.sampling.samplers import HMC

# An adaptive field's minimum was trained to be the posterior mean. By Tweedie's formula the posterior covariance is
# then the inverse Hessian there, which chains measure at a low temperature.
ADAPTIVE_TEMPERATURE = 0.03
_MOST_LEAPFROGS = 200


def moments(
    objective: Objective,
    start: Tensor,
    *,
    stiffness: float,
    reach: float,
    temperature: float,
    samples: int,
    generator: torch.Generator,
    free: Tensor | None = None,
) -> Tensor:
    """The mean and the deviation of exp(−objective), along the first axis.

    stiffness: the objective's largest curvature, which bounds the step. reach: the deviation of its slowest direction.
    No move is rejected: over a million pixels, a Metropolis test would call for ten times as many steps. What that
    costs is a few percent of the variance of the stiffest directions, which hold little of it.
    """

    def cooled(x: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = objective(x)
        return value / temperature, gradient.div_(temperature)

    step = 0.7 / math.sqrt(stiffness)
    leapfrogs = min(math.ceil(1.2 * reach / step), _MOST_LEAPFROGS)
    sampler = HMC(cooled, leapfrogs=leapfrogs, step_size=step * math.sqrt(temperature), free=free, corrected=False)
    burn_in = 3 + samples // 8
    total, squares = torch.zeros_like(start), torch.zeros_like(start)
    draws = islice(sampler.chain(start, warmup=0, seed=generator), burn_in, burn_in + samples)
    for position, _ in progress(draws, "Sampling", samples):
        total += position - start
        squares += (position - start).square()
    variance = (squares - total.square() / samples).clamp_min(0) / (samples - 1)
    return torch.cat([start + total / samples, (variance / temperature).sqrt()])


def denoising_moments(
    prior: FieldOfExperts, noisy: Tensor, sigma: Tensor, start: Tensor, samples: int, generator: torch.Generator
) -> Tensor:
    experts, variance = prior.experts(sigma, noisy.shape[1]).to(noisy.device), variance_of(sigma)
    return moments(
        denoising_objective(experts, noisy, variance),
        start,
        stiffness=float(experts.stiffness().max() + 1 / variance),
        reach=float(sigma) / 255,
        temperature=ADAPTIVE_TEMPERATURE if prior.adaptive else 1.0,
        samples=samples,
        generator=generator,
    )
