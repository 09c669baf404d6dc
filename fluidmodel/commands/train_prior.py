"""`train_prior`: learn a field of experts from images, video or flow fields."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, fields, replace
from functools import partial
from typing import Any

import torch

from fluidmodel.commands.overrides import DATABASE
from fluidmodel.commands.restoring import is_video
from fluidmodel.commands.schemas import SolverConfig, TrainPriorConfig
from fluidmodel.core.checkpoint import open_checkpoint
from fluidmodel.core.errors import FluidModelError, check_count
from fluidmodel.core.files import existing_path
from fluidmodel.core.frames import Frames
from fluidmodel.core.progress import progress
from fluidmodel.flow.statistics import FlowSample
from fluidmodel.media.flo import flo_files, read_flow
from fluidmodel.media.images import read_picture
from fluidmodel.media.reading import VideoReader
from fluidmodel.media.sources import IMAGE_SUFFIXES, files_in, image_files
from fluidmodel.priors.field import FieldOfExperts
from fluidmodel.report.flow import statistics_plots
from fluidmodel.report.prior import show_check
from fluidmodel.report.run import Run
from fluidmodel.synthetic.flows import KINDS, synthetic_flows
from fluidmodel.training.contrastive import ContrastiveDivergence
from fluidmodel.training.loop import VALIDATION_SIGMA, Check, Method, train_prior
from fluidmodel.training.through_flow import ThroughFlow
from fluidmodel.training.through_solver import ThroughSolver

OUTPUTS, CHECKPOINT = (), "prior.pt"


def _pictures(names: list[str], config: TrainPriorConfig) -> Iterator[Frames]:
    gray = config.prior.channels == 1
    for path in map(existing_path, names):
        if is_video(path, config.fps):
            reader = VideoReader(path, fps=config.fps if path.is_dir() else None, gray=gray, keep_depth=True)
            reader.shrink(config.width)
            yield reader
        else:
            for file in progress(image_files(path) if path.is_dir() else [path], f"Reading {path.name}"):
                yield read_picture(file, gray=gray, widest=config.width)[0]


def _flows(names: list[str], config: TrainPriorConfig, sample: FlowSample) -> Iterator[Frames]:
    for name in names:
        if name.startswith(DATABASE):
            clips = synthetic_flows(name.removeprefix(DATABASE).casefold(), config.fields, seed=config.seed)
            for clip in progress(clips, "Rendering", config.fields):
                sample.add(clip.flow[0])
                yield clip
        else:
            for field in map(read_flow, progress(flo_files(existing_path(name)), "Reading flow fields")):
                sample.add(field)
                yield field


def _holds_flow(name: str, wanted: bool) -> bool:
    """A folder that holds images too is taken for its flow only if that is wanted."""
    if name.startswith(DATABASE):
        if name.removeprefix(DATABASE).casefold() not in KINDS:
            raise FluidModelError(f"There is no {name}. Give {' or '.join(DATABASE + kind for kind in KINDS)}.")
        return True
    path = existing_path(name)
    return bool(flo_files(path)) and (wanted or not (path.is_dir() and files_in(path, IMAGE_SUFFIXES)))


def _is_flow(names: list[str], config: TrainPriorConfig) -> bool:
    channels = config.prior.channels
    kinds = {_holds_flow(name, channels == 2) for name in names}
    if len(kinds) > 1:
        raise FluidModelError("data= holds both flow fields and pictures. A prior is for one or the other.")
    if True in kinds:
        if channels not in (1, 2) or config.width is not None or getattr(config.method, "shrink", 1) != 1:
            raise FluidModelError(
                "Flow fields have 2 channels and keep their size. Leave out prior.channels, width and method.shrink."
            )
        check_count("fields", config.fields)
    elif channels not in (1, 3):
        cure = " A prior for flow learns from .flo files, and data= holds none." * (channels == 2)
        raise FluidModelError(f"Pictures have 1 or 3 channels, not prior.channels={channels}.{cure}")
    return True in kinds


def _method(config: TrainPriorConfig, is_flow: bool) -> Method:
    through: Any = ThroughFlow if is_flow else ThroughSolver
    kind = through if isinstance(config.method, SolverConfig) else ContrastiveDivergence
    given = {field.name: getattr(config.method, field.name) for field in fields(kind)}
    return kind(**{key: value for key, value in given.items() if value is not None or key == "n_crops"})


def _training(config: TrainPriorConfig, device: torch.device) -> tuple[FieldOfExperts, FlowSample, Callable[..., Any]]:
    """The prior, the statistics that fill as flow fields are read, and the call that trains."""
    names = list(map(str, config.data if isinstance(config.data, list) else [config.data]))
    is_flow, sample = _is_flow(names, config), FlowSample(config.seed)
    if config.width is not None:
        check_count("width", config.width)
    method, shape = _method(config, is_flow), asdict(replace(config.prior, channels=2) if is_flow else config.prior)
    prior = FieldOfExperts(**shape, adaptive=isinstance(method, ThroughSolver), seed=config.seed)
    if config.resume is not None:
        wanted, prior = prior.settings, open_checkpoint(config.resume, FieldOfExperts)
        if prior.settings != wanted:
            raise FluidModelError(f"{config.resume} is another field, {prior}. Give the settings of its run.")
    data = _flows(names, config, sample) if is_flow else _pictures(names, config)
    train = partial(train_prior, prior.to(device), data, method, seed=config.seed, resume=bool(config.resume))
    return prior, sample, train


def assist(config: TrainPriorConfig, device: torch.device) -> None:
    _training(config, device)[2]()


def run(config: TrainPriorConfig, report: Run, device: torch.device) -> list[str]:
    prior, sample, train = _training(config, device)
    checks: list[Check] = []
    statistics: dict[str, Any] = {}

    def watch(check: Check) -> None:
        if not checks and sample.values.numel():
            fits = sample.fits()
            report.picture("statistics", statistics_plots(sample, fits))
            statistics["student_t"] = {name: fit._asdict() for name, fit in fits.items()}
        prior.save(report.folder / CHECKPOINT)
        show_check(report, prior, check)
        checks.append(check)

    train(on_check=watch)
    first, last = checks[0], checks[-1]
    report.metrics({"steps": last.step, "validation_psnr": last.psnr, **last.figures, **statistics})
    lines = [f"Trained {prior.n_filters} filters of {prior.size} × {prior.size} for {last.step} steps: prior.pt"]
    if last.psnr is not None:
        lines.append(
            f"Held-out crops with noise of sigma={VALIDATION_SIGMA:g} are denoised to {last.psnr:.2f} dB "
            f"({first.psnr:.2f} dB at step {first.step})."
        )
    if (key := "validation_endpoint_error") in last.figures and key in first.figures:
        lines.append(
            f"The flow of held-out crops is off by {last.figures[key]:.3f} px "
            f"({first.figures[key]:.3f} px at step {first.step})."
        )
    return lines + ["The statistics of the flow fields: pictures/statistics.png"] * bool(statistics)
