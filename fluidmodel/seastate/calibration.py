"""A camera from control points, and the likely cause when none fits them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import torch
from torch import Tensor

from fluidmodel.core.camera import Camera
from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.solvers import least_squares

LEAST_POINTS, MOST_POINTS = 4, 1000
_POINTS_FOR_LENS = 8
_GOOD, _WORST = 0.002, 0.01  # RMS residuals over the picture's width: no cause is looked for; none is accepted
_CURE = "Pick them on a frame of this video."
_OTHER_SIZES = (1 / 4, 1 / 3, 1 / 2, 2 / 3, 3 / 4)


@dataclass(frozen=True)
class ControlPoints:
    names: list[str]
    pixels: Tensor  # (N, 2) float64: column and row, from the centre of the top left pixel
    points: Tensor  # (N, 3): metres east, north, and above the still water
    size: tuple[int, int] | None = None  # (width, height) of the picture that they were picked on, if that is known


@dataclass(frozen=True)
class Calibration:
    camera: Camera
    control_points: ControlPoints
    residuals: Tensor  # (N, 2) pixels: where the camera puts each point, less where it was picked

    @property
    def rms(self) -> float:
        return float(self.residuals.square().sum(1).mean().sqrt())


def _starts(given: ControlPoints, lens: Camera, *, zoom: bool) -> list[Camera]:
    """For a given attitude, the camera stands where the rays through the points pass nearest each other."""
    assert lens.size is not None
    scored = []
    views = (8, 20, 40, 65, 100) if zoom else (lens.field_of_view,)
    for view, tilt in product(views, (2, 8, 18, 35, 60, 85)):
        camera = replace(lens, field_of_view=view, tilt=tilt, heading=0)
        rays = camera.trace(*lens.size[::-1], given.pixels)[1].nan_to_num()
        turns = torch.exp(-1j * torch.arange(0, 360, 10, dtype=torch.float64).deg2rad())[:, None]
        level = torch.view_as_real(torch.complex(rays[:, 0], rays[:, 1]) * turns)
        rays = torch.cat([level, rays[:, 2:].expand(len(turns), -1, -1)], 2)
        across = torch.eye(3) - rays[..., None] * rays[..., None, :]
        normal, target = across.sum(1) + 1e-9 * torch.eye(3), (across @ given.points[..., None]).sum(1)
        places = torch.linalg.solve(normal, target)[..., 0]
        offsets = given.points - places[:, None]
        misses = (offsets / offsets.norm(dim=2, keepdim=True) - rays).square().sum((1, 2)) / view**2
        east, north, up = places[best := int(misses.argmin())].tolist()
        scored.append(
            (float(misses[best]), replace(camera, heading=10 * best, position=(east, north), height=abs(up) + 0.1))
        )
    return [camera for _, camera in sorted(scored, key=lambda pair: pair[0])[:4]]


def _refined(given: ControlPoints, start: Camera, *, zoom: bool, bend: bool) -> Calibration:
    assert start.size is not None
    reach = math.hypot(start.height, *(given.points[:, :2].mean(0) - torch.tensor(start.position).double()).tolist())
    size, axes = start.size[::-1], start.axes()

    def camera(parameters: Tensor) -> Camera:
        """Turns are about the camera's own axes, which stay distinct when it looks straight down."""
        east, north, up, scale, k1 = parameters[3:].clamp(-5, 5).tolist()
        turn = torch.linalg.matrix_exp(torch.linalg.cross(torch.eye(3).double(), parameters[None, :3]))
        right, down, forward = (turn @ axes).tolist()
        half_view = math.atan(math.tan(math.radians(start.field_of_view) / 2) * math.exp(zoom * scale))
        return replace(
            start,
            position=(start.position[0] + reach * east, start.position[1] + reach * north),
            height=start.height * math.exp(up),
            tilt=max(-44.0, math.degrees(math.atan2(-forward[2], math.hypot(*forward[:2])))),
            heading=math.degrees(math.atan2(forward[0], forward[1])) % 360,
            roll=math.degrees(math.atan2(-right[2], -down[2])),
            field_of_view=2 * math.degrees(half_view),
            distortion=(k1,) if bend else start.distortion,
        )

    def misses(parameters: Tensor) -> Tensor:
        return (camera(parameters).project(*size, given.points) - given.pixels).nan_to_num(10 * max(size))

    def residuals(batch: Tensor) -> Tensor:
        # Level points seen from straight above do not tell zoom from height, nor is that needed.
        return torch.cat([torch.stack([misses(one).flatten() for one in batch]), 0.01 * batch[:, 6:]], 1) / max(size)

    best = least_squares(residuals, torch.zeros(8, dtype=torch.float64), 60)[0]
    return Calibration(camera(best), given, misses(best))


def _fitted(given: ControlPoints, lens: Camera, *, zoom: bool, bend: bool) -> Calibration:
    starts = _starts(given, lens, zoom=zoom)
    best = min((_refined(given, start, zoom=zoom, bend=False) for start in starts), key=lambda fit: fit.rms)
    if bend and len(given.names) >= _POINTS_FOR_LENS:
        bent = _refined(given, best.camera, zoom=zoom, bend=True)
        return bent if bent.rms < 0.7 * best.rms else best
    return best


def _check_layout(given: ControlPoints) -> None:
    count = len(given.points[:, :2].unique(dim=0))
    if not LEAST_POINTS <= count <= len(given.points) <= MOST_POINTS:
        amount = "too few" if count < LEAST_POINTS else "too many"
        raise FluidModelError(f"{count} different control points are {amount}. Give {LEAST_POINTS} to {MOST_POINTS}.")
    for where, places in (("on the ground", given.points), ("in the picture", given.pixels)):
        longer, shorter = torch.linalg.svdvals(places - places.mean(0))[:2]
        if shorter <= 0.01 * longer:
            raise FluidModelError(f"The control points are collinear {where}. Add some well away from their line.")
    east, north = given.points[:, :2].T
    if (east.max() - east.min()).maximum(north.max() - north.min()) < 0.1 and given.points[:, :2].abs().max() <= 360:
        raise FluidModelError("The control points seem to be longitudes and latitudes. Give metres, as UTM does.")


def _inside(pixels: Tensor, size: Sequence[int]) -> Tensor:
    return ((pixels >= -1) & (pixels <= pixels.new_tensor(size))).all(1)


def _slips(given: ControlPoints, size: tuple[int, int]) -> Iterator[tuple[str, ControlPoints, tuple[int, int]]]:
    """Usual mistakes, each with the points and the picture's size as they would be without it."""
    yield "Their east and north columns seem to be swapped.", replace(given, points=given.points[:, [1, 0, 2]]), size
    yield "Their picture column and row seem to be swapped.", replace(given, pixels=given.pixels.flip(1)), size
    flipped = torch.stack([given.pixels[:, 0], size[1] - 1 - given.pixels[:, 1]], 1)
    yield "Their rows seem to count from the bottom. Count from the top.", replace(given, pixels=flipped), size
    traded = torch.cat([given.pixels, given.points[:, 2:]], 1)
    yield (
        "Their picture and ground columns seem to be swapped.",
        replace(given, pixels=given.points[:, :2], points=traded),
        size,
    )


def _smaller(given: ControlPoints, size: tuple[int, int]) -> Iterator[tuple[str, ControlPoints, tuple[int, int]]]:
    for share in _OTHER_SIZES if given.size is None else ():
        other = round(size[0] * share), round(size[1] * share)
        yield (
            f"They seem to be for another picture size, near {other[0]} × {other[1]}. {_CURE}",
            given,
            other,
        )


def _without_each(
    given: ControlPoints, fit: Calibration, size: tuple[int, int]
) -> Iterator[tuple[str, ControlPoints, tuple[int, int]]]:
    for worst in fit.residuals.norm(dim=1).argsort(descending=True)[: 6 * (len(given.names) > 5)].tolist():
        kept = [index for index in range(len(given.names)) if index != worst]
        rest = ControlPoints([given.names[index] for index in kept], given.pixels[kept], given.points[kept])
        yield f"The point {given.names[worst]!r} disagrees with the others. Correct it or leave it out.", rest, size


def fit_camera(
    given: ControlPoints,
    size: tuple[int, int],
    field_of_view: float | None = None,
    distortion: Sequence[float] | None = None,
) -> Calibration:
    """Place, attitude and focal length; and from 8 points, the lens's k1 if that helps. What is given is held."""
    if given.size not in (None, size):
        raise FluidModelError(
            "The control points are for another picture size, {} × {}, and the video is {} × {}. "
            "Pick them on a frame of this video.".format(*given.size or (), *size)
        )
    _check_layout(given)
    lens = Camera(field_of_view=50 if field_of_view is None else field_of_view, distortion=tuple(distortion or ()))

    def attempt(points: ControlPoints, picture: tuple[int, int]) -> Calibration:
        return _fitted(points, replace(lens, size=picture), zoom=field_of_view is None, bend=distortion is None)

    fit, inside = attempt(given, size), _inside(given.pixels, size)
    error = fit.rms / size[0] if inside.all() else math.inf
    # The wrong size moves the picture's middle, and a wrong attitude nearly makes up for that.
    causes = [*_smaller(given, size), *(_slips(given, size) if error > _GOOD else ())]
    for candidates in (causes, _without_each(given, fit, size) if _GOOD < error < math.inf else ()):
        errors = [
            (attempt(points, picture).rms / picture[0], cause)
            for cause, points, picture in candidates
            if _inside(points.pixels, picture).all()
        ]
        if errors and min(errors)[0] < min(error / 4 - 0.05 / size[0], _WORST / 2):
            raise FluidModelError(f"No camera fits the control points well. {min(errors)[1]}")
    if not inside.all():
        raise FluidModelError(
            f"The control point {given.names[int(inside.byte().argmin())]!r} lies outside the {size[0]} × {size[1]} "
            "picture. They may be for another picture size: pick them on a frame of this video."
        )
    if given.size is None and _inside(given.pixels, [side // 2 for side in size]).all():
        raise FluidModelError(
            "The control points all lie in the top left quarter, as if for another picture size. "
            f"If they are right, write {size[0]}x{size[1]} in a title row."
        )
    if error > _WORST:
        raise FluidModelError(
            f"No camera fits the control points: they are off by {fit.rms:.0f} px. Check for swapped columns, "
            "the units, the water level and the lens's distortion."
        )
    return fit
