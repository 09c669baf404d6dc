"""What `sea_state` returns."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.frames import Array
from fluidmodel.seastate.elevation import Elevation
from fluidmodel.seastate.ground import Ground

NINETY = 1.645  # deviations to each end of a 90% interval
UNITS = {
    "peak_period": "s",
    "mean_period": "s",
    "apparent_period": "s",
    "direction": "degree",
    "travel_direction": "degree",
    "spread": "degree",
    "white_water": "1",
    "shake": "pixel",
    "light": "degree",
    "wavelength": "m",
    "phase_speed": "m s-1",
    "median_depth": "m",
    "current_east": "m s-1",
    "current_north": "m s-1",
    "flow_speed": "m s-1",
    "wave_height": "m",
    "height_scale": "1",
}
MAP_UNITS = {"depth": "m", "current": "m s-1", "flow": "m s-1"}
OF_WAVES = sorted({*UNITS, *MAP_UNITS, "spectrum", "elevation"} - {"white_water", "shake", "flow", "flow_speed"})
FLAGS = {
    "too_short": "The clip holds fewer than 20 waves.",
    "too_dark": "The water is nearly black.",
    "aliased": "The frame rate is too low for these waves.",
    "no_waves": "No travelling waves with a period of 1 to 25 s were found.",
    "moving_camera": "The camera moves.",
    "no_dispersion_fit": "No depth and current explain the waves. Check the scale, the camera and the frame rate.",
}


@dataclass
class SeaState:
    """The numbers of `UNITS` are floats, or None with a reason in `reasons`. docs/sea-state.md defines each.

    `uncertainty` holds half the width of a 90% interval for each number, map and `spectrum`.
    """

    seconds: float
    region: Tensor  # (H, W), True on the water
    time_exposure: Tensor  # (1, H, W): the mean brightness, 0..1
    variance: Tensor  # (1, H, W)
    flags: list[str] = field(default_factory=list)
    uncertainty: dict[str, Any] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=lambda: UNITS | MAP_UNITS | {"spectrum": "Hz-1"})

    peak_period: float | None = None
    mean_period: float | None = None
    apparent_period: float | None = None
    direction: float | None = None
    travel_direction: float | None = None
    spread: float | None = None
    white_water: float | None = None
    shake: float | None = None
    light: float | None = None
    wavelength: float | None = None
    phase_speed: float | None = None
    median_depth: float | None = None
    current_east: float | None = None
    current_north: float | None = None
    flow_speed: float | None = None
    wave_height: float | None = None
    height_scale: float | None = None

    frequencies: Tensor | None = None  # (F,) Hz
    spectrum: Tensor | None = None  # (F,): of elevation, with an area of 1
    directions: Tensor | None = None  # (D,) degrees that waves come from
    directional_spectrum: Tensor | None = None  # (F, D): `spectrum`, per degree
    brightness: tuple[Tensor, Tensor] | None = None  # Hz, and the spectrum of the grey levels, waves or not

    depth: Tensor | None = None  # (H, W) m under each pixel, NaN where unknown
    current: Tensor | None = None  # (2, H, W) m/s east and north, by the waves
    flow: Tensor | None = None  # (2, H, W) m/s east and north, by marks on the water

    ground: Ground | None = field(default=None, repr=False)
    ground_maps: dict[str, Tensor] = field(default_factory=dict, repr=False)  # (C, h, w): values, then uncertainties
    rectified: Tensor | None = field(default=None, repr=False)  # (T, 1, h, w) uint8, steadied, north up
    rectified_fps: float | None = None
    surface: Elevation | None = field(default=None, repr=False)

    def note(self, name: str, value: float, deviation: float) -> None:
        setattr(self, name, float(value))
        self.uncertainty[name] = NINETY * float(deviation)

    def note_map(self, name: str, maps: Tensor) -> None:
        """From values on the ground, followed by their deviations."""
        values, deviations = maps.chunk(2)
        if self.ground is not None and values.isfinite().any():
            self.ground_maps[name] = torch.cat([values, NINETY * deviations])
            shown, doubts = self.ground.in_picture(self.ground_maps[name]).chunk(2)
            setattr(self, name, shown.squeeze(0))
            self.uncertainty[name] = doubts.squeeze(0)

    def explain(self, reason: str, *names: str) -> None:
        """Give the reason for those of `names` that are absent and have none yet."""
        for name in names:
            if name not in self.uncertainty and not (name == "elevation" and self.surface):
                self.reasons.setdefault(name, reason)

    def elevation(self, times: Array | list[float], *, on_ground: bool = False) -> Tensor:
        """The height of the water under each pixel, (T, H, W), at `times` seconds from the first frame.

        It is in metres if `wave_height` is known, and in significant wave heights if not; NaN off the water.
        on_ground: on the cells of `rectified` instead.
        """
        if self.surface is None or self.ground is None:
            raise FluidModelError(f"The elevation was not measured. {self.reasons['elevation']}")
        times = torch.as_tensor(times, dtype=torch.float64).flatten()
        if not len(times) or not ((times >= 0) & (times <= self.seconds + 1)).all():
            raise FluidModelError(f"The times must lie within the clip, from 0 to {self.seconds:.1f} s.")
        heights = (self.surface(part) * (self.wave_height or 1) for part in times.split(32))
        return torch.cat([part if on_ground else self.ground.in_picture(part) for part in heights])

    def summary(self) -> dict[str, Any]:
        """The numbers, as plain values for JSON."""
        measured = {
            name: {"value": value, "unit": UNITS[name], "uncertainty": self.uncertainty[name], "flags": self.flags}
            for name in UNITS
            if (value := getattr(self, name)) is not None
        }
        return {"seconds": self.seconds, "flags": self.flags, "measured": measured, "not_measured": self.reasons}
