"""A sea state as NetCDF, under the CF conventions."""

from typing import Any

import numpy as np
from scipy.io import netcdf_file

from fluidmodel.core.files import PathLike, atomic_write
from fluidmodel.seastate.result import MAP_UNITS, UNITS, SeaState

_AT_PEAK = "_at_variance_spectral_density_maximum"
_STANDARD = {
    "peak_period": f"sea_surface_wave_period{_AT_PEAK}",
    "mean_period": "sea_surface_wave_mean_period_from_variance_spectral_density_first_frequency_moment",
    "wave_height": "sea_surface_wave_significant_height",
}
_ON_GROUND = {  # true only of compass bearings, which a picture alone does not give
    "direction": f"sea_surface_wave_from_direction{_AT_PEAK}",
    "spread": f"sea_surface_wave_directional_spread{_AT_PEAK}",
    "dir": "sea_surface_wave_from_direction",
    "depth": "sea_floor_depth_below_sea_surface",
    "u": "surface_eastward_sea_water_velocity",
    "v": "surface_northward_sea_water_velocity",
    "efth": "sea_surface_wave_directional_variance_spectral_density",
    "x": "projection_x_coordinate",
    "y": "projection_y_coordinate",
}
_MAPS = {
    "depth": {"depth": "depth"},
    "current": {"u": "eastward current, by the waves", "v": "northward current, by the waves"},
    "flow": {"flow_u": "eastward flow of foam and marks", "flow_v": "northward flow of foam and marks"},
}


def write_netcdf(path: PathLike, state: SeaState) -> None:
    """Write the numbers, spectra and maps. Only a spectrum with a true height is named `efth`, as wavespectra reads."""
    standard = _STANDARD | {"freq": "sea_surface_wave_frequency"} | (_ON_GROUND if state.ground else {})
    with atomic_write(path) as scratch, netcdf_file(scratch, "w", version=2) as file:

        def add(name: str, axes: tuple[str, ...], values: Any, units: str, title: str, uncertainty: Any = None) -> None:
            values = np.asarray(values.cpu() if axes else values)
            if axes == (name,):
                file.createDimension(name, len(values))
            variable = file.createVariable(name, values.dtype, axes)
            variable[...], variable.units, variable.long_name = values, units, title
            if name in standard:
                variable.standard_name = standard[name]
            if len(axes) == 2:
                variable._FillValue = values.dtype.type("nan")
            if uncertainty is not None:
                variable.ancillary_variables = f"{name}_uncertainty"
                add(f"{name}_uncertainty", axes, uncertainty, units, f"half the 90% interval of the {title}")

        file.Conventions, file.source, file.title = "CF-1.10", "fluidmodel", "Sea state measured from video"
        file.quality_flags, file.clip_seconds = " ".join(state.flags) or "none", state.seconds
        for name, reason in state.reasons.items():
            setattr(file, f"{name}_not_measured", reason)
        for name, unit in UNITS.items():
            if (value := getattr(state, name)) is not None:
                add(name, (), value, unit, name.replace("_", " "), state.uncertainty[name])
        shape = "spectrum of elevation with an area of 1, which tells no height"
        if state.spectrum is not None:
            add("freq", ("freq",), state.frequencies, "Hz", "frequency at a fixed point")
            add("spectrum", ("freq",), state.spectrum, "s", shape, state.uncertainty["spectrum"])
        if state.directional_spectrum is not None:
            zero = "north" if state.ground else "up"
            add("dir", ("dir",), state.directions, "degree", f"from, clockwise from {zero}")
            add("relative_spectrum", ("freq", "dir"), state.directional_spectrum, "s degree-1", f"directional {shape}")
            if state.wave_height is not None:
                density = state.directional_spectrum * (state.wave_height / 4) ** 2
                add("efth", ("freq", "dir"), density, "m2 s degree-1", "directional spectrum of elevation")
        if state.ground is not None:
            add("y", ("y",), state.ground.points[:, 0, 1], "m", "north")
            add("x", ("x",), state.ground.points[0, :, 0], "m", "east")
            for name in ("time_exposure", "variance"):
                add(name, ("y", "x"), state.ground_maps[name][0], "1", name.replace("_", " ") + " of the brightness")
            for key in (key for key in _MAPS if key in state.ground_maps):
                for (name, title), *maps in zip(_MAPS[key].items(), *state.ground_maps[key].chunk(2), strict=True):
                    add(name, ("y", "x"), maps[0], MAP_UNITS[key], title, maps[1])
