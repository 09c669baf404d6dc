"""Training a flow prior so that the flow solver's answer is near the true flow.

A step solves (D + FᵀPF)·w = b. For a loss with gradient g at w, let z solve the same system for g. The loss then
changes with the prior as −zᵀFᵀPF·w does, so the solver does the backward pass too.
Only the last step is followed back: following every step, through all the levels, trained no better.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

from fluidmodel.core.devices import cpu_generator, exact_convolutions
from fluidmodel.core.errors import FluidModelError, check_count, check_positive
from fluidmodel.core.workers import Share, sum_gradients
from fluidmodel.flow.scores import endpoint_error
from fluidmodel.flow.settings import PRESETS
from fluidmodel.flow.solver import Solution, solve
from fluidmodel.flow.spatial_term import check_flow_prior, spatial_term
from fluidmodel.priors.field import FieldOfExperts
from fluidmodel.training.crops import Crops
from fluidmodel.training.learner import Learner
from fluidmodel.training.soap import Soap

_LONGEST = 11.0  # a group's filters, for each pixel of a patch. Longer ones take noise for an edge, and then keep it.
_GROSS = 0.5  # pixels. A far larger error is a wrong match, which no spatial term mends.
_VALIDATION_CROPS = 24


@dataclass(frozen=True)
class ThroughFlow:
    """For a prior of flow. conf/method/solver.yaml explains the keys."""

    steps: int = 800
    batch: int = 3
    crop: int = 128
    rate: float = 0.01
    preset: str | None = None

    def shape(self, prior: FieldOfExperts) -> tuple[int, int, int]:
        return 1, self.crop, self.crop

    def check(self, prior: FieldOfExperts) -> None:
        check_flow_prior(prior)
        check_positive("rate", self.rate)
        check_count("crop", self.crop, 16)
        choices = [name for name, settings in PRESETS.items() if settings.spatial == "experts"]
        if self.preset not in (None, *choices):
            raise FluidModelError(f"preset must be one of {', '.join(choices)}, not {self.preset!r}.")

    def learner(self, prior: FieldOfExperts, crops: Crops, generator: torch.Generator) -> Learner:
        return _FlowLearner(self, prior, crops)


def _turned(crops: Tensor, generator: torch.Generator) -> Iterator[Tensor]:
    """Crops of u, v and two pictures, each mirrored and transposed at random."""
    for crop, choices in zip(crops, torch.randint(2, (len(crops), 3), generator=generator).tolist(), strict=True):
        for channel in (channel for channel in (0, 1) if choices[channel]):
            crop = crop.flip(2 - channel)
            crop[channel] *= -1
        yield crop[[1, 0, 2, 3]].mT if choices[2] else crop


def _scored(name: str, flow: Tensor, truth: Tensor) -> dict[str, float]:
    return {} if truth.isnan().all() else {name: float(endpoint_error(flow, truth).nanmean())}


class _FlowLearner(Learner):
    def __init__(self, method: ThroughFlow, prior: FieldOfExperts, crops: Crops) -> None:
        super().__init__(prior, crops)
        prior.flow_preset = method.preset or prior.flow_preset or "rigid"
        self.method, self.settings = method, PRESETS[prior.flow_preset]
        # A step of each filter, as a share of its length; and of the log of each group's length, at the same stiffness.
        self.move, self.growth = (
            nn.Parameter(torch.zeros_like(prior.weights)),
            nn.Parameter(torch.zeros_like(prior.log_alphas)),
        )
        self.optimiser = Soap(
            [
                {"params": [self.move], "share": method.rate * 3 / prior.size},
                {"params": [self.growth, prior.log_alphas], "share": 3 * method.rate, "rotate": False},
            ]
        )

    @torch.no_grad()
    def _solved(
        self, crops: Crops, count: int, generator: torch.Generator, items: slice = slice(None)
    ) -> tuple[Solution, Tensor]:
        drawn = crops.draw(count, self.method.shape(self.prior), generator)[:, :, 0]
        turned = torch.stack(list(_turned(drawn, generator))[items])
        truth, first, second = turned.to(self.prior.device).split([2, 1, 1], 1)
        return solve(first, second, spatial_term(self.settings, self.prior, first.device), self.settings), truth

    @exact_convolutions()
    def learn(self, step: int, rate: float, generator: torch.Generator) -> dict[str, float]:
        share = Share.of_batch(self.method.batch)
        solution, truth = self._solved(self.crops, share.total, generator, share.items)
        # The loss is the root of each crop's mean log(1 + error / _GROSS), so that the hardest crops do not rule.
        error = (solution.flow - truth).nan_to_num(0)
        lengths = (error.square().sum(1, keepdim=True) + 0.01**2).sqrt()
        losses = (lengths / _GROSS).log1p()
        gradient = error / lengths / (_GROSS + lengths) / losses.mean((2, 3), keepdim=True).sqrt()
        gradient /= share.total * lengths[0].numel()
        term, (before, blocks, after) = spatial_term(self.settings, self.prior, truth.device), solution.last_step
        with torch.no_grad():
            adjoint = term.solved(before, blocks, gradient, 2 * self.settings.iterations)
        (-term.precisions(before) * conv2d(adjoint, term.filters) * conv2d(after, term.filters)).sum().backward()
        sum_gradients(self.prior.parameters())
        self._descend(rate)
        return _scored("endpoint_error", share.whole(solution.flow), share.whole(truth))

    def _descend(self, rate: float) -> None:
        weights, alphas, size = self.prior.weights, self.prior.log_alphas, self.prior.group_size
        assert weights.grad is not None
        assert alphas.grad is not None
        with torch.no_grad():
            weights.copy_(self.prior.experts().filters)
            lengths = weights.view(len(alphas), -1).norm(dim=1).repeat_interleave(size).view(
                -1, 1, 1, 1, 1
            ) / math.sqrt(size)
            self.move.grad = weights.grad * lengths
            self.growth.grad = (weights.grad * weights).view(len(alphas), -1).sum(1) - 2 * alphas.grad
            weights.grad = None
            self.clip([self.move, self.growth, alphas], "norm")
            self.descend(rate)
            groups = weights.addcmul_(self.move, lengths).view(len(alphas), -1)
            growth = self.growth.minimum((_LONGEST * self.prior.size**2 / groups.norm(dim=1)).log())
            groups.mul_(growth.exp()[:, None])
            alphas.sub_(growth, alpha=2)
            self.move.zero_()
            self.growth.zero_()

    def validate(self, crops: Crops, seed: int) -> dict[str, float]:
        solution, truth = self._solved(crops, _VALIDATION_CROPS, cpu_generator(seed))
        return _scored("validation_endpoint_error", solution.flow, truth)

    def examples(self, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        solution, truth = self._solved(self.crops, 8, generator)
        return truth.nan_to_num(0)[:, :, None], solution.flow[:, :, None]
