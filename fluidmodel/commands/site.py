"""The keys that describe a camera and the water in its view."""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from fluidmodel.commands.schemas import SiteConfig
from fluidmodel.core.camera import Camera
from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.files import existing_path
from fluidmodel.media.control_points import calibrate
from fluidmodel.media.masks import read_mask
from fluidmodel.media.pictures import choose_framing
from fluidmodel.seastate.calibration import Calibration

_ATTITUDE, _LENS = ("height", "tilt", "heading", "field_of_view"), ("field_of_view", "distortion")


def camera_of(config: SiteConfig, size: tuple[int, int]) -> tuple[Camera | None, Calibration | None]:
    given: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in asdict(config.camera).items()
        if value is not None
    }
    if config.control_points is not None:
        if extra := [key for key in given if key not in _LENS]:
            raise FluidModelError(
                f"The control points tell the camera's {extra[0]}. Leave out camera.{extra[0]}, or them."
            )
        calibration = calibrate(config.control_points, size, water_level=config.water_level or 0.0, **given)
        return calibration.camera, calibration
    if config.water_level is not None:
        raise FluidModelError("water_level= goes with control_points=. Give camera.height above the water itself.")
    if given and (missing := [f"camera.{key}=" for key in _ATTITUDE if key not in given]):
        raise FluidModelError(f"The camera also needs {' and '.join(missing)}; or give control_points=.")
    return Camera(**given) if given else None, None


def region_of(value: Any, size: tuple[int, int]) -> Tensor | None:
    if not isinstance(value, list):
        return None if value is None else read_mask(existing_path(str(value)))
    box = [int(part) if str(part).isdecimal() else -1 for part in value]
    try:
        left, top, across, down = choose_framing(size, box, None, gray=True).crop
    except FluidModelError:
        raise FluidModelError(
            f"region must be a mask image, or [left,top,width,height] within the {size[0]} × {size[1]} picture."
        ) from None
    region = torch.zeros(size[::-1], dtype=torch.bool)
    region[top : top + down, left : left + across] = True
    return region
