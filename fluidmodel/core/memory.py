"""Refusing at once what memory cannot hold (docs/scaling.md)."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.frames import Frames
from fluidmodel.core.streams import Seekable
from fluidmodel.core.video import Video
from fluidmodel.core.workers import workers_here

_RESERVED = 800 * 10**6  # Python, torch and a few blocks of frames
_GROUPS = Path("/sys/fs/cgroup")
_GROUP_LIMITS = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # by controller: cgroups 2 and 1


def _limits() -> Iterator[int]:
    """A `ulimit -d`; and this worker's share of the machine's memory, and of a container's or a batch job's."""
    if os.name != "posix":
        return
    import resource

    sharing = workers_here()
    yield resource.getrlimit(resource.RLIMIT_DATA)[0] % 2**64
    yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // sharing
    with suppress(OSError):
        for _, controller, group in (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()):
            for folder in (Path(group), *Path(group).parents):
                with suppress(KeyError, OSError, ValueError):
                    file = _GROUPS / controller / folder.relative_to("/") / _GROUP_LIMITS[controller]
                    yield int(file.read_text()) // sharing


def room(device: torch.device) -> float:
    """Bytes for a job's own tensors."""
    if device.type == "cuda":
        return 0.9 * torch.cuda.get_device_properties(device).total_memory
    return max(0, min(_limits(), default=math.inf) - _RESERVED)


def check_memory(job: str, needed: float, cure: Callable[[float], str], device: torch.device | str = "cpu") -> None:
    """`cure` is given the share of the job that would fit, and names the setting for that."""
    device = torch.device(device)
    if needed > 2**28 and needed > (free := room(device)):
        raise FluidModelError(
            f"{job} needs about {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB can be had. "
            f"{cure(0.95 * free / needed)}{' Or start fewer workers.' * (workers_here() > 1 and device.type == 'cpu')}"
        )


def narrower(width: int, advice: str = "Set width={} or less.") -> Callable[[float], str]:
    """The cure for a need that grows with the picture's area."""
    return lambda share: advice.format(max(16, int(width * math.sqrt(share)) // 8 * 8))


def check_work(job: str, pictures: Tensor, pixel_bytes: float) -> None:
    """For jobs that have no width= to lower. `pixel_bytes` is the need for each pixel of one picture."""
    height, width = pictures.shape[-2:]
    cure = narrower(width, "Shrink the input to a width of {} or less first.")
    check_memory(f"{job} at {width} × {height}", pixel_bytes * height * width, cure, pictures.device)


def check_result(frames: Frames, layers: int, *, per_channel: bool) -> None:
    """For a call that joins `layers` floats a pixel over a whole video. A stream of unknown length passes."""
    source = frames.frames if isinstance(frames, Video) else frames
    shape: Sequence[int] = source.about() if isinstance(source, Seekable) else getattr(source, "shape", ())
    if len(shape) != 4:
        return
    count, channels, height, width = shape
    check_memory(
        f"Holding the result for {count} frames",
        2 * 4 * layers * count * (channels if per_channel else 1) * height * width,  # the parts, and the whole
        lambda share: f"{narrower(width)(share)} Or give {int(share * count)} frames at a time, or use the command.",
        source.device if isinstance(source, Tensor) else "cpu",
    )
