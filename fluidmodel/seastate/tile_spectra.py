"""Space-time spectra of tiles: the power of each wavevector, in each band of frequencies."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, pad

from fluidmodel.core.pyramids import smoothed
from fluidmodel.seastate.modes import Level, Modes, Tiles, lay_tiles

SIDE = 32  # cells
_MOST_TILES, _CHUNK = 100, 6  # on one level; and frequencies at a time


@dataclass(frozen=True)
class TileSpectra:
    """Of one level."""

    power: Tensor  # (tiles, bands, SIDE, SIDE), with k = 0 at SIDE / 2; east is right and north is up
    weights: Tensor  # (tiles, SIDE²): the squared window, which sums to 1
    places: Tensor  # (tiles, SIDE², 2): columns and rows of the ground
    blur: Tensor  # (tiles, 2, 2): the covariance, in cycles a tile east and north, that the window gives one wave
    step: float  # the wavenumber of one cycle a tile

    @property
    def centres(self) -> Tensor:
        return (self.weights[..., None] * self.places).sum(1)

    def travelling(self, bands: Tensor) -> Tensor:
        """Power beyond that of the opposite wavevector. Noise and flicker have none, on average."""
        power = self.power[:, bands]
        return power - power.flip(2, 3).roll((1, 1), (2, 3))


def cycles(side: int, device: torch.device) -> Tensor:
    """The wavevector of each place in a spectrum, in cycles a tile east and north: (side, side, 2)."""
    axis = torch.arange(side, device=device) - side / 2
    return torch.stack(torch.meshgrid(axis, -axis, indexing="xy"), 2)


def headings(count: int, device: torch.device) -> Tensor:
    """Unit vectors east and north, (count, 2), evenly round the circle and anticlockwise from east."""
    angles = torch.arange(count, device=device) * (2 * math.pi / count)
    return torch.stack([angles.cos(), angles.sin()], 1)


def read_at(spectra: Tensor, wavevectors: Tensor, mode: str = "bilinear") -> Tensor:
    """(B, C, SIDE, SIDE) at (B, m, n, 2) cycles a tile, as (B, C, m, n); 0 beyond them, or at NaN."""
    places = (wavevectors.nan_to_num(SIDE) * wavevectors.new_tensor([1, -1]) + 0.5) * (2 / SIDE)
    return grid_sample(spectra, places.clamp(-2, 2), mode, align_corners=False)


def sine_window(length: int, device: torch.device) -> Tensor:
    return torch.sin(math.pi * (torch.arange(length, device=device) + 0.5) / length)


def tile_windows(tiles: Tiles, side: int, power: float) -> Tensor:
    """(N, 1, side, side), each of unit length: that power of a sine, which also falls towards the shore."""
    water, taper = tiles.water.view(-1, 1, side, side).float(), sine_window(side, tiles.water.device)
    shore = smoothed(pad(water, [1] * 4), 1.5)[..., 1:-1, 1:-1]
    window = water * (2 * shore - 1).clamp_min(0.1) * (taper[:, None] * taper) ** power
    return window / window.square().sum((2, 3), keepdim=True).sqrt()


def _of_level(level: Level, modes: Modes) -> TileSpectra:
    tiles = lay_tiles(level, SIDE, _MOST_TILES)
    window = tile_windows(tiles, SIDE, 1.5)

    def spectrum(fields: Tensor) -> Tensor:
        return torch.fft.fftshift(torch.view_as_real(torch.fft.fft2(fields)).square_().sum(1).sum(-1), (1, 2))

    power = window.new_zeros(len(window), len(modes.bands), SIDE, SIDE)
    for index, band in enumerate(modes.bands):
        for start in range(band.start, band.stop, _CHUNK):
            fields = tiles.read(level, slice(start, min(start + _CHUNK, band.stop) + 1)).unflatten(2, (SIDE, SIDE))
            power[:, index] += spectrum(fields.diff(dim=1).mul_(window))  # a sine window in time, as in rings.py
    grid = cycles(SIDE, window.device)
    beam = spectrum(window) * (grid.norm(dim=2) < 4)
    blur = torch.einsum("tyx,yxi,yxj->tij", beam / beam.sum((1, 2), keepdim=True), grid, grid)
    step = 2 * math.pi / (SIDE * level.scale * modes.ground.cell)
    return TileSpectra(power.div_(2 * SIDE**2), window.square().flatten(1), tiles.places, blur, step)


def is_broad(level: Level, cells: int) -> bool:
    """Whether a fair part of the water is so many cells across. A strip smears the spectrum, which turns waves."""
    squares = avg_pool2d(pad(level.water[None].float(), [cells] * 4), cells, 1)
    return bool((squares > 0.9).sum() > 0.03 * level.water.sum())


def tile_spectra(modes: Modes) -> list[TileSpectra]:
    """From the finest level to the first on which one tile holds all the water, or the last that is broad."""
    spectra: list[TileSpectra] = []
    for level in modes.levels:
        if spectra and not is_broad(level, 8):
            break
        spectra.append(_of_level(level, modes))
        if len(spectra[-1].power) == 1:
            break
    return spectra
