"""Contrastive divergence (Hinton 2002): lower the energy of the data, and raise that of samples.

The gradient of −log likelihood is ⟨∂E⟩_data − ⟨∂E⟩_model. Chains that start at the data and take k steps stand in for
the model (CD-k), or chains that go on from one batch to the next (persistent).
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from fluidmodel.core.devices import device_generator
from fluidmodel.core.errors import FluidModelError, check_count, check_positive
from fluidmodel.core.workers import Share, sum_gradients
from fluidmodel.kernels.experts import Experts
from fluidmodel.priors.field import FieldOfExperts
from fluidmodel.priors.gibbs import gibbs_step
from fluidmodel.sampling.samplers import HMC, Langevin, Metropolis
from fluidmodel.training.crops import Crops
from fluidmodel.training.learner import Learner

SAMPLERS = ("hmc", "langevin", "metropolis", "gibbs")
_WHITENING_PATCHES = 20_000
_POOL_VALUES = 2**28
_DITHER = (
    0.01  # pixels of noise on flow. An exact or a rounded flow would give filters so stiff that no solver settles.
)


@dataclass(frozen=True)
class ContrastiveDivergence:
    """The defaults are Roth and Black's. conf/method/cd.yaml explains the keys."""

    steps: int = 3000
    batch: int = 200
    crop: int = 15
    n_crops: int | None = 2000
    rate: float = 0.1
    sampler: str = "hmc"
    k: int = 1
    leapfrogs: int = 30
    persistent: bool = False

    def shape(self, prior: FieldOfExperts) -> tuple[int, int, int]:
        return prior.frames if self.crop == prior.size else 3 * prior.frames - 2, self.crop, self.crop

    def check(self, prior: FieldOfExperts) -> None:
        check_positive("rate", self.rate)
        for name in ("k", "leapfrogs") + (() if self.n_crops is None else ("n_crops",)):
            check_count(name, getattr(self, name))
        if (self.n_crops or 0) * prior.channels * self.shape(prior)[0] * self.crop**2 > _POOL_VALUES:
            raise FluidModelError(f"n_crops={self.n_crops} is past the limit of {_POOL_VALUES} values. Set it to null.")
        if self.sampler not in SAMPLERS:
            raise FluidModelError(f"sampler must be one of {', '.join(SAMPLERS)}, not {self.sampler!r}.")
        if prior.adaptive:
            raise FluidModelError("An adaptive field is trained through the solver. Set adaptive to false.")
        if prior.size < self.crop < 2 * prior.size - 1:
            raise FluidModelError(
                f"crop={self.crop} leaves no pixel inside the border that the chains hold. "
                f"Use {2 * prior.size - 1} or more, or {prior.size} for a product of experts."
            )

    def learner(self, prior: FieldOfExperts, crops: Crops, generator: torch.Generator) -> Learner:
        return _ContrastiveLearner(self, prior, crops, generator)


def whitened_basis(patches: Tensor) -> Tensor:
    """Zero-mean filters, as rows, whose responses to (N, C, T, H, W) patches are uncorrelated and of unit variance."""
    rows = (patches - patches.mean((2, 3, 4), keepdim=True)).flatten(1).double()
    variances, axes = torch.linalg.eigh(rows.T @ rows / len(rows))
    variances, axes = variances[patches.shape[1] :], axes[:, patches.shape[1] :]  # less each channel's mean
    if variances[-1] < 1e-12:
        raise FluidModelError("The training pictures are blank. Give pictures with some detail.")
    return (axes / variances.clamp_min(1e-6 * variances[-1]).sqrt()).T.float()


def interior(shape: torch.Size, prior: FieldOfExperts) -> Tensor | None:
    """The pixels of a crop that all their patches see. The rest would drift, so chains hold them."""
    if shape[-1] == prior.size:
        return None
    free = torch.zeros(shape[2:], dtype=torch.bool, device=prior.device)
    sides = prior.frames, prior.size, prior.size
    free[tuple(slice(side - 1, length - side + 1) for side, length in zip(sides, shape[2:], strict=True))] = True
    return free


class _ContrastiveLearner(Learner):
    def __init__(
        self, method: ContrastiveDivergence, prior: FieldOfExperts, crops: Crops, generator: torch.Generator
    ) -> None:
        super().__init__(prior, crops)
        self.method = method
        self.pool = None if method.n_crops is None else self._draw(method.n_crops, method.shape(prior), generator)
        patches = self._draw(_WHITENING_PATCHES, (prior.frames, prior.size, prior.size), generator)
        self.basis = whitened_basis(patches).to(prior.device)
        self.move = nn.Parameter(self.basis.new_zeros(prior.n_filters, len(self.basis)))  # a step, in that basis
        self.optimiser = torch.optim.Adam(
            [{"params": [self.move], "share": method.rate}, {"params": [prior.log_alphas], "share": method.rate / 5}]
        )

    def _draw(self, count: int, shape: tuple[int, int, int], generator: torch.Generator) -> Tensor:
        crops = self.crops.draw(count, shape, generator)
        return crops + _DITHER * torch.randn(crops.shape, generator=generator) if self.prior.channels == 2 else crops

    def _batch(self, generator: torch.Generator) -> Tensor:
        if self.pool is None:
            return self._draw(self.method.batch, self.method.shape(self.prior), generator).to(self.prior.device)
        return self.pool[torch.randint(len(self.pool), (self.method.batch,), generator=generator)].to(self.prior.device)

    def _advance(
        self, experts: Experts, x: Tensor, steps: int, generator: torch.Generator, share: Share | None = None
    ) -> tuple[Tensor, float]:
        """The chains, or this worker's share of them, some steps on; and the mean acceptance of all."""
        free, noise = interior(x.shape, self.prior), device_generator(generator, x.device)
        opening, x = x[:32], x[share.items] if share else x
        if self.method.sampler == "gibbs":
            for _ in range(steps):
                x = gibbs_step(experts, x, noise, free=free, share=share)
            return x, 1.0
        kinds = {"hmc": partial(HMC, leapfrogs=self.method.leapfrogs), "langevin": Langevin, "metropolis": Metropolis}
        sampler = kinds[self.method.sampler](experts.energy_and_gradient, free=free)  # type: ignore[operator]
        if "step_size" not in self.memory:
            sampler.step_size = float(opening.std()) / 50
            sampler.sample(opening, 1, warmup=30, seed=generator)
        sampler.step_size, sampler.share = self.memory.get("step_size", sampler.step_size), share
        state, total = sampler.state_at(x), 0.0
        for _ in range(steps):
            state, probability = sampler.step(state, noise)
            total += (share.mean(probability) if share else float(probability.mean())) / steps
        sampler.tune(total, 0.5)
        self.memory["step_size"] = sampler.step_size
        return state.position, total

    def learn(self, step: int, rate: float, generator: torch.Generator) -> dict[str, float]:
        data, experts = self._batch(generator), self.prior.experts()
        start, share = data, Share.of_batch(len(data))
        if self.method.persistent and "chains" in self.memory:
            start = self.memory["chains"].to(data, copy=True)
            renewed = torch.rand(len(data), generator=generator) < 0.02  # or the same borders would be held for ever
            start[renewed] = data[renewed]
        samples, acceptance = self._advance(experts, start, self.method.k, generator, share)
        if self.method.persistent:
            self.memory["chains"] = share.whole(samples)
        gaps = experts.energy(data[share.items]) - experts.energy(samples)
        (gaps.sum() / len(data)).backward()
        sum_gradients(self.prior.parameters())
        weights = self.prior.weights
        assert weights.grad is not None
        self.move.grad, weights.grad = weights.grad.flatten(1) @ self.basis.T, None
        self.descend(rate)
        with torch.no_grad():
            weights.add_((self.move @ self.basis).view_as(weights))
            self.move.zero_()
        size = {"step_size": self.memory["step_size"]} if "step_size" in self.memory else {}
        return {"acceptance": acceptance, "energy_gap": share.mean(gaps), **size}

    @torch.no_grad()
    def examples(self, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        data, memory = self._batch(generator)[:64], dict(self.memory)
        samples = self._advance(self.prior.experts(), data, 20 * self.method.k, generator)[0]
        self.memory = memory  # looking must not change the run
        return data, samples
