"""A Gaussian model of each condition's log spectra, for one aspect. docs/recognition.md gives the method."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from fluidmodel.seastate.excerpts import FOLDS, Excerpts
from fluidmodel.seastate.motion import likeness

_USUAL_SCATTER, _USUAL_WEIGHT = 0.12, 0.1  # a deviation to assume, and how many excerpts that is worth
_LEAST_SCATTER = 0.015  # even for a tank's regular waves
_LASTING = 1.0  # of an excerpt's variance: differences between clips that no length averages away
_NUISANCE, _FORGIVEN = 0.1, 0.01  # weights of the shifts, in the likelihood and in the novelty
_DRIFT, _REACH = 0.14, 0.85  # a lasting deviation that any site has; and the distance that tells sites apart best
_LOG_TEMPERATURES = torch.linspace(0, 5, 51, dtype=torch.float64)
_USUAL_LOG_TEMPERATURE = 1.0


@dataclass(frozen=True)
class Conditions:
    span: float  # seconds
    means: Tensor  # (labels, D)
    counts: Tensor  # (labels,) independent excerpts behind each
    scatter: Tensor  # (D, D) W: the covariance of an excerpt about its condition's mean
    shifts: Tensor  # (labels, S, D)
    temperature: float  # what log-likelihoods are divided by

    @classmethod
    def fit(cls, labels: list[Excerpts], temperature: float = 1.0) -> Self:
        counts = torch.tensor([label.count for label in labels], dtype=torch.float64)
        means = torch.stack([label.spectra.mean(0) for label in labels])
        scatter = torch.eye(means.shape[1], dtype=torch.float64) * _USUAL_WEIGHT * _USUAL_SCATTER**2
        for label, count in zip(labels, counts, strict=True):
            scatter += count * label.spectra.T.cov(correction=0)
        scatter /= (counts - 1).sum() + _USUAL_WEIGHT
        return cls(labels[0].span, means, counts, scatter, torch.stack([label.shifts for label in labels]), temperature)

    @classmethod
    def calibrated(cls, labels: list[Excerpts]) -> Self:
        """The log temperature is its posterior mean, given how well each value predicts held-out labels."""
        posterior = -((_LOG_TEMPERATURES - _USUAL_LOG_TEMPERATURE) ** 2) / 2
        for fold in range(FOLDS):
            held = [label.held_out(fold) for label in labels]
            model = cls.fit([label.apart_from(part) for label, part in zip(labels, held, strict=True)])
            for number, (label, part) in enumerate(zip(labels, held, strict=True)):
                logits = model.log_likelihoods(part.spectra, label.span) / _LOG_TEMPERATURES.exp()[:, None, None]
                posterior += logits.log_softmax(2)[..., number].sum(1) * label.count / len(label.starts)
        # Parts of one clip are more alike than two clips are, so they make a model about twice too sure.
        single = sum(bool(label.clips[0] == label.clips[-1]) for label in labels) / len(labels)
        return cls.fit(labels, (1 + single) * float((posterior.softmax(0) @ _LOG_TEMPERATURES).exp()))

    def within(self, size: int) -> Self:
        """The marginal model of the first `size` values, for footage too slow to show the rest."""
        if size >= len(self.scatter):
            return self
        return replace(
            self, means=self.means[:, :size], scatter=self.scatter[:size, :size], shifts=self.shifts[..., :size]
        )

    @cached_property
    def _nuisance(self) -> Tensor:
        return (self.shifts.mT @ self.shifts).mean(0)

    @cached_property
    def _mixture(self) -> tuple[Tensor, Tensor]:
        """The labels' means, and the roots of two covariances: of footage like the training's, and of disturbed."""
        ridge = 0.15 + (25 / (float((self.counts - 1).sum()) + 5)) ** 2
        eye, middle = torch.eye(len(self.scatter), dtype=torch.float64), self.means.mean(0)
        scatter = self.scatter + (ridge * self.scatter.diag().mean() + _LEAST_SCATTER**2) * eye
        # Conditions differ smoothly across the spectrum, where the error of a mean is rough.
        spread = (scatter.diag() + (self.means - middle).square().mean(0)).sqrt()
        between = 0.3 * likeness(len(eye)) * spread * spread[:, None]
        pulls = [
            torch.cholesky_solve((mean - middle)[:, None], torch.linalg.cholesky(between + scatter / count))
            for mean, count in zip(self.means, self.counts, strict=True)
        ]
        # Adding 1 throughout frees the overall level.
        roots = torch.linalg.cholesky(torch.stack([scatter, scatter + _NUISANCE * self._nuisance]) + 1)
        return middle + (between @ torch.cat(pulls, 1)).T, roots

    def log_likelihoods(self, spectra: Tensor, seconds: float) -> Tensor:
        """(n, labels), up to a constant, of spectra that are each the mean over so many seconds."""
        means, roots = self._mixture
        ours, theirs = (torch.linalg.solve_triangular(roots, part.T, upper=False).mT for part in (spectra, means))
        volumes = roots.diagonal(0, 1, 2).log().sum(1)[:, None, None]
        sharpness = (1 + _LASTING) / (min(1, self.span / seconds) + _LASTING)
        return (-torch.cdist(ours, theirs).square() / 2 - volumes).logsumexp(0) * sharpness / self.temperature

    def novelties(self, spectra: Tensor, seconds: float, label: int) -> Tensor:
        """(n,): each one's distance from that label, where 1 is as far as the label's own footage may stray."""
        chance = (min(1, self.span / seconds) + 1 / self.counts[label]) * self.scatter
        allowed = _DRIFT**2 * torch.eye(len(chance), dtype=torch.float64) + chance + _FORGIVEN * self._nuisance
        misfits = (spectra - self.means[label]).T
        whitened = torch.linalg.solve_triangular(torch.linalg.cholesky(allowed), misfits - misfits.mean(0), upper=False)
        return whitened.square().mean(0).sqrt() / _REACH
