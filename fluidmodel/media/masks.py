"""Masks as people draw them: white on black, in colour, or as a layer that is clear elsewhere."""

from collections.abc import Iterator
from pathlib import Path

from torch import Tensor

from fluidmodel.core.frames import to_float
from fluidmodel.media.images import read_picture
from fluidmodel.media.reading import VideoReader


def read_mask(path: Path) -> Tensor:
    """(H, W), True where the image is above half of its brightest value, which may be 1."""
    picture, opacity = read_picture(path)
    levels = to_float(picture).amax(0)
    if opacity is not None:
        painted = levels * to_float(opacity[0])
        levels = painted if painted.any() else to_float(opacity[0])  # black paint on a clear layer
    return levels > levels.max() / 2


def mask_frames(reader: VideoReader) -> Iterator[Tensor]:
    """As `read_mask`, by the whole video's brightest value. Compression leaves specks in frames that are all black."""
    brightest = max(float(to_float(block).max()) for block in reader)
    return (frame for block in reader for frame in to_float(block).amax(1) > brightest / 2)
