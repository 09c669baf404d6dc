"""`flow`: the optical flow of a pair, a folder or a video."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from itertools import chain, islice
from pathlib import Path

import torch
from torch import Tensor

from fluidmodel.commands.flow_inputs import Footage, open_footage, truth_files
from fluidmodel.commands.schemas import FlowConfig
from fluidmodel.core.errors import FluidModelError, check_positive
from fluidmodel.core.frames import to_float
from fluidmodel.core.progress import progress
from fluidmodel.flow.estimation import FlowEstimator
from fluidmodel.flow.scores import angular_error, endpoint_error
from fluidmodel.media.flo import read_flow, write_flow
from fluidmodel.media.images import write_picture
from fluidmodel.media.writing import open_writers
from fluidmodel.report.flow import arrows, coloured, top_speed
from fluidmodel.report.run import Run

OUTPUTS = (
    "flow",
    "flow.flo",
    "flow.png",
    "flow.mp4",
    "confidence.png",
    "confidence.mp4",
    "mean_flow.flo",
    "mean_flow.png",
)
_STILL, _SCALE_PAIRS = 0.25, 8  # pixels a frame; and how many pairs, from the first that is faster, set the scale


def _check_space(footage: Footage, folder: Path) -> None:
    needed, free = 8 * footage.scene[0].numel() * len(footage.part), shutil.disk_usage(folder).free
    if needed > free:
        raise FluidModelError(
            f"The .flo files need {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free. "
            "Lower width= or seconds=, or set save_flo=false."
        )


def _errors(flow: Tensor, file: Path) -> dict[str, float]:
    truth = read_flow(file)
    if truth.isnan().all():
        raise FluidModelError(f"{file} marks every pixel as unknown. Give a truth with some known flow.")
    return {score.__name__: float(score(flow, truth).nanmean()) for score in (endpoint_error, angular_error)}


def _results(estimator: FlowEstimator, footage: Footage) -> Iterator[tuple[Tensor, Tensor]]:
    alone = footage.fps is None
    results = (
        [estimator.pairs(*footage.frames, confidence=True)]
        if alone
        else estimator.video(footage.frames, confidence=True)
    )
    return ((flow[0].cpu(), confidence[0].cpu()) for flow, confidence in results)


def _with_top_speed(
    results: Iterator[tuple[Tensor, Tensor]], speed: float | None
) -> Iterator[tuple[Tensor, Tensor, float]]:
    """Until something moves, any scale draws nearly white."""
    while speed is None and (pair := next(results, None)):
        if top_speed(pair[0]) < _STILL:
            yield *pair, 1.0
        else:
            opening = [pair, *islice(results, _SCALE_PAIRS - 1)]
            speed, results = max(top_speed(flow) for flow, _ in opening), chain(iter(opening), results)
            del opening
    yield from ((*pair, speed or 1.0) for pair in results)


def _pairs(count: int) -> str:
    return f"{count} pair{'s' * (count > 1)}"


def run(config: FlowConfig, report: Run, device: torch.device) -> list[str]:
    changes = {key: value for key, value in asdict(config.solver).items() if value is not None}
    estimator, footage = FlowEstimator(config.preset, config.prior, changes, device), open_footage(config)
    truths = {} if config.truth is None else truth_files(config.truth, footage)
    if config.top_speed is not None:
        check_positive("top_speed", config.top_speed)
    if config.save_flo:
        _check_space(footage, report.folder)
    results = _with_top_speed(
        iter(progress(_results(estimator, footage), "Flow", len(footage.part) - 1)), config.top_speed
    )
    sums, errors, count = torch.zeros(4, *footage.scene.shape[1:], dtype=torch.float64), {}, 0
    with ExitStack() as stack:
        videos = [report.folder / name for name in ("flow.mp4", "confidence.mp4")]
        writers = stack.enter_context(open_writers(videos, footage.fps)) if footage.fps else []
        for index, (flow, confidence, speed) in enumerate(results, footage.part.start):
            name, speeds, count = footage.name(index), torch.hypot(*flow), count + 1
            if index in truths:
                errors[name] = _errors(flow, truths[index])
            if config.save_flo:
                write_flow(report.folder / (f"flow/{name}.flo" if writers else "flow.flo"), flow)
                report.keep = True
            colours = coloured(flow, speed)
            for writer, picture in zip(writers, (colours, confidence[None]), strict=False):
                writer.write(picture[None])
            if count == 1:
                report.picture("flow", colours)
            figures = {"speed": float(speeds.mean()), "confidence": float(confidence.mean()), **errors.get(name, {})}
            for key, value in figures.items():
                report.scalar(key, value, index)
            sums += torch.cat([flow, confidence[None], speeds[None]])

    mean, confidence, speeds = (sums / count).float().split([2, 1, 1])
    for name, picture in {
        "mean_flow": arrows(to_float(footage.scene), mean, confidence[0]),
        "confidence": confidence,
    }.items():
        write_picture(report.folder / f"{name}.png", picture, torch.uint8)
        report.picture(name, picture)
    if writers:
        write_flow(report.folder / "mean_flow.flo", mean)
    else:
        write_picture(report.folder / "flow.png", colours, torch.uint8)
    scores = {key: sum(pair[key] for pair in errors.values()) / len(errors) for key in next(iter(errors.values()), {})}
    summary = {"pairs": count, "mean_speed": float(speeds.mean()), "mean_confidence": float(confidence.mean())}
    report.metrics({**summary, "top_speed": speed, **scores, "errors": errors, "settings": asdict(estimator.settings)})
    flo, colour = ("flow/", "flow.mp4") if writers else ("flow.flo", "flow.png")
    lines = [
        f"The flow of {_pairs(count)}: {f'{flo}, ' * config.save_flo}{colour}, mean_flow.png and confidence.png.",
        f"The mean speed is {summary['mean_speed']:.2f} px a frame, and full colour means {speed:.3g}. "
        f"The mean confidence is {summary['mean_confidence']:.2f}.",
    ]
    if errors:
        lines.append(
            f"Against the truth of {_pairs(len(errors))}, the endpoint error is "
            f"{scores['endpoint_error']:.3f} px and the angular error {scores['angular_error']:.2f}°."
        )
    return lines
