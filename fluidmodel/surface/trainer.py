"""Training the forecaster.

A search at a constant rate keeps the last frames for validation, and stops when they no longer gain. From its best
point a shorter finish, at a falling rate, learns from those frames too.
"""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from fluidmodel.core.devices import cpu_generator, draw_seed
from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.frames import to_float
from fluidmodel.core.workers import Share, sum_gradients, summed
from fluidmodel.surface.examples import BATCH, Batch, Examples
from fluidmodel.surface.forecaster import Z90, Forecaster, log_density
from fluidmodel.surface.muon import muon_step
from fluidmodel.surface.network import EVERY_OTHER, HORIZON, Network, compute_type
from fluidmodel.surface.scene import Scene

_VALIDATION_SHARE, _LEAST_VALIDATION = 0.15, 36
_FINISH_SHARE = 0.25  # of all steps
_CHECK_EVERY, _PATIENCE = 150, 4
_MUON_RATE, _ADAM_RATE, _DECAY = 0.01, 0.002, 0.05
_LONG_LEADS_A_STEP = {1: 12, 3: 6}  # by channels; leads 0 to 3 are in every step
_AVERAGING = 0.01  # the newest step's share in the averaged weights
_FILL_IMPORTANCE = 0.6  # of lead 0, beside 1 for all the others


@dataclass(frozen=True)
class Check:
    """Losses are the mean over the leads of log(squared error), in units of the footage's variance."""

    step: int
    training_loss: float | None
    validation_loss: float | None  # None in the finish


def _errors(network: Network, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """The errors, (B, L, C, h, w); their predicted std at every other pixel; and how much each pixel counts."""
    features = network(batch.history, batch.doubt, batch.context)
    std = network.spread(features, batch.leads, EVERY_OTHER)[:, :, None] * batch.deviation[EVERY_OTHER][:, None]
    doubt = batch.doubt[:, :1]
    # Lead 0 counts where the pixel is hidden, by its expected error; later leads mostly where it is seen.
    weights = (1 - 0.9 * (doubt > 0)) * batch.known[..., None, None]
    weights[:, :1] = (doubt > 0) / (doubt.square() + 0.1)
    return network.mean(features, batch.leads).sub_(batch.targets), std, weights[:, :, None]


def _sums(values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """For each lead, the weighted sum and the sum of the weights."""
    return (values * weights).sum((0, 2, 3, 4)) / values.shape[2], weights.sum((0, 2, 3, 4))


def _by_lead(values: Tensor, weights: Tensor) -> Tensor:
    """This worker's part of the weighted mean over the whole batch."""
    total, weight = _sums(values, weights)
    return total / summed(weight).clamp_min(1e-6)


def _tempering(std: Tensor, batch: Batch) -> Tensor:
    """Weights that fall with the expected error, so that a few breakers do not drown out all that can be predicted."""
    level = std.detach().mean(2)
    level = level / summed(level.mean((2, 3), keepdim=True).sum(0) / BATCH)
    level[:, 0] = batch.deviation[EVERY_OTHER].mean(1)
    return interpolate(1 / (1 + level), batch.doubt.shape[2:])[:, :, None]


def _importance(leads: Tensor) -> Tensor:
    """Neighbouring long leads say much the same, so each counts for less."""
    weights = torch.where(leads == 0, 0, leads.clamp_min(1) ** -0.5)
    return torch.where(leads == 0, _FILL_IMPORTANCE, weights / weights.sum())


def _correlations(frames: Tensor, scene: Scene) -> Tensor:
    """Between anomalies 1 to HORIZON frames apart, on a grid of the pixels."""
    stride = math.ceil((frames[0].numel() / 4096) ** 0.5)
    rows = to_float(frames[-2048:, :, ::stride, ::stride].to(scene.device)) - scene.mean[:, ::stride, ::stride]
    gram = rows.flatten(1) @ rows.flatten(1).T
    means = torch.stack([gram.diagonal(lead).mean() for lead in range(HORIZON + 1)])
    return (means[1:] / means[0].clamp_min(1e-12)).clamp(-1, 1)


class Trainer:
    """Trains `forecaster.network`, which always holds the best weights so far, averaged over the last steps."""

    def __init__(self, forecaster: Forecaster, scene: Scene, frames: Tensor, generator: torch.Generator) -> None:
        self.forecaster, self.examples = forecaster, Examples(frames, scene, forecaster)
        self.count, self.share = len(frames), Share.of_batch(BATCH)
        self.split = self.count - max(_LEAST_VALIDATION, int(_VALIDATION_SHARE * self.count))
        forecaster.network.start_from(_correlations(frames[: self.split], scene))
        self.network, self.average = copy.deepcopy(forecaster.network), copy.deepcopy(forecaster.network)
        named = dict(self.network.named_parameters())
        hidden = [name for name, value in named.items() if value.ndim == 2 and "head" not in name]
        self.matrices: list[Tensor] = [named.pop(name) for name in hidden]
        self.momenta = [torch.zeros_like(matrix) for matrix in self.matrices]
        self.adam = torch.optim.AdamW(named.values(), betas=(0.9, 0.99), weight_decay=_DECAY, fused=True)
        self.validation_seed, self.generator = draw_seed(generator), cpu_generator(draw_seed(generator))
        self.typical = torch.ones(HORIZON + 1, device=forecaster.device)  # each lead's recent squared error
        self.step, self.best_loss = 0, math.inf
        self.latest = self.best = self._snapshot()

    def _snapshot(self) -> dict[str, Any]:
        parts = {name: getattr(self, name).state_dict() for name in ("network", "average", "adam")}
        plain = {"step": self.step, "momenta": self.momenta, "typical": self.typical}
        return copy.deepcopy({**parts, **plain, "generator": self.generator.get_state()})

    def _restore(self, snapshot: dict[str, Any]) -> None:
        for name in ("network", "average", "adam"):
            getattr(self, name).load_state_dict(copy.deepcopy(snapshot[name]))
        for own, stored in zip([*self.momenta, self.typical], [*snapshot["momenta"], snapshot["typical"]], strict=True):
            own.copy_(stored)
        self.step = snapshot["step"]
        self.generator.set_state(snapshot["generator"])

    def state_dict(self) -> dict[str, Any]:
        """The search as of its last check. The finish is not kept: it is repeated from the best point."""
        return {"latest": self.latest, "best": self.best, "best_loss": self.best_loss, "seed": self.validation_seed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.latest, self.best, self.best_loss = state["latest"], state["best"], state["best_loss"]
        self.validation_seed = state["seed"]
        self._restore(self.best)
        self._publish(self._validate()[1])
        self._restore(self.latest)

    def _publish(self, calibration: Tensor) -> None:
        self.forecaster.network.load_state_dict(self.average.state_dict())
        self.forecaster.calibration = calibration

    def _learn(self, rate: float, end: int) -> float:
        times = torch.randint(end - 1, (BATCH,), generator=self.generator)
        later = 4 + torch.randperm(HORIZON - 3, generator=self.generator)[: _LONG_LEADS_A_STEP[len(self.examples.mean)]]
        leads = torch.cat([torch.arange(4), later])
        batch = self.examples.draw(times, end, leads, self.network, self.generator)[self.share.items]

        with torch.enable_grad():
            error, std, weights = _errors(self.network, batch)
            squared, importance = _by_lead(error.square(), weights * _tempering(std, batch)), _importance(batch.leads)
            # The gradient of log(squared error), with the running mean for a steadier denominator.
            typical = self.typical[batch.leads].lerp(summed(squared.detach().clone()), max(0.05, 1 / (1 + self.step)))
            self.typical[batch.leads] = typical
            surprise = -_by_lead(log_density(error.detach()[EVERY_OTHER], std), weights[EVERY_OTHER])
            self.network.zero_grad()
            (importance * (squared / (typical + 1e-4) + 0.3 * surprise)).sum().backward()
        sum_gradients(self.network.parameters())
        if not torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0).isfinite():
            raise FluidModelError(f"The forecaster's training diverged at step {self.step}. Try another seed.")

        rate *= min(1, (self.step + 1) / 30)
        self.adam.param_groups[0]["lr"] = _ADAM_RATE * rate
        self.adam.step()
        muon_step(self.matrices, self.momenta, _MUON_RATE * rate, _DECAY, compute_type(self.forecaster.device))
        for average, value in zip(self.average.parameters(), self.network.parameters(), strict=True):
            average.data.lerp_(value.data, max(_AVERAGING, 1 / (1 + self.step / 10)))
        self.step += 1
        return float((importance * (typical + 1e-4).log()).sum() / importance.sum())

    @torch.no_grad()
    def _validate(self, batches: int = 12) -> tuple[float, Tensor]:
        """The loss on the validation frames, and the calibration that covers 90% of their moving pixels."""
        generator, leads = cpu_generator(self.validation_seed), torch.arange(HORIZON + 1)
        starts = torch.linspace(self.split - 1, self.count - 8, batches * BATCH).long()
        sums, scores = self.typical.new_zeros(2, len(leads)), []
        for times in starts[torch.randperm(len(starts), generator=generator)].split(BATCH):
            batch = self.examples.draw(times, self.count, leads, self.average, generator)[self.share.items]
            error, std, weights = _errors(self.average, batch)
            sums += torch.stack(_sums(error.square(), weights))
            counted = ((weights > 0.5) & batch.moving[:, None, None])[EVERY_OTHER]
            score = (error[EVERY_OTHER] / std).abs().where(counted, torch.nan)
            score = score[:, :, score.shape[2] // 2]  # grey, or green
            scores.append(self.share.whole(score).transpose(0, 1).flatten(1))
        calibration = (torch.cat(scores, 1).nanquantile(0.9, 1) / Z90).nan_to_num(1).clamp(0.25, 4)
        importance, (total, weight) = _importance(batch.leads), summed(sums)
        return float((importance * (total / (weight + 1e-6) + 1e-4).log()).sum() / importance.sum()), calibration

    def _check(self, training_loss: float | None) -> Check:
        loss, calibration = self._validate()
        self.latest = self._snapshot()
        if loss < self.best_loss:
            self.best, self.best_loss = self.latest, loss
            self._publish(calibration)
        return Check(self.step, training_loss, loss)

    def train(self, steps: int) -> Iterator[Check | None]:
        """Take at most `steps` steps in all, yielding after each: a Check when the forecaster is fit to be saved."""
        search = steps - int(_FINISH_SHARE * steps)
        if self.best_loss == math.inf:
            yield self._check(None)
        while self.step < search and self.latest["step"] - self.best["step"] < _PATIENCE * _CHECK_EVERY:
            loss = self._learn(1.0, self.split)
            yield self._check(loss) if self.step % _CHECK_EVERY == 0 or self.step == search else None

        searched = self.step
        self._restore(self.best)
        finish = min(steps - search, round(self.step * _FINISH_SHARE / (1 - _FINISH_SHARE)))
        for done in range(1, finish + 1):
            loss = self._learn(1 - (done - 1) / finish, self.count)
            if done % _CHECK_EVERY and done < finish:
                yield None
            else:
                self._publish(self.forecaster.calibration)
                yield Check(searched + done, loss, None)
