"""`sea_state` on seas of known truth, on real footage, and against the clock (docs/sea-state-benchmarks.md)."""

import math
import tempfile
import time
from pathlib import Path

import numpy as np
import seas
import torch
from harness import command, header, machine, parser, row, seconds
from scipy.interpolate import griddata
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks

import fluidmodel as fm
from fluidmodel.core.dispersion import wavenumber

# Columns and rows of the time stacks: the surf zone of the webcam, and inside the bar of the plan view.
STACKS = {
    "surf_webcam.mp4": [(60, 280), (130, 270), (200, 258), (270, 247)],
    "planview.mkv": [(80, 50), (100, 60), (120, 50), (100, 80)],
}


def sea_errors(state, truth):
    """For each quantity that the sea allows: its error, and half its interval. What is missing is infinitely wrong."""

    def one(name, true, scale=1.0):
        value = getattr(state, name)
        return (math.inf, 0) if value is None else (abs(value - true) / scale, state.uncertainty[name] / scale)

    def mapped(name, true, scale=1.0):
        misses = (getattr(state, name) - true).reshape(-1, state.region.numel()).norm(dim=0).nan_to_num(math.inf)
        return float(misses.median()) / scale, None

    waves, nearest = truth.waves, truth.direction + 360 * round(((state.direction or 0) - truth.direction) / 360)
    mean_period = (
        2 * math.pi * float(waves.amplitude.square().sum() / (waves.amplitude.square() @ waves.angular_frequency))
    )
    k = float(wavenumber(torch.tensor(2 * math.pi / truth.peak_period), truth.depth))
    errors = {
        "peak period, %": one("peak_period", truth.peak_period, truth.peak_period / 100),
        "mean period, %": one("mean_period", mean_period, mean_period / 100),
        "wavelength, %": one("wavelength", 2 * math.pi / k, 2 * math.pi / k / 100),
        "direction, °": one("direction", nearest),
        "spread, °": one("spread", truth.spread),
        "current east, m/s": one("current_east", truth.current[0]),
        "current north, m/s": one("current_north", truth.current[1]),
        "current's vector at the median pixel, m/s": mapped("current", torch.tensor(truth.current)[:, None, None]),
    }
    if k * truth.depth < 1.5:
        errors["depth, %"] = one("median_depth", truth.depth, truth.depth / 100)
        errors["depth at the median pixel, %"] = mapped("depth", truth.depth, truth.depth / 100)
    times, view = (
        torch.linspace(0, state.seconds - 1, 24),
        "plan" if isinstance(truth.camera, fm.PlanView) else "oblique",
    )
    correlation = 0
    if "elevation" not in state.reasons:
        found, true = state.elevation(times)[:, ::3, ::3], waves.elevation(truth.points[::3, ::3].nan_to_num(), times)
        correlation = np.corrcoef(found[found.isfinite()], true[found.isfinite()])[0, 1]
    return errors | {f"1 − the elevation's correlation, {view}": (1 - correlation, None)}


def built_in(options):
    results = {}
    for seed in range(options.first, options.first + options.count):
        path, truth = seas.filmed(seed, options.cache)
        state = fm.sea_state(fm.open_video(path), camera=truth.camera)
        errors = sea_errors(state, truth)
        print(
            seed,
            *(f"{error:.2g}" for error, _ in errors.values()),
            *state.flags,
            f"flow {state.flow_speed}",
            flush=True,
        )
        for name, pair in errors.items():
            results.setdefault(name, []).append(pair)
    header("error", "seas", "median", "90th percentile", "worst", "90% intervals that hold")
    for name, pairs in results.items():
        errors, held = [error for error, _ in pairs], [error <= half for error, half in pairs if half is not None]
        figures = (f"{value:.2g}" for value in np.percentile(errors, [50, 90, 100], method="inverted_cdf"))
        row(name, len(errors), *figures, f"{np.mean(held):.0%}" if held else "")


def bed(options):
    video = fm.read_video(options.data / "water/planview.mkv")
    survey, (rows, columns) = (
        np.loadtxt(options.data / "water/planview_bed_xyz.txt"),
        np.indices(video.frames.shape[2:]),
    )
    true = torch.from_numpy(
        0.183 - griddata(survey[:, :2], survey[:, 2], (415250 + 2.5 * columns, 4568600 - 2.5 * rows))
    )
    scored = (video.frames[:, 0].amin(0) > 5) & (true > 0.5)
    header("planview.mkv", "RMSE, m", "bias, m", "points with a depth", "90% intervals that hold", "seconds")
    for name, axes in {"as it is": [], "mirrored left to right": [-1], "mirrored top to bottom": [-2]}.items():
        frames = video.frames.flip(axes)
        took, state = seconds(lambda frames=frames: fm.sea_state(frames, video.fps, metres_per_pixel=2.5), 1)
        errors, half = (state.depth.flip(axes) - true)[scored], state.uncertainty["depth"].flip(axes)[scored]
        known = errors.isfinite()
        figures = (
            f"{errors[known].square().mean().sqrt():.3f}",
            f"{errors[known].mean():+.2f}",
            f"{known.double().mean():.1%}",
        )
        row(name, *figures, f"{(errors.abs() < half)[known].double().mean():.0%}", f"{took:.1f}")


def crests(options):
    """A crest is a peak of brightness that stands a deviation above its troughs, after 0.5 s of smoothing."""
    header("clip", "between crests, s", "peak period, s", "mean period, s", "flags")
    for name, places in STACKS.items():
        video, gaps = fm.read_video(options.data / "water" / name, gray=True), []
        for column, line in places:
            series = video.frames[:, 0, line, column - 2 : column + 3].float().mean(1).numpy()
            series = gaussian_filter1d(series, 0.5 * video.fps) - gaussian_filter1d(series, 4 * video.fps)
            gaps.extend(np.diff(find_peaks(series, prominence=series.std())[0]) / video.fps)
        state = fm.sea_state(video)
        row(
            name, f"{np.mean(gaps):.2f}", f"{state.peak_period:.2f}", f"{state.mean_period:.2f}", ", ".join(state.flags)
        )


def speed(options):
    header("10 minutes of 640 × 360 at 30 frames a second", "seconds", "peak memory")
    path, start = seas.long_video(options.cache), time.perf_counter()
    sum(len(block) for block in fm.open_video(path).brightness())
    row("decoding alone", f"{time.perf_counter() - start:.0f}", "")
    tower = [f"camera.{key}={getattr(fm.Camera(), key)}" for key in ("height", "tilt", "heading", "field_of_view")]
    with tempfile.TemporaryDirectory() as folder:
        for index, (name, keys) in enumerate(
            {"`measure`": [], "`measure` with a camera, videos included": tower}.items()
        ):
            took, memory = command("measure", f"video={path}", f"output_dir={folder}/{index}", *keys)
            row(name, f"{took:.0f}", memory)
    start = time.perf_counter()
    fm.sea_state(fm.open_video(path), camera=fm.Camera())
    row("`sea_state` with a camera", f"{time.perf_counter() - start:.0f}", "")


def main():
    parts = {part.__name__: part for part in (built_in, bed, crests, speed)}
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments.add_argument(
        "--cache", type=Path, default=Path("outputs/seas"), help="where the rendered videos are kept"
    )
    arguments.add_argument("--first", type=int, default=0, help="the first seed; 1000 and up are for tuning")
    arguments.add_argument("--count", type=int, default=30)
    options = arguments.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    print(machine())
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
