"""`sea_state`: from frames to the water in them, and on to its waves."""

from typing import Any

import torch
from torch import Tensor

from fluidmodel.core.camera import Camera, PlanView, View
from fluidmodel.core.devices import full_precision, resolve_device, single_precision
from fluidmodel.core.errors import FluidModelError, check_positive
from fluidmodel.core.frames import Array, Frames, as_mask
from fluidmodel.core.limits import check_sea_length
from fluidmodel.seastate.clip import read_clip
from fluidmodel.seastate.drift import PIXELS, is_drift, measure_drift
from fluidmodel.seastate.modes import decompose
from fluidmodel.seastate.period import find_peak
from fluidmodel.seastate.result import FLAGS, OF_WAVES, SeaState
from fluidmodel.seastate.scene import LEAST_CELLS, Scene, prepare
from fluidmodel.seastate.water import white_water
from fluidmodel.seastate.waves import Knowns, measure_waves

_LEAST_PICTURES = 8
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


def check_site(
    size: tuple[int, int],
    *,
    camera: View | None,
    metres_per_pixel: float | None,
    region: Tensor | None,
    light: float | None,
    height_scale: float | None,
) -> None:
    """Refuse what `sea_state` would refuse of these options, for frames of (H, W)."""
    view = _view(camera, metres_per_pixel)
    Knowns(view is not None, light, None, height_scale)
    _check_sizes(size, view, region)


def _first_look(scene: Scene, region: Tensor | None, *, scaled: bool) -> SeaState:
    """The pictures, and what is wrong with them."""
    (mean, variance), clip = scene.as_given(scene.moments), scene.clip
    region = scene.as_given(scene.water[None])[0] > 0.5 if region is None else region.to(mean.device)
    state = SeaState(clip.seconds, region, (mean[None] / 255).clamp(0, 1), variance[None] / 255**2)
    if scaled:
        state.ground, state.rectified, state.rectified_fps = scene.ground, scene.video[:, None], clip.fps
        mean, variance = scene.ground.rectified(scene.moments).movedim(2, 0).split(1)
        state.ground_maps = {"time_exposure": mean / 255, "variance": variance / 255**2}
        unknown = mean.new_full((5, *clip.size), torch.nan)
        state.depth, state.current, state.flow = unknown[0], unknown[1:3], unknown[3:]
    else:
        Knowns.explain_unscaled(state)
    if scene.moving or scene.shake > _HAND_HELD * clip.size[1]:
        state.flags.append("moving_camera")
    if scene.moments[0][scene.water | ~scene.water.any()].mean() < _DARK:
        state.flags.append("too_dark")
    if scene.moving:
        state.explain(FLAGS["moving_camera"], *OF_WAVES, "shake", "white_water")
    else:
        state.note("shake", scene.shake, 0.05 * (scene.shake + clip.shrink))
    return state


def _foam(state: SeaState, scene: Scene) -> Tensor:
    """Note the white water, and return each cell's share of it."""
    foam = torch.zeros_like(scene.moments[0])
    if scene.water.any() and not scene.moving and "too_dark" not in state.flags and len(scene.gains) > 1:
        share, deviation, foam = white_water(scene.clip, scene.water, scene.gains)
        state.note("white_water", share, deviation)
    state.explain(FLAGS["too_dark"] if "too_dark" in state.flags else "No moving water was found.", "white_water")
    return scene.ground.rectified(foam[None])[..., 0]


def _note_flow(state: SeaState, scene: Scene, period: float | None) -> None:
    if (drift := measure_drift(scene, period, state.phase_speed)) is not None:
        state.note_map("flow", drift)
        state.note("flow_speed", float(drift[:2].norm(dim=0).nanmedian()), float(drift[2:].amax(0).nanmedian()))
    state.explain("No foam or other marks were seen to move steadily.", "flow", "flow_speed")


@full_precision
@single_precision()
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
    view, water = _view(camera, metres_per_pixel), None if region is None else as_mask(region, "region")
    knowns = Knowns(view is not None, light, wave_height, height_scale)
    place = None if device is None else resolve_device(device)
    check_sea_length(len(frames) / rate if isinstance(frames, Array) and frames.ndim else getattr(frames, "seconds", 0))
    scene = prepare(read_clip(frames, float(rate), place, lambda size: _check_sizes(size, view, water)), view, water)

    state = _first_look(scene, water, scaled=knowns.scaled)
    foam, ground = _foam(state, scene), scene.ground
    scene = scene.shrunk(PIXELS if knowns.scaled else 1)  # from here on, only the flow looks at the pictures
    usable = scene.water.any() and ground.water.sum() >= LEAST_CELLS and len(scene.video) >= _LEAST_PICTURES
    wanted = knowns.scaled or not scene.moving  # from a moving camera, only the flow needs the waves
    modes = decompose(scene.video, ground, scene.clip.fps) if usable and wanted else None
    peak = find_peak(modes) if modes else None
    if modes and peak and is_drift(scene, modes, peak.frequency):
        peak = None
    if not scene.moving:
        measure_waves(state, modes, peak, scene.clip, foam, knowns)
    if knowns.scaled:
        _note_flow(state, scene, state.apparent_period or (1 / peak.frequency if peak else None))
    return state
