"""A rough current and depth map, from the dispersion shell that holds the most travelling power."""

import math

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


def first_guess(modes: Modes, spectra: list[TileSpectra], lowest: float, places: Tensor) -> tuple[Tensor, Tensor]:
    """ln depth at (N, 2) places on the ground, and one current for all of them."""
    device, parts = modes.power.device, _shares(modes, spectra, lowest)
    heading = headings(_DIRECTIONS, device)
    depths = torch.linspace(math.log(DEPTHS[0]), math.log(DEPTHS[1]), 48, device=device).exp()

    # Each direction feels only the current along it, so a table over that serves every current: a Hough transform.
    speeds = torch.linspace(-FASTEST, FASTEST, 61, device=device)
    table = torch.zeros(len(depths), len(speeds), _DIRECTIONS, device=device)
    for level, omega, shares in parts:
        k = wavenumber_in_current(omega[:, None, None], depths[:, None], speeds).flatten(1)
        table += _on_shell(shares.mean(0, keepdim=True), (k / level.step)[..., None], heading).view_as(table)
    currents = torch.cartesian_prod(speeds, speeds)
    currents = currents[currents.norm(dim=1) <= FASTEST]
    along = ((currents @ heading.T - speeds[0]) / (speeds[1] - speeds[0])).round().long()
    votes = table.gather(1, along.expand(len(depths), -1, -1)).sum(2).amax(0)
    current = currents[(votes / (1 + 0.1 * currents.norm(dim=1))).argmax()]

    scores = torch.zeros(len(places), len(depths), device=device)
    for level, omega, shares in parts:
        k = wavenumber_in_current(omega[:, None, None], depths[:, None], heading @ current)
        own = _on_shell(shares, k / level.step, heading).sum(2)
        distances = torch.cdist(places.to(device), level.centres)
        nearness = (distances.amin(1, keepdim=True).square() - distances.square()) * (
            level.step * modes.ground.cell
        ) ** 2
        scores += nearness.softmax(1) @ own + 0.1 * own.mean(0)
    # Every depth past half a wavelength fits alike. From the shallowest, the fit can still move either way.
    good = scores >= 0.995 * scores.amax(1, keepdim=True)
    return depths[good.float().argmax(1)].log().double().cpu(), current.double().cpu()
