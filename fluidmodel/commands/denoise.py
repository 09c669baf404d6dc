"""`denoise`: an image, a folder or a video without its noise."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

import torch
from torch import Tensor

from fluidmodel.commands.restoring import choose_prior, is_video, open_input, outputs, restore_images, restore_video
from fluidmodel.commands.schemas import DenoiseConfig
from fluidmodel.core.devices import cpu_generator
from fluidmodel.core.files import existing_path
from fluidmodel.report.run import Run
from fluidmodel.restoration.denoising import Denoiser

OUTPUTS = outputs("denoised")


def run(config: DenoiseConfig, report: Run, device: torch.device) -> list[str]:
    prior, source = choose_prior(config, device), existing_path(config.input)
    denoiser = Denoiser(prior, config.sigma, config.iterations, config.samples, cpu_generator(config.seed), device)
    sigmas: dict[str, float] = {}

    def image(file: Path, picture: Tensor, opacity: Tensor | None) -> Tensor:
        layers = denoiser.clip(picture)
        sigmas[file.name] = denoiser.used
        return layers

    def logged(blocks: Iterator[Tensor]) -> Iterator[Tensor]:
        count = 0
        for layers in blocks:
            sigmas[f"from frame {count}"] = denoiser.used
            report.scalar("sigma", denoiser.used, count)
            count += layers.shape[1]
            yield layers

    if is_video(source, config.fps):
        reader = open_input(config)
        lines = restore_video(reader, "denoised", report, logged(denoiser.video(reader)))
    else:
        lines = restore_images(source, "denoised", report, image)
    report.metrics({"sigma": median(sigmas.values()), "estimated": config.sigma is None, "sigmas": sigmas})
    least, most = f"{min(sigmas.values()):.1f}", f"{max(sigmas.values()):.1f}"
    level = least if least == most else f"{least} to {most}"
    return [*lines, f"The noise was {'estimated' if config.sigma is None else 'given'} as sigma={level} grey levels."]
