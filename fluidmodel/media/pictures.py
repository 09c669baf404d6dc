"""From a decoded frame to upright, cropped and resized pixels."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
from av.video.frame import VideoFrame
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter

from fluidmodel.core.errors import FluidModelError, check_count
from fluidmodel.core.framing import Framing
from fluidmodel.core.limits import check_pixels, check_width

_AREA = Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def _orientation(frame: VideoFrame) -> tuple[bool, int, int]:
    """Whether to transpose the stored picture, and then the steps along its rows and columns (−1 flips)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, 1, 1
    # libavutil/display.h: the stored point (x, y) is shown at (a·x + c·y, b·x + d·y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    transpose = abs(b) > abs(a)
    down, right = (b, c) if transpose else (d, a)
    return transpose, -1 if down < 0 else 1, -1 if right < 0 else 1


def shown_size(frame: VideoFrame, pixel_aspect: float) -> tuple[int, int]:
    """(width, height) as a player shows it."""
    width = round(frame.width * pixel_aspect)
    return (frame.height, width) if _orientation(frame)[0] else (width, frame.height)


def is_gray(frame: VideoFrame) -> bool:
    return not frame.format.has_palette and len(frame.format.components) < 3


def is_deep(frame: VideoFrame) -> bool:
    return frame.format.components[0].bits > 8


def choose_framing(source: tuple[int, int], crop: Sequence[int] | None, width: int | None, gray: bool) -> Framing:
    box = (0, 0, *source) if crop is None else tuple(crop)
    if len(box) != 4 or not all(isinstance(value, Integral) for value in box):
        raise FluidModelError(f"crop must be four whole numbers, [left,top,width,height], not {crop!r}.")
    left, top, across, down = map(int, box)
    if min(left, top, across - 1, down - 1) < 0 or left + across > source[0] or top + down > source[1]:
        raise FluidModelError(
            f"crop={list(box)} is empty or outside the {source[0]} × {source[1]} picture. "
            "Give [left,top,width,height] within it."
        )
    width = across if width is None else width
    check_count("width", width)
    check_width(width)
    framing = Framing(source, (left, top, across, down), (across, down), bool(gray)).at_width(int(width))
    check_pixels(f"At width={width} the picture", *framing.size)
    return framing


class Converter:
    """Turns one source's frames to (H, W, C) uint8 arrays, whatever size each is stored at.

    With `keep_depth`, a source of more than 8 bits gives uint16. With `any_luma`, grey is the luma as stored.
    That of BT.709 is otherwise turned to BT.601's by way of RGB, which takes five times as long.
    """

    def __init__(
        self, framing: Framing, first: VideoFrame, *, keep_depth: bool = False, any_luma: bool = False
    ) -> None:
        self.matrix = Colorspace.ITU601 if any_luma and framing.gray else None
        self.deep = keep_depth and is_deep(first)
        self.framing, self.orientation = framing, _orientation(first)
        self.scalers = VideoReformatter(), VideoReformatter()

    def upright(self, pixels: np.ndarray) -> np.ndarray:
        transpose, row_step, column_step = self.orientation
        return (pixels.swapaxes(0, 1) if transpose else pixels)[::row_step, ::column_step]

    def __call__(self, frame: VideoFrame) -> np.ndarray:
        # The scaler dithers when it drops bits, so deep pictures stay at 16 bits and are rounded at the end.
        # They are planar, since it garbles 10-bit 4:2:0 on the way to rgb48.
        deep = self.deep or is_deep(frame)
        layout = [["rgb24", "gray"], ["gbrp16le", "gray16le"]][deep][self.framing.gray]
        left, top, across, down = self.framing.crop
        whole = (across, down) == self.framing.source
        width, height = (self.framing.size if whole else self.framing.source)[:: -1 if self.orientation[0] else 1]

        scaled = self.scalers[0].reformat(
            frame, width, height, layout, self.matrix, interpolation=_AREA, dst_color_range="JPEG"
        )
        pixels = self.upright(scaled.to_ndarray())
        if not whole:
            part = VideoFrame.from_ndarray(np.ascontiguousarray(pixels[top : top + down, left : left + across]), layout)
            pixels = self.scalers[1].reformat(part, *self.framing.size, interpolation=_AREA).to_ndarray()
        if deep and not self.deep:
            pixels = ((pixels.astype(np.uint32) + 128) // 257).astype(np.uint8)
        return pixels.reshape(*pixels.shape[:2], -1)
