"""The brightness's power by direction, for each tile and band. Angles are radians anticlockwise from east."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from fluidmodel.seastate.modes import Modes
from fluidmodel.seastate.tile_spectra import SIDE, TileSpectra, headings, read_at

COUNT = 36
ANGLES = torch.arange(COUNT, dtype=torch.float64) * (2 * math.pi / COUNT)
_CYCLES = 3.5  # a band is read on the finest level whose tiles span this many of its waves
_MOST_CYCLES = 7.5  # past this, the next bands reach the corners of the spectrum
_SHARPNESS = 8  # a direction's radius is pooled over about 1/√8 radians
_MERGED = 3  # bands
_MOST_WEIGHT = 200  # of a merged band: its tiles all see the same waves
_FADING = 0.4  # a lens, a pixel and its resampling pass exp(−0.4·(k·step)²) of a wave's power


class Profiles(NamedTuple):
    """Of one tile and merged band each, on the CPU."""

    power: Tensor  # (N, COUNT), of mean 1
    doubt: Tensor  # (N, 1): how much of the opposite direction's power was taken off, as noise shows in both alike
    blur: Tensor  # (N,): the variance that the window adds to an angle
    weight: Tensor  # (N,)
    band: Tensor  # (N,)
    cells: Tensor  # (N, 16): flat indices of the ground, over the tile
    shares: Tensor  # (N, 16): their weights


class Bands(NamedTuple):
    frequency: Tensor
    wavenumber: Tensor
    bins: Tensor


def opposite(power: Tensor, axis: int = -1) -> Tensor:
    return power.roll(COUNT // 2, axis)


def _ridges(spectra: TileSpectra, bands: slice) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Of each tile: its ridge's power by direction, cycles a tile, share that travels, and cycles by direction."""
    radii = torch.arange(0.25, SIDE / 2 - 1, 0.5, device=spectra.power.device)
    rays = headings(COUNT, radii.device)[:, None] * radii[:, None]
    power = read_at(spectra.power[:, bands], rays.expand(len(spectra.power), -1, -1, -1), "bicubic")
    power /= spectra.power[:, bands].sum((1, 2, 3), keepdim=True).clamp_min(1e-30)
    strength = (power - opposite(power, 2)).clamp_min_(0).pow_(3).add_(1e-30) * radii
    # A current makes the ring an oval, so each direction has its own radius, by the directions near it.
    heading = headings(COUNT, radii.device)
    sums = torch.stack([(strength * radii).sum(3), strength.sum(3)]) @ (_SHARPNESS * (heading @ heading.T - 1)).exp()
    cycles = (sums[0] / sums[1])[..., None]
    near = ((radii - cycles) / (1.2 + 0.25 * cycles)).pow_(4).neg_().exp_()
    # √k undoes, to first order, how a current moves power between the directions of one frequency.
    typical = (sums[0].sum(2) / sums[1].sum(2))[..., None, None]
    ridge = (power * near * (radii * typical).sqrt()).sum((1, 3)).clamp_min_(0)
    share = (ridge - opposite(ridge)).clamp_min(0).sum(1) * (math.pi / COUNT)
    return ridge, typical.mean((1, 2, 3)), share.clamp(1e-6, 1), cycles.mean((1, 3))


def _places(spectra: TileSpectra, shape: torch.Size) -> tuple[Tensor, Tensor]:
    """Sixteen cells of the ground that stand for each tile, and their weights."""
    weighted = pad(spectra.places, (0, 1), value=1) * spectra.weights[..., None]
    sums = avg_pool2d(weighted.mT.unflatten(2, (SIDE, SIDE)), SIDE // 4, divisor_override=1).flatten(2)
    columns, rows = (sums[:, :2] / sums[:, 2:].clamp_min(1e-20)).round().long().unbind(1)
    return rows.clamp(0, shape[0] - 1) * shape[1] + columns.clamp(0, shape[1] - 1), sums[:, 2]


def read_profiles(modes: Modes, spectra: list[TileSpectra], lowest: float) -> tuple[Profiles, Bands]:
    heading, parts = headings(COUNT, modes.power.device), []
    bands: list[tuple[float, float, int]] = []
    across = heading.flip(1) * heading.new_tensor([-1, 1])
    places = [_places(level, modes.ground.water.shape) for level in spectra]
    for start in range(min(int((modes.centres < lowest).sum()), len(modes.bands) - 1), len(modes.bands), _MERGED):
        merged = slice(start, start + _MERGED)
        for number, level in enumerate(spectra):  # noqa: B007 (the last is the one that is used)
            power, cycles, share, ring = _ridges(level, merged)
            if (share.square() * (cycles >= _CYCLES)).sum() > 0.5 * share.square().sum():
                break
        cells, shares = places[number]
        steps = modes.ground.steps.flatten(0, 1)[cells.gather(1, shares.argmax(1, keepdim=True))[:, 0]]
        faded = ((steps @ heading.T).square().sum(1) * (ring * level.step).square()).clamp_max(6)
        doubt = (1 - share[:, None]) ** 2
        power = (power - doubt * opposite(power)).clamp_min(1e-20) * (_FADING * faded).exp()
        power /= power.mean(1, keepdim=True)
        blur = (torch.einsum("ai,tij,aj->ta", across, level.blur, across) * power).mean(1) / cycles.clamp_min(0.5) ** 2
        bins = sum(band.stop - band.start for band in modes.bands[merged])
        weight = share.square() * (-0.5 * (faded.amax(1) - faded.amin(1))).exp() * cycles * bins**0.5
        # Noise alone seems to travel a little, and a band that is far weaker than its neighbours holds their leakage.
        weight *= (1 - 0.5 / (share * (bins * cycles).sqrt())).clamp_min(0.03).square()
        low, high = modes.bands[start].start, modes.bands[merged][-1].stop
        weight *= (10 * modes.power[low:high].mean() / modes.power[low // 2 : 2 * low].max()).clamp(1e-3, 1)
        weight /= 1 + weight.sum() / _MOST_WEIGHT
        parts.append((power, doubt, blur, weight, torch.full_like(cells[:, 0], len(bands)), cells, shares))
        frequency, cycle = float(modes.centres[merged].mean()), float(cycles @ weight / weight.sum())
        bands.append((frequency, cycle * level.step, bins))
        if number == 0 and cycle > _MOST_CYCLES and frequency > 2 * lowest:
            break
    columns = [torch.cat(column).cpu() for column in zip(*parts, strict=True)]
    kept = columns[3] > 0.02 * columns[3].mean()
    profiles = Profiles(*(part[kept].double() if part.is_floating_point() else part[kept] for part in columns))
    return profiles, Bands(*torch.tensor(bands, dtype=torch.float64).T.contiguous())
