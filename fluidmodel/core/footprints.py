"""The memory of calls that work on pictures at the size given."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from fluidmodel.core.frames import Frames
from fluidmodel.core.memory import check_memory, narrower


def check_work(job: str, pictures: Tensor, pixel_bytes: float) -> None:
    """For jobs that have no width= to lower. `pixel_bytes` is the need for each pixel of one picture."""
    height, width = pictures.shape[-2:]
    check_memory(
        f"{job} at {width} × {height}",
        pixel_bytes * height * width,
        lambda share: f"Shrink the input to a width of {max(16, int(width * math.sqrt(share)))} or less first.",
        pictures.device,
    )


def check_result(frames: Frames, layers: int, *, per_channel: bool) -> None:
    """For a call that joins `layers` floats a pixel over a whole video. A stream of unknown length passes."""
    source: Any = frames if hasattr(frames, "about") else getattr(frames, "frames", frames)
    shape: Sequence[int] = source.about() if hasattr(source, "about") else getattr(source, "shape", ())
    if len(shape) != 4:
        return
    count, channels, height, width = shape
    check_memory(
        f"Holding the result for {count} frames",
        2 * 4 * layers * count * (channels if per_channel else 1) * height * width,  # the parts, and the whole
        lambda share: f"{narrower(width)(share)} Or give {int(share * count)} frames at a time, or use the command.",
        source.device if isinstance(source, Tensor) else "cpu",
    )
