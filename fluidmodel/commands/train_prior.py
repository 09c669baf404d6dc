"""`train_prior`: learn a field of experts from images or video."""

from collections.abc import Iterator
from dataclasses import asdict

import torch

from fluidmodel.commands.restoring import is_video
from fluidmodel.commands.schemas import SolverConfig, TrainPriorConfig
from fluidmodel.core.checkpoint import open_checkpoint
from fluidmodel.core.errors import FluidModelError, check_count
from fluidmodel.core.files import existing_path
from fluidmodel.core.frames import Frames
from fluidmodel.core.progress import progress
from fluidmodel.media.images import read_picture
from fluidmodel.media.reading import VideoReader
from fluidmodel.media.sources import image_files
from fluidmodel.priors.field import FieldOfExperts
from fluidmodel.report.prior import show_check
from fluidmodel.report.run import Run
from fluidmodel.training.contrastive import ContrastiveDivergence
from fluidmodel.training.loop import VALIDATION_SIGMA, Check, train_prior
from fluidmodel.training.through_solver import ThroughSolver

OUTPUTS = ()


def _sources(config: TrainPriorConfig) -> Iterator[Frames]:
    gray = config.prior.channels == 1
    for name in config.data if isinstance(config.data, list) else [config.data]:
        path = existing_path(str(name))
        if is_video(path, config.fps):
            reader = VideoReader(path, fps=config.fps if path.is_dir() else None, gray=gray, keep_depth=True)
            reader.framing = reader.framing.at_width(
                min(reader.framing.size[0], config.width or reader.framing.size[0])
            )
            yield reader
        else:
            for file in progress(image_files(path) if path.is_dir() else [path], f"Reading {path.name}"):
                yield read_picture(file, gray=gray, widest=config.width)[0]


def run(config: TrainPriorConfig, report: Run, device: torch.device) -> list[str]:
    if config.prior.channels not in (1, 3):
        raise FluidModelError(f"Pictures have 1 or 3 channels, not prior.channels={config.prior.channels}.")
    if config.width is not None:
        check_count("width", config.width)
    adaptive = isinstance(config.method, SolverConfig)
    method = (ThroughSolver if adaptive else ContrastiveDivergence)(**asdict(config.method))
    prior = FieldOfExperts(**asdict(config.prior), adaptive=adaptive, seed=config.seed)
    if config.resume is not None:
        wanted, prior = prior.settings, open_checkpoint(config.resume, FieldOfExperts)
        if prior.settings != wanted:
            raise FluidModelError(f"{config.resume} is another field, {prior}. Give the settings of its run.")
    checks: list[Check] = []

    def watch(check: Check) -> None:
        prior.save(report.folder / "prior.pt")
        show_check(report, prior, check)
        checks.append(check)

    train_prior(
        prior.to(device), _sources(config), method, seed=config.seed, resume=bool(config.resume), on_check=watch
    )
    first, last = checks[0], checks[-1]
    report.metrics({"steps": last.step, "validation_psnr": last.psnr, **last.figures})
    lines = [f"Trained {prior.n_filters} filters of {prior.size} × {prior.size} for {last.step} steps: prior.pt"]
    if last.psnr is not None:
        lines.append(
            f"Held-out crops with noise of sigma={VALIDATION_SIGMA:g} are denoised to {last.psnr:.2f} dB "
            f"({first.psnr:.2f} dB at step {first.step})."
        )
    return lines
