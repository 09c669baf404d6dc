"""What every sampler shares: a batch of chains, the Metropolis test and the tuning of the step size."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, cast

import torch
from torch import Tensor

from fluidmodel.core.devices import Seed, device_generator
from fluidmodel.core.errors import FluidModelError, check_count, check_positive
from fluidmodel.core.frames import Array, as_mask, as_tensor
from fluidmodel.core.workers import Share, drawn

# Maps positions (B, ...) to −log density up to a constant, (B,). It may return its gradient too, to spare autograd.
Energy = Callable[[Tensor], Tensor | tuple[Tensor, Tensor]]


class State(NamedTuple):
    position: Tensor  # (B, ...)
    energy: Tensor  # (B,) float64
    gradient: Tensor  # zero for a sampler that needs none


@dataclass(frozen=True)
class Draws:
    samples: Tensor  # (N, B, ...)
    acceptance: float  # the mean probability, after the warm-up
    step_size: float | None


def per_chain(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.ndim - 1))


def as_free(free: Array | None, position: Tensor) -> Tensor | None:
    if free is None:
        return None
    free = as_mask(free, "free")
    sides = zip(free.shape[::-1], position.shape[::-1], strict=False)
    if free.ndim > position.ndim or any(side not in (1, wanted) for side, wanted in sides):
        raise FluidModelError(f"free has the shape {tuple(free.shape)}, which does not fit {tuple(position.shape)}.")
    return free.to(position.device)


def half_square(values: Tensor) -> Tensor:
    return values.square().reshape(len(values), -1).sum(1, dtype=torch.float64) / 2


class Sampler:
    """A batch of chains that share one step size.

    step_size: where the tuning starts. A warm-up leaves the tuned value here.
    target: the acceptance probability to tune for.
    free: False for the coordinates that stay as they start. It is broadcast over the positions.
    corrected: False takes every finite move, which puts the moments off by a share of order step_size². The step is
        then tuned so that the Metropolis test would have passed nearly all.
    """

    TARGET: float
    needs_gradient = True
    share: Share | None = None  # the part of a larger batch that these chains are

    def __init__(
        self,
        energy: Energy,
        *,
        step_size: float = 0.1,
        target: float | None = None,
        free: Tensor | None = None,
        corrected: bool = True,
    ) -> None:
        check_positive("step_size", step_size)
        if target is not None and not 0 < target < 1:
            raise FluidModelError(f"target is an acceptance probability between 0 and 1, not {target}.")
        self.energy, self.step_size, self.free, self.corrected = energy, step_size, free, corrected
        self.target = target or (self.TARGET if corrected else 0.99)
        if not (corrected or self.needs_gradient):
            raise FluidModelError("Without its test a random walk ignores the energy. Use Langevin(corrected=False).")

    def propose(self, state: State, generator: torch.Generator) -> tuple[State, Tensor | float]:
        """A candidate, and log q(state | candidate) − log q(candidate | state)."""
        raise NotImplementedError

    def state_at(self, position: Tensor) -> State:
        position = position.detach()
        if position.is_inference() and not torch.is_inference_mode_enabled():
            position = position.clone()
        position.requires_grad_(self.needs_gradient)
        with torch.set_grad_enabled(self.needs_gradient):
            result = self.energy(position)
            energy, gradient = result if isinstance(result, tuple) else (result, None)
            if energy.shape != position.shape[:1]:
                raise FluidModelError(
                    f"The energy must give one value for each of the {len(position)} chains, not {tuple(energy.shape)}."
                )
            if gradient is None and self.needs_gradient:
                gradient = self._differentiated(energy, position)
        gradient = position.new_zeros(()) if gradient is None else self._held(gradient.detach())
        return State(position.detach(), energy.detach().double(), gradient)

    def _differentiated(self, energy: Tensor, position: Tensor) -> Tensor:
        if not torch.is_inference_mode_enabled():
            return torch.autograd.grad(energy.sum(), position)[0]
        # No graph was recorded. Unlike autograd, torch.func can record one through tensors made in inference mode.
        with torch.inference_mode(False), torch.no_grad():
            return torch.func.grad(lambda x: cast(Tensor, self.energy(x)).sum())(position.detach().clone())

    def _held(self, change: Tensor) -> Tensor:
        return change if self.free is None else change.where(self.free, 0)

    def noise(self, like: Tensor, generator: torch.Generator) -> Tensor:
        return self._held(drawn(like, lambda out: out.normal_(generator=generator), self.share))

    def uniform(self, like: Tensor, low: float, high: float, generator: torch.Generator) -> Tensor:
        return drawn(like, lambda out: out.uniform_(low, high, generator=generator), self.share)

    def step(self, state: State, generator: torch.Generator) -> tuple[State, Tensor]:
        """The next state, and each chain's acceptance probability. A candidate that is not finite is rejected."""
        candidate, log_ratio = self.propose(state, generator)
        log_odds = state.energy - candidate.energy + log_ratio
        finite = candidate.energy.isfinite() & ~log_odds.isnan()
        probability = log_odds.clamp_max(0).exp().where(finite, 0)
        accepted = self.uniform(probability, 0, 1, generator) < probability if self.corrected else finite
        kept = (new.where(per_chain(accepted, new), old) for new, old in zip(candidate, state, strict=True))
        return State(*kept), probability

    def tune(self, acceptance: float, gain: float) -> None:
        """One Robbins-Monro update of the log step size."""
        self.step_size *= math.exp(gain * (acceptance - self.target))

    def chain(self, start: Array, *, warmup: int = 200, seed: Seed = 0) -> Iterator[tuple[Tensor, Tensor]]:
        """Positions (B, ...) and acceptance probabilities (B,) without end, after `warmup` steps of tuning."""
        check_count("warmup", warmup, least=0)
        position = as_tensor(start, "start")
        if position.ndim == 0 or position.numel() == 0 or not position.is_floating_point():
            raise FluidModelError("start must be floats with one row for each chain, (B, ...).")
        self.free = as_free(self.free, position)
        state, generator = self.state_at(position), device_generator(seed, position.device)
        if not state.energy.isfinite().all():
            raise FluidModelError(
                "The energy is not finite at the start. Start the chains where the density is above 0."
            )
        log_sizes = []
        for index in range(warmup):
            state, probability = self.step(state, generator)
            self.tune(float(probability.mean()), 1 / math.sqrt(self.target * (1 - self.target) * (index + 1)))
            log_sizes.append(math.log(self.step_size))
        if late := log_sizes[warmup // 2 :]:
            self.step_size = math.exp(sum(late) / len(late))
        while True:
            state, probability = self.step(state, generator)
            yield state.position, probability

    def sample(self, start: Array, n_samples: int, *, warmup: int = 200, thin: int = 1, seed: Seed = 0) -> Draws:
        """Every `thin`-th position of the chains that begin at the rows of `start`."""
        check_count("n_samples", n_samples)
        check_count("thin", thin)
        steps = islice(self.chain(start, warmup=warmup, seed=seed), thin - 1, n_samples * thin, thin)
        positions, probabilities = map(torch.stack, zip(*steps, strict=True))
        return Draws(positions, float(probabilities.mean()), self.step_size)
