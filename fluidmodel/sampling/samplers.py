"""The three proposals. ε is the step size and ξ is standard normal noise."""

from typing import Any

import torch
from torch import Tensor

from fluidmodel.core.errors import check_count
from fluidmodel.sampling.chains import Energy, Sampler, State, half_square, per_chain


class Metropolis(Sampler):
    """A random walk, x′ = x + εξ. It needs no gradient."""

    TARGET = 0.234  # the best in many dimensions, as is Langevin's
    needs_gradient = False

    def propose(self, state: State, generator: torch.Generator) -> tuple[State, float]:
        return self.state_at(state.position.add(self.noise(state.position, generator), alpha=self.step_size)), 0.0


class HMC(Sampler):
    """Hamiltonian Monte Carlo: `leapfrogs` steps along H = E(x) + ½|p|², from a fresh momentum p = ξ."""

    TARGET = 0.9
    jitter = 0.3  # each path's step size varies by this share, so that none keeps returning to its start

    def __init__(self, energy: Energy, *, leapfrogs: int = 30, **options: Any) -> None:
        super().__init__(energy, **options)
        check_count("leapfrogs", leapfrogs)
        self.leapfrogs = leapfrogs

    def integrate(self, state: State, momentum: Tensor, size: Tensor) -> tuple[State, Tensor]:
        """The leapfrog scheme, which keeps volume and runs backwards when the momentum is negated."""
        momentum = momentum.addcmul(size, state.gradient, value=-0.5)
        for remaining in reversed(range(self.leapfrogs)):
            state = self.state_at(state.position.addcmul(size, momentum))
            momentum.addcmul_(size, state.gradient, value=-1 if remaining else -0.5)
        return state, momentum

    def propose(self, state: State, generator: torch.Generator) -> tuple[State, Tensor]:
        momentum = self.noise(state.position, generator)
        shares = self.uniform(momentum.new_empty(len(momentum)), 1 - self.jitter, 1 + self.jitter, generator)
        candidate, final = self.integrate(state, momentum, per_chain(self.step_size * shares, momentum))
        return candidate, half_square(momentum) - half_square(final)


class Langevin(HMC):
    """x′ = x − ½ε²∇E(x) + εξ, which is one leapfrog step."""

    TARGET = 0.574
    jitter = 0.0

    def __init__(self, energy: Energy, **options: Any) -> None:
        super().__init__(energy, leapfrogs=1, **options)
