"""Single images, at their own depth."""

from contextlib import suppress
from pathlib import Path

import av
import numpy as np
import torch
from av.video.frame import VideoFrame
from PIL import Image
from torch import Tensor

from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.files import atomic_write
from fluidmodel.core.frames import quantised
from fluidmodel.media.pictures import Converter, choose_framing, is_deep, is_gray, shown_size
from fluidmodel.media.sources import read_image

_PAGED = ("TIFF", "PNG", "WEBP")


def _is_stack(path: Path) -> bool:
    """A second page of another size is a thumbnail."""
    with suppress(OSError, EOFError, Image.DecompressionBombError), Image.open(path, formats=_PAGED) as image:
        size = image.size
        image.seek(1)
        return image.size == size
    return False


def read_picture(path: Path, *, gray: bool | None = None, widest: int | None = None) -> tuple[Tensor, Tensor | None]:
    """An upright image (C, H, W), uint8 or uint16 as it is stored; and its opacity (1, H, W) if any of it is clear."""
    if _is_stack(path):
        raise FluidModelError(f"{path} holds several pictures. Save each as a file in a folder, or all as a video.")
    frame = read_image(path)
    size = shown_size(frame, 1.0)
    framing = choose_framing(size, None, min(size[0], widest or size[0]), is_gray(frame) if gray is None else gray)
    convert = Converter(framing, frame, keep_depth=True)
    picture, opacity = torch.from_numpy(convert(frame).copy()).permute(2, 0, 1), None
    if framing.size == size and (frame.format.has_palette or any(part.is_alpha for part in frame.format.components)):
        alpha = convert.upright(frame.to_ndarray(format="rgba64le" if is_deep(frame) else "rgba")[..., 3])
        opacity = None if (alpha == np.iinfo(alpha.dtype).max).all() else torch.from_numpy(alpha.copy())[None]
    return picture, opacity


def write_picture(path: Path, picture: Tensor, dtype: torch.dtype, opacity: Tensor | None = None) -> None:
    """(C, H, W) as a PNG file of uint8 or uint16."""
    picture, deep = quantised(picture, dtype).cpu(), dtype == torch.uint16
    if opacity is not None:
        picture = torch.cat([picture.expand(3, -1, -1), opacity])
    layout = {1: ("gray", "gray16be"), 3: ("rgb24", "rgb48be"), 4: ("rgba", "rgba64be")}[len(picture)][deep]
    frame = VideoFrame.from_ndarray(np.ascontiguousarray(picture.permute(1, 2, 0).squeeze(2).numpy()), layout)
    codec = av.CodecContext.create("png", "w")
    codec.width, codec.height, codec.pix_fmt, codec.options = frame.width, frame.height, layout, {"pred": "paeth"}
    with atomic_write(path) as scratch:
        scratch.write_bytes(b"".join(map(bytes, codec.encode(frame) + codec.encode())))
