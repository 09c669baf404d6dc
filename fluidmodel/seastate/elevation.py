"""The moving surface, from its shading."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, pad

from fluidmodel.core.camera import Camera
from fluidmodel.core.devices import full_precision, single_precision
from fluidmodel.core.dispersion import wavenumber, wavenumber_in_current
from fluidmodel.core.progress import progress
from fluidmodel.core.pyramids import pixel_grid, sampled
from fluidmodel.core.solvers import conjugate_gradient
from fluidmodel.seastate.direction import Directions
from fluidmodel.seastate.modes import Level, Modes
from fluidmodel.seastate.profiles import COUNT
from fluidmodel.seastate.tile_spectra import headings

_SPAN = (0.65, 2.8)  # times the peak's frequency: 98% of a JONSWAP sea
_NOISE = 0.003  # times √cells, of the brightness's variance: shading's own errors are as smooth as the waves
_STEPS, _WORK = (8, 60), 200_000  # long waves have small grids, and need the most steps: steps × cells
_LEAST_CELLS = 3.5  # to a wavelength
_MARGIN = 3  # cells round the water, for the interpolation


def _skew(modes: Modes, peak: float) -> float:
    """Of the brightness summed over time, in standard errors. Linear waves have none, under any shading."""
    level, frequencies = modes.levels[0], modes.frequencies
    kept = ((frequencies > 0.7 * peak) & (frequencies < 3.5 * peak))[:, None]
    fields = level.fields(slice(None), level.water.flatten().nonzero()[:: 1 + int(level.water.sum()) // 1024, 0])
    series = torch.fft.irfft((1j * fields / frequencies[:, None]).where(kept, 0).conj(), dim=0)
    cubes = (series / series.std(0).clamp_min(1e-20)).pow(3).mean(1)
    parts = torch.stack([part.mean() for part in cubes.tensor_split(12)])
    return float(parts.mean() / (parts.std() / math.sqrt(len(parts)) + 0.01))


def facing(modes: Modes, directions: Directions, peak: float, light: float | None) -> Directions:
    """Choose between a light and its opposite, under which linear waves look the same upside down.

    A tower sees more sky in facets that face away from it. In a plan view, real waves may tell by their sharp crests:
    the brightness summed over time is the elevation if they travel along the light. Else it comes from the north.
    """
    if light is None and isinstance(modes.ground.view, Camera):
        return directions
    found, assumed = directions.light[modes.ground.water], math.radians(90 - (light or 0))
    if light is None and (found - directions.mean).cos().mean().abs() > 0.5 and abs(skew := _skew(modes, peak)) > 3.3:
        assumed = directions.mean + math.pi * (skew < 0)
    return directions if (found - assumed).cos().mean() >= 0 else replace(directions, light=directions.light + math.pi)


@dataclass(frozen=True)
class _Part:
    """Some frequencies, on the level that suits them."""

    level: Level
    frequencies: Tensor


class Elevation:
    """The likeliest linear waves, of the measured spectrum, whose slope along the light is the brightness.

    It is solved at the first call. `fitted` is as in `Maps`, and `start` the time of the clip's first picture.
    """

    def __init__(self, modes: Modes, directions: Directions, fitted: Tensor, peak: float, start: float) -> None:
        self.directions, self.start, self.water = directions, start, modes.ground.water
        self.cell, self.shape = modes.ground.cell, self.water.shape
        self.depths = fitted[0].quantile(fitted.new_tensor([0.03, 0.5, 0.97]))
        self.current = fitted[1:].median(1).values
        frequencies, self.parts = modes.frequencies, []
        left = (frequencies >= _SPAN[0] * peak) & (frequencies <= _SPAN[1] * peak)
        cells = 2 * math.pi / wavenumber(2 * math.pi * frequencies, self.depths[0]) / self.cell
        for level in reversed(modes.levels):
            own = left & (cells >= (_LEAST_CELLS * level.scale if level.scale > 1 else 2))
            if own.any() and (level.scale == 1 or level.water.sum() > 100):
                self.parts.append(_Part(replace(level, stored=level.stored[own]), frequencies[own]))
                left &= ~own

    def _prior(self, frequencies: Tensor, east: Tensor, north: Tensor) -> Tensor:
        """The elevation's variance at each wavevector, for a slope of variance 1."""
        k, omega = torch.hypot(east, north), 2 * math.pi * frequencies[:, None]
        place = (torch.atan2(north, east) * (4 * COUNT / (2 * math.pi))).round().long() % (4 * COUNT)
        along = headings(4 * COUNT, k.device) @ self.current
        ring = wavenumber_in_current(omega, self.depths[1], along).nan_to_num(1e3)[:, place]
        shallow, _, deep = wavenumber(omega, self.depths).unbind(1)
        grain = 0.5 * max(float(east[0, 1].abs()), float(north[1, 0].abs()))
        width = ((0.04 * ring) ** 2 + ((shallow - deep) / 2.5)[:, None, None] ** 2 + grain**2).sqrt()
        nearest = (self.directions.frequencies.to(k) - frequencies[:, None]).abs().argmin(1)
        shares = ((self.directions.fitted + self.directions.distribution) / 2).to(k)[nearest]
        shares = torch.fft.irfft(torch.fft.rfft(shares), 4 * COUNT).clamp_min(0)
        prior = (shares / shares.amax(1, keepdim=True) + 0.003)[:, place] * ((k - ring) / width).square().div(-2).exp()
        return prior / (prior * k.square()).mean((1, 2), keepdim=True).clamp_min(1e-30)

    def _solved(self, part: _Part, bins: slice) -> Tensor:
        """Conjugate gradients on (H·C·Hᵀ + noise)·w = brightness, where H shades and C is the prior. Then C·Hᵀ·w."""
        level, frequencies = part.level, part.frequencies[bins]
        height, width = level.water.shape
        size = [8 * math.ceil((side + min(side, 32) + 2 * _MARGIN) / 8) for side in (height, width)]
        margins = (_MARGIN, size[1] - width - _MARGIN, _MARGIN, size[0] - height - _MARGIN)
        down, across = (
            2 * math.pi * torch.fft.fftfreq(side, self.cell * level.scale, device=frequencies.device) for side in size
        )
        vectors = torch.stack(torch.meshgrid(across, -down, indexing="xy"))
        prior = self._prior(frequencies, *vectors)
        places = (pixel_grid(height, width, frequencies.device) + 0.5) * level.scale - 0.5
        light = sampled(torch.stack([self.directions.light.cos(), self.directions.light.sin()])[None], places[None])[0]
        contrast = self.directions.contrast(1.25 * float(frequencies.mean()), torch.atan2(light[1], light[0]))
        typical = contrast[level.water].mean()
        shading, water = pad(-light * level.water * typical / contrast, margins), pad(level.water, margins)
        brightness, slopes = pad(level.fields(bins), margins), 1j * vectors
        lit = prior * torch.tensordot(light[:, level.water].mean(1), vectors, 1).square()
        noise = _NOISE * lit.mean((1, 2), keepdim=True) * level.water.sum() ** 0.5

        def spectrum(weights: Tensor) -> Tensor:
            return prior * (torch.fft.fft2(shading * torch.view_as_complex(weights)[:, None]) * slopes.conj()).sum(1)

        def multiply(weights: Tensor) -> Tensor:
            shaded = (shading * torch.fft.ifft2(spectrum(weights)[:, None] * slopes)).sum(1)
            return torch.view_as_real(shaded) + noise[..., None] * weights

        def eased(residual: Tensor) -> Tensor:
            """Exact, if the water had no edge."""
            return torch.view_as_real(
                torch.fft.ifft2(torch.fft.fft2(torch.view_as_complex(residual)) * inverse) * water
            )

        inverse, steps = 1 / (lit + noise + 1e-20), min(_STEPS[1], max(_STEPS[0], _WORK // math.prod(size)))
        weights = conjugate_gradient(multiply, torch.view_as_real(brightness), eased, 1e-3, steps)
        return torch.fft.ifft2(spectrum(weights))[:, : height + 2 * _MARGIN, : width + 2 * _MARGIN]

    @cached_property
    def _fields(self) -> list[Tensor]:
        """For each part, of a significant height of 1 together."""
        jobs = [(part, slice(start, start + 8)) for part in self.parts for start in range(0, len(part.frequencies), 8)]
        solved = [(part, self._solved(part, bins)) for part, bins in progress(jobs, "Finding the surface")]
        fields = [torch.cat([field for owner, field in solved if owner is part]) for part in self.parts]
        inner = (
            field[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN][:, part.level.water]
            for field, part in zip(fields, self.parts, strict=True)
        )
        variance = sum(2 * float(field.abs().square().mean(1).sum()) for field in inner)
        return [field / (4 * math.sqrt(variance)) for field in fields]

    @full_precision
    @single_precision()
    def __call__(self, times: Tensor) -> Tensor:
        """(T, h, w) on the ground, NaN off the water."""
        total, times = torch.zeros(1, len(times), *self.shape, device=self.water.device), times.cpu() - self.start
        centres = pixel_grid(self.shape[0], self.shape[1], total.device).movedim(0, 2)[None] + 0.5
        for part, fields in zip(self.parts, self._fields, strict=True):
            turns = torch.exp(-2j * math.pi * times[:, None] * part.frequencies.cpu())
            heights = 2 * torch.tensordot(turns.to(fields), fields, 1).real
            places = 2 * (centres / part.level.scale + _MARGIN) / centres.new_tensor(fields.shape[:0:-1]) - 1
            total += grid_sample(heights[None], places, "bicubic", align_corners=False)
        return total[0].where(self.water, torch.nan)
