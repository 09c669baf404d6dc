"""`inpaint`: an image, a folder or a video with its holes filled."""

from collections.abc import Iterator
from itertools import repeat
from pathlib import Path

import torch
from torch import Tensor

from fluidmodel.commands.restoring import choose_prior, is_video, open_input, outputs, restore_images, restore_video
from fluidmodel.commands.schemas import InpaintConfig
from fluidmodel.core.devices import cpu_generator
from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.files import existing_path
from fluidmodel.media.masks import mask_frames, read_mask
from fluidmodel.media.reading import VideoReader
from fluidmodel.media.sources import image_files
from fluidmodel.report.run import Run
from fluidmodel.restoration.inpainting import Inpainter

OUTPUTS = outputs("inpainted")


def _mask_file(mask: Path, image: Path) -> Path:
    if not mask.is_dir():
        return mask
    found = [file for file in image_files(mask) if file.stem.casefold() == image.stem.casefold()]
    found = [file for file in found if file.name == image.name] or found
    if len(found) != 1:
        raise FluidModelError(f"{mask} holds {len(found)} masks named {image.stem}. Give one for each image.")
    return found[0]


def _moves(mask: Path) -> bool:
    """A GIF of one frame is an image."""
    return is_video(mask, None) and (reader := VideoReader(mask)).seconds * reader.fps > 1.5


def _video_masks(mask: Path, video: VideoReader, config: InpaintConfig) -> Iterator[Tensor]:
    if not mask.is_dir() and not _moves(mask):
        return repeat(read_mask(mask))
    reader = VideoReader(mask, start=config.start, seconds=config.seconds, fps=video.fps, keep_depth=True)
    if abs(reader.seconds - video.seconds) * video.fps > 0.9:
        raise FluidModelError(
            f"The mask lasts {reader.seconds:.2f} s and the video {video.seconds:.2f} s. "
            "Give an image, or a mask of the same length and rate."
        )
    return mask_frames(reader)


def run(config: InpaintConfig, report: Run, device: torch.device) -> list[str]:
    prior, source, mask = choose_prior(config, device), existing_path(config.input), existing_path(config.mask)
    inpainter = Inpainter(prior, config.iterations, config.samples, cpu_generator(config.seed), device)
    counts = torch.zeros(2, dtype=torch.int64)  # pixels filled, and in all

    def counted(holes: Tensor) -> Tensor:
        counts.add_(torch.tensor([int(holes.sum()), holes.numel()]))
        return holes

    def image(file: Path, picture: Tensor, opacity: Tensor | None) -> Tensor:
        holes = counted(read_mask(_mask_file(mask, file)))
        layers = inpainter.clip(picture, holes)
        if opacity is not None:  # or a hole that was erased would still look empty
            opacity.numpy()[:, holes] = torch.iinfo(opacity.dtype).max
        return layers

    if is_video(source, config.fps):
        reader = open_input(config)
        masks = map(counted, _video_masks(mask, reader, config))
        lines = restore_video(reader, "inpainted", report, inpainter.video(reader, masks))
    elif _moves(mask):
        raise FluidModelError(f"{mask} is not an image, but {source.name} is not a video. Give an image as the mask.")
    else:
        lines = restore_images(source, "inpainted", report, image)
    share = float(counts[0] / counts[1])
    report.metrics({"filled_share": share})
    return [*lines, f"Filled {share:.2%} of the pixels." if share else "The mask is all black, so nothing was filled."]
