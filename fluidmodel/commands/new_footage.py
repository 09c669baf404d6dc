"""New footage for a trained model: cut, sized and timed as the model's own was, or refused."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from itertools import repeat, zip_longest

from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from fluidmodel.commands.schemas import NewFootageConfig
from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.files import existing_path
from fluidmodel.core.framing import Framing
from fluidmodel.media.masks import read_mask
from fluidmodel.media.reading import VideoReader
from fluidmodel.media.sources import IMAGE_SUFFIXES
from fluidmodel.surface.model import SurfaceModel
from fluidmodel.surface.view import View

_HIDDEN_SHARE = 0.1  # a pixel that a mask covers this much of is hidden, and compression noise is not

Frame = Tensor | None


def _framing(view: View, reader: VideoReader) -> Framing:
    channels, height, width = view.shape
    trained = view.framing or Framing((width, height), (0, 0, width, height), (width, height), channels == 1)
    source, (across, down) = reader.framing.source, trained.source
    scales = (source[0] / across, source[1] / down)
    same_shape = abs(scales[0] / scales[1] - 1) <= 0.02
    if source != trained.source and source in ((width, height), (width + width % 2, height + height % 2)):
        if same_shape and trained.crop[2:] != trained.source:
            raise FluidModelError(
                f"{reader.path} could be the model's crop already, or a small copy of the whole picture. "
                f"Give the whole picture at another size, such as the original {across} × {down}."
            )
        return replace(trained, source=source, crop=(0, 0, width, height))  # cut already, as our own videos are
    if not same_shape:
        raise FluidModelError(
            f"{reader.path} is {source[0]} × {source[1]}, and the model was trained on {across} × {down}, "
            "another shape. Give footage from the same camera, or train a model on this one."
        )
    x, y, w, h = trained.crop
    left, top, right, bottom = (
        round(edge * scale) for edge, scale in zip((x, y, x + w, y + h), scales * 2, strict=True)
    )
    return replace(trained, source=source, crop=(left, top, max(1, right - left), max(1, bottom - top)))


def _open(path: str, config: NewFootageConfig, fps: float) -> VideoReader:
    reader = VideoReader(path, start=config.start, seconds=config.seconds, fps=config.fps)
    reader.fps = fps  # every view and mask then ticks at the model's rate
    return reader


def framed_for(view: View, reader: VideoReader) -> VideoReader:
    if reader.framing.gray and view.shape[0] == 3:
        raise FluidModelError(f"{reader.path} is grey, and the model is in colour. Train one with gray=true.")
    framed = copy(reader)
    framed.framing = _framing(view, reader)
    return framed


def ticks(reader: VideoReader) -> Iterator[tuple[float, Frame]]:
    """For each tick, the frame within half a tick of it and that frame's own time; or None."""
    timed = (pair for block, times in reader.timed_blocks() for pair in zip(times.tolist(), block, strict=True))
    for tick, (time, frame) in enumerate(timed):
        late = (time - reader.start) * reader.fps - tick
        yield time, frame if -0.55 <= late < 0.45 else None  # off centre, so that rounding decides no tie


def _masks(path: str | None, view: View, config: NewFootageConfig, fps: float) -> Iterator[Frame]:
    if path is None:
        yield from repeat(None)
        return
    still = existing_path(path).suffix.lower() in IMAGE_SUFFIXES
    reader = VideoReader(path) if still else _open(path, config, fps)
    framing = reader.framing = replace(_framing(view, reader), gray=True)
    if still:
        left, top, across, down = framing.crop
        drawn = adaptive_avg_pool2d(read_mask(reader.path)[None].float(), framing.source[::-1])
        shares = adaptive_avg_pool2d(drawn[:, top : top + down, left : left + across], framing.size[::-1])
        yield from repeat(shares[0] > _HIDDEN_SHARE)
    yield from (frame[0] > _HIDDEN_SHARE * 255 for block in reader for frame in block)
    raise FluidModelError(f"The mask {path} ends before the video does. Give an image, or a video of the same length.")


def _per_view(key: str, value: object, count: int) -> list[str | None]:
    names = value if isinstance(value, list) else [value] * (count if value is None else 1)
    if len(names) != count:
        raise FluidModelError(
            f"The model has {count} views, so {key}= needs {count} names, not {len(names)}: {key}=[a,b]."
        )
    return [None if name is None else str(name) for name in names]


def ending(model: SurfaceModel, config: NewFootageConfig, frames: int) -> NewFootageConfig:
    """The same footage, on the same ticks, from some `frames` before its first view ends."""
    paths = filter(None, _per_view("video", config.video, len(model.views)))
    readers = [_open(path, config, model.fps) for path in paths]
    spare = min((one.seconds - 2 * frames / min(model.fps, one.source.fps) for one in readers), default=0)
    skipped = max(0, int(spare * model.fps)) / model.fps
    return replace(config, start=config.start + skipped, seconds=config.seconds and config.seconds - skipped)


def follow(model: SurfaceModel, config: NewFootageConfig) -> Iterator[tuple[float, list[Frame], list[Frame]]]:
    """The time in the video and each view's frame and mask, whenever some view has a frame."""
    views = model.views
    videos = _per_view("video", config.video, len(views))
    if not any(videos):
        raise FluidModelError("video= names no video.")
    clips: list[Iterator[tuple[float, Frame]]] = []
    for path, view in zip(videos, views, strict=True):
        if path is None:
            clips.append(iter(()))
            continue
        clips.append(ticks(framed_for(view, _open(path, config, model.fps))))
    paths = _per_view("mask", config.mask, len(views))
    masks = zip(*(_masks(path, view, config, model.fps) for path, view in zip(paths, views, strict=True)), strict=False)
    for items, hidden in zip(zip_longest(*clips, fillvalue=(0.0, None)), masks, strict=False):
        times = [time for time, frame in items if frame is not None]
        if times:
            yield times[0], [frame for _, frame in items], list(hidden)
