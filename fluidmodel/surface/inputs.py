"""Checks on the footage that a surface model is given."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fluidmodel.core.errors import FluidModelError, check_positive
from fluidmodel.core.frames import as_tensor, check_pictures
from fluidmodel.core.memory import check_memory, narrower
from fluidmodel.core.streams import FrameStream
from fluidmodel.core.video import Video
from fluidmodel.surface.view import View

LEAST_FRAMES = 120
LEAST_SIDE = 16
_PIXEL_BYTES, _JUDGED_BYTES, _FRAME_BYTES = 5000, 2400, 2000  # to match the peak at 640 × 360 in colour


def _listed(frames: Any) -> list[Any]:
    return list(frames) if isinstance(frames, list | tuple) else [frames]


def _same_rate(one: float, other: float) -> bool:
    return abs(one / other - 1) < 0.002  # 29.97 passes for 30


def check_length(count: int, needed: int, fps: float, subject: str = "The footage") -> None:
    if count < needed:
        raise FluidModelError(
            f"{subject} is too short: it has {count} frames, and a model needs {needed} "
            f"({needed / fps:.1f} s at {fps:.4g} frames a second). Give more footage."
        )


def check_room(shapes: Sequence[Sequence[int]], device: torch.device, *, judged: bool = False) -> None:
    """For views of (T, C, H, W). A model that is `judged` is also sampled and compared with its footage."""
    for_pixels = sum(
        height * width * (_PIXEL_BYTES + judged * channels * _JUDGED_BYTES) for _, channels, height, width in shapes
    )
    for_frames, widest = _FRAME_BYTES * shapes[0][0], max(shape[3] for shape in shapes)

    def cure(share: float) -> str:
        left = share * (for_pixels + for_frames) - for_frames
        if left > for_frames or left > for_pixels / 2:
            return narrower(widest)(left / for_pixels)
        return f"{narrower(widest)(share)} Also lower fps or seconds, to {int(share * shapes[0][0]):,} frames or fewer."

    check_memory("A model of this much footage", for_pixels + for_frames, cure, device)


def training_streams(frames: Any, fps: float | None) -> tuple[list[FrameStream], float]:
    """One stream for each camera, and their rate."""
    sources = _listed(frames)
    rates = [rate for rate in (fps, *(getattr(source, "fps", None) for source in sources)) if rate is not None]
    if not sources or not rates:
        raise FluidModelError("fit needs frames and their rate: fit(frames, fps=...).")
    check_positive("fps", rates[0])
    if not all(_same_rate(rate, rates[0]) for rate in rates):
        raise FluidModelError(f"The frame rates differ: {rates}. Read every video with the same fps=.")
    streams = [FrameStream.of(source) for source in sources]
    for stream in streams:
        check_pictures(stream.shape)
        if min(stream.shape[2:]) < LEAST_SIDE:
            raise FluidModelError(
                f"Frames of {stream.shape[3]} × {stream.shape[2]} are too small: each side needs {LEAST_SIDE} pixels. "
                "Raise the width, or widen the crop."
            )
    lengths = [len(stream) for stream in streams]
    if len(sources) > 1 and (len(set(lengths)) > 1 or lengths[0] < LEAST_FRAMES):
        raise FluidModelError(
            f"A list holds one clip for each synchronised camera, all of the same {LEAST_FRAMES} frames or more, but "
            f"these have {lengths[:8]}. Cut them to the time that they share. "
            "If they are blocks of one clip, join them."
        )
    check_length(lengths[0], LEAST_FRAMES, rates[0])
    return streams, float(rates[0])


def check_same_footage(views: Sequence[View], earlier: Sequence[View]) -> None:
    same = len(views) == len(earlier) and all(
        new.shape == old.shape and torch.allclose(new.scene.mean.cpu(), old.scene.mean.cpu(), atol=1e-4)
        for new, old in zip(views, earlier, strict=False)
    )
    if not same:
        raise FluidModelError(
            "The model to resume was trained on other frames. Give the same video with the same settings, "
            "which its run's config.yaml lists."
        )


def _clip(source: Any) -> Tensor | FrameStream:
    """A tensor is not checked here, since it may be NaN under a mask."""
    if isinstance(source, Video):
        return source.frames
    return as_tensor(source) if hasattr(source, "dtype") and hasattr(source, "ndim") else FrameStream.of(source)


def frames_from(clip: Tensor | FrameStream | None, start: int = 0) -> Iterator[Any]:
    """One by one; or None without end."""
    if clip is None:
        return repeat(None)
    blocks = [clip[start:]] if isinstance(clip, Tensor) else clip.between(start, len(clip))
    return (frame for block in blocks for frame in block)


def new_clips(frames: Any, views: int, fps: float, times: Any) -> tuple[list[Tensor | FrameStream | None], list[float]]:
    """One clip for each view, or None; and each frame's seconds. A Video or a reader brings its own rate."""
    sources = _listed(frames)
    if len(sources) != views:
        raise FluidModelError(f"The model has {views} views, and {len(sources)} clips were given. Give one for each.")
    clips = [None if source is None else _clip(source) for source in sources]
    for clip in clips:
        if clip is not None:
            check_pictures(clip.shape)
    lengths = {len(clip) for clip in clips if clip is not None}
    rates = [source.fps for source in sources if hasattr(source, "fps")] or [fps]
    if len(lengths) != 1 or 0 in lengths or not all(_same_rate(rate, rates[0]) for rate in rates):
        raise FluidModelError("Give at least one frame, and for every view the same number at the same rate.")
    count = lengths.pop()
    if times is None:
        rate = fps if _same_rate(rates[0], fps) else rates[0]
        return clips, [index / rate for index in range(count)]
    seconds = times if isinstance(times, Tensor) else np.asarray(times, float)
    if seconds.shape != (count,):
        raise FluidModelError(f"times must hold the seconds of each of the {count} frames, not {tuple(seconds.shape)}.")
    return clips, seconds.tolist()


def frame_masks(mask: Any, views: int, count: int) -> list[Tensor | None]:
    """One (T, H, W) mask for each view, or None."""
    given = [None] * views if mask is None else _listed(mask)
    if len(given) != views:
        raise FluidModelError(f"The model has {views} views, so mask must be a list of {views} masks or None.")
    masks = [None if item is None else as_tensor(item, "mask") for item in given]
    for item in masks:
        if item is not None and not (item.ndim == 2 or (item.ndim == 3 and len(item) == count)):
            raise FluidModelError(f"A mask must be (H, W) or ({count}, H, W), not {tuple(item.shape)}.")
    return [None if item is None else item.expand(count, -1, -1) for item in masks]
