"""`forecast`: what follows the end of new footage."""

from collections import deque

import torch

from fluidmodel.commands.footage import view_name
from fluidmodel.commands.new_footage import ending, follow
from fluidmodel.commands.schemas import ForecastConfig
from fluidmodel.core.checkpoint import open_checkpoint
from fluidmodel.core.errors import FluidModelError, check_count
from fluidmodel.core.files import atomic_write
from fluidmodel.core.frames import to_bytes
from fluidmodel.media.writing import write_video
from fluidmodel.report.figures import side_by_side
from fluidmodel.report.run import Run
from fluidmodel.report.surface import SPREAD_GAIN
from fluidmodel.surface.model import SurfaceModel
from fluidmodel.surface.network import HORIZON
from fluidmodel.surface.scores import HISTORY

OUTPUTS = ("forecast*.mp4", "forecast*.pt")


def run(config: ForecastConfig, report: Run, device: torch.device) -> list[str]:
    check_count("steps", config.steps)
    model = open_checkpoint(config.model, SurfaceModel).to(device)
    tracker = model.tracker()
    needed = HISTORY + HORIZON  # a hidden pixel's forecast is at most that old
    recent = deque(follow(model, ending(model, config, needed)), maxlen=needed)
    if not recent:
        raise FluidModelError("There is no frame to forecast from. Check video=, start= and seconds=.")
    for seconds, frames, masks in recent:
        tracker.step(seconds, frames, masks)
    times = seconds + torch.arange(1, config.steps + 1, dtype=torch.float64) / model.fps

    spreads = []
    for index, (view, (mean, std)) in enumerate(zip(model.views, tracker.forecast(config.steps), strict=True)):
        name = view_name("forecast", index, len(model.views))
        with atomic_write(report.folder / f"{name}.pt") as scratch:
            torch.save({"mean": mean.cpu(), "std": std.cpu(), "seconds": times}, scratch)
        write_video(report.folder / f"{name}.mp4", mean, model.fps)
        report.animation(name, side_by_side(mean, to_bytes(SPREAD_GAIN * std)), model.fps)
        spreads.append((255 * std[..., view.scene.moving()].mean((1, 2))).tolist())
    report.metrics({"from_seconds": seconds, "steps": config.steps, "fps": model.fps, "std_grey_levels": spreads})
    lines = [f"Forecast {config.steps} frames ({config.steps / model.fps:.1f} s) on from {seconds:.2f} s."]
    lines += [
        f"On the moving pixels the std goes from {each[0]:.1f} to {each[-1]:.1f} grey levels." for each in spreads
    ]
    if config.steps > HORIZON:
        lines.append(f"After {HORIZON} frames it fades to the mean image. Train at a lower fps to see further.")
    return lines
