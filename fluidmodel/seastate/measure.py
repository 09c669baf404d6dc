"""`sea_state`: from frames to the water in them, and on to its waves."""

import math
from typing import Any

import torch
from torch import Tensor

from fluidmodel.core.camera import Camera, PlanView, View
from fluidmodel.core.devices import full_precision, resolve_device
from fluidmodel.core.errors import FluidModelError, check_positive
from fluidmodel.core.frames import Array, Frames, as_mask
from fluidmodel.core.pyramids import resized
from fluidmodel.seastate.clip import Clip, check_length, pooled, read_clip
from fluidmodel.seastate.drift import measure_drift
from fluidmodel.seastate.ground import Ground, lay_ground
from fluidmodel.seastate.modes import decompose
from fluidmodel.seastate.result import FLAGS, SeaState
from fluidmodel.seastate.steady import steady
from fluidmodel.seastate.water import exposures, find_water, white_water
from fluidmodel.seastate.waves import Knowns, measure_waves, note_map

_CELLS, _MOST_VALUES = 2**16, 2**28  # of the ground, as a rule; and of the rectified clip, always
_COARSEST_CELL = 3.5  # m: a quarter of a wave of 3 s. Longer waves hardly tell a current.
_LEAST_CELLS, _LEAST_PICTURES = 100, 8
_DARK = 12  # grey levels
_HAND_HELD = 0.01  # of the picture's width: more shake than this is not all taken out


def _view(camera: View | None, metres_per_pixel: float | None) -> View | None:
    if camera is not None and metres_per_pixel is not None:
        raise FluidModelError("Give a camera or metres_per_pixel, not both.")
    if not isinstance(camera, Camera | PlanView | None):
        raise FluidModelError(
            f"camera must be a Camera or a PlanView, not {camera!r}. For control points, use calibrate."
        )
    return camera if metres_per_pixel is None else PlanView(metres_per_pixel)


def _check_sizes(size: tuple[int, int], view: View | None, region: Tensor | None) -> None:
    if isinstance(view, Camera) and view.size is not None and tuple(view.size) != size[::-1]:
        raise FluidModelError(
            f"The camera was calibrated for another picture size, {view.size[0]} × {view.size[1]}, and the frames are "
            f"{size[1]} × {size[0]}. Calibrate it again. If the frames were only resized, give it the new size."
        )
    if region is not None and region.shape != size:
        raise FluidModelError(
            f"region has the shape {tuple(region.shape)}, and the frames {size}. Give one of their size."
        )
    if region is not None and not region.any():
        raise FluidModelError("region is empty. It must be True, or white, on the water.")


def _ground(view: View, clip: Clip, water: Tensor) -> Ground:
    most = _MOST_VALUES // len(clip.pictures)
    ground = lay_ground(view, clip.size, water, clip.shrink, min(most, _CELLS))
    if ground.cell > _COARSEST_CELL and most > _CELLS:
        wanted = 1.05 * ground.water.numel() * (ground.cell / _COARSEST_CELL) ** 2
        plan = isinstance(view, PlanView)
        ground = lay_ground(
            view, clip.size, water, clip.shrink, min(most, 4 * _CELLS, round(wanted * (4 if plan else 1)))
        )
    return ground


def _rectified(clip: Clip, ground: Ground, gains: Tensor) -> tuple[Tensor, Tensor]:
    """The clip on the ground, (T, h, w) uint8; and the mean and variance of its pictures, (2, H, W)."""
    video = torch.empty(len(gains), *ground.water.shape, dtype=torch.uint8, device=gains.device)
    origin, start = clip.pictures[0].float(), 0
    sums = origin.new_zeros(2, *origin.shape)
    for block in clip.blocks():
        span = slice(start, start := start + len(block))
        video[span] = ground.rectified(block).div_(gains[span]).round_().clamp_(0, 255).byte().movedim(2, 0)
        for picture, gain in zip(block, gains[span].tolist(), strict=True):
            change = torch.sub(origin, picture, alpha=1 / gain)
            sums[0].sub_(change)
            sums[1].addcmul_(change, change)
    mean, square = sums / len(gains)
    return video, torch.stack([origin + mean, (square - mean.square()).clamp_min(0)])


def _full_size(pictures: Tensor, clip: Clip) -> Tensor:
    large = resized(pictures[None].float(), [side * clip.shrink for side in pictures.shape[1:]])
    margins = (0, clip.size[1] - large.shape[3], 0, clip.size[0] - large.shape[2])
    return torch.nn.functional.pad(large, margins, mode="replicate")[0]


@full_precision
def sea_state(
    frames: Frames,
    fps: float | None = None,
    *,
    camera: View | None = None,
    metres_per_pixel: float | None = None,
    region: Array | None = None,
    light: float | None = None,
    wave_height: float | None = None,
    height_scale: float | None = None,
    device: str | torch.device | None = None,
) -> SeaState:
    """Measure the waves in (T, C, H, W) frames, a Video or a stream. docs/sea-state.md defines the results.

    fps: by default the video's own.
    camera, metres_per_pixel: either gives lengths, compass directions, depth, current and the surface's shape.
    region: (H, W), True on the water. By default the water is found.
    light: the compass bearing that bright facets face, to within 90°. It tells crests from troughs in a plan view.
    wave_height: a gauge's significant height for this clip, in metres. It gives `height_scale`.
    height_scale: from such a clip of the same camera, in like light. It gives `wave_height`.
    device: where to work. By default, where the frames are.
    """
    rate: Any = getattr(frames, "fps", None) if fps is None else fps
    check_positive("fps", rate)
    view, region = _view(camera, metres_per_pixel), None if region is None else as_mask(region, "region")
    knowns = Knowns(view is not None, light, wave_height, height_scale)
    check_length(len(frames) / rate if isinstance(frames, Array) else getattr(frames, "seconds", 0))
    clip = read_clip(
        frames,
        float(rate),
        None if device is None else resolve_device(device),
        lambda size: _check_sizes(size, view, region),
    )

    moving, shake = steady(clip)
    lit = clip.small(clip.spaced(16), 2**30).amax(0) > 0  # a rectified view is black where the camera does not see
    water = lit & (find_water(clip) if region is None else pooled(region[None].to(lit.device), clip.shrink)[0] > 0.5)
    gains = lit.new_ones(len(clip.pictures), dtype=torch.float32) if moving else exposures(clip, water)
    found = water.sum() >= _LEAST_CELLS
    ground = _ground(view or PlanView(0.01), clip, water if found else torch.ones_like(water))
    video, moments = _rectified(clip, ground, gains)
    mean, variance = _full_size(moments, clip)
    region = _full_size(water[None], clip)[0] > 0.5 if region is None else region.to(lit.device)
    state = SeaState(clip.seconds, region, (mean[None] / 255).clamp(0, 1), variance[None] / 255**2)
    if view is not None:
        state.ground, state.rectified, state.rectified_fps = ground, video[:, None], clip.fps
        state.ground_maps["time_exposure"] = ground.rectified(moments[:1]).movedim(2, 0) / 255
        state.ground_maps["variance"] = ground.rectified(moments[1:]).movedim(2, 0) / 255**2
        state.depth, state.current, state.flow = mean * torch.nan, *(mean * torch.nan).expand(2, 2, -1, -1).clone()
    else:
        knowns.explain_unscaled(state)

    if moving or shake > _HAND_HELD * clip.size[1]:
        state.flags.append("moving_camera")
    if (moments[0][water] if found else moments[0]).mean() < _DARK:
        state.flags.append("too_dark")
    if moving:
        state.explain(
            FLAGS["moving_camera"], *(name for name in state.units if not name.startswith("flow")), "elevation"
        )
    else:
        state.note("shake", shake, 0.05 * (shake + clip.shrink))
    if found and not moving and "too_dark" not in state.flags:
        state.note("white_water", *white_water(clip, water, gains))
    state.explain(FLAGS["too_dark"] if found else "No moving water was found.", "white_water")

    waves = None
    if not moving:
        usable = found and ground.water.sum() >= _LEAST_CELLS and len(video) >= _LEAST_PICTURES
        waves = measure_waves(state, decompose(video, ground, clip.fps) if usable else None, clip, knowns)
    if view is not None and found and (drift := measure_drift(clip, ground, water, gains, moments, waves)) is not None:
        note_map(state, "flow", drift)
        speeds = drift[:2].norm(dim=0)
        state.note("flow_speed", float(speeds.nanmedian()), math.hypot(*drift[2:].flatten(1).nanmedian(1).values) / 1.4)
    state.explain("No foam or other marks were seen to move steadily.", "flow", "flow_speed")
    return state
