"""What `denoise` and `inpaint` take and give."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from fluidmodel.core.errors import FluidModelError, check_count
from fluidmodel.core.frames import (
    Array,
    Frames,
    as_tensor,
    check_finite,
    check_pictures,
    check_range,
    in_blocks,
    to_float,
)
from fluidmodel.core.tiles import Tile, tiles, windows
from fluidmodel.core.video import Video
from fluidmodel.priors.field import FieldOfExperts
from fluidmodel.priors.loading import Prior, as_prior

_TILE_VALUES = 2**22  # the solver holds about 25 floats for each
_TILE_MARGIN = 20
_WINDOW_VALUES = 2**26
_LEAST_WINDOW, _MOST_WINDOW = 16, 40


class Posterior(NamedTuple):
    mean: Tensor
    std: Tensor


def as_pictures(pictures: Array, *, finite: bool = True) -> Tensor:
    """An image or a batch, checked, as (B, C, H, W) in its own type."""
    pictures = as_tensor(pictures, "The image")
    batch = pictures[None] if pictures.ndim == 3 else pictures
    if batch.ndim != 4 or batch.shape[1] not in (1, 3) or batch.numel() == 0:
        raise FluidModelError(
            "An image must have the shape (C, H, W) with C 1 or 3, or (B, C, H, W) for several, "
            f"not {tuple(pictures.shape)}. Use image[None] for (H, W), and move a last colour axis to the front."
        )
    if finite:
        check_finite(batch, "The pixels")
    return batch


def check_scale(pictures: Tensor) -> None:
    """By the mean, which strong noise does not move."""
    sample = to_float(pictures[..., :: 1 + pictures.shape[-2] // 64, :: 1 + pictures.shape[-1] // 64])
    if sample.any():
        check_range(sample.abs().mean(), pictures.dtype)


def is_grey(pictures: Tensor) -> bool:
    """Also for grey that is stored as colour, as in most video files. Its noise is the same in every channel."""
    return pictures.shape[1] == 1 or all(
        torch.equal(block[:, 0], block[:, 1]) and torch.equal(block[:, 0], block[:, 2]) for block in in_blocks(pictures)
    )


def picture_prior(prior: Prior | None, *, video: bool) -> FieldOfExperts:
    field = as_prior(prior or ("water" if video else "natural"))
    if field.channels not in (1, 3):
        raise FluidModelError(f"This prior has channels={field.channels}, so it is not for pictures. Give one that is.")
    if field.frames > 1 and not video:
        raise FluidModelError("This prior is for video, since its filters span several frames. For images use natural.")
    return field


def clip_tiles(frames: Tensor, most_pixels: int = _TILE_VALUES) -> list[Tile]:
    count, channels, height, width = frames.shape
    return tiles(height, width, min(most_pixels, _TILE_VALUES // (count * channels)), _TILE_MARGIN)


def video_blocks(frames: Frames) -> Iterator[Tensor]:
    frames = frames.frames if isinstance(frames, Video) else frames
    if isinstance(frames, str) or not isinstance(frames, Array | Iterable):
        raise FluidModelError(f"Cannot take frames from a {type(frames).__name__}. Give a tensor, or open_video(path).")
    first = None
    for block in map(as_tensor, [frames] if isinstance(frames, Array) else frames):
        check_pictures(block.shape)
        first = block if first is None else first
        if block.shape[1:] != first.shape[1:] or block.dtype != first.dtype:
            raise FluidModelError("The blocks differ in size or type. A video has one frame size.")
        yield from in_blocks(block) if len(block) else ()


def video_windows(frames: Frames, prior: FieldOfExperts) -> Iterator[tuple[Tensor, slice]]:
    """Overlapping runs of frames in their own type, each with the part to keep."""
    blocks = video_blocks(frames)
    first = next(blocks, None)
    if first is None:
        raise FluidModelError("There are no frames. Give a longer clip.")
    margin = prior.frames - 1
    length = max(4 * margin, min(max(_WINDOW_VALUES // max(1, first[0].numel()), _LEAST_WINDOW), _MOST_WINDOW))
    return windows(chain([first], blocks), length, margin)


def check_effort(iterations: int | None, samples: int | None) -> None:
    if iterations is not None:
        check_count("iterations", iterations)
    if samples is not None:
        check_count("samples", samples, least=2)


def as_result(layers: Tensor) -> Tensor | Posterior:
    """From the picture alone, or the mean and the deviation, along the first axis."""
    return layers[0] if len(layers) == 1 else Posterior(*layers)
