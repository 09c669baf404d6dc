"""`compare`: the published experiments on the randomized SVD, PCA and the diffusion map, on any footage."""

from typing import Any

import torch
from torch import Tensor

from fluidmodel.commands.footage import open_footage
from fluidmodel.commands.schemas import CompareConfig
from fluidmodel.core.errors import FluidModelError, check_count, check_positive
from fluidmodel.core.memory import check_memory, narrower
from fluidmodel.core.progress import progress
from fluidmodel.core.streams import FrameStream
from fluidmodel.reduction.diffusion_map import DiffusionMap
from fluidmodel.reduction.experiments import (
    PUBLISHED_COMPONENTS,
    PUBLISHED_TIME,
    explained_variance,
    run_to_run_distances,
    spectra,
)
from fluidmodel.reduction.matrix import MAX_GRAM_ROWS
from fluidmodel.reduction.pca import PCA
from fluidmodel.report.figures import embedding_plots, line_plots, ranked
from fluidmodel.report.run import Run

OUTPUTS = ()
_PUBLISHED_WIDTH = 640
_LEAST_FRAMES = 16
_TRAINING_SHARE = 0.7
_LABELS = {"pca": "PCA", "diffusion_max": "diffusion, published ε", "diffusion_median": "diffusion, median ε"}
_ALGORITHMS: dict[str, dict[str, int]] = {"plain": {"n_oversamples": 0, "n_iter": 0}, "default": {}}


def run(config: CompareConfig, report: Run, device: torch.device) -> list[str]:
    check_count("clips", config.clips)
    check_count("runs", config.runs, least=2)
    check_positive("clip_seconds", config.clip_seconds)
    views = open_footage(config, gray=True, widest=_PUBLISHED_WIDTH, device=device)
    if len(views) > 1:
        raise FluidModelError("compare takes one video. Sweep over several with --multirun video=a,b.")
    stream, fps = FrameStream.of(views[0].frames), views[0].fps
    length = min(len(stream), round(config.clip_seconds * fps))
    if length > MAX_GRAM_ROWS:
        raise FluidModelError(
            f"compare takes clips of up to {MAX_GRAM_ROWS} frames. Set clip_seconds={int(MAX_GRAM_ROWS / fps)}."
        )
    if length < _LEAST_FRAMES:
        raise FluidModelError(
            f"A clip of {length} frames is too short: compare needs {_LEAST_FRAMES} ({_LEAST_FRAMES / fps:.1f} s). "
            "Give more footage, or raise clip_seconds=."
        )
    check_memory(
        f"Comparing clips of {length} frames",
        4 * length * stream.frame_bytes + 800 * stream.frame_bytes + 40 * length**2,
        lambda share: f"{narrower(stream.shape[3])(share)} Or lower clip_seconds=.",
        device,
    )
    starts = torch.linspace(0, len(stream) - length, min(config.clips, len(stream) // length)).long().tolist()
    clips = []
    for number, start in enumerate(progress(starts, "Comparing"), 1):
        frames = stream.part(start, start + length).read().to(device)
        clips.append({"start": config.start + start / fps, **_study(frames, fps, config, report, f"clip{number}")})
    report.metrics({"fps": fps, "frames_per_clip": length, "clips": clips})
    return _summary(clips, length / fps, config.runs)


def _study(frames: Tensor, fps: float, config: CompareConfig, report: Run, name: str) -> dict[str, Any]:
    reliability = {}
    for algorithm, settings in _ALGORITHMS.items():
        distances = run_to_run_distances(frames, config.runs, config.seed, **settings)
        reliability[algorithm] = {"mean": float(distances.mean()), "std": float(distances.std(correction=0))}

    published = DiffusionMap(PUBLISHED_COMPONENTS, epsilon="max", t=PUBLISHED_TIME)
    embeddings = {
        "PCA": PCA(PUBLISHED_COMPONENTS).fit_transform(frames),
        "Diffusion map, published ε, t = 2": published.fit_transform(frames),
    }
    report.picture(f"{name}/embeddings", embedding_plots(embeddings, fps))

    values = spectra(frames, 100)
    relative = {key: (spectrum / spectrum[0]).clamp_min(1e-12) for key, spectrum in values.items()}
    with_trivial = torch.cat([torch.ones(1), values["diffusion_max"][:-1] ** PUBLISHED_TIME]).clamp_min(1e-12)
    panels = {
        "From the trivial eigenvalue, at t = 2": {
            "PCA": ranked(relative["pca"]),
            _LABELS["diffusion_max"]: ranked(with_trivial),
        },
        "Like for like: each over its first": {_LABELS[key]: ranked(spectrum) for key, spectrum in relative.items()},
    }
    report.picture(f"{name}/eigenvalues", line_plots(panels, "eigenvalue", log=True))

    shares = _reconstruction(frames)
    panels = {
        f"Variance reconstructed, {part.replace('_', '-')} frames": {
            _LABELS[key]: ranked(c) for key, c in curves.items()
        }
        for part, curves in shares.items()
    }
    report.picture(f"{name}/reconstruction", line_plots(panels, "coordinates"))
    return {
        "subspace_distance": reliability,
        "eigenvalues": {key: spectrum.tolist() for key, spectrum in values.items()},
        "reconstructed": {part: {key: c.tolist() for key, c in curves.items()} for part, curves in shares.items()},
    }


def _reconstruction(frames: Tensor) -> dict[str, dict[str, Tensor]]:
    split = int(_TRAINING_SHARE * len(frames))
    parts = {"training": frames[:split], "held_out": frames[split:]}
    count = min(50, split - 1, frames[0].numel())
    reducers = {
        "pca": PCA(count).fit(parts["training"]),
        "diffusion_max": DiffusionMap(count, epsilon="max", t=PUBLISHED_TIME).fit(parts["training"]),
        "diffusion_median": DiffusionMap(count).fit(parts["training"]),
    }
    return {
        name: {key: explained_variance(reducer, part, reducers["pca"].mean) for key, reducer in reducers.items()}
        for name, part in parts.items()
    }


def _summary(clips: list[dict[str, Any]], seconds: float, runs: int) -> list[str]:
    lines = [
        f"Distance between {runs} runs of the randomized SVD, clips of {seconds:.1f} s (published: 0.106 to 0.111):"
    ]
    for clip in clips:
        cells = (f"{name} {d['mean']:.3g} ± {d['std']:.2g}" for name, d in clip["subspace_distance"].items())
        lines.append(f"  from {clip['start']:.1f} s: {', '.join(cells)}")
    count = len(clips[0]["reconstructed"]["training"]["pca"])
    lines.append(f"Variance reconstructed by {PUBLISHED_COMPONENTS} and by {count} coordinates, mean over the clips:")
    for key, label in _LABELS.items():
        seen, unseen = (
            torch.tensor([clip["reconstructed"][part][key] for clip in clips]).mean(0)[[PUBLISHED_COMPONENTS - 1, -1]]
            for part in ("training", "held_out")
        )
        lines.append(
            f"  {label}: training {seen[0]:.0%} and {seen[1]:.0%}, held out {unseen[0]:.0%} and {unseen[1]:.0%}"
        )
    return lines
