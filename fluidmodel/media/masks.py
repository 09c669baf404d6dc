"""Masks as people draw them: white on black, in colour, or as a layer that is clear elsewhere."""

from collections.abc import Iterator
from pathlib import Path

from torch import Tensor

from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.frames import as_mask, to_float
from fluidmodel.media.images import read_picture
from fluidmodel.media.reading import VideoReader
from fluidmodel.media.sources import ImageFolder


def read_mask(path: Path) -> Tensor:
    """(H, W), True where the image is bright, or where a clear layer is painted."""
    picture, opacity = read_picture(path)
    bright = as_mask(to_float(picture).amax(0))
    if opacity is None or (painted := as_mask(opacity[0])).all():
        return bright
    if painted.float().mean() > 0.5 and not bright[painted].all():
        raise FluidModelError(
            f"In the mask {path}, the clear parts or the rest could be the holes. Save it as white on black."
        )
    return painted


def _of_one_size(files: list[Path]) -> Iterator[Tensor]:
    size = None
    for file in files:
        mask = read_mask(file)
        size = size or mask.shape
        if mask.shape != size:
            raise FluidModelError(
                f"{file} is {mask.shape[1]} × {mask.shape[0]}, but {files[0].name} is {size[1]} × {size[0]}. "
                "Give masks of the video's size."
            )
        yield mask


def mask_frames(reader: VideoReader) -> Iterator[Tensor]:
    """As `read_mask`, by the whole video's brightest value. Compression leaves specks in frames that are all black."""
    if isinstance(reader.source, ImageFolder):
        count, [(_, times)] = reader.count(), reader.timed_blocks(0, 1)
        first = round(float(times[0]) * reader.fps)
        return _of_one_size(reader.source.files[first : first + count])
    brightest = max(float(to_float(block).max()) for block in reader)
    return (frame for block in reader for frame in to_float(block).amax(1) > brightest / 2)
