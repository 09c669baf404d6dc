"""How well a depth and a current explain small tiles, and which way they should change.

At one frequency, a tile of linear waves is a sum of plane waves whose wavevectors lie on a ring, the dispersion
relation's. With Gaussian amplitudes and noise that gives a likelihood. Unlike the peak of a spectrum, it stays exact
for a tile of one wavelength, for a ragged edge, and for waves that cross.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fluidmodel.core.dispersion import intrinsic, wavenumber, wavenumber_in_current
from fluidmodel.seastate.direction import Directions
from fluidmodel.seastate.modes import Level, Modes, Tiles
from fluidmodel.seastate.tile_spectra import headings

SIDE = 12  # cells
_CYCLES = 1.2  # a band is read on the finest level whose tiles span this many wavelengths
_MOST_CYCLES = 4.6  # in SIDE cells, or in SIDE pixels where those are longer
_LEAST_SHARE = 0.1  # of a tile's power, that the waves must hold
_MOST_BINS = 8
_LEAST_TURN = 0.1  # radians


class Readings(NamedTuple):
    """Independent linear measurements of (ln depth, current east, current north), each of one tile and band."""

    tile: Tensor  # (N,)
    frequency: Tensor  # (N,) Hz
    share: Tensor  # (N,): of the tile's power, that the waves explain
    jacobian: Tensor  # (N, 3): of the relative change of wavenumber
    uniform: Tensor  # (N,): the same for an equal change in every direction
    value: Tensor  # (N,): the change that the tile asks for
    variance: Tensor  # (N,)


def _band(level: Level, tiles: Tiles, band: slice, chosen: Tensor, seconds: float) -> tuple[Tensor, Tensor]:
    """The tiles under a sine window in time, (N, bins, P), of unit power; and the ω at the centre of that power.

    That window is the difference of neighbouring coefficients. Their sum over it is −2 × a wave's offset in bins.
    """
    raw = tiles.read(level, slice(band.start, band.stop + 1), chosen) * tiles.water[chosen, None]
    fields = raw[:, :-1] - raw[:, 1:]
    squares = torch.view_as_real(raw).square().sum((2, 3))
    power = torch.view_as_real(fields).square().sum((2, 3)) + 1e-20
    middles = torch.arange(band.start, band.stop, device=raw.device) + 0.5
    centre = ((power * middles).sum(1) + (squares[:, -1] - squares[:, 0]) / 2) / power.sum(1)
    scale = (tiles.water[chosen].sum(1) / power.mean(1)).sqrt()
    return fields * scale[:, None, None], 2 * math.pi / seconds * centre.clamp_min(0.5)


def _times(left: Tensor, right: Tensor) -> Tensor:
    """Re Σ conj(left)·right over the last axis."""
    return (torch.view_as_real(left) * torch.view_as_real(right)).flatten(-2).sum(-1)


def _score(
    fields: Tensor, water: Tensor, k: Tensor, heading: Tensor, gains: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The log likelihood's gradient (N, 3) and information (N, 3, 3), and the share of the power that is waves.

    The parameters change each wavenumber k (N, M), in radians a cell, by the factor 1 + u·(1, cos θ, sin θ).
    heading: (M, 2), cos θ and sin θ.
    """
    (count, bins, _), cells, known = fields.shape, water.sum(1), k.isfinite()
    axis = torch.arange(SIDE, device=k.device) - (SIDE - 1) / 2
    vectors = k.nan_to_num()[..., None] * heading
    across, down = (torch.polar(torch.ones_like(part), part) for part in (vectors[..., None] * axis).unbind(2))
    waves = (down.conj()[..., None] * across[..., None, :]).flatten(2)  # (N, M, P)
    waves *= water[:, None] if gains is None else gains
    conjugate = waves.mH.resolve_conj()
    gram, matched = waves @ conjugate, fields @ conjugate
    places = torch.stack([axis.repeat(SIDE), -axis.repeat_interleave(SIDE)]).to(fields.dtype)  # (2, P)

    # Each direction's prior variance is what a beam along it finds beyond the noise.
    beams = _times(matched.mT, matched.mT) / (bins * cells[:, None] ** 2)
    overlap = _times(gram, gram) / cells[:, None] ** 2
    noise = torch.full_like(beams[:, 0], 0.5)
    for _ in range(2):
        prior = (beams - (1 + 1.5 / bins**0.5) * (noise / cells)[:, None]).clamp_min(0) / overlap
        root = ((prior + 1e-3 * prior.amax(1, keepdim=True)) * known / noise[:, None]).sqrt()
        outer = root[:, :, None] * root[:, None]
        system = gram * outer + torch.eye(len(heading), device=k.device)
        inverse = torch.linalg.inv_ex(system).inverse * outer
        amplitudes = matched @ inverse
        residual = fields - amplitudes @ waves
        used = _times(inverse.flatten(1), gram.flatten(1))
        noise = (_times(residual.flatten(1), residual.flatten(1)) / (bins * (cells - used).clamp_min(1))).clamp_min(
            2e-3
        )

    harmonics = torch.cat([torch.ones_like(heading[:, :1]), heading], 1).T  # (3, M)
    stretch = 1j * harmonics[:, None] * vectors.mT[:, None]  # (N, 3, 2, M)
    parts = (stretch[:, :, :, None] * amplitudes[:, None, None]).flatten(1, 3) @ waves
    parts = parts.view(count, 3, 2, bins, -1)
    changes = (parts[:, :, 0] * places[0]).addcmul_(parts[:, :, 1], places[1])  # (N, 3, bins, P)
    # The likelihood's determinant: without it, faint waves would seem longer than they are.
    moments = ((inverse @ waves).conj() * waves) @ places.T  # (N, M, 2)
    determinant = (stretch * moments.mT[:, None]).real.sum((2, 3))
    flat = torch.view_as_real(changes).flatten(2)
    gradient = 2 * (flat @ torch.view_as_real(residual).reshape(count, -1, 1))[..., 0] / noise[:, None]
    absorbed = changes.flatten(1, 2) @ conjugate
    left, right = (torch.view_as_real(part).reshape(count, 3, -1) for part in (absorbed @ inverse, absorbed))
    information = 2 * (flat @ flat.mT - left @ right.mT) / noise[:, None, None]
    return gradient - 2 * bins * determinant, information, 1 - noise


def _lighting(directions: Directions, tiles: Tiles, chosen: Tensor, frequency: float, heading: Tensor) -> Tensor | None:
    """How strongly each cell shows each direction, (N, M, P), where the light turns enough over a tile to matter."""
    light = tiles.values(directions.light, chosen)
    if (light.amax(1) - light.amin(1)).sin().abs().median() < _LEAST_TURN:
        return None
    # The fields were divided by each cell's contrast, which is the same shading over the waves of about this band.
    contrast = directions.contrast(1.25 * frequency, light)
    gains = heading @ torch.stack([light.cos(), light.sin()], 1) / contrast[:, None] * tiles.water[chosen, None]
    return gains * (tiles.water[chosen].sum(1)[:, None] / gains.square().sum(2).clamp_min(1e-9)).sqrt()[..., None]


def read_rings(modes: Modes, tilings: list[Tiles], guess: Tensor, directions: Directions, lowest: float) -> Readings:
    """Test `guess`, the (tiles, 3) parameters of the tiles of all levels, on the bands from `lowest` Hz."""
    parts, first, centres = [], 0, modes.centres
    for level, tiles in zip(modes.levels, tilings, strict=False):
        own, cell = guess[first : first + len(tiles.index)].to(centres), modes.ground.cell * level.scale
        spans = wavenumber(2 * math.pi * centres[:, None], own[:, 0].exp()) * cell * SIDE / (2 * math.pi)
        wanted = (spans < (_MOST_CYCLES if first == 0 else 2 * _CYCLES)) & (centres >= lowest)[:, None]
        wanted &= spans >= (0 if tiles is tilings[-1] else _CYCLES)
        footprint = tiles.values(modes.ground.footprint).where(tiles.water, torch.nan).nanmedian(1).values
        wanted &= spans * footprint / cell < _MOST_CYCLES
        for index in wanted.any(1).nonzero()[:, 0].tolist():
            chosen, band = wanted[index].nonzero()[:, 0], modes.bands[index]
            bins = slice(band.start, min(band.stop, band.start + _MOST_BINS))
            fields, omega = _band(level, tiles, bins, chosen, modes.seconds)
            count = 8 + math.ceil(6.5 * float(spans[index, chosen].max()))
            heading, depth = headings(count, own.device), own[chosen, 0].exp()
            k = wavenumber_in_current(omega[:, None], depth[:, None], own[chosen, 1:] @ heading.T)
            gains = _lighting(directions, tiles, chosen, float(centres[index]), heading)
            parts.append((first + chosen, omega, depth, *_score(fields, tiles.water[chosen], k * cell, heading, gains)))
        first += len(tiles.index)
    if not parts:
        parts = [(guess[:0, 0].long(), guess[:0, 0], guess[:0, 0], guess[:0], guess.new_empty(0, 3, 3), guess[:0, 0])]
    tile, *rest = (torch.cat(column).cpu() for column in zip(*parts, strict=True))
    omega, depth, gradient, information, share = (part.double().nan_to_num() for part in rest)
    k = wavenumber(omega, depth)
    _, group, bed = intrinsic(k, depth)
    precision, axes = torch.linalg.eigh(information)
    scale = -torch.stack([bed / k, torch.ones_like(k), torch.ones_like(k)], 1) / group[:, None]
    kept = (precision > 30) & (share > _LEAST_SHARE)[:, None]
    value, pair = (gradient[:, None] @ axes)[:, 0] / precision, kept.nonzero()[:, 0]
    own_parts = (part[kept] for part in (axes.mT * scale[:, None], axes[:, 0], value, 1 / precision))
    return Readings(tile[pair], omega[pair] / (2 * math.pi), share[pair], *own_parts)
