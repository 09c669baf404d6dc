"""What `denoise` and `inpaint` share: from an image, a folder or a video to files of the same size and depth."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

import torch
from torch import Tensor

from fluidmodel.commands.schemas import RestoreConfig
from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.files import existing_path
from fluidmodel.core.frames import to_float
from fluidmodel.core.progress import progress
from fluidmodel.media.images import read_picture, write_picture
from fluidmodel.media.pictures import is_gray
from fluidmodel.media.reading import VideoReader
from fluidmodel.media.sources import IMAGE_SUFFIXES, image_files, read_image
from fluidmodel.media.writing import open_writers
from fluidmodel.priors.field import FieldOfExperts
from fluidmodel.report.figures import side_by_side
from fluidmodel.report.run import Run
from fluidmodel.restoration.inputs import picture_prior

# From a file's name, picture and opacity, which it may change, to layers (1 or 2, 1, C, H, W).
Restore = Callable[[Path, Tensor, Tensor | None], Tensor]

_SHOWN_SIDE = 512  # of the middle of a picture, in TensorBoard
_SHOWN_IMAGES = 8


def outputs(name: str) -> tuple[str, ...]:
    return tuple(f"{stem}{suffix}" for stem in (name, "std") for suffix in ("", ".png", ".mkv", ".mp4"))


def is_video(path: Path, fps: float | None) -> bool:
    return fps is not None if path.is_dir() else path.suffix.lower() not in IMAGE_SUFFIXES


def choose_prior(config: RestoreConfig, device: torch.device) -> FieldOfExperts:
    video = is_video(existing_path(config.input), config.fps)
    if not video and (config.start or config.seconds is not None):
        raise FluidModelError(
            "start= and seconds= apply to a video. For a folder of its frames, state the rate with fps=."
        )
    return picture_prior(config.prior, video=video).to(device)


def open_input(config: RestoreConfig) -> VideoReader:
    """A folder is in colour if any image is: a camera may turn to grey at night."""
    source = existing_path(config.input)
    gray = all(is_gray(read_image(file)) for file in image_files(source)) if source.is_dir() else None
    return VideoReader(source, start=config.start, seconds=config.seconds, fps=config.fps, gray=gray, keep_depth=True)


def _show(report: Run, before: Tensor, after: Tensor, step: int) -> None:
    down, across = (slice(max(0, (side - _SHOWN_SIDE) // 2), (side + _SHOWN_SIDE) // 2) for side in before.shape[1:])
    report.picture("before_and_after", side_by_side(to_float(before[:, down, across]), after[:, down, across]), step)


def restore_images(source: Path, name: str, report: Run, restore: Restore) -> list[str]:
    """A bad image does not stop the rest of a folder."""
    files, refusals = image_files(source) if source.is_dir() else [source], []
    stems = Counter(file.stem.casefold() for file in files)
    for index, file in enumerate(progress(files, "Images")):
        try:
            picture, opacity = read_picture(file)
            layers = restore(file, picture[None], opacity)[:, 0]
        except FluidModelError as error:
            refusals.append(str(error) if str(file) in str(error) else f"{file}: {error}")
            continue
        stem = file.stem if stems[file.stem.casefold()] == 1 else file.name  # a.jpg beside a.png
        targets = [
            report.folder / (f"{kind}/{stem}.png" if source.is_dir() else f"{kind}.png") for kind in (name, "std")
        ]
        write_picture(targets[0], layers[0], picture.dtype, opacity)
        if len(layers) > 1:
            write_picture(targets[1], layers[1], torch.uint16)
        report.keep = True
        if index < _SHOWN_IMAGES:
            _show(report, picture, layers[0], index)
    if refusals:
        done = len(files) - len(refusals)
        others = [f"and {len(refusals) - 5} more."] if len(refusals) > 5 else []
        ending = [f"The other {done} images are in {report.folder / name}."] if done else []
        raise FluidModelError("\n".join(refusals[:5] + others + ending))
    where = f"{name}/" if source.is_dir() else f"{name}.png"
    return [f"{name.capitalize()} {len(files)} image{'s' * (len(files) > 1)}: {where}"]


def restore_video(reader: VideoReader, name: str, report: Run, blocks: Iterable[Tensor]) -> list[str]:
    """`blocks` are layers (1 or 2, T, C, H, W)."""
    with ExitStack() as stack:

        def writer(file: str, lossless: torch.dtype | None = None) -> Callable[[Tensor], None]:
            return stack.enter_context(open_writers([report.folder / file], reader.fps, lossless=lossless))[0].write

        exact, preview, spread, count = writer(f"{name}.mkv", reader.dtype), writer(f"{name}.mp4"), None, 0
        for layers in blocks:
            exact(layers[0])
            preview(layers[0])
            if len(layers) > 1:
                spread = spread or writer("std.mkv", torch.uint16)
                spread(layers[1])
            if count == 0:
                _show(report, next(iter(reader))[0], layers[0, 0], 0)
            count += layers.shape[1]
    return [f"{name.capitalize()} {count} frames: {name}.mkv keeps every value, and {name}.mp4 plays in a browser."]
