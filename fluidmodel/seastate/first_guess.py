"""A rough current and depth map, from the dispersion shell that holds the most travelling power."""

import math
from itertools import product

import torch
from torch import Tensor

from fluidmodel.core.dispersion import wavenumber, wavenumber_in_current
from fluidmodel.seastate.modes import Modes
from fluidmodel.seastate.tile_spectra import TileSpectra, headings, read_at

DEPTHS = (0.1, 100.0)  # m
FASTEST = 3.0  # m/s
_DIRECTIONS = 32
_CYCLES = 1.3  # a band is read on the finest level whose tiles span this many of its waves in deep water


def _shares(modes: Modes, spectra: list[TileSpectra], lowest: float) -> list[tuple[TileSpectra, Tensor, Tensor]]:
    """For each level: its bands' ω, and their travelling power as a share of the tile's."""
    omega, parts = 2 * math.pi * modes.centres, []
    left = modes.centres >= min(lowest, float(modes.centres[-1]))
    for level in spectra:
        bands = left if level is spectra[-1] else left & (wavenumber(omega, DEPTHS[1]) >= _CYCLES * level.step)
        left = left & ~bands
        if bands.any():
            shares = level.travelling(bands).clamp_min_(0) / level.power[:, bands].sum((2, 3), keepdim=True).clamp_min(
                1e-30
            )
            parts.append((level, omega[bands], shares))
    return parts


def _on_shell(shares: Tensor, cycles: Tensor, heading: Tensor) -> Tensor:
    """(tiles, bands, SIDE, SIDE) at (bands, n, directions) cycles a tile, summed over bands: (tiles, n, directions)."""
    # With √k, a ring that the window has blurred peaks at its true radius.
    return (read_at(shares.transpose(0, 1), cycles[..., None] * heading) * cycles.nan_to_num().sqrt()[:, None]).sum(0)


def _nearness(places: Tensor, level: TileSpectra, reach: float) -> Tensor:
    """(places, tiles) weights that sum to 1, and fall off beyond the nearest tile."""
    return (torch.cdist(places, level.centres) / reach).square().div(-2).softmax(1)


class FirstGuess:
    """A current for each of nine zones of the ground, and with those the depth anywhere."""

    def __init__(self, modes: Modes, spectra: list[TileSpectra], lowest: float) -> None:
        device, self.cell, self.parts = modes.power.device, modes.ground.cell, _shares(modes, spectra, lowest)
        self.heading = headings(_DIRECTIONS, device)
        self.depths = torch.linspace(math.log(DEPTHS[0]), math.log(DEPTHS[1]), 48, device=device).exp()
        height, width = modes.ground.water.shape
        thirds = torch.tensor([1 / 6, 1 / 2, 5 / 6], device=device)
        self.zones = torch.cartesian_prod(thirds * width, thirds * height)

        # Each direction feels only the current along it, so a table over that serves every current: a Hough transform.
        speeds = torch.linspace(-FASTEST, FASTEST, 61, device=device)
        tables = speeds.new_zeros(len(self.zones), len(self.depths), len(speeds), _DIRECTIONS)
        for level, omega, shares in self.parts:
            k = wavenumber_in_current(omega[:, None, None], self.depths[:, None], speeds).flatten(1)
            pooled = torch.tensordot(_nearness(self.zones, level, max(height, width) / 8), shares, 1)
            for band in range(len(omega)):
                cycles = k[band, None, :, None] / level.step
                tables += _on_shell(pooled[:, band, None], cycles, self.heading).view_as(tables)
        currents = torch.cartesian_prod(speeds, speeds)
        currents = currents[currents.norm(dim=1) <= FASTEST]
        along = ((currents @ self.heading.T - speeds[0]) / (speeds[1] - speeds[0])).round().long()
        votes = torch.stack([table.gather(1, along.expand(len(table), -1, -1)).sum(2).amax(0) for table in tables])
        self.currents = currents[((votes + votes.mean(0)) / (1 + 0.1 * currents.norm(dim=1))).argmax(1)]

    def current(self, places: Tensor) -> Tensor:
        """(N, 2) east and north, at (N, 2) columns and rows of the ground."""
        return self.currents[torch.cdist(places.to(self.zones), self.zones).argmin(1)]

    def log_depth(self, places: Tensor) -> Tensor:
        places = places.to(self.zones)
        currents, scores = self.current(places), places.new_zeros(len(places), len(self.depths))
        for current, (level, omega, shares) in product(self.currents.unique(dim=0), self.parts):
            k = wavenumber_in_current(omega[:, None, None], self.depths[:, None], self.heading @ current)
            own, here = _on_shell(shares, k / level.step, self.heading).sum(2), (currents == current).all(1)
            scores[here] += _nearness(places[here], level, 0.7 / (level.step * self.cell)) @ own + 0.1 * own.mean(0)
        # Every depth past half a wavelength fits alike. From the shallowest, the fit can still move either way.
        good = scores >= 0.995 * scores.amax(1, keepdim=True)
        return self.depths[good.float().argmax(1)].log()
