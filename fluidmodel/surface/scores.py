"""How well a model does on frames that it was not trained on."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fluidmodel.core.frames import luma, to_float
from fluidmodel.core.streams import FrameStream
from fluidmodel.surface.forecaster import Z90
from fluidmodel.surface.network import LAGS
from fluidmodel.surface.realism import Checks, check_simulation, patch_distance
from fluidmodel.surface.tracker import forecast_view
from fluidmodel.surface.view import View

HISTORY = LAGS[-1] + 1


@dataclass(frozen=True)
class ForecastScore:
    """One figure a lead. Errors are mean squared ones over that of the mean image, so 1 is no skill."""

    leads: list[int]
    error: list[float]
    repeat_error: list[float]  # of repeating the last frame
    coverage: list[float]  # the share of the moving pixels within the 90% interval


def score_forecasts(view: View, frames: Tensor, first: int, leads: Sequence[int], starts: int = 60) -> ForecastScore:
    """Forecast `frames` from evenly spaced starts, of which the earliest is the frame before `first`."""
    moving, offsets = view.scene.moving(), torch.tensor(leads)
    sums = torch.zeros(4, len(leads), dtype=torch.float64)
    times = torch.linspace(first - 1, len(frames) - 1 - max(leads), starts).round().long().unique().tolist()
    for time in times:
        recent = frames[max(0, time + 1 - HISTORY) : time + 1]
        mean, std = (part[offsets - 1] for part in forecast_view(view, recent, range(len(recent)), max(leads)))
        truth, last = to_float(frames[time + offsets]).to(mean), to_float(frames[time]).to(mean)
        errors = [(truth - guess).square().mean((1, 2, 3)) for guess in (mean, last, view.scene.mean)]
        covered = ((truth - mean).abs() <= Z90 * std)[..., moving].float().mean((1, 2))
        sums += torch.stack([*errors, covered]).cpu()
    error, repeat = (sums[:2] / sums[2].clamp_min(1e-12)).tolist()
    return ForecastScore(list(leads), error, repeat, (sums[3] / len(times)).tolist())


@dataclass(frozen=True)
class RealismScore:
    distance: float  # from the simulation to the held-out frames
    floor: float  # from the training frames to them
    checks: Checks


def score_realism(view: View, simulated: Tensor, training: Tensor, held_out: Tensor, fps: float) -> RealismScore:
    """Judged on brightness."""

    def anomalies(frames: Tensor) -> Tensor:
        return FrameStream.of(frames).read(lambda block: luma(view.scene.anomalies(block))[:, 0])

    ours, seen, unseen = map(anomalies, (simulated, training, held_out))
    variance = seen.var(0)
    distance, floor = (patch_distance(clip, unseen, variance) for clip in (ours, seen))
    return RealismScore(distance, floor, check_simulation(ours, seen, fps))
