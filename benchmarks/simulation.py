"""Realism against the last 30% of four clips, at the start and at the end of a long run; and the state's stability."""

import time
from collections import deque

import torch
from harness import header, listed, machine, parser, read_clip, row

import fluidmodel as fm
from fluidmodel.surface.scores import score_realism

CLIPS = ["surf.mp4", "open_water.mp4", "shore.mp4", "swash.mp4"]


def report(name, part, model, frames, video, split):
    score = score_realism(model.views[0], frames, video.frames[:split], video.frames[split:], video.fps)
    checks = score.checks
    figures = listed([checks.change_over_1, checks.change_over_8, checks.deviation], ".2f")
    replay = f"{checks.replayed_seconds:.2f} s, {checks.replayed_share:.2f}"
    ratio = f"{score.distance / score.floor:.2f}"
    row(
        name,
        part,
        f"{score.distance:.3f}",
        f"{score.floor:.3f}",
        ratio,
        figures,
        replay,
        ", ".join(checks.failures()) or "none",
    )


def realism(data, seed):
    header("clip", "frames", "distance", "floor", "ratio", "change 1, 8; std", "replay: run, share", "failed checks")
    for name in CLIPS:
        video, split = read_clip(data, name, 320)
        plain, model = (
            fm.SurfaceModel(detail=detail, steps=0).fit(video.frames[:split], video.fps, seed=seed)  # no forecasts here
            for detail in (False, True)
        )
        report(name, "state alone", plain, plain.sample(300, seed), video, split)
        report(name, "first 300", model, model.sample(300, seed), video, split)
        start = time.perf_counter()
        last = torch.cat(list(deque(model.stream(10_000, seed), 6)))[-300:]
        report(name, f"last 300, at {10_000 / (time.perf_counter() - start):.0f} a second", model, last, video, split)


def stability(data, seed):
    """The state's deviation over the last 1,000 of 10,000 steps, over that in training."""
    header("clip", "PCA: all; least, most coordinate", "diffusion")
    for path in sorted((data / "water").iterdir()):
        if path.suffix != ".txt":
            video, cells = fm.read_video(path, width=160), []
            for reducer in ("pca", "diffusion"):
                model = fm.SurfaceModel(reducer, detail=False, steps=0).fit(video)
                late, trained = model.sample_state(10_000, seed)[-1000:].std(0), model.state.embedding.std(0)
                cells.append(f"{late.norm() / trained.norm():.2f}; {listed((late / trained).aminmax(), '.2f')}")
            row(path.name, *cells)


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--seed", type=int, default=0)
    parts = {part.__name__: part for part in (realism, stability)}
    arguments.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = arguments.parse_args()
    print(machine())
    for name in options.parts:
        parts[name](options.data, options.seed)
