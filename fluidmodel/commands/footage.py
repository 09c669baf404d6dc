"""From the footage keys to streams of frames."""

from dataclasses import asdict, dataclass

import torch

from fluidmodel.commands.schemas import FootageConfig
from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.frames import Frames
from fluidmodel.core.framing import Framing
from fluidmodel.media.reading import VideoReader
from fluidmodel.synthetic.sea import synthetic_sea


@dataclass(frozen=True)
class Footage:
    name: str
    frames: Frames
    fps: float
    framing: Framing | None
    shape: torch.Size  # (T, C, H, W), where T may be off by a frame or two


def listed(value: object) -> list[str]:
    """A key that takes one name or a list of them."""
    items = value if isinstance(value, list) else [value]
    if not items or None in items:
        raise FluidModelError(f"The list {value} must name a video or a camera for each view.")
    return [str(item) for item in items]


def view_name(name: str, index: int, views: int) -> str:
    """What a view's file or picture is called: `name`, or with several views `name_1`, `name_2` and so on."""
    return name if views == 1 else f"{name}_{index + 1}"


def open_footage(config: FootageConfig, *, gray: bool | None, widest: int, device: torch.device) -> list[Footage]:
    """A view for each video or built-in camera. Without `width=`, no video is wider than `widest`."""
    names = listed(config.sea.camera if config.video is None else config.video)
    if config.video is None:
        return [_built_in(config, camera, bool(gray), device) for camera in names]
    options = {key: getattr(config, key) for key in ("start", "seconds", "crop", "width", "fps")}
    readers = [VideoReader(path, gray=gray, **options) for path in names]
    fps = min(reader.fps for reader in readers)
    for reader in readers:
        if fps > 1.05 * reader.source.fps:
            raise FluidModelError(
                f"fps={fps:g} is above the {reader.source.fps:.4g} of {reader.path}, so frames would only be repeated. "
                "Lower it."
            )
        reader.fps = fps
        if config.width is None:
            reader.shrink(widest)
    return [Footage(reader.path.name, reader, fps, reader.framing, reader.about()) for reader in readers]


def _built_in(config: FootageConfig, camera: str, gray: bool, device: torch.device) -> Footage:
    if config.crop is not None:
        raise FluidModelError("crop= applies to a video=, not to the built-in sea. Give a video, or drop the crop.")
    given = {key: getattr(config, key) for key in ("seconds", "width", "fps") if getattr(config, key) is not None}
    options = {**asdict(config.sea), **given, "camera": camera}
    sea = synthetic_sea(start=config.start, gray=gray, seed=config.seed, device=device, **options)
    return Footage(f"The built-in sea, {camera} view", sea.frames, sea.fps, None, sea.frames.shape)
