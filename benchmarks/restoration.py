"""Denoising and inpainting beside their peers, by the protocols of docs/restoration-benchmarks.md."""

import time
from pathlib import Path

import bm3d
import cv2
import numpy as np
import torch
from harness import header, machine, parser, row
from PIL import Image
from scipy import ndimage
from skimage.restoration import inpaint_biharmonic

import fluidmodel as fm
from fluidmodel.core.scores import psnr as batch_psnr
from fluidmodel.restoration.posterior import default_iterations


def read(path, mode="L"):
    return torch.from_numpy(np.atleast_3d(np.array(Image.open(path).convert(mode)))).permute(2, 0, 1) / 255


def held_out(data, folder="bsd68", mode="L"):
    return [read(path, mode) for path in sorted((data / "images" / folder).iterdir())]


def with_noise(pictures, sigma):
    generator = torch.Generator().manual_seed(0)
    return [(picture + sigma / 255 * torch.randn(picture.shape, generator=generator),) for picture in pictures]


def psnr(result, clean):
    return float(batch_psnr(torch.as_tensor(result).reshape(clean.shape)[None], clean[None]))


def scores(method, problems, pictures):
    """Each picture's PSNR, and the mean seconds after one call to warm up."""
    method(*problems[0])
    start = time.perf_counter()
    results = [method(*problem) for problem in problems]
    took = (time.perf_counter() - start) / len(problems)
    return np.array([psnr(*pair) for pair in zip(results, pictures, strict=True)]), took


def compare(task, methods, problems, pictures):
    for name, method in methods.items():
        values, took = scores(method, problems, pictures)
        castle = f"{values[2]:.2f}" if len(values) == 68 else ""
        row(task, name, f"{values.mean():.3f}", castle, f"{took:.2f}")


def denoising(options):
    pictures = held_out(options.data)
    for sigma in (15, 25, 50):
        tripled = 3 * default_iterations(fm.load_prior("natural"), sigma, 1)
        methods = {
            "`natural`": lambda x, sigma=sigma: fm.denoise(x, sigma),
            "3 times the iterations": lambda x, sigma=sigma, count=tripled: fm.denoise(x, sigma, iterations=count),
        }
        if sigma == 25:
            methods |= {"σ estimated": fm.denoise, "`bm3d`": lambda x: bm3d.bm3d(x[0].numpy(), 25 / 255)}
        compare(f"BSD68, σ {sigma}", methods, with_noise(pictures, sigma), pictures)


def colour(options):
    pictures = held_out(options.data, "colour", "RGB")
    methods = {
        "`natural`": lambda x: fm.denoise(x, 25),
        "`bm3d`": lambda x: bm3d.bm3d_rgb(x.permute(1, 2, 0).numpy(), 25 / 255).transpose(2, 0, 1),
    }
    compare("colour, σ 25", methods, with_noise(pictures, 25), pictures)


def fields(options):
    pictures = held_out(options.data)
    priors = {str(path): fm.load_prior(path) for path in (options.data / "foe/5x5.foe", *options.prior)}
    methods = {name: lambda x, prior=prior: fm.denoise(x, 25, prior=prior) for name, prior in priors.items()}
    compare("BSD68, σ 25", methods, with_noise(pictures, 25), pictures)


def telea(image, mask):
    filled = cv2.inpaint((255 * image[0]).round().byte().numpy(), mask.byte().numpy(), 3, cv2.INPAINT_TELEA)
    return filled / 255


def inpainting(options):
    pictures, generator = held_out(options.data)[:10], torch.Generator().manual_seed(0)
    drawn = (read(options.data / "inpaint/new_mask.png")[0] > 0.5).repeat(3, 3)
    methods = {
        "`natural`": fm.inpaint,
        "biharmonic": lambda image, mask: inpaint_biharmonic(image[0].numpy(), mask.numpy()),
        "Telea": telea,
    }
    for task, masks in {
        "text": [drawn[: x.shape[1], : x.shape[2]] for x in pictures],
        "80% missing": [torch.rand(x.shape[1:], generator=generator) < 0.8 for x in pictures],
    }.items():
        compare(task, methods, [(x * ~mask, mask) for x, mask in zip(pictures, masks, strict=True)], pictures)


def video(options):
    clean, scored = fm.read_video(options.data / "water/open_water.mp4", gray=True).frames[:24] / 255, [8, 12, 16]
    ((frames,),) = with_noise([clean], 25)
    blurs = [(time, 0, space, space) for time in np.arange(0, 4, 0.2) for space in np.arange(0.2, 1.6, 0.1)]
    best = max(blurs, key=lambda widths: psnr(ndimage.gaussian_filter(frames, widths)[scored], clean[scored]))
    methods = {
        "`water`": lambda: fm.denoise_video(frames, 25),
        "`natural`, frame by frame": lambda: fm.denoise(frames, 25),
        "`bm3d`, frame by frame": lambda: [bm3d.bm3d(frame[0].numpy(), 25 / 255) for frame in frames],
        "the best Gaussian blur, chosen on these frames": lambda: ndimage.gaussian_filter(frames, best),
    }
    for name, method in methods.items():
        start = time.perf_counter()
        result = method()
        took = (time.perf_counter() - start) / len(frames)
        row("video, σ 25", name, f"{np.mean([psnr(result[i], clean[i]) for i in scored]):.3f}", "", f"{took:.3f}")


PARTS = {part.__name__: part for part in (denoising, colour, fields, inpainting, video)}


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments.add_argument("--prior", nargs="+", type=Path, default=[], help="to set beside 5x5.foe in `fields`")
    options = arguments.parse_args()
    print(machine())
    fm.denoise(torch.rand(1, 99, 99), 25)  # compiles the kernel
    header("task", "method", "dB", "castle", "seconds a picture")
    for part in options.parts:
        PARTS[part](options)


if __name__ == "__main__":
    main()
