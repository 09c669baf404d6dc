"""What restoration minimises or samples: a prior and a data term. Clips are (B, C, T, H, W)."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from fluidmodel.core.solvers import Curvature, Objective, dot, minimise
from fluidmodel.kernels.experts import Experts
from fluidmodel.priors.field import FieldOfExperts

# The widening and the sum of the αs in `regulariser`. Chosen on validation images.
_FOR_NOISE, _FOR_HOLES = (0.002, 0.233), (0.01, 5.0)


def _margins(experts: Experts) -> list[int]:
    return [margin for side in experts.filters.shape[:1:-1] for margin in ((side - 1) // 2, side // 2)]


def extended(x: Tensor, experts: Experts) -> Tensor:
    """With the border repeated, so that every pixel is the centre of a patch. Few patches would see it otherwise."""
    return pad(x, _margins(experts), mode="replicate")


def prior_term(experts: Experts) -> Objective:
    def term(x: Tensor) -> tuple[Tensor, Tensor]:
        energy, gradient = experts.energy_and_gradient(extended(x, experts))
        return energy, torch.ops.aten.replication_pad3d_backward(gradient, x, _margins(experts))

    return term


def denoising_objective(experts: Experts, noisy: Tensor, variance: Tensor, free: Tensor | None = None) -> Objective:
    """E(x) + |x − noisy|² / (2σ²), as a function of the `free` pixels."""
    prior = prior_term(experts)

    def objective(x: Tensor) -> tuple[Tensor, Tensor]:
        energy, gradient = prior(x)
        residual = x - noisy
        pull = residual / variance
        gradient += pull
        return energy + dot(residual, pull).flatten() / 2, gradient if free is None else gradient.mul_(free)

    return objective


def regulariser(prior: FieldOfExperts, sigma: Tensor, channels: int, holes: bool = False) -> Experts:
    """The energy whose minimum stands in for the posterior mean, for noise of `sigma` grey levels, (B,).

    An adaptive field was trained to be that. The mode of any other is far smoother than its mean, because of the sharp
    peak of each expert. Averaged over what the noise leaves uncertain, log(1 + q/2) is nearer log(1 + (q + v)/2),
    with v proportional to σ²|J|². So each peak is widened by that much, and the weights α are scaled to a fixed sum.
    """
    experts = prior.experts(sigma, channels, holes).to(sigma.device)
    if prior.adaptive:
        return experts
    widening, total = _FOR_HOLES if holes else _FOR_NOISE
    gains = experts.pooling @ experts.filters.flatten(1).square().sum(1)
    scales = 1 / (1 + widening * (sigma[:, None] / 255) ** 2 * gains)[..., None]
    weight = total * prior.channels / prior.alphas.sum().to(sigma.device)
    return replace(experts, alphas=(weight * experts.alphas).expand_as(scales), scales=scales)


def variance_of(sigma: Tensor) -> Tensor:
    return (sigma / 255).square().view(-1, 1, 1, 1, 1)


def blurred(x: Tensor, widths: Tensor, axes: tuple[int, ...]) -> Tensor:
    """A Gaussian blur with a deviation for each item, in pixels."""
    offsets = torch.arange(-5, 6, device=x.device)
    taps = (-(offsets[:, None] / widths).square() / 2).softmax(0).view(len(offsets), -1, 1, 1, 1, 1)
    for axis in axes:
        side = x.shape[axis]
        wide = x.index_select(axis, torch.arange(-5, side + 5, device=x.device).clamp(0, side - 1))
        x = torch.zeros_like(x)
        for index, tap in enumerate(taps):
            x.addcmul_(wide.narrow(axis, index, side), tap)
    return x


def default_iterations(prior: FieldOfExperts, sigma: float, channels: int) -> int:
    """Enough to converge. The start suits middling noise best. Only an adaptive field was kept from growing stiff."""
    sigma = min(sigma, 60)
    for_colour = 0 if channels == prior.channels else 0.6 * sigma + max(0, sigma - 30)
    return round((22 + abs(sigma - 20) / 2 + for_colour) * (1 if prior.adaptive else 2.3))


def most_probable(
    experts: Experts, noisy: Tensor, sigma: Tensor, iterations: int, free: Tensor | None = None
) -> tuple[Tensor, Tensor, Curvature]:
    """The minimum of the denoising objective, as `minimise` returns it.

    The start is a blur. From the noisy picture the solver reaches the same point in three times the iterations, since
    a Student-t expert hardly pulls on a response that is far from zero.
    """
    axes = (2, 3, 4) if experts.filters.shape[2] > 1 else (3, 4)
    start = blurred(noisy, 2.8 / len(axes) * (sigma.clamp_max(60) / 25) ** 0.6, axes)
    start, variance = start if free is None else start.where(free, noisy), variance_of(sigma)
    return minimise(denoising_objective(experts, noisy, variance, free), start, iterations, Curvature(0.03 * variance))
