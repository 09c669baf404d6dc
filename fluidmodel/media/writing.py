"""Video files: MP4 that plays in a browser, and Matroska that keeps every value."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from fractions import Fraction

import av
import torch
from av.container import OutputContainer
from av.video.frame import VideoFrame
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, Interpolation, VideoReformatter
from torch import Tensor
from torch.nn.functional import pad

from fluidmodel.core.errors import FluidModelError, check_positive
from fluidmodel.core.files import PathLike, atomic_write
from fluidmodel.core.frames import (
    Array,
    Frames,
    as_tensor,
    check_finite,
    check_pictures,
    in_blocks,
    quantised,
    to_bytes,
)
from fluidmodel.core.video import Video

_LOSSLESS_LAYOUTS = {  # by channels and type: as we hold a frame, and as FFV1 does
    (1, torch.uint8): ("gray", "gray"),
    (1, torch.uint16): ("gray16le", "gray16le"),
    (3, torch.uint8): ("rgb24", "bgr0"),
    (3, torch.uint16): ("rgb48le", "gbrp16le"),
}


def _even_rgb(frames: Tensor) -> Tensor:
    """(T, H, W, 3) uint8 with even sides, which 4:2:0 needs."""
    frames = to_bytes(frames).cpu()
    frames = pad(frames, (0, frames.shape[3] % 2, 0, frames.shape[2] % 2), mode="replicate")
    return frames.expand(-1, 3, -1, -1).permute(0, 2, 3, 1).contiguous()


class VideoWriter:
    """H.264 in limited-range BT.709; or, given a `lossless` integer type, FFV1 in grey or RGB."""

    def __init__(self, container: OutputContainer, fps: float, lossless: torch.dtype | None) -> None:
        rate = Fraction(fps).limit_denominator(max(1001, round(1001 / fps)))
        self.container, self.lossless, self.scaler, self.count = container, lossless, VideoReformatter(), 0
        if lossless:
            self.stream = container.add_stream("ffv1", rate)
            self.stream.codec_context.color_range = ColorRange.JPEG
            return
        # With mbtree, x264 does not always give the same file for the same frames.
        self.stream = container.add_stream("libx264", rate, {"crf": "16", "preset": "veryfast", "mbtree": "0"})
        codec = self.stream.codec_context
        codec.color_range, codec.colorspace = ColorRange.MPEG, Colorspace.ITU709
        codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.BT709

    def _converted(self, block: Tensor) -> Iterator[VideoFrame]:
        if self.lossless:
            given, stored = _LOSSLESS_LAYOUTS[block.shape[1], self.lossless]
            for picture in quantised(block, self.lossless).cpu().permute(0, 2, 3, 1).squeeze(3).contiguous().numpy():
                yield self.scaler.reformat(VideoFrame.from_ndarray(picture, given), format=stored)
            return
        for picture in _even_rgb(block).numpy():
            yield self.scaler.reformat(
                VideoFrame.from_ndarray(picture, "rgb24"),
                format="yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
                interpolation=Interpolation.AREA | Interpolation.ACCURATE_RND,
            )

    def write(self, frames: Array) -> None:
        frames, codec = as_tensor(frames), self.stream.codec_context
        check_pictures(frames.shape)
        check_finite(frames)
        for frame in (frame for block in in_blocks(frames) for frame in self._converted(block)):
            if self.count == 0:
                codec.height, codec.width, codec.pix_fmt = frame.height, frame.width, frame.format.name
            elif (frame.height, frame.width) != (codec.height, codec.width):
                raise FluidModelError("The blocks differ in size. A video has one frame size.")
            frame.pts, self.count = self.count, self.count + 1
            self.container.mux(self.stream.encode(frame))

    def finish(self) -> None:
        if self.count == 0:
            raise FluidModelError("There are no frames to write.")
        self.container.mux(self.stream.encode())


@contextmanager
def open_writers(
    paths: Sequence[PathLike], fps: float, *, lossless: torch.dtype | None = None
) -> Iterator[list[VideoWriter]]:
    """A writer for each file, MP4 or lossless Matroska. The files appear once the block ends without an error."""
    check_positive("fps", fps)
    with ExitStack() as stack:
        writers = []
        for path in paths:
            scratch = stack.enter_context(atomic_write(path))
            kind, options = ("matroska", {}) if lossless else ("mp4", {"movflags": "+faststart"})
            writers.append(VideoWriter(stack.enter_context(av.open(str(scratch), "w", kind, options)), fps, lossless))
        yield writers
        for writer in writers:
            writer.finish()


def write_video(path: PathLike, frames: Frames, fps: float) -> None:
    """Write frames, or blocks of them as they come, as an MP4 file. An odd side gains a copy of its last line."""
    frames = frames.frames if isinstance(frames, Video) else frames
    with open_writers([path], fps) as (writer,):
        for block in [frames] if isinstance(frames, Array) else frames:
            writer.write(block)
