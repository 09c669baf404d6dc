"""When a video's frames fall, read from its packets without decoding them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream
from PIL import BmpImagePlugin, Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.limits import MAX_PIXELS, BadHeader, check_frames, check_pixels

_MOST_PIXELS = {"max_pixels": str(MAX_PIXELS)}
# Image.open would refuse the largest without saying their size.
_IMAGE_HEADERS: dict[str, Callable[[Path], Image.Image]] = {
    "png": PngImagePlugin.PngImageFile,
    "mjpeg": JpegImagePlugin.JpegImageFile,
    "tiff": TiffImagePlugin.TiffImageFile,
    "bmp": BmpImagePlugin.BmpImageFile,
}


@dataclass(frozen=True)
class Timeline:
    fps: float
    seconds: float
    regular: bool  # every frame falls on the grid of `fps`
    truncated: bool  # the file ends early; `seconds` is what is left of it
    ordered: bool  # the timestamps never jump back
    keyframes: list[float]


def _stated_size(stream: VideoStream, file: Path) -> tuple[int, int]:
    """FFmpeg states none for an image that is past its limit."""
    if stream.codec_context.width or stream.codec_context.name not in _IMAGE_HEADERS:
        return stream.codec_context.width, stream.codec_context.height
    with suppress(OSError, SyntaxError, ValueError), _IMAGE_HEADERS[stream.codec_context.name](file) as image:
        return image.size
    return 0, 0


def open_container(path: Path, content: BytesIO | None = None) -> tuple[InputContainer, VideoStream]:
    options = {"protocol_whitelist": "file"}  # no playlist may reach the network
    refusal = f"{path} is not a video or an image, or it is damaged or truncated"
    try:
        container = av.open(content or str(path), "r", options=_MOST_PIXELS, container_options=options)
    except (av.FFmpegError, OSError) as error:
        raise FluidModelError(f"{refusal} ({error.strerror}). Check that it plays.") from error
    stream = container.streams.best("video")
    if not isinstance(stream, VideoStream) or container.format.name == "tty":  # FFmpeg would draw a text file
        container.close()
        raise FluidModelError(f"{refusal} (it has no picture stream). Check that it plays.")
    try:
        check_pixels(path, *_stated_size(stream, path))
        if container.format.name != "avi":  # whose header may count empty ticks
            check_frames(path, stream.frames, "Split it into shorter files.")
    except BadHeader:
        container.close()
        raise
    stream.codec_context.options |= _MOST_PIXELS  # the size may change within the stream
    return container, stream


def _frame_rate(times: np.ndarray, stream: VideoStream) -> float:
    """From the typical interval, so that dropped frames do not count. A header's rate only rounds it."""
    stated = [float(rate) for rate in (stream.average_rate, stream.guessed_rate) if rate]
    intervals = np.diff(times)
    if len(intervals) == 0:
        return stated[0] if stated else 1.0
    typical = intervals[np.abs(intervals / np.quantile(intervals, 0.5, method="lower") - 1) < 0.4]
    measured = 1 / float(typical.mean())
    tolerance = min(0.01, 1e-4 + float(stream.time_base or 0) / typical.sum())
    return next((rate for rate in stated if abs(rate / measured - 1) <= tolerance), measured)


def stated_seconds(container: InputContainer, stream: VideoStream) -> float:
    if container.format.name == "avi":  # FFmpeg shortens the duration of a cut AVI, but keeps its frame count
        return float(stream.frames * (stream.time_base or 0))
    return (container.duration or 0) / av.time_base


def _ends_inside_packet(path: Path) -> bool:
    """A transport stream states no length, but is a whole number of packets."""
    return all(path.stat().st_size % packet for packet in (188, 192, 204))


def read_timeline(path: Path) -> Timeline:
    container, stream = open_container(path)
    stamps, keyframes, begin, end, broken = [], [], 0.0, 0.0, False
    with container:
        try:
            for packet in container.demux():
                stamp = packet.dts if packet.pts is None or container.format.name == "avi" else packet.pts
                if packet.size == 0 or packet.time_base is None:
                    continue
                time = float((stamp or 0) * packet.time_base)
                begin, end = min(begin, time), max(end, time + float((packet.duration or 0) * packet.time_base))
                if packet.stream_index == stream.index and not packet.is_discard:
                    broken = packet.is_corrupt
                    stamps.append(time)
                    if packet.is_keyframe:
                        keyframes.append(time)
        except av.FFmpegError:
            broken = True
        if not stamps:
            raise FluidModelError(f"{path} holds no frames: it is damaged or truncated. Copy it again from its source.")
        times = np.unique(stamps)
        if len(times) < len(stamps) / 2:
            raise FluidModelError(f"{path} has no timestamps. Put it in an MP4 or MKV container at its true rate.")
        fps = _frame_rate(times, stream)
        broken |= stated_seconds(container, stream) - (end - begin) > max(2.5 / fps, 0.1)
        broken |= container.format.name == "mpegts" and _ends_inside_packet(path)
    regular = bool(np.abs((times - times[0]) * fps - np.arange(len(times))).max() < 0.5)
    ordered = bool(np.diff(stamps).min(initial=0) > -max(1, 32 / fps))  # a codec reorders a few frames
    return Timeline(fps, float(times[-1] - times[0]) + 1 / fps, regular, broken, ordered, keyframes)
