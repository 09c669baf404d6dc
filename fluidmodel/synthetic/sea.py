"""The built-in sea."""

import math
import zlib
from dataclasses import dataclass

import torch
from torch import Tensor

from fluidmodel.core.camera import Camera, PlanView
from fluidmodel.core.devices import Seed, cpu_generator, draw_seed, resolve_device
from fluidmodel.core.errors import FluidModelError, check_count, check_positive
from fluidmodel.core.limits import check_frames, check_pixels
from fluidmodel.core.memory import check_memory, narrower
from fluidmodel.core.progress import progress
from fluidmodel.core.video import Video
from fluidmodel.synthetic.shading import Renderer
from fluidmodel.synthetic.waves import Waves, draw_waves

_PIXEL_BYTES = 250  # of the camera's geometry
VIEWS: dict[str, Camera | PlanView] = {
    "oblique": Camera(),
    "side": Camera(height=25.0, tilt=26.0, heading=-70.0, position=(50.0, 30.0)),  # looks at the same water
    "plan": PlanView(),
}


@dataclass(frozen=True)
class SeaTruth:
    """What `synthetic_sea` was asked for, and the very waves that it drew."""

    peak_period: float
    wave_height: float
    direction: float
    spread: float
    depth: float
    current: tuple[float, float]
    camera: Camera | PlanView
    waves: Waves
    points: Tensor  # (H, W, 2): metres east and north of each pixel, NaN in the sky

    def elevation(self, times: Tensor) -> Tensor:
        """Metres above the still water under each pixel, (T, H, W)."""
        return self.waves.elevation(self.points, torch.as_tensor(times))


@dataclass(frozen=True)
class SyntheticVideo(Video):
    truth: SeaTruth


def synthetic_sea(
    seconds: float = 60.0,
    *,
    peak_period: float = 8.0,
    wave_height: float | None = None,
    direction: float = 20.0,
    spread: float = 20.0,
    depth: float = 20.0,
    current: tuple[float, float] = (0.0, 0.0),
    camera: str | Camera | PlanView = "oblique",
    width: int = 320,
    height: int | None = None,
    fps: float = 10.0,
    start: float = 0.0,
    gray: bool = False,
    noise: float = 1.5,
    seed: Seed = 0,
    device: str | torch.device = "cpu",
) -> SyntheticVideo:
    """Video of a random sea, with its `truth`. One seed is one sea, whatever the camera, size, rate or start.

    peak_period: seconds, as felt by an observer who drifts with the current.
    wave_height: the significant height in metres. By default, a steepness of 1/40 in deep water.
    direction, spread: the compass bearing that the waves come from and its deviation at the peak, in degrees.
    depth, current: metres, and metres a second to the east and north.
    camera: "oblique", "side" (a second view of that water), "plan", a Camera or a PlanView.
    height: of the picture; by default 9/16 of the width.
    noise: the sensor's deviation in grey levels. Each camera has noise of its own.
    """
    check_count("width", width, least=2)
    height = max(2, round(width * 9 / 16)) if height is None else height
    check_count("height", height, least=2)
    for name, value in {"seconds": seconds, "fps": fps, "peak_period": peak_period, "depth": depth}.items():
        check_positive(name, value)
    wave_height = 1.56 * peak_period**2 / 40 if wave_height is None else wave_height
    for name, value in {"wave_height": wave_height, "spread": spread, "noise": noise, "start": start}.items():
        check_positive(name, value, or_zero=True)
    if len(current) != 2 or not all(map(math.isfinite, (*current, direction))):
        raise FluidModelError("direction must be a number of degrees, and current two numbers, [east,north] in m/s.")
    view = VIEWS.get(camera) if isinstance(camera, str) else camera
    if not isinstance(view, Camera | PlanView):
        raise FluidModelError(f"camera must be one of {', '.join(VIEWS)}, a Camera or a PlanView, not {camera!r}.")
    shape = (max(1, round(seconds * fps)), 1 if gray else 3, height, width)
    check_pixels("That sea", width, height)
    check_frames("That sea", shape[0])
    check_memory(
        "That sea",
        math.prod(shape) + _PIXEL_BYTES * height * width,
        lambda share: f"{narrower(width)(share)} Or lower seconds or fps.",
        resolve_device(device),
    )

    generator, drift = cpu_generator(seed), (float(current[0]), float(current[1]))
    waves = draw_waves(peak_period, wave_height, direction, spread, depth, drift, generator)
    sensor = cpu_generator(draw_seed(generator) + zlib.crc32(repr((view, float(start))).encode()))
    renderer = Renderer(waves, view, height, width, resolve_device(device))
    frames = torch.empty(shape, dtype=torch.uint8, device=renderer.device)
    times = start + torch.arange(len(frames), dtype=torch.float64) / fps
    for block, moments in progress(list(zip(frames.split(320), times.split(320), strict=True)), "Rendering the sea"):
        renderer.render(moments, block, noise, sensor)
    truth = SeaTruth(
        peak_period, wave_height, direction, spread, depth, drift, view, waves, view.trace(height, width)[0]
    )
    return SyntheticVideo(frames, float(fps), truth)
