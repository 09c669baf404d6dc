"""Every feature through its command and through Python, on a small and a large video. Linux only.

The footage is the built-in sea. Its seed, period and direction are new in each run, so nothing is tuned to it.
"""

import argparse
import random
import shutil
import tempfile
from pathlib import Path

import torch
from harness import command, header, machine, row, timed
from seas import blended

import fluidmodel as fm
from fluidmodel.media.images import write_picture

SIZES = {"small": (160, 300), "large": (1280, 1800)}  # the width, and the frames at 30 a second
STEPS = 200  # of training, which by default goes on until it gains no more


def jobs(folder, width, device):
    """For each command its keys, and the call that does its main work from the same files."""
    video, checkpoint, narrow = folder / "labels/sea/sea.mp4", folder / "train/model.pt", min(width, 320)
    first, second = fm.read_video(video, seconds=0.2).frames[::3].to(device)
    mask = torch.zeros(first.shape[1:], dtype=torch.bool)
    mask[width // 16 : width // 12, width // 8 : width // 2] = True  # as a burnt-in clock
    noisy = first / 255 + 20 / 255 * torch.randn(first.shape, generator=torch.Generator().manual_seed(0)).to(device)
    for name, picture in {"first": first, "second": second, "noisy": noisy, "mask": mask[None].float()}.items():
        write_picture(folder / f"{name}.png", picture, torch.uint8)

    def model():
        return fm.load(checkpoint).to(device)

    def opened(**options):
        return fm.open_video(video, **options)

    def prior():
        return fm.FieldOfExperts(adaptive=True).to(device)

    return {
        "train": (
            [f"video={video}", f"surface.steps={STEPS}"],
            lambda: fm.SurfaceModel(steps=STEPS).to(device).fit(opened(width=narrow)),
        ),
        "simulate": (
            [f"model={checkpoint}", "seconds=30"],
            lambda: fm.write_video(folder / "new.mp4", model().stream(900), 30),
        ),
        "track": (
            [f"model={checkpoint}", f"video={video}", "seconds=10"],
            lambda: model().track(opened(width=narrow, seconds=10)),
        ),
        "forecast": ([f"model={checkpoint}", f"video={video}"], lambda: model().forecast(opened(width=narrow))),
        "compare": ([f"video={video}"], None),
        "train_prior": (
            [f"data={video}", "width=320", f"method.steps={STEPS // 4}"],
            lambda: fm.train_prior(prior(), opened(width=narrow, gray=True), steps=STEPS // 4),
        ),
        "denoise": ([f"input={folder}/noisy.png"], lambda: fm.denoise(noisy.clamp(0, 1))),
        "inpaint": ([f"input={folder}/first.png", f"mask={folder}/mask.png"], lambda: fm.inpaint(first, mask)),
        "flow": ([f"input={folder}/first.png", f"second={folder}/second.png"], lambda: fm.optical_flow(first, second)),
        "measure": ([f"video={video}"], lambda: fm.sea_state(opened(), device=device)),
        "train_recognizer": ([f"data={folder}/labels"], lambda: fm.Recognizer().to(device).fit({"sea": opened()})),
        "monitor": ([f"video={video}", "settle=0"], None),
    }


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--seed", type=int, default=random.randrange(1000, 10**6))
    arguments.add_argument("--sizes", nargs="+", default=list(SIZES), choices=list(SIZES))
    arguments.add_argument("--device", default="cpu")
    arguments.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()))
    options = arguments.parse_args()
    draw = random.Random(options.seed)
    sea = {"seed": options.seed, "peak_period": draw.uniform(3, 9), "direction": draw.uniform(0, 360)}
    print(f"{machine()}; {options.device}; seed {options.seed}")
    for size in options.sizes:
        width, count = SIZES[size]
        video = blended(options.cache / f"sea-{size}-{options.seed}.mp4", count, width=width, **sea)
        header(f"{count} frames, {width} wide", "command, s", "its peak memory", "Python, s", "its extra MB")
        with tempfile.TemporaryDirectory() as scratch:
            (folder := Path(scratch)).joinpath("labels/sea").mkdir(parents=True)
            shutil.copy(video, folder / "labels/sea/sea.mp4")
            for name, (keys, call) in jobs(folder, width, options.device).items():
                took, memory = command(name, *keys, f"device={options.device}", f"output_dir={folder}/{name}")
                python = "{:.2f} | {:.0f}".format(*timed(call)) if call else " | "
                row(f"`{name}`", f"{took:.1f}", memory, python)


if __name__ == "__main__":
    main()
