"""Seconds and peak memory of `denoise` and `inpaint`, as commands and in Python, on the built-in sea. Linux only."""

import tempfile
from pathlib import Path

import torch
from harness import command, header, machine, row, timed

import fluidmodel as fm
from fluidmodel.core.frames import to_bytes
from fluidmodel.media.images import write_picture
from fluidmodel.media.writing import open_writers

# The width, height, channels and frames.
SIZES = ((256, 256, 1, 1), (1920, 1080, 1, 1), (1920, 1080, 3, 1), (4000, 3000, 1, 1), (320, 180, 1, 100))


def measure(folder, width, height, channels, count):
    zoom = 1 if width <= 1920 else 10  # or drawing the sea would take minutes
    sea = fm.synthetic_sea(count / 10, fps=10, width=width // zoom, height=height // zoom, gray=channels == 1).frames
    sea = torch.nn.functional.interpolate(sea / 255, (height, width), mode="bilinear")
    frames = to_bytes(sea + 20 / 255 * torch.randn(sea.shape, generator=torch.Generator().manual_seed(0)))
    mask = torch.zeros(height, width, dtype=torch.bool)
    mask[height // 8 : height // 6, width // 8 : width // 2] = True  # as a burnt-in clock
    write_picture(folder / "mask.png", mask[None].float(), torch.uint8)
    source = folder / ("in.png" if count == 1 else "in.mkv")
    if count == 1:
        write_picture(source, frames[0], torch.uint8)
    else:
        with open_writers([source], 10, lossless=torch.uint8) as (writer,):
            writer.write(frames)
    denoise, inpaint = (fm.denoise, fm.inpaint) if count == 1 else (fm.denoise_video, fm.inpaint_video)
    for name, keys, call in (
        ("denoise", [], lambda: denoise(frames)),
        ("inpaint", [f"mask={folder}/mask.png"], lambda: inpaint(frames, mask)),
    ):
        took, memory = command(name, f"input={source}", *keys, f"output_dir={folder}/{name}")
        alone, extra, _ = timed(call)
        size = (
            f"{width} × {height}" + (", colour" if channels == 3 else "") + (f", {count} frames" if count > 1 else "")
        )
        row(size, f"`{name}`", f"{took:.1f}", memory, f"{alone:.1f}", f"{extra:.0f} MB")


def main():
    print(machine())
    fm.denoise(torch.rand(1, 99, 99), 25)  # compiles the kernel
    header("input", "job", "command, s", "its peak memory", "Python, s", "its extra memory")
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder), *size)


if __name__ == "__main__":
    main()
