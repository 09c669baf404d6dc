"""The frames that `flow` reads, and the true flow that belongs to each pair."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from fluidmodel.commands.restoring import is_video
from fluidmodel.commands.schemas import FlowConfig
from fluidmodel.core.errors import FluidModelError, check_count
from fluidmodel.core.files import existing_path
from fluidmodel.core.limits import flo_size
from fluidmodel.media.flo import flo_files
from fluidmodel.media.images import read_picture
from fluidmodel.media.reading import VideoReader
from fluidmodel.media.sources import image_files

_FOLDER_FPS = 10.0  # at which a folder's flow is played, if no rate is stated


@dataclass(frozen=True)
class Footage:
    frames: Iterable[Tensor]  # blocks
    scene: Tensor  # the first frame
    fps: float | None  # None for a pair
    names: list[str]  # of all the source's frames
    part: range  # those that are read, and perhaps one more

    def name(self, index: int) -> str:
        """A video may hold more frames than it states."""
        return self.names[index] if index < len(self.names) else f"{index:06d}"


def _pair(first: Path, config: FlowConfig) -> Footage:
    if config.second is None:
        raise FluidModelError(f"{first} is one frame, and flow needs two. Give the next as second=, or give a video.")
    paths = first, existing_path(config.second)
    if any(path.is_dir() or is_video(path, None) for path in paths):
        raise FluidModelError("second= makes a pair of two images. Give a video or a folder as input= alone.")
    if config.start or config.seconds is not None or config.fps is not None:
        raise FluidModelError("start=, seconds= and fps= apply to a video or a folder. Leave them out for a pair.")
    pictures = [read_picture(path)[0] for path in paths]
    if config.width is not None and pictures[0].shape[1:] == pictures[1].shape[1:]:
        pictures = [read_picture(path, widest=config.width)[0] for path in paths]
    return Footage([picture[None] for picture in pictures], pictures[0], None, [first.stem, paths[1].stem], range(2))


def open_footage(config: FlowConfig) -> Footage:
    source = existing_path(config.input)
    if config.width is not None:
        check_count("width", config.width)
    if config.second is not None or not (source.is_dir() or is_video(source, None)):
        return _pair(source, config)
    if source.is_dir() and config.fps is None and (config.start or config.seconds is not None):
        raise FluidModelError("A folder has no frame rate for start= and seconds=. State it with fps=.")
    fps = _FOLDER_FPS if source.is_dir() and config.fps is None else config.fps
    reader = VideoReader(source, start=config.start, seconds=config.seconds, fps=fps, keep_depth=True)
    reader.shrink(config.width)
    if source.is_dir():
        files = image_files(source)
        distinct = len({file.stem.casefold() for file in files}) == len(files)
        names = [file.stem if distinct else file.name for file in files]
    elif config.truth is not None and abs(reader.fps / reader.source.fps - 1) > 1e-3:
        raise FluidModelError(f"truth= is for the video's own {reader.source.fps:g} frames a second. Leave out fps=.")
    else:
        names = [f"{index:06d}" for index in range(round(reader.source.seconds * reader.fps))]
    scene = next(iter(reader), torch.empty(0))
    if not len(scene):
        raise FluidModelError(f"{source} has no frame in the chosen part. Lower start= or raise seconds=.")
    first = int(config.start * reader.fps + 0.45)  # as the reader breaks a tie
    return Footage(
        reader, scene[0].clone(), reader.fps, names, range(first, first + math.ceil(reader.seconds * reader.fps))
    )


def _number(name: str) -> int | None:
    numbers = re.findall(r"\d+", name)
    return int(numbers[-1]) if numbers else None


def truth_files(truth: str, footage: Footage) -> dict[int, Path]:
    """By their first frame. One file for each pair of the whole source go in order; others go by their numbers."""
    path = existing_path(truth)
    files = flo_files(path) if path.is_dir() else [path]
    if not files:
        raise FluidModelError(f"{path} holds no .flo files. Give a .flo file or a folder of them as truth=.")
    for file in files:
        if (size := flo_size(file)) != footage.scene.shape[1:]:
            raise FluidModelError(
                f"{file} is {size[1]} × {size[0]}, but the frames are {footage.scene.shape[2]} × "
                f"{footage.scene.shape[1]}. Give the truth of these frames, at their size."
            )
    pairs, numbered = len(footage.names) - 1, {_number(file.stem): file for file in files}
    frames = {_number(name): index for index, name in enumerate(footage.names)}
    if len(files) == pairs:
        found = dict(enumerate(files))
    elif footage.fps and (len(numbered), len(frames)) == (len(files), pairs + 1) and None not in numbered:
        found = {frames[number]: file for number, file in numbered.items() if number in frames}
    else:
        found = {}
    if not any(index in footage.part[:-1] for index in found):
        raise FluidModelError(
            f"None of the {len(files)} .flo files of truth= belongs to a pair that is read. "
            f"Give one for each of the {pairs} pairs, or name each with the number of its first frame."
        )
    return found
