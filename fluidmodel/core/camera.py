"""Where each pixel meets the still water. World axes are x east, y north and z up, in metres."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fluidmodel.core.errors import FluidModelError, check_positive
from fluidmodel.core.pyramids import pixel_grid

_NEWTON_STEPS = 12


def _middle(height: int, width: int) -> Tensor:
    return torch.tensor([(width - 1) / 2, (height - 1) / 2], dtype=torch.float64)


def _offsets(height: int, width: int, pixels: Tensor | None) -> Tensor:
    """Right of and below the middle of the picture."""
    return (pixel_grid(height, width).movedim(0, 2) if pixels is None else pixels).double() - _middle(height, width)


@dataclass(frozen=True)
class PlanView:
    """Straight down, north up, with the origin in the middle of the picture."""

    metres_per_pixel: float = 1.0

    def __post_init__(self) -> None:
        check_positive("metres_per_pixel", self.metres_per_pixel)

    def trace(self, height: int, width: int, pixels: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """As `Camera.trace`."""
        offsets = _offsets(height, width, pixels)
        ground = offsets * offsets.new_tensor([self.metres_per_pixel, -self.metres_per_pixel])
        return ground, ground.new_tensor([0, 0, -1]).expand(*ground.shape[:-1], 3)

    def project(self, height: int, width: int, points: Tensor) -> Tensor:
        """As `Camera.project`."""
        return _middle(height, width) + points[..., :2] * points.new_tensor([1, -1]) / self.metres_per_pixel


@dataclass(frozen=True)
class Camera:
    """A pinhole camera whose axis meets the middle of the picture, behind a lens. Angles are in degrees."""

    height: float = 20.0  # above the still water
    tilt: float = 24.0  # below the horizon
    heading: float = 0.0  # clockwise from north
    field_of_view: float = 50.0  # across the picture's width, without the distortion: 2·atan(width / 2·focal length)
    position: tuple[float, float] = (0.0, 0.0)
    roll: float = 0.0  # clockwise, seen from behind the camera
    distortion: tuple[float, ...] = ()  # k1, k2, p1, p2, k3 as OpenCV orders them, or the first few
    size: tuple[int, int] | None = None  # (width, height) of the picture that it was calibrated for

    def __post_init__(self) -> None:
        check_positive("The camera's height", self.height)
        if not (-45 < self.tilt <= 90 and 0 < self.field_of_view < 180):
            raise FluidModelError(
                "The camera's tilt, below the horizon, must be in (-45, 90] degrees and its field_of_view in (0, 180)."
            )
        numbers = (self.heading, self.roll, *self.position, *self.distortion)
        if len(self.position) != 2 or len(self.distortion) > 5 or not all(map(math.isfinite, numbers)):
            raise FluidModelError(
                "The camera's heading and roll must be numbers, its position [east,north], "
                "and its distortion at most [k1,k2,p1,p2,k3]."
            )

    def __repr__(self) -> str:
        """Without a roll, lens or size that it does not have."""
        shown = (item for item in vars(self).items() if item[1] or item[0] not in ("roll", "distortion", "size"))
        return f"Camera({', '.join(f'{name}={value!r}' for name, value in shown)})"

    def axes(self) -> Tensor:
        """The picture's right, its down, and the way that the camera looks, as the rows of (3, 3)."""
        tilt, heading, roll = map(math.radians, (self.tilt, self.heading, self.roll))
        right, ahead, up = torch.tensor(
            [[math.cos(heading), -math.sin(heading), 0], [math.sin(heading), math.cos(heading), 0], [0, 0, 1]],
            dtype=torch.float64,
        )
        forward, down = math.cos(tilt) * ahead - math.sin(tilt) * up, -math.sin(tilt) * ahead - math.cos(tilt) * up
        cos, sin = math.cos(roll), math.sin(roll)
        return torch.stack([cos * right + sin * down, cos * down - sin * right, forward])

    def focal_length(self, width: int) -> float:
        return width / 2 / math.tan(math.radians(self.field_of_view) / 2)

    def _bent(self, ideal: Tensor) -> tuple[Tensor, Tensor]:
        """Brown's model of a lens, and how fast its radius grows, on (..., 2) offsets over the focal length."""
        k1, k2, p1, p2, k3 = (*self.distortion, 0, 0, 0, 0, 0)[:5]
        square, decentring = ideal.square().sum(-1, keepdim=True), ideal.new_tensor([p2, p1])
        radial = 1 + square * (k1 + square * (k2 + square * k3))
        bent = ideal * (radial + 2 * ideal @ decentring[:, None]) + square * decentring
        return bent, 1 + square * (3 * k1 + square * (5 * k2 + square * 7 * k3))

    def _straightened(self, seen: Tensor) -> Tensor:
        """NaN where no ray lands, as in the corners under a strong barrel distortion."""
        if not any(self.distortion):
            return seen
        ideal = seen
        for _ in range(_NEWTON_STEPS):
            bent, growth = self._bent(ideal)
            ideal = ideal + (seen - bent) / growth.clamp_min(0.1)
        bent, growth = self._bent(ideal)
        return ideal.where(((bent - seen).norm(dim=-1, keepdim=True) < 1e-5) & (growth > 0), torch.nan)

    def trace(self, height: int, width: int, pixels: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each pixel's point on the water, (H, W, 2), NaN above the horizon; and its unit ray, (H, W, 3).

        pixels: (..., 2) columns and rows, in place of the whole picture.
        """
        right, down, forward = self.axes()
        ideal = self._straightened(_offsets(height, width, pixels) / self.focal_length(width))
        rays = forward + ideal[..., :1] * right + ideal[..., 1:] * down
        rays = rays / rays.norm(dim=-1, keepdim=True)
        distance = torch.where(rays[..., 2:] < 0, -self.height / rays[..., 2:], torch.nan)
        return rays.new_tensor(self.position) + distance * rays[..., :2], rays

    def project(self, height: int, width: int, points: Tensor) -> Tensor:
        """The column and row, (..., 2), of points (..., 2) on the water or (..., 3) above it. NaN if out of sight."""
        points = torch.nn.functional.pad(points.double(), (0, 3 - points.shape[-1]))
        local = (points - points.new_tensor([*self.position, self.height])) @ self.axes().T
        bent, growth = self._bent(local[..., :2] / local[..., 2:])
        pixels = _middle(height, width) + self.focal_length(width) * bent
        return pixels.where((local[..., 2:] > 0) & (growth > 0), torch.nan)


View = Camera | PlanView
