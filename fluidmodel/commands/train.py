"""`train`: fit a surface model, simulate it, and judge it on held-out frames."""

import math
import time
from dataclasses import asdict
from functools import partial
from typing import Any

import torch

from fluidmodel.commands.footage import Footage, open_footage, view_name
from fluidmodel.commands.schemas import PCAConfig, TrainConfig
from fluidmodel.commands.simulate import write_simulation
from fluidmodel.commands.verdict import LEADS, judge
from fluidmodel.core.checkpoint import open_checkpoint
from fluidmodel.core.errors import FluidModelError, check_count, check_positive
from fluidmodel.core.limits import check_frames
from fluidmodel.core.streams import FrameStream
from fluidmodel.media.reading import VideoReader
from fluidmodel.reduction.diffusion_map import DiffusionMap
from fluidmodel.reduction.pca import PCA
from fluidmodel.reduction.reducer import CONSTANT, Reducer
from fluidmodel.report.run import Run
from fluidmodel.report.surface import forecast_sheet, show_components, show_state
from fluidmodel.surface.inputs import LEAST_FRAMES, check_length, check_room
from fluidmodel.surface.model import SurfaceModel, default_components
from fluidmodel.surface.scores import HISTORY
from fluidmodel.surface.shots import find_breaks, longest_shot
from fluidmodel.surface.trainer import Check

OUTPUTS, CHECKPOINT = ("simulation*.mp4",), "model.pt"
_DEFAULT_WIDTH = 320
_LEAST_HELD_OUT, _MOST_HELD_OUT = 30, 300
_SAVE_EVERY = 20  # seconds


class _Training:
    """The part of the footage to learn from, and the model to fit to it."""

    def __init__(self, config: TrainConfig, device: torch.device) -> None:
        check_positive("simulation_seconds", config.simulation_seconds)
        check_count("surface.steps", config.surface.steps, least=0)
        if not 0 < config.holdout <= 0.5:
            raise FluidModelError(f"holdout must be a share above 0 and at most 0.5, not {config.holdout}.")
        earlier = None if config.resume is None else open_checkpoint(config.resume, SurfaceModel).to(device)
        self.footage = open_footage(config, gray=config.gray, widest=_DEFAULT_WIDTH, device=device)
        self.fps = self.footage[0].fps
        check_frames("That simulation", config.simulation_seconds * self.fps)
        check_room([view.shape for view in self.footage], device, judged=True)
        streams = [FrameStream.of(view.frames) for view in self.footage]
        start, stop, self.cuts, self.notes = _choose_shot(
            list(map(_quickest, self.footage, streams)), self.fps, config.start
        )
        held_out = min(max(round(config.holdout * (stop - start)), _LEAST_HELD_OUT), _MOST_HELD_OUT)
        split = max(stop - held_out, start + LEAST_FRAMES)
        self.streams = [stream.part(start, split) for stream in streams]
        self.later = [stream.part(split - HISTORY, stop) for stream in streams]
        self.model = SurfaceModel(_reducer(config, self.streams), **asdict(config.surface)).to(device)
        self.fit = partial(self.model.fit, self.streams, self.fps, seed=config.seed, resume=earlier)


def assist(config: TrainConfig, device: torch.device) -> None:
    _Training(config, device).fit()


def run(config: TrainConfig, report: Run, device: torch.device) -> list[str]:
    training = _Training(config, device)
    model, footage, fps = training.model, training.footage, training.fps
    later = [stream.read() for stream in training.later]
    watcher = _Watcher(model, footage, later, report)
    training.fit(on_check=watcher)
    watcher.save()
    write_simulation(model, config.simulation_seconds, config.seed, report)
    show_state(report, model)

    count, held_out = len(training.streams[0]), len(later[0]) - HISTORY
    metrics: dict[str, Any] = {"fps": fps, "frames": count, "held_out_frames": held_out, "cuts": training.cuts}
    metrics |= {"components": len(model.state.components), "views": []}
    lines = [*training.notes, f"Learned from {count} frames at {fps:.4g} a second, and held out the last {held_out}."]
    samples = model.sample(300, config.seed)
    for index, (view, simulated) in enumerate(
        zip(model.views, samples if len(footage) > 1 else [samples], strict=True)
    ):
        show_components(report, view_name("components", index, len(footage)), model, index)
        scores, verdict = judge(model, index, simulated, training.streams[index], later[index], report)
        metrics["views"].append({"name": footage[index].name, "shape": view.shape, **scores})
        lines += [f"{footage[index].name}, {view.shape[2]} × {view.shape[1]}:", *(f"  {line}" for line in verdict)]
    report.metrics(metrics)
    return lines


def _quickest(view: Footage, stream: FrameStream) -> FrameStream:
    """Cuts show in a small grey picture, which is read in half the time."""
    if stream.in_memory or not isinstance(view.frames, VideoReader):
        return stream
    reader = view.frames.brightness()
    reader.shrink(_DEFAULT_WIDTH)
    return FrameStream.of(reader)


def _choose_shot(streams: list[FrameStream], fps: float, offset: float) -> tuple[int, int, list[float], list[str]]:
    """The first and last frame to use, the times of the cuts in the video, and what the user should know of them."""
    count, notes = min(map(len, streams)), []
    if count < max(map(len, streams)):
        notes.append(f"The videos differ in length. Using the first {count / fps:.1f} s, which they share.")
    needed = LEAST_FRAMES + _LEAST_HELD_OUT
    check_length(count, needed, fps)
    breaks = [find_breaks(stream, fps) for stream in streams]
    cuts = sorted({cut for found, _ in breaks for cut in found if cut < count})
    freezes = [freeze for _, found in breaks for freeze in found if freeze[0] < count]
    start, stop = longest_shot(cuts, freezes, count)
    if stop - start == 1:
        raise FluidModelError(CONSTANT)
    times = [offset + cut / fps for cut in cuts]

    def span(first: int, last: int) -> str:
        return f"{offset + first / fps:.2f} to {offset + last / fps:.2f} s"

    found = [f"Scene cut at {', '.join(f'{seconds:.2f} s' for seconds in times)}."] if cuts else []
    found += [f"The picture is frozen or missing from {span(*freeze)}." for freeze in freezes]
    if found:
        check_length(stop - start, needed, fps, f"{' '.join(found)} The longest shot, {span(start, stop)},")
        notes.append(f"{' '.join(found)} Using the longest shot, {span(start, stop)}.")
    return start, stop, times, notes


def _reducer(config: TrainConfig, streams: list[FrameStream]) -> Reducer:
    settings = asdict(config.reducer)
    if settings["n_components"] is None:
        settings["n_components"] = default_components(streams)
    return PCA(**settings, seed=config.seed) if isinstance(config.reducer, PCAConfig) else DiffusionMap(**settings)


class _Watcher:
    """Logs the forecaster's training, and now and then saves a model that it can resume from."""

    def __init__(self, model: SurfaceModel, footage: list[Footage], later: list[torch.Tensor], report: Run) -> None:
        self.model, self.footage, self.later, self.report = model, footage, later, report
        self.saved = -math.inf

    def __call__(self, index: int, check: Check) -> None:
        views = self.model.views
        for name, loss in (("loss/training", check.training_loss), ("loss/validation", check.validation_loss)):
            if loss is not None:
                self.report.scalar(view_name(name, index, len(views)), loss, check.step)
        picture = forecast_sheet(views[index], self.later[index], LEADS)
        self.report.picture(view_name("forecast", index, len(views)), picture, check.step)
        if time.monotonic() - self.saved > _SAVE_EVERY:
            self.save()

    def save(self) -> None:
        for view, footage in zip(self.model.views, self.footage, strict=True):
            view.framing = footage.framing
        self.model.save(self.report.folder / CHECKPOINT)
        self.saved = time.monotonic()
