"""From the clip's modes to the numbers of its waves."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fluidmodel.core.dispersion import intrinsic, wavenumber, wavenumber_in_current
from fluidmodel.core.errors import FluidModelError, check_positive
from fluidmodel.seastate.clip import Clip
from fluidmodel.seastate.direction import Directions, find_directions
from fluidmodel.seastate.elevation import Elevation, facing
from fluidmodel.seastate.ground import Ground
from fluidmodel.seastate.maps import Maps, fit_maps
from fluidmodel.seastate.modes import Modes
from fluidmodel.seastate.period import Peak, Spectrum, wave_spectrum
from fluidmodel.seastate.profiles import ANGLES
from fluidmodel.seastate.result import FLAGS, MAP_UNITS, NINETY, OF_WAVES, SeaState
from fluidmodel.seastate.tile_spectra import is_broad, tile_spectra

_ENOUGH_WAVES = 20
_SAFE_RATE = 2.0  # Hz, for waves of 1 s
_LIGHT_DOUBT = 0.15  # of a height that a scale from another clip gives
_HEIGHTS = ("wave_height", "height_scale")
_NEED_SCALE = ("wavelength", "phase_speed", "median_depth", "current_east", "current_north", "flow_speed", "elevation")


@dataclass(frozen=True)
class Knowns:
    """What the user told."""

    scaled: bool
    light: float | None
    wave_height: float | None
    height_scale: float | None

    def __post_init__(self) -> None:
        given = [name for name in _HEIGHTS if getattr(self, name) is not None]
        for name in given:
            check_positive(name, getattr(self, name))
        if len(given) == 2:
            raise FluidModelError("Give wave_height, to learn the scale, or height_scale, to use it; not both.")
        if given and not self.scaled:
            raise FluidModelError(
                f"{given[0]} needs a camera or metres_per_pixel, since a slope gives a height only with a length."
            )
        if self.light is not None and not (isinstance(self.light, int | float) and math.isfinite(self.light)):
            raise FluidModelError(f"light must be a compass bearing in degrees, not {self.light!r}.")

    @staticmethod
    def explain_unscaled(state: SeaState) -> None:
        state.explain("It needs a camera or metres_per_pixel.", *_NEED_SCALE, *MAP_UNITS)
        state.explain("It needs a camera and a gauge's reading for one clip.", *_HEIGHTS)


def _bearing(angle: float) -> float:
    return (90 - math.degrees(angle)) % 360


def _note_directions(state: SeaState, directions: Directions, ground: Ground, *, scaled: bool) -> None:
    if not scaled:  # perspective may turn the waves from one part of the picture to another
        directions = replace(directions, mean_deviation=math.hypot(directions.mean_deviation, directions.spread / 3))
    deviation = math.degrees(directions.mean_deviation)
    state.note("direction", _bearing(directions.mean + math.pi), deviation)
    state.note("spread", math.degrees(directions.spread), math.degrees(directions.spread_deviation))
    light = directions.light[ground.water]
    state.note(
        "light",
        _bearing(math.atan2(light.sin().mean(), light.cos().mean())),
        math.degrees(directions.light_deviation) + 1,
    )
    # In the picture, at the middle of the water, the crests' normal: perspective flattens the crests.
    pixels = ground.view.project(*ground.size, ground.points[ground.water.cpu()])
    middle = ground.steps[ground.water][(pixels - pixels.mean(0)).norm(dim=1).argmin()].double().cpu()
    angles = directions.mean + torch.tensor([0, -1, 1], dtype=torch.float64) * directions.mean_deviation
    across, down = middle @ torch.stack([angles.cos(), angles.sin()])
    shown, less, more = torch.atan2(across, -down).rad2deg().tolist()
    state.note("travel_direction", shown % 360, abs((more - less + 180) % 360 - 180) / 2)


def _note_spectrum(state: SeaState, spectrum: Spectrum) -> None:
    state.note("apparent_period", 1 / spectrum.peak, spectrum.peak_deviation / spectrum.peak)
    state.note("mean_period", 1 / spectrum.mean, spectrum.mean_deviation / spectrum.mean)
    state.note("peak_period", 1 / spectrum.peak, spectrum.peak_deviation / spectrum.peak)
    device = state.region.device
    state.frequencies, state.spectrum = spectrum.frequencies.float().to(device), spectrum.density.float().to(device)
    state.uncertainty["spectrum"] = NINETY * spectrum.deviation.float().to(device)


def _note_directional_spectrum(state: SeaState, spectrum: Spectrum, directions: Directions) -> None:
    bearings, order = ((270 - ANGLES.rad2deg()).round() % 360).sort()
    nearest = (directions.frequencies / spectrum.frequencies[:, None]).log().abs().argmin(1)
    shares = directions.distribution[nearest][:, order] * len(order) / 360
    state.directions = bearings.float().to(state.region.device)
    state.directional_spectrum = (spectrum.density[:, None] * shares).to(state.directions)


def _note_maps(state: SeaState, maps: Maps) -> None:
    state.note_map("depth", maps.depth)
    state.note_map("current", maps.current)
    pairs = {"median_depth": maps.depth, "current_east": maps.current[::2], "current_north": maps.current[1::2]}
    for name, (values, deviations) in pairs.items():
        if values.isfinite().any():
            state.note(name, float(values.nanmedian()), float(deviations.nanmedian()))
    state.explain("The waves in view are too short to feel the bed, or too faint or broken.", "depth", "median_depth")
    state.explain("Too few short waves are in view to tell a current.", "current", "current_east", "current_north")


def _in_water(state: SeaState, modes: Modes, peak: Peak, directions: Directions, maps: Maps) -> Spectrum:
    """The spectrum by the true wavenumbers, and the peak's period and length as the water itself has them."""
    depth, east, north = maps.fitted.median(1).values.tolist()
    along = east * math.cos(directions.mean) + north * math.sin(directions.mean)
    along *= math.exp(-(directions.spread**2) / 2)
    omega = 2 * math.pi * modes.frequencies.double().cpu().clamp_min(1e-3)
    still, k = wavenumber(omega, depth), wavenumber_in_current(omega, depth, torch.tensor(along))
    spectrum = wave_spectrum(peak, modes.seconds, still, k.nan_to_num(math.inf).minimum(1.6 * still))
    _note_spectrum(state, spectrum)
    own = wavenumber_in_current(torch.tensor(2 * math.pi * spectrum.peak), depth, torch.tensor(along))
    if own.isfinite():
        k_peak, (sigma, group, bed) = float(own), map(float, intrinsic(own, depth))
        current_doubt = max(state.uncertainty.get(f"current_{axis}", 0.3) for axis in ("east", "north")) / NINETY
        period_doubt = math.hypot(spectrum.peak_deviation, k_peak * current_doubt / sigma)
        depth_doubt = state.uncertainty["median_depth"] / NINETY / depth if state.median_depth else 0.5
        state.note("peak_period", 2 * math.pi / sigma, 2 * math.pi / sigma * period_doubt)
        growth, by_depth = sigma / (k_peak * group), bed / (k_peak * group) * depth_doubt
        length, speed = 2 * math.pi / k_peak, sigma / k_peak
        state.note("wavelength", length, length * math.hypot(growth * period_doubt, by_depth))
        state.note("phase_speed", speed, speed * math.hypot((growth - 1) * period_doubt, by_depth, 0.005))
    return spectrum


def _note_height(state: SeaState, modes: Modes, spectrum: Spectrum, directions: Directions, knowns: Knowns) -> None:
    """Relative contrast over k is a length, and a height but for how strongly this light shows a slope."""
    water, band = modes.ground.water, int((modes.centres - spectrum.peak).abs().argmin())
    mean = 255 * state.ground_maps["time_exposure"][0].clamp_min(1 / 255)
    gain = (modes.contrast[band] / mean / directions.contrast(spectrum.peak, directions.light))[water].median()
    unscaled = 4 * math.sqrt(2 * spectrum.area) * float(gain)
    doubt = math.hypot(spectrum.area_deviation / 2, 0.03)
    if knowns.wave_height is not None:
        state.note("wave_height", knowns.wave_height, 0)
        state.note("height_scale", knowns.wave_height / unscaled, doubt * knowns.wave_height / unscaled)
    elif knowns.height_scale is not None:
        height = knowns.height_scale * unscaled
        state.note("height_scale", knowns.height_scale, 0)
        state.note("wave_height", height, height * math.hypot(doubt, _LIGHT_DOUBT))
    state.explain("One camera gives the shape but not its height. Give a gauge's wave_height for one clip.", *_HEIGHTS)


def _folded(peak: Peak, fps: float) -> bool:
    """Past half the frame rate, frequencies fold back: shorter waves seem slower, and fill in the spectrum's foot."""
    backwards = peak.exponent < -0.3 and (fps < _SAFE_RATE or peak.frequency > 0.1 * fps)
    return backwards or (fps < 3.2 and peak.end > 1 and peak.frequency < 0.4 * fps) or (fps < 0.9 and peak.rise < 10)


def measure_waves(
    state: SeaState, modes: Modes | None, peak: Peak | None, clip: Clip, foam: Tensor, knowns: Knowns
) -> None:
    if modes is not None:
        state.brightness = modes.frequencies[1:], 2 * modes.seconds * modes.power[1:]
    if modes is None or peak is None or _folded(peak, clip.fps):
        flags = {
            "no_waves": peak is None,
            "aliased": peak or (modes and clip.fps < _SAFE_RATE),
            "too_short": clip.seconds < 6 * _ENOUGH_WAVES,
        }
        state.flags += [flag for flag, raised in flags.items() if raised]
        state.explain(" ".join(FLAGS[flag] for flag in state.flags), *OF_WAVES)
        return

    k = modes.frequencies.double().cpu() ** min(2, max(1, peak.exponent))
    spectrum = wave_spectrum(peak, modes.seconds, k, k)
    _note_spectrum(state, spectrum)
    if clip.seconds * spectrum.peak < 0.97 * _ENOUGH_WAVES:
        state.flags.append("too_short")
    crowded = clip.fps < min(4.5 * spectrum.peak, 3.5)  # folded waves lie beside the peak, and seem to travel backwards
    if crowded or clip.fps < 0.9:
        state.flags.append("aliased")
    if crowded:
        state.explain(FLAGS["aliased"], *OF_WAVES)
    elif not is_broad(modes.levels[0], 15):
        state.explain("The water in view is too narrow a strip to tell which way the waves travel.", *OF_WAVES)
    else:
        _measure_in_space(state, modes, peak, spectrum, clip, foam, knowns)


def _measure_in_space(
    state: SeaState, modes: Modes, peak: Peak, spectrum: Spectrum, clip: Clip, foam: Tensor, knowns: Knowns
) -> None:
    spectra = tile_spectra(modes)
    directions = facing(modes, find_directions(modes, spectra, spectrum.peak), spectrum.peak, knowns.light)
    _note_directions(state, directions, modes.ground, scaled=knowns.scaled)
    maps = fit_maps(modes, spectra, directions, spectrum.peak, foam) if knowns.scaled else None
    if maps is not None:
        _note_maps(state, maps)
        spectrum = _in_water(state, modes, peak, directions, maps)
        _note_height(state, modes, spectrum, directions, knowns)
        state.surface = Elevation(modes, directions, maps.fitted, spectrum.peak, clip.start)
    elif knowns.scaled:
        state.flags.append("no_dispersion_fit")
    _note_directional_spectrum(state, spectrum, directions)
    state.explain(FLAGS["no_dispersion_fit"], *OF_WAVES)
