"""Training a prior so that the minimum of the denoising objective is near the clean picture.

Let x minimise the objective F, and x′ minimise F − β·⟨x − clean, ·⟩. By the implicit function theorem the gradient of
½|x − clean|² with respect to the prior's parameters is that of (E(x) − E(x′)) / β, as β → 0. So the solver itself does
the backward pass, and autograd sees only two energies. Nudging away from the clean picture makes the error of a
finite β a penalty on minima that move easily. Nudging towards it rewards them, and the solver stops converging.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fluidmodel.core.errors import FluidModelError, check_count, check_positive
from fluidmodel.core.solvers import dot, minimise
from fluidmodel.core.workers import Share, sum_gradients
from fluidmodel.priors.field import SIGMA_RANGE, FieldOfExperts
from fluidmodel.restoration.membrane import HOLE_SIGMA, membrane
from fluidmodel.restoration.posterior import (
    blurred,
    denoising_objective,
    extended,
    most_probable,
    variance_of,
)
from fluidmodel.training.crops import Crops
from fluidmodel.training.learner import Learner
from fluidmodel.training.soap import Soap

_ITERATIONS, _NUDGED_ITERATIONS = 34, 12  # with 18 and 7, training runs away to energies that never converge
_NUDGE = 0.075  # RMS, as a share of σ
_STIFFEST = 200.0  # the curvature on a flat picture, times σ², above which the solver would slow down
_HOLES_EVERY = 8  # steps, the field for holes takes one as well
_CHUNK_PATCHES = 2**13  # whose responses autograd keeps in the CPU's cache


@dataclass(frozen=True)
class ThroughSolver:
    """For an adaptive field, at every noise level and for holes. conf/method/solver.yaml explains the keys."""

    steps: int = 2000
    batch: int = 8
    crop: int = 48
    rate: float = 0.02
    shrink: int = 1

    def shape(self, prior: FieldOfExperts) -> tuple[int, int, int]:
        return 2 * prior.frames - 1, self.crop, self.crop

    def check(self, prior: FieldOfExperts) -> None:
        check_count("shrink", self.shrink)
        check_positive("rate", self.rate)
        if not prior.adaptive:
            raise FluidModelError("Training through the solver needs an adaptive field. Set adaptive to true.")

    def learner(self, prior: FieldOfExperts, crops: Crops, generator: torch.Generator) -> Learner:
        return _SolverLearner(self, prior, crops)


def _turned(crops: Tensor, generator: torch.Generator) -> Tensor:
    """Mirrored at random, in time too. Stills are also transposed, but not water: perspective flattens its waves."""
    choices = torch.randint(2, (len(crops), 4), generator=generator).tolist()
    turned = (
        crop.flip([axis for axis in (1, 2, 3) if choice[axis]]) for crop, choice in zip(crops, choices, strict=True)
    )
    return torch.stack(
        [crop.mT if choice[0] and crop.shape[1] == 1 else crop for crop, choice in zip(turned, choices, strict=True)]
    )


def _random_holes(shape: torch.Size, generator: torch.Generator) -> Tensor:
    """(1, 1, T, H, W): scattered pixels, strokes or blots. In video they stay in place, or change with each frame."""
    kind, amount, size, still = torch.rand(4, generator=generator).tolist()
    field = torch.randn(1, 1, 1 if still < 0.5 else shape[0], *shape[1:], generator=generator)
    if kind < 0.35:
        share = 0.4 + 0.5 * amount
    else:
        field, share = blurred(field, torch.tensor([1.5 + 3 * size]), (3, 4)), 0.15 + 0.25 * amount
        field = (field - field.median()).abs() if kind < 0.8 else field
    return (field <= field.quantile(share, interpolation="lower")).expand(1, 1, *shape)


class _SolverLearner(Learner):
    def __init__(self, method: ThroughSolver, prior: FieldOfExperts, crops: Crops) -> None:
        super().__init__(prior, crops)
        self.method = method
        options = {"share": method.rate}, {"share": 2 * method.rate}, {"share": method.rate / 4, "rotate": False}
        self.optimiser = Soap(
            {"params": [part], **option}
            for weights, membership, shapes in map(prior.trained_parts, (False, True))
            for part, option in zip((weights, shapes, membership), options, strict=True)
        )

    def _draw(self, generator: torch.Generator) -> Tensor:
        """Of video, the livelier of every two crops: much of a picture of the sea is sky and land."""
        method, shape = self.method, self.method.shape(self.prior)
        if shape[0] == 1:
            return self.crops.draw(method.batch, shape, generator, shrink=method.shrink)
        pairs = self.crops.draw(2 * method.batch, shape, generator, shrink=method.shrink).unflatten(0, (-1, 2))
        return pairs[torch.arange(method.batch), pairs.var(3).mean((2, 3, 4)).argmax(1)]

    def _problem(self, generator: torch.Generator, holes: bool) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """Clean crops, spoilt ones, their noise levels and their holes. The levels are denser at the range's top."""
        batch, device, (least, most) = self.method.batch, self.prior.device, SIGMA_RANGE
        clean = _turned(self._draw(generator), generator).to(device)
        if holes:
            free = torch.cat([_random_holes(clean.shape[2:], generator) for _ in clean]).to(device)
            return clean, membrane(clean, (~free).float()), clean.new_full((batch,), HOLE_SIGMA), free
        quantiles = (torch.arange(batch) + torch.rand(batch, generator=generator)) / batch
        sigma = least * (most / least) ** quantiles**0.6
        noise = torch.randn(clean.shape, generator=generator) * variance_of(sigma).sqrt()
        return clean, clean + noise.to(device), sigma.to(device), None

    def learn(self, step: int, rate: float, generator: torch.Generator) -> dict[str, float]:
        figures = self._update(rate, generator, holes=False)
        return figures | (self._update(rate, generator, holes=True) if step % _HOLES_EVERY == 1 else {})

    def _update(self, rate: float, generator: torch.Generator, *, holes: bool) -> dict[str, float]:
        *batch, free = self._problem(generator, holes)
        share, values = Share.of_batch(self.method.batch), batch[0].numel()
        (clean, noisy, sigma), free = (part[share.items] for part in batch), None if free is None else free[share.items]
        variance, experts = variance_of(sigma), self.prior.experts(sigma, holes=holes)
        x, gradient, curvature = most_probable(experts, noisy, sigma, _ITERATIONS, free)
        error = x - clean
        # A crop's border is a far larger share of it than a picture's is.
        inner, margin = torch.zeros_like(error), min(2, self.method.crop // 4)
        within = (
            ...,
            slice(self.prior.frames // 4, clean.shape[2] - self.prior.frames // 4),
            *[slice(margin, -margin or None)] * 2,
        )
        inner[within] = error[within]
        relative = (dot(inner, inner) / variance / inner[0].numel()).sqrt().clamp_min(1e-3)
        # Moving the data by the remaining gradient makes x an exact minimum, so that only the nudge moves it.
        moved = noisy + variance * gradient + _NUDGE * inner / relative
        nudged = minimise(denoising_objective(experts, moved, variance, free), x, _NUDGED_ITERATIONS, curvature)[0]

        # The loss is each crop's RMS error to the power 1.3: between MSE and PSNR, and alike at each σ.
        weights = relative.flatten() ** 0.3 * (sigma / 25) ** 0.5 / (_NUDGE * values)
        chunk = len(x) if x.is_cuda else math.ceil(_CHUNK_PATCHES / 2 / x[0, 0].numel())
        for items in (slice(first, first + chunk) for first in range(0, len(x), chunk)):
            energies = [experts.of_items(items).energy(extended(point[items], experts)) for point in (x, nudged)]
            (weights[items] * (energies[0] - energies[1])).sum().backward(retain_graph=True)
        stiffness = experts.stiffness() * variance.view(-1, 1)
        (0.05 * (stiffness / _STIFFEST).clamp_min(1).log().square().mean(1).sum() / share.total).backward()

        task, parts = "holes" if holes else "noise", self.prior.trained_parts(holes)
        sum_gradients(parts)
        self.clip(parts, task)
        self.descend(rate)
        with torch.no_grad():  # only their direction counts, and a step's size is relative to their length
            parts[0].copy_(self.prior.experts(holes=holes).filters)
        gain = 10 * ((dot(noisy - clean, noisy - clean) + 1e-6) / (dot(error, error) + 1e-6)).log10()
        stiffest = share.whole(stiffness.detach().amax(1)).max()
        return {f"{task}/gain_db": share.mean(gain), f"{task}/stiffness": float(stiffest)}

    @torch.no_grad()
    def examples(self, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        clean, noisy, sigma, _ = self._problem(generator, holes=False)
        return clean, most_probable(self.prior.experts(sigma), noisy, sigma, _ITERATIONS)[0]
