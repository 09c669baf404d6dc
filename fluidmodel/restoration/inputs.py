"""What `denoise` and `inpaint` take and give."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from fluidmodel.core.errors import FluidModelError, check_count
from fluidmodel.core.frames import Frames, in_blocks, video_blocks
from fluidmodel.core.tiles import Tile, tiles, windows
from fluidmodel.priors.field import FieldOfExperts
from fluidmodel.priors.loading import Prior, as_prior

_TILE_VALUES = 2**22  # the solver holds about 25 floats for each
_TILE_MARGIN = 20
_WINDOW_VALUES = 2**26
_LEAST_WINDOW, _MOST_WINDOW = 16, 40


class Posterior(NamedTuple):
    mean: Tensor
    std: Tensor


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
