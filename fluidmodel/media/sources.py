"""The two places that frames come from: a video file, and a folder of images."""

import os
import re
from bisect import bisect
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from itertools import chain, groupby
from pathlib import Path

import av
import numpy as np
from av.filter import Graph
from av.video.frame import VideoFrame
from PIL import Image, ImageOps

from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.limits import check_pixels
from fluidmodel.media.timeline import open_container, read_timeline

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".pgm", ".ppm")
VIDEO_SUFFIXES: tuple[str, ...] = (
    ".mp4",
    ".m4v",
    ".mov",
    ".mkv",
    ".webm",
    ".avi",
    ".ts",
    ".mts",
    ".m2ts",
    ".mpg",
    ".mpeg",
    ".flv",
)
VIDEO_SUFFIXES += (".wmv", ".asf", ".3gp", ".ogv", ".mxf", ".dav", ".h264", ".264", ".h265", ".mjpeg")


def _deinterlaced(frames: Iterator[VideoFrame]) -> Iterator[VideoFrame]:
    """One whole frame for each pair of fields. Progressive video passes untouched."""
    for _, run in groupby(frames, lambda frame: (frame.width, frame.height, frame.format.name)):
        first = next(run)
        rest = chain([first], run)  # noqa: B031 (the run goes on after its first frame)
        yield from _filtered(first, rest) if first.interlaced_frame else rest


def _filtered(first: VideoFrame, frames: Iterator[VideoFrame]) -> Iterator[VideoFrame]:
    """A filter graph takes frames of one size and format, those of `first`."""
    graph = Graph()
    graph.link_nodes(
        graph.add_buffer(first), graph.add("bwdif", "mode=send_frame"), graph.add("buffersink")
    ).configure()
    for frame in chain(frames, [None]):
        graph.vpush(frame)
        try:
            while True:
                yield graph.vpull()
        except (av.BlockingIOError, av.EOFError):
            continue


class VideoFile:
    def __init__(self, path: Path) -> None:
        self.path, self.timeline = path, read_timeline(path)
        self.fps, self.seconds, self.truncated = self.timeline.fps, self.timeline.seconds, self.timeline.truncated
        container, stream = open_container(path)
        with container:
            self.pixel_aspect = float(stream.sample_aspect_ratio or 1)
            self.is_avi = container.format.name == "avi"  # whose stamps are in decoding order
            # In an MPEG program stream, small frames share a packet, and after a seek their stamps are guessed.
            self.seekable = self.timeline.ordered and container.format.name not in ("avi", "mpeg")
        self.origin: float | None = None  # the stamp of the first frame that decodes, once it has been read

    def frames(self, start: float = 0.0) -> Iterator[tuple[float, VideoFrame]]:
        """Frames with their seconds from the first, beginning at `start` or earlier."""
        container, stream = open_container(self.path)
        time = 0.0
        with container:
            try:
                # Two key frames back, since a transport stream seeks only roughly.
                passed = 0 if self.origin is None else bisect(self.timeline.keyframes, self.origin + start)
                if self.seekable and passed > 3 and stream.time_base:
                    container.seek(round(self.timeline.keyframes[passed - 3] / stream.time_base), stream=stream)
                for index, frame in enumerate(_deinterlaced(container.decode(stream))):
                    counted = self.timeline.regular and self.is_avi
                    stamp = index / self.fps if counted or frame.time is None else frame.time
                    origin = self.origin = stamp if self.origin is None else self.origin
                    if stamp - origin < time - 1:
                        raise FluidModelError(
                            f"The timestamps of {self.path} jump back after {time:.1f} s: it joins several recordings. "
                            f"Split it, or set seconds={int(time)}."
                        )
                    time = stamp - origin
                    yield time, frame
            except av.FFmpegError as error:
                raise FluidModelError(
                    f"{self.path} cannot be decoded after {time:.1f} s ({error.strerror}): it is damaged or truncated. "
                    "Copy it again, or choose an intact part with start= and seconds=."
                ) from error


def natural_order(path: Path) -> tuple[list[int | str], str]:
    """frame2 before frame10, whatever the letter case."""
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def read_image(path: Path) -> VideoFrame:
    with suppress(OSError, Image.DecompressionBombError), Image.open(path, formats=["TIFF"]) as tiff:
        check_pixels(path, *tiff.size)
        if "jpeg" in tiff.info["compression"]:  # FFmpeg gives a black picture, and no error
            upright = ImageOps.exif_transpose(tiff)
            mode, layout = ("L", "gray") if tiff.mode == "L" else ("RGB", "rgb24")
            return VideoFrame.from_ndarray(np.array(upright.convert(mode)), layout)
    container, stream = open_container(path, BytesIO(path.read_bytes()))  # by name, a `%d` would be a pattern
    with container:
        try:
            return next(container.decode(stream))
        except (av.FFmpegError, StopIteration) as error:
            raise FluidModelError(
                f"{path} is damaged or truncated, or is a TIFF of floats or with a rare compression. "
                "Save it again as a PNG of 8 or 16 bits."
            ) from error


def is_shown(name: str) -> bool:
    """Not hidden, nor a folder of previews that a file server or a zip file has left."""
    return not name.startswith(".") and name not in ("@eaDir", "__MACOSX")


def files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """In natural order, without hidden ones."""
    files = (file for file in folder.iterdir() if file.suffix.lower() in suffixes and not file.is_dir())
    return sorted((file for file in files if is_shown(file.name)), key=natural_order)


def videos_under(folder: Path) -> Iterator[Path]:
    """In its folders too, without hidden ones. A folder that cannot be read holds none."""
    for parent, folders, names in os.walk(folder):
        folders[:] = filter(is_shown, list(folders))
        yield from (Path(parent, name) for name in names if is_shown(name) and name.lower().endswith(VIDEO_SUFFIXES))


def image_files(folder: Path) -> list[Path]:
    files = files_in(folder, IMAGE_SUFFIXES)
    if not files:
        raise FluidModelError(
            f"{folder} holds no images ({', '.join(IMAGE_SUFFIXES)}). Give a video file or a folder of images."
        )
    return files


class ImageFolder:
    pixel_aspect = 1.0
    truncated = False

    def __init__(self, path: Path, fps: float | None) -> None:
        self.files = image_files(path)
        if fps is None:
            raise FluidModelError(f"{path} is a folder of images, which has no frame rate. State it with fps=.")
        self.fps, self.seconds = fps, len(self.files) / fps

    def frames(self, start: float = 0.0) -> Iterator[tuple[float, VideoFrame]]:
        """Frames with their seconds from the first, beginning at `start` or earlier."""
        first = read_image(self.files[0])
        for index in range(int(start * self.fps), len(self.files)):
            image = read_image(self.files[index])
            if (image.width, image.height) != (first.width, first.height):
                raise FluidModelError(
                    f"{self.files[index]} is {image.width} × {image.height}, but {self.files[0].name} is "
                    f"{first.width} × {first.height}. Keep only the frames of one camera in the folder."
                )
            yield index / self.fps, image
