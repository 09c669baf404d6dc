"""`track`: follow new footage with a model."""

import csv

import torch

from fluidmodel.commands.footage import view_name
from fluidmodel.commands.new_footage import follow
from fluidmodel.commands.schemas import NewFootageConfig
from fluidmodel.core.checkpoint import open_checkpoint
from fluidmodel.core.files import atomic_write
from fluidmodel.core.frames import to_float
from fluidmodel.core.progress import progress
from fluidmodel.media.writing import open_writers
from fluidmodel.report.figures import sheet
from fluidmodel.report.run import Run
from fluidmodel.report.surface import SPREAD_GAIN
from fluidmodel.surface.model import SurfaceModel

OUTPUTS = ("track*.mp4", "track.csv")
_PICTURE_EVERY = 100  # frames


def run(config: NewFootageConfig, report: Run, device: torch.device) -> list[str]:
    model = open_checkpoint(config.model, SurfaceModel).to(device)
    tracker, views = model.tracker(), len(model.views)
    names = [view_name("track", index, views) for index in range(views)]
    columns = [f"{kind}_{index}" for kind in ("state", "state_std") for index in range(len(model.state.components))]
    count, total, values, least = 0, 0.0, 0, (torch.inf, 0.0)
    with (
        open_writers([report.folder / f"{name}.mp4" for name in names], model.fps) as writers,
        atomic_write(report.folder / "track.csv") as scratch,
        scratch.open("w", newline="") as file,
    ):
        table = csv.writer(file)
        table.writerow(["seconds", "log_likelihood", "seen_values", *columns])
        for seconds, frames, masks in follow(model, config):
            # The video stays at the model's rate: where frames were dropped it shows the forecast.
            for tick in progress(range(writers[0].count, round(tracker.frames_until(seconds))), "Filling a gap"):
                for writer, picture in zip(writers, tracker.pictures_at(tick), strict=True):
                    writer.write(picture[None])
            moment = tracker.step(seconds, frames, masks)
            for name, writer, frame, mean, std in zip(names, writers, frames, moment.means, moment.stds, strict=True):
                if writer.count <= round(tracker.time):
                    writer.write(mean[None])
                if count % _PICTURE_EVERY == 20 and frame is not None:
                    report.picture(
                        name, sheet(torch.stack([to_float(frame).to(mean), mean, SPREAD_GAIN * std]), 3), count
                    )
            state = (f"{value:.6g}" for value in torch.cat([moment.state, moment.state_std]).tolist())
            table.writerow([f"{seconds:.4f}", f"{moment.log_likelihood:.2f}", moment.seen_values, *state])
            if moment.seen_values:
                each = moment.log_likelihood / moment.seen_values
                report.scalar("log_likelihood_per_value", each, count)
                least = min(least, (each, seconds)) if count >= 4 else least  # the first frames have no history
            count, total, values = count + 1, total + moment.log_likelihood, values + moment.seen_values

    mean_likelihood, surprise = total / values if values else None, least[1] if least[0] < torch.inf else None
    report.metrics({"frames": count, "log_likelihood_per_value": mean_likelihood, "least_likely_seconds": surprise})
    if mean_likelihood is None:
        return [f"Tracked {count} frames, but the mask hid every pixel."]
    lines = [f"Tracked {count} frames. The log-likelihood is {mean_likelihood:.3f} nats a seen value."]
    return lines + ([] if surprise is None else [f"The least likely frame is at {surprise:.2f} s ({least[0]:.3f})."])
