"""Checks every CUDA path against the CPU, and times it. Needs neither av, Hydra nor any footage.

From the checkout's root: PYTHONPATH=. python benchmarks/gpu.py. With `--device cpu` it checks the script itself.
"""

import argparse
import copy
import math
import sys
import traceback
from itertools import chain

import torch
from gradient import autograd, plain_energy
from harness import header, row, seconds

import fluidmodel as fm


def plain_pca(frames, count):
    """The fastest exact PCA in plain torch."""
    rows = frames.flatten(1).float()
    rows -= rows.mean(0)
    vectors = torch.linalg.eigh((rows @ rows.T).double()).eigenvectors[:, -count:].float()
    return torch.nn.functional.normalize(vectors.T @ rows)


def largest_difference(one, other):
    return float((one.cpu().double() - other.cpu().double()).abs().max())


def surface_paths(device, width):
    """For each path: its name, a call on the device, the error of that call's result, and the error allowed."""
    options = {"seconds": 45, "width": width, "gray": True}
    frames = fm.synthetic_sea(**options).frames
    there = frames.to(device)
    yield (
        "synthetic_sea",
        lambda: fm.synthetic_sea(**options, device=device).frames,
        lambda x: largest_difference(x, frames),
        2,
    )

    for count in (3, 50):
        exact = fm.PCA(count).fit(frames).components
        calls = {
            "PCA, bytes": lambda count=count: fm.PCA(count).fit(there).components,
            "PCA, floats": lambda count=count: fm.PCA(count).fit(there / 255).components,
            "peer: plain torch PCA": lambda count=count: plain_pca(there, count),
        }
        for name, call in calls.items():
            yield f"{name}, {count}", call, lambda x, exact=exact: fm.subspace_distance(x, exact), 1e-2
    for name, data in (("bytes", there), ("floats", there.float())):
        values = fm.randomized_svd(data.cpu(), 10)[1]
        call = lambda data=data: fm.randomized_svd(data, 10)[1]  # noqa: E731
        yield (
            f"randomized_svd, {name}",
            call,
            lambda x, values=values: largest_difference(x.cpu() / values, values * 0 + 1),
            1e-3,
        )
    points = fm.DiffusionMap(3).fit(frames).embedding[:20]
    yield (
        "DiffusionMap",
        lambda: fm.DiffusionMap(3).fit(there).transform(there[:20]),
        lambda x: largest_difference(x, points),
        1e-3,
    )

    for name, reducer in {
        "PCA, krylov": lambda: fm.PCA(3, solver="krylov"),
        "DiffusionMap, 200 landmarks": lambda: fm.DiffusionMap(3, landmarks=200),
    }.items():
        error = lambda x, reducer=reducer: fm.subspace_distance(x.T, reducer().fit(frames).embedding.T)  # noqa: E731
        yield name, lambda reducer=reducer: reducer().to(device).fit(frames).embedding, error, 1e-2

    colour = fm.synthetic_sea(seconds=45, width=width // 2).frames
    recent, mask = colour[-60:], torch.zeros(colour.shape[2:], dtype=torch.bool)
    mask[8:24, 8:24] = True

    def fit():
        return fm.SurfaceModel(steps=200).fit(colour[:-60].to(device), fps=10)

    def skill(model):
        guess, truth = model.forecast(recent[:16], 2).mean[-1], recent[17] / 255
        return float((guess - truth).square().sum() / (recent[15] / 255 - truth).square().sum())

    yield "fit, 200 steps (error over repeating)", fit, skill, 0.7
    model = fit()
    reference = copy.deepcopy(model).cpu()
    for name, call in {
        "forecast, 25 frames": lambda m: m.forecast(recent, 25).mean,
        "track, 60 frames": lambda m: m.track(recent, mask=mask).mean,
        "sample, 300 frames (its deviation)": lambda m: m.sample(300).std(0).mean() * 10,  # ties may break otherwise
    }.items():
        yield name, lambda call=call: call(model), lambda x, call=call: largest_difference(x, call(reference)), 0.05


def prior_paths(device, width):
    """The same for the fields of experts, on pictures 3 times as wide: 1080p by default."""
    clean = fm.synthetic_sea(seconds=1, width=3 * width, height=27 * width // 16).frames[:10] / 255
    noisy = clean + 25 / 255 * torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    image, mask = noisy[:1, :1].to(device), torch.rand(clean.shape[2:]) < 0.5

    for count, size in ((24, 5), (48, 7)):
        prior = fm.FieldOfExperts(count, size)
        exact, energy = prior.gradient(noisy[:1, :1]), plain_energy(prior.to(device))
        calls = {
            "gradient": lambda prior=prior: prior.gradient(image),
            "peer: eager autograd": lambda energy=energy: autograd(energy, image),
            "peer: torch.compile": lambda energy=torch.compile(energy): autograd(energy, image),  # noqa: B008
        }
        for name, call in calls.items():
            error = lambda x, exact=exact: largest_difference(x, exact) / float(exact.abs().max())  # noqa: E731
            yield f"{name}, {count} of {size} × {size}", call, error, 0.2 if "peer" in name else 1e-3  # peers use TF32

    small = (..., slice(width // 2), slice(width // 2))
    for name, call in {
        "denoise, grey": lambda on: fm.denoise(noisy[0, :1].to(on), 25),
        "denoise, colour": lambda on: fm.denoise(noisy[0][small].to(on), 25),
        "denoise_video, 10 frames": lambda on: fm.denoise_video(noisy[:, :1][small].to(on), 25),
        "inpaint": lambda on: fm.inpaint(clean[0, :1].to(on), mask),
        "denoise, mean of 10 samples": lambda on: fm.denoise(noisy[0, :1][small].to(on), 25, samples=10).mean,
    }.items():
        error = lambda x, call=call: float((x.cpu() - call("cpu")).square().mean().sqrt())  # noqa: E731
        yield name, lambda call=call: call(device), error, 0.01

    for method in (
        fm.ContrastiveDivergence(),
        fm.ContrastiveDivergence(sampler="gibbs", batch=8),
        fm.ThroughSolver(crop=16),
    ):

        def train(method=method):
            prior, checks = fm.FieldOfExperts(adaptive=isinstance(method, fm.ThroughSolver)).to(device), []
            fm.train_prior(prior, noisy[small].lerp(clean[small], 0.8), method, steps=60, on_check=checks.append)
            return checks[0].psnr - checks[-1].psnr

        yield f"fit a prior, 60 steps, {getattr(method, 'sampler', 'solver')} (dB lost)", train, float, 0


def flow_paths(device, width):
    """The same for optical flow, on pictures twice as wide: 720p by default. The error is from the CPU's flow."""
    size = {"width": 2 * width, "height": 9 * width // 8}
    for kind, presets in (("rigid", ("rigid", "fast", "clg")), ("fluid", ("fluid",))):
        frames = next(fm.synthetic_flows(kind, 1, frames=5, **size)).frames
        calls = {f"optical_flow, {name}": lambda x, name=name: fm.optical_flow(*x[:2], name) for name in presets}
        calls[f"video_flow, {kind}, 4 pairs"] = lambda x, kind=kind: fm.video_flow(x, kind, confidence=True).flow
        for name, call in calls.items():
            error = lambda x, call=call, frames=frames: float(fm.endpoint_error(x.cpu(), call(frames)).median())  # noqa: E731
            yield name, lambda call=call, frames=frames: call(frames.to(device)), error, 0.01

    def train():
        prior, checks = fm.FieldOfExperts(18, 5, channels=2, group_size=3).to(device), []
        method = fm.ThroughFlow(steps=60, crop=64, preset="fluid")
        fm.train_prior(prior, fm.synthetic_flows("fluid", 20, width=96, height=96), method, on_check=checks.append)
        return checks[-1].figures["validation_endpoint_error"] / checks[0].figures["validation_endpoint_error"]

    yield "fit a flow prior, 60 steps (share of the error left)", train, float, 1


def sea_paths(device, width):
    """The same for the sea state and the recognizer. The error is the largest relative change from the CPU's result."""
    for camera in ("plan", "oblique"):
        sea = fm.synthetic_sea(200, peak_period=6, depth=6, camera=camera, width=width // 2, fps=2, device=device)

        def figures(frames, view=sea.truth.camera):
            state = fm.sea_state(frames, 2, camera=view)
            crest = float(state.elevation([10.0]).nan_to_num().max())
            return torch.tensor([state.peak_period, state.direction + 180, state.median_depth, crest])

        error = lambda x, sea=sea, figures=figures: float((x / figures(sea.frames.cpu()) - 1).abs().max())  # noqa: E731
        yield f"sea_state, {camera}", lambda sea=sea, figures=figures: figures(sea.frames), error, 0.02

    seas = {
        f"{period}": fm.synthetic_sea(60, peak_period=period, width=width, fps=5, device=device) for period in (3, 5)
    }
    clip = fm.synthetic_sea(10, peak_period=4, width=width, fps=5, seed=1).frames

    def recognised(place):
        result = (
            fm.Recognizer()
            .fit({name: sea.frames.to(place) for name, sea in seas.items()}, 5)
            .predict(clip.to(place), 5)
        )
        return torch.tensor([1 + result.probabilities["3"], result.novelty])

    error = lambda x: float((x / recognised("cpu") - 1).abs().max())  # noqa: E731
    yield "fit a Recognizer on 2 minutes, and predict", lambda: recognised(device), error, 0.02


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--device", default="cuda", type=torch.device)
    arguments.add_argument("--width", default=640, type=int)
    parts = {"surface": surface_paths, "priors": prior_paths, "flow": flow_paths, "sea": sea_paths}
    arguments.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
    options = arguments.parse_args()
    print(torch.cuda.get_device_name(options.device) if options.device.type == "cuda" else "CPU", torch.__version__)
    header("path", "seconds", "error", "check")
    failures = 0
    for name, call, error_of, allowed in chain(*(parts[part](options.device, options.width) for part in options.parts)):
        try:
            took, result = seconds(call, 1 if name.startswith("fit") else 3)
            error = error_of(result)
        except Exception:  # the other paths are still worth their check
            traceback.print_exc()
            took = error = math.nan
        failures += not error <= allowed
        row(name, f"{took:.4f}", f"{error:.1e}", "ok" if error <= allowed else "FAILED")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
