"""A linear random sea: a sum of plane waves drawn from a directional JONSWAP spectrum."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fluidmodel.core.dispersion import jonswap, wavenumber

_COUNT = 1536
_SHORTEST_PERIOD = 0.45  # s, a wave 0.3 m long


@dataclass(frozen=True)
class Waves:
    """The surface Σ a·cos(k·x − ω·t + φ), in float64."""

    amplitude: Tensor  # a, (N,) m
    wavevector: Tensor  # k, (N, 2) rad/m, east and north, the way the wave travels
    angular_frequency: Tensor  # ω, (N,) rad/s at a fixed point: √(g·k·tanh kh) + k·U
    phase: Tensor  # φ, (N,)

    def phasors(self, times: Tensor) -> Tensor:
        """a·exp(i(φ − ω·t)), (T, N)."""
        return self.amplitude * torch.exp(1j * (self.phase - times.double()[:, None] * self.angular_frequency))

    def elevation(self, points: Tensor, times: Tensor) -> Tensor:
        """Metres above the still water at (..., 2) points, as (T, ...)."""
        phasors = self.phasors(times)
        parts = points.double().reshape(-1, 2).split(2048)
        heights = [(phasors @ torch.exp(1j * (self.wavevector @ part.T))).real for part in parts]
        return torch.cat(heights, 1).view(len(times), *points.shape[:-1])


def draw_waves(
    peak_period: float,
    wave_height: float,
    direction: float,
    spread: float,
    depth: float,
    current: tuple[float, float],
    generator: torch.Generator,
) -> Waves:
    def uniform() -> Tensor:
        return torch.rand(_COUNT, dtype=torch.float64, generator=generator)

    # One wave at a random place in each band of a logarithmic axis, so that the sea never repeats.
    octaves = math.log2(max(peak_period / _SHORTEST_PERIOD, 3) / 0.6)
    relative = 0.6 * 2 ** (octaves * (torch.arange(_COUNT) + uniform()) / _COUNT)
    energy = jonswap(relative) * relative  # a band's width grows with its frequency
    amplitude = (2 * energy / energy.sum()).sqrt() * wave_height / 4

    # Golden-ratio steps cover the Gaussian spread evenly in every narrow band. Short waves spread more, as at sea.
    quantile = (uniform()[0] + torch.arange(_COUNT, dtype=torch.float64) * (math.sqrt(5) - 1) / 2) % 1
    offset = torch.special.ndtri(quantile.clamp(1e-6, 1 - 1e-6)) * spread * relative.clamp(1, 4).sqrt()
    bearing = torch.deg2rad(direction + 180 + offset)

    intrinsic = 2 * math.pi / peak_period * relative
    wavevector = wavenumber(intrinsic, depth)[:, None] * torch.stack([bearing.sin(), bearing.cos()], 1)
    doppler = wavevector @ wavevector.new_tensor(current)
    return Waves(amplitude, wavevector, intrinsic + doppler, 2 * math.pi * uniform())
