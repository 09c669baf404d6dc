"""What `train` says of a model, from frames that it did not learn from."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from torch import Tensor

from fluidmodel.commands.footage import view_name
from fluidmodel.core.streams import FrameStream
from fluidmodel.report.figures import side_by_side
from fluidmodel.report.run import Run
from fluidmodel.report.surface import forecast_curves, time_stacks
from fluidmodel.surface.model import SurfaceModel
from fluidmodel.surface.scores import HISTORY, ForecastScore, RealismScore, score_forecasts, score_realism

LEADS = [1, 5, 10, 25]
_COMPARED_BYTES, _COMPARED_FRAMES = 2**28, 3000  # of the training footage


def judge(
    model: SurfaceModel, index: int, simulated: Tensor, training: FrameStream, later: Tensor, report: Run
) -> tuple[dict[str, Any], list[str]]:
    """One view's scores and their wording. `later` holds the last 16 training frames and then the held-out ones."""
    view, views = model.views[index], len(model.views)
    real = training.last(300, _COMPARED_FRAMES, _COMPARED_BYTES / training.frame_bytes).read()
    forecast = score_forecasts(view, later, HISTORY, LEADS, starts=24)
    realism = score_realism(view, simulated, real, later[HISTORY:], model.fps)

    report.animation(view_name("real_and_simulated", index, views), side_by_side(real, simulated), model.fps)
    report.picture(view_name("time_stacks", index, views), time_stacks(view, real, simulated))
    report.picture(view_name("forecast_scores", index, views), forecast_curves(forecast))
    scores = {"forecast": asdict(forecast), "realism": {**asdict(realism), "failures": realism.checks.failures()}}
    return scores, [*_forecast_lines(forecast), _realism_line(realism)]


def _forecast_lines(score: ForecastScore) -> list[str]:
    def listed(values: Sequence[float], form: str = ".3f") -> str:
        return ", ".join(format(value, form) for value in values)

    worse = [
        lead
        for lead, *errors in zip(score.leads, score.error, score.repeat_error, strict=True)
        if errors[0] >= errors[1]
    ]
    verdict = f"no better at {listed(worse, 'd')}" if worse else "better at every lead"
    return [
        f"Forecast error {listed(score.leads, 'd')} frames ahead: {listed(score.error)} (the mean image scores 1).",
        f"Against repeating the last frame ({listed(score.repeat_error)}): {verdict}.",
        f"The 90% intervals cover {listed(score.coverage, '.0%')} of the moving pixels.",
    ]


def _realism_line(score: RealismScore) -> str:
    ratio, failures = score.distance / max(score.floor, 1e-9), score.checks.failures()
    verdict = f"fails the {' and '.join(failures)} check" if failures else "passes the blur, flicker and replay checks"
    return f"Realism: {score.distance:.3f}, {ratio:.2f} times the real-to-real floor of {score.floor:.3f}; {verdict}."
