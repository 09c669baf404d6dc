"""The auxiliary-variable Gibbs sampler for Student-t experts (Welling, Hinton and Osindero 2002).

Each expert is a mixture of Gaussians: given the picture, its hidden precision is z ~ Gamma(α, rate 1 + q/2). Given
every z, the picture is Gaussian with precision A = Jᵀ diag(Wᵀz) J. That is sampled by solving A·x = Jᵀ √(Wᵀz) ξ for
white ξ (Papandreou and Yuille 2010). There is no step size, and nothing is rejected.
"""

from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor

from fluidmodel.core.devices import Seed, device_generator
from fluidmodel.core.errors import FluidModelError, check_count
from fluidmodel.core.frames import Array
from fluidmodel.core.solvers import conjugate_gradient
from fluidmodel.core.workers import Share, drawn
from fluidmodel.kernels.experts import Experts, spread
from fluidmodel.priors.field import FieldOfExperts
from fluidmodel.sampling.chains import Draws, as_free

_TOLERANCE, _MOST_ITERATIONS = 1e-3, 400


@torch.no_grad()
def gibbs_step(
    experts: Experts, x: Tensor, generator: torch.Generator, *, free: Tensor | None = None, share: Share | None = None
) -> Tensor:
    """New clips (B, C, T, H, W). Pixels that are not `free` stay. With none held, each channel's mean does."""
    responses, filters = experts.responses(x), experts.filters.to(x.dtype)
    rates = experts.rates(responses)
    # In float64, because with α near 0.05 many draws are below the smallest float32.
    shapes = experts.alphas[..., None].double()
    gammas = drawn(rates, lambda out: out.copy_(torch._standard_gamma(shapes.expand_as(out), generator)), share)
    precisions = experts.precisions(gammas, rates).add_(1e-20).view_as(responses)  # denormal numbers are slow

    def held(change: Tensor) -> Tensor:
        return change if free is None else change * free

    noise = drawn(responses, lambda out: out.normal_(generator=generator), share)
    target = held(spread(precisions.sqrt() * noise - precisions * responses, filters))
    diagonal = spread(precisions, filters.square())
    ridge = 1e-6 * diagonal.mean((1, 2, 3, 4), keepdim=True)  # a pattern that no filter sees would be free to grow
    change = conjugate_gradient(
        lambda v: held(spread(precisions * experts.responses(v), filters)).addcmul_(ridge, v),
        target,
        (1 / (diagonal + ridge)).mul,
        _TOLERANCE,
        _MOST_ITERATIONS,
    )
    return x + (change - change.mean((2, 3, 4), keepdim=True) if free is None else change)


class Gibbs:
    """Samples a field of experts. `free` is False for the pixels that stay as they start, (H, W) or (T, H, W)."""

    def __init__(self, prior: FieldOfExperts, *, free: Tensor | None = None) -> None:
        if prior.adaptive:
            raise FluidModelError(
                "An adaptive field has negative α, so it is no mixture of Gaussians. Sample it with HMC."
            )
        self.prior, self.free = prior, free

    def chain(self, start: Array, *, warmup: int = 20, seed: Seed = 0) -> Iterator[Tensor]:
        """Images (B, C, H, W) or clips (B, T, C, H, W) without end."""
        check_count("warmup", warmup, least=0)
        experts, x = self.prior.prepare(start)
        generator, free = device_generator(seed, x.device), as_free(self.free, x)
        while True:
            x, warmup = gibbs_step(experts, x, generator, free=free), warmup - 1
            if warmup < 0:
                yield x.transpose(1, 2).reshape(start.shape)

    def sample(self, start: Array, n_samples: int, *, warmup: int = 20, thin: int = 1, seed: Seed = 0) -> Draws:
        check_count("n_samples", n_samples)
        check_count("thin", thin)
        steps = islice(self.chain(start, warmup=warmup, seed=seed), thin - 1, n_samples * thin, thin)
        return Draws(torch.stack(list(steps)), acceptance=1.0, step_size=None)
