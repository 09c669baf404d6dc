"""Long footage of the built-in sea: the published size, growth with the length, landmarks, workers and refusals.

Linux only. Footage is rendered once and kept in `--cache`.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import torch
from harness import header, machine, process, row, timed
from PIL import Image
from seas import blended
from sklearn.decomposition import IncrementalPCA

import fluidmodel as fm

WHOLE, TENTH, FPS = 37_984, 3_800, 30
FLUIDMODEL = sys.executable, "-m", "fluidmodel"
TORCHRUN = sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"


def video(cache, width, count=WHOLE):
    return blended(cache / f"sea-{width}-{count}.mp4", count, width=width, seed=7)


def pca(cache, scratch):
    """Both read the file. Accuracy is on the tenth, where the exact answer can be had."""
    path = video(cache, 640)
    tenth, whole = fm.open_video(path, gray=True, seconds=TENTH / FPS), fm.open_video(path, gray=True)
    frames = tenth.read().frames
    exact = fm.PCA(50, solver="gram").fit(frames)

    def incremental(count):
        peer = IncrementalPCA(count)
        for start in range(0, TENTH, 100):
            peer.partial_fit(frames[start : start + 100].flatten(1).float().numpy())
        return torch.from_numpy(peer.components_)

    header("components", "method", "frames", "seconds", "extra MB", "distance", "variance missed")
    jobs = {
        (3, "`IncrementalPCA`, decoding left out", TENTH): incremental,
        (3, "`fm.PCA`", TENTH): lambda count: fm.PCA(count).fit(tenth).components,
        (3, "`fm.PCA`", WHOLE): lambda count: fm.PCA(count).fit(whole).components,
    }
    for (count, name, length), fit in jobs.items():
        took, extra, found = timed(lambda fit=fit, count=count: fit(count))
        errors = "", ""
        if length == TENTH:
            along = torch.cat([part.flatten(1).float() @ found.float().T / 255 for part in frames.split(64)])
            missed = 1 - along.double().var(0).sum() / exact.eigenvalues[:count].sum()
            errors = f"{fm.subspace_distance(found, exact.components[:count]):.0e}", f"{missed:.0e}"
        row(count, name, length, f"{took:.0f}", f"{extra:.0f}", *errors)


def train(cache, scratch):
    header("`train`, 37,984 frames of 640 × 360 in colour", "seconds", "peak MB")
    for index, keys in enumerate((["reducer=pca"], ["reducer=diffusion", "width=640", "surface.steps=150"])):
        took, peak = process(*FLUIDMODEL, "train", f"video={video(cache, 640)}", *keys, f"output_dir={scratch}/{index}")
        row(f"`{' '.join(keys)}`", f"{took:.0f}", f"{peak:.0f}")


def growth(cache, scratch):
    """Two commands run at a time, on one thread each, so only the ratios of the times mean much."""
    mask = Image.new("L", (32, 18))
    mask.paste(255, (4, 4, 10, 8))
    mask.save(scratch / "mask.png")
    model = f"model={scratch}/0-{TENTH}/model.pt"
    jobs = [  # the picture's width, and the command. Training is cut short, or it would hide all that grows.
        (32, "train video={video} surface.steps=40"),
        (160, "train video={video} surface.steps=40"),
        (160, "train video={video} surface.steps=40 reducer=diffusion"),
        (32, f"simulate {model} seconds={{seconds}}"),
        (32, f"track {model} video={{video}}"),
        (32, f"forecast {model} video={{video}}"),
        (160, "compare video={video}"),
        (160, "train_prior data={video} method.steps=20"),
        (32, "denoise input={video} sigma=10 iterations=3"),
        (32, f"inpaint input={{video}} mask={scratch}/mask.png iterations=3"),
        (32, "flow input={video} preset=lucas_kanade save_flo=false"),
        (160, "measure video={video}"),
        (160, "train_recognizer data={labels}"),
        (160, "monitor video={video} settle=0"),
    ]

    def measure(index):
        (width, line), results = jobs[index], []
        for count in (TENTH, WHOLE):
            path, labels = video(cache, width, count), scratch / f"labels{count}"
            if "{labels}" in line:
                (labels / "sea").mkdir(parents=True)
                shutil.copy(path, labels / "sea")
            keys = (key.format(video=path, seconds=count / FPS, labels=labels) for key in line.split())
            output = f"output_dir={scratch}/{index}-{count}"
            results.append(process("env", "OMP_NUM_THREADS=1", *FLUIDMODEL, *keys, output))
        cells = [(f"{a:.0f}, {b:.0f}", f"{b / a:.2f}") for a, b in zip(*results, strict=True)]
        row(f"`{line.split()[0]}{' reducer=diffusion' * ('diffusion' in line)}`", width, *cells[0], *cells[1])

    for width, count in product((32, 160), (TENTH, WHOLE)):
        video(cache, width, count)
    header("command", "width", "seconds", "ratio", "peak MB", "ratio")
    with ThreadPoolExecutor(2) as pool:  # the first job's model is ready before the fourth begins
        list(pool.map(measure, range(len(jobs))))


def landmarks(cache, scratch):
    """6,000 frames, none blended."""
    header("footage", "landmarks", "distance to the dense map: 3, 10, 50 coordinates")
    for fps in (30, 5):
        frames = fm.synthetic_sea(6000 / fps, fps=fps, width=96, gray=True, seed=11).frames
        dense = fm.DiffusionMap(landmarks=6000).fit(frames).embedding.T
        for count in (4096, 1000):
            found = fm.DiffusionMap(landmarks=count).fit(frames).embedding.T
            distances = ", ".join(f"{fm.subspace_distance(found[:q], dense[:q]):.0e}" for q in (3, 10, 50))
            row(f"{fps} frames a second", count, distances)


def workers(cache, scratch):
    header("job", "one process, s", "two, s", "distance of the components")
    jobs = {
        "train": ["train", f"video={video(cache, 160)}", "surface.steps=400"],
        "train_prior": ["train_prior", f"data={video(cache, 160, TENTH)}", "method.steps=300"],
    }
    for name, keys in jobs.items():
        starts = FLUIDMODEL, (*TORCHRUN, "-m", "fluidmodel")
        times = [process(*start, *keys, f"output_dir={scratch}/{name}{n}")[0] for n, start in enumerate(starts)]
        distance = ""
        if name == "train":
            found = (fm.load(scratch / f"train{n}/model.pt").state.components for n in range(2))
            distance = f"{fm.subspace_distance(*found):.0e}"
        row(f"`{name}`", *(f"{took:.0f}" for took in times), distance)


def refusals(cache, scratch):
    Image.new("1", (12000, 12000)).save(scratch / "large.png")
    header("command", "seconds", "exit status")
    for line in (
        "--help",
        "train widht=3",
        "train video=missing.mp4",
        f"denoise input={scratch}/large.png",
        f"train video={video(cache, 32)} fps=99999",
        f"train video={video(cache, 32)} width=8000",
    ):
        start = time.perf_counter()
        capped = "prlimit", f"--data={2 * 10**9}", *FLUIDMODEL, *line.split()
        done = subprocess.run(capped, cwd=scratch, stdout=subprocess.DEVNULL)
        row(f"`{line}`", f"{time.perf_counter() - start:.2f}", done.returncode)


def main():
    parts = {part.__name__: part for part in (pca, train, growth, landmarks, workers, refusals)}
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
    arguments.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "fluidmodel-scale")
    options = arguments.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    print(machine())
    for part in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](options.cache.absolute(), Path(scratch))


if __name__ == "__main__":
    main()
