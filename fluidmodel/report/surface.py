"""Pictures of a surface model and of what it makes."""

import torch
from torch import Tensor

from fluidmodel.core.frames import to_float
from fluidmodel.report.figures import embedding_plots, line_plots, ranked, sheet, side_by_side, signed_sheet
from fluidmodel.report.run import Run
from fluidmodel.surface.model import SurfaceModel
from fluidmodel.surface.scores import HISTORY, ForecastScore
from fluidmodel.surface.tracker import forecast_view
from fluidmodel.surface.view import View

SPREAD_GAIN = 4  # a picture of a std shows a quarter of the range as white
_PATH_FRAMES = 3000  # a longer path is only a tangle


def show_state(run: Run, model: SurfaceModel) -> None:
    state = model.state
    panels = {
        "The reducer's eigenvalues": {"eigenvalue": ranked(state.eigenvalues)},
        "Variance in pixels": {"variance": ranked(state.variances())},
    }
    run.picture("spectrum", line_plots(panels, "coordinate", log=True))
    real = state.embedding[:_PATH_FRAMES]
    paths = {"Training frames": real, "A sampled path": model.sample_state(len(real))}
    run.picture("embedding", embedding_plots(paths, model.fps))


def show_components(run: Run, name: str, model: SurfaceModel, index: int) -> None:
    units = torch.eye(len(model.state.components))[:12]
    pictures = model.state.enlarge(model.state.decode(index, units), model.views[index].shape[1:])
    run.picture(name, signed_sheet(pictures, 4))


def forecast_sheet(view: View, frames: Tensor, leads: list[int]) -> Tensor:
    """A row for each lead after the first 16 frames: the truth, the forecast, and its spread."""
    mean, std = forecast_view(view, frames[:HISTORY], range(HISTORY), max(leads))
    rows = torch.tensor(leads) - 1
    pictures = (to_float(frames[HISTORY:][rows]).to(mean), mean[rows], SPREAD_GAIN * std[rows])
    return sheet(torch.stack(pictures, 1).flatten(0, 1), 3)


def forecast_curves(score: ForecastScore) -> Tensor:
    leads = torch.tensor(score.leads)
    errors = {"forecast": score.error, "repeat the last frame": score.repeat_error}
    panels = {
        "Squared error over the mean image's": {name: (leads, torch.tensor(error)) for name, error in errors.items()},
        "Moving pixels within the 90% interval": {"share": (leads, torch.tensor(score.coverage))},
    }
    return line_plots(panels, "lead, frames")


def time_stacks(view: View, *clips: Tensor) -> Tensor:
    """The column that moves most, against time, for each clip. A travelling crest is a sloping line."""
    column = int(view.scene.deviation.sum((0, 1)).argmax())
    count = min(map(len, clips))
    return side_by_side(*(clip[:count, :, :, column].permute(1, 2, 0) for clip in clips))
