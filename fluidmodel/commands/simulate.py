"""`simulate`: new video from a model, written as it is made."""

import torch

from fluidmodel.commands.footage import view_name
from fluidmodel.commands.schemas import SimulateConfig
from fluidmodel.core.checkpoint import open_checkpoint
from fluidmodel.core.errors import check_positive
from fluidmodel.core.limits import check_frames
from fluidmodel.core.progress import progress
from fluidmodel.media.writing import open_writers
from fluidmodel.report.run import Run
from fluidmodel.surface.model import SurfaceModel

OUTPUTS = ("simulation*.mp4",)


def write_simulation(model: SurfaceModel, seconds: float, seed: int, report: Run, *, preview: bool = False) -> int:
    """Write a video for each view, and return the number of frames."""
    count, views = max(1, round(seconds * model.fps)), len(model.views)
    check_frames("That simulation", count)
    names = [view_name("simulation", index, views) for index in range(views)]
    with open_writers([report.folder / f"{name}.mp4" for name in names], model.fps) as writers:
        for number, blocks in enumerate(progress(model.stream(count, seed), "Simulating", -(-count // 60))):
            for name, writer, block in zip(names, writers, blocks if views > 1 else [blocks], strict=True):
                writer.write(block)
                if preview and number == 0:
                    report.animation(name, block, model.fps)
    return count


def run(config: SimulateConfig, report: Run, device: torch.device) -> list[str]:
    check_positive("seconds", config.seconds)
    model = open_checkpoint(config.model, SurfaceModel).to(device)
    count = write_simulation(model, config.seconds, config.seed, report, preview=True)
    report.metrics({"frames": count, "fps": model.fps})
    return [f"Simulated {count} frames, {count / model.fps:.1f} s at {model.fps:.4g} frames a second."]
