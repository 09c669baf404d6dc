"""The clip as one complex picture of the ground for each frequency, at several scales."""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import pad

from fluidmodel.core.pyramids import smoothed
from fluidmodel.seastate.ground import Ground

_BAND_RATIO = 1.05
_LOWEST = 1 / 40  # Hz: below the longest waves, by enough to see their spectrum fall
_HIGHEST = 1.6  # Hz
_MOST_VALUES = 44_000_000  # a long clip of many cells stops at a lower frequency
_OUTLIER = 3.5  # deviations. Boats, birds and glints are clipped to this.
_CHUNK_VALUES = 2**20


def _halved(fields: Tensor) -> Tensor:
    """The mean of each 2 × 2 cells of (..., h, w)."""
    fields = pad(fields, (0, fields.shape[-1] % 2, 0, fields.shape[-2] % 2))
    rows = fields[..., ::2, :] + fields[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]).div_(4)


@dataclass(frozen=True)
class Level:
    fields: Tensor  # (F, h, w) complex: a wave that travels along k is exp(i·k·x). 0 off the water.
    water: Tensor  # (h, w)
    scale: int  # how many of the ground's cells span one of these


@dataclass(frozen=True)
class Modes:
    levels: list[Level]
    seconds: float  # field n has the frequency n / seconds
    ground: Ground
    bands: list[slice]  # runs of fields, each about 5% wide
    power: Tensor  # (F,): the mean squared field
    contrast: Tensor  # (bands, h, w): what the grey levels were divided by, about 1

    @property
    def frequencies(self) -> Tensor:
        return torch.arange(len(self.power), device=self.power.device) / self.seconds

    @property
    def centres(self) -> Tensor:
        """Of the bands under a sine window in time, which joins each field to the next; in Hz."""
        return self.power.new_tensor([(band.start + band.stop) / 2 / self.seconds for band in self.bands])


def _transform(series: Tensor, count: int) -> Tensor:
    """The first Fourier coefficients of (N, T) series, as (count, N), without their mean, trend and outliers."""
    ramp = torch.linspace(-1, 1, series.shape[1], device=series.device)
    series = series - series.mean(1, keepdim=True)
    series.addcmul_((series @ ramp)[:, None], ramp / -ramp.square().sum())
    for _ in range(2):  # the outliers raise the first reach
        reach = series.abs().mean(1, keepdim=True) * (1.25 * _OUTLIER)
        series.clamp_(-reach, reach)
        series -= series.mean(1, keepdim=True)
    return torch.fft.rfft(series, norm="forward")[:, :count].T.conj()


def _bands(count: int, seconds: float) -> list[slice]:
    edges = [max(2, round(_LOWEST * seconds))]
    while edges[-1] < count - 1:
        edges.append(min(count - 1, max(edges[-1] + 1, round(edges[-1] * _BAND_RATIO))))
    return [slice(*pair) for pair in pairwise(edges)]


def _contrast(fields: Tensor, water: Tensor, bands: list[slice]) -> Tensor:
    """How strongly each cell shows the waves near each band's frequency. It varies with the view and with foam."""
    power = torch.stack([torch.view_as_real(fields[band]).norm(dim=0).square().sum(2) for band in bands])
    starts = power.new_tensor([band.start for band in bands])
    near = torch.exp(-2 * (starts[:, None] / starts).log().square())
    power = torch.tensordot(near / (near @ power[:, water].mean(1))[:, None].clamp_min(1e-20), power, 1)
    cover = smoothed(water[None, None].float(), 1.0)[0].clamp_min(1e-3)
    return (smoothed(power[None], 1.0)[0] / cover + 0.01).sqrt()


def coarser(level: Level) -> Level:
    cover, step = _halved(level.water.float()), 1 + _CHUNK_VALUES // level.water.numel()
    fields, water = level.fields.new_empty(len(level.fields), *cover.shape), cover > 0.7
    for fine, coarse in zip(level.fields.split(step), fields.split(step), strict=True):
        torch.mul(_halved(fine), water / cover.clamp_min(0.7), out=coarse)
    return Level(fields, water, 2 * level.scale)


def decompose(video: Tensor, ground: Ground, fps: float) -> Modes:
    """Of a rectified clip, (T, h, w)."""
    water, seconds = ground.water, len(video) / fps
    count = min(len(video) // 2 + 1, max(5, math.ceil(_HIGHEST * seconds)), _MOST_VALUES // water.numel())
    fields = torch.empty(count, *water.shape, dtype=torch.complex64, device=video.device)
    step = 1 + _CHUNK_VALUES // len(video)
    for series, part in zip(video.flatten(1).split(step, 1), fields.flatten(1).split(step, 1), strict=True):
        part.copy_(_transform(series.T.contiguous().float(), count))
    bands = _bands(len(fields), seconds)
    contrast = _contrast(fields.mul_(water), water, bands)
    for index, band in enumerate(bands):
        first, last = index == 0, index == len(bands) - 1
        fields[None if first else band.start : None if last else band.stop].div_(contrast[index])
    power = torch.view_as_real(fields).flatten(1).norm(dim=1).square() / water.sum()
    levels = [Level(fields, water, 1)]
    while max(levels[-1].water.shape) > 12 and (level := coarser(levels[-1])).water.sum() >= 16:
        levels.append(level)
    return Modes(levels, seconds, ground, bands, power, contrast)


@dataclass(frozen=True)
class Tiles:
    """Squares of a level's cells."""

    index: Tensor  # (N, side²) of the level's flattened cells
    water: Tensor  # (N, side²)
    places: Tensor  # (N, side², 2): each cell's column and row on the first level

    def read(self, level: Level, bins: slice, chosen: Tensor | slice = slice(None)) -> Tensor:
        """(N, bins, side²), not masked."""
        return level.fields[bins].flatten(1)[:, self.index[chosen]].transpose(0, 1)

    def values(self, picture: Tensor, chosen: Tensor | slice = slice(None)) -> Tensor:
        """An (h, w) map of the ground at each cell, (N, side²)."""
        columns, rows = self.places[chosen].round().long().unbind(2)
        return picture[rows.clamp(0, picture.shape[0] - 1), columns.clamp(0, picture.shape[1] - 1)]


def lay_tiles(level: Level, side: int, most: int) -> Tiles:
    """Tiles that overlap by half, or less if that would make over `most`. Those with little water are left out."""
    height, width = level.water.shape
    stride = max(side / 2, math.sqrt(int(level.water.sum()) / most))
    spans = []
    for wet in (level.water.any(1), level.water.any(0)):
        first, last = wet.nonzero()[[0, -1], 0].tolist()
        room = last + 1 - first - side
        starts = torch.linspace(0, room, 1 + math.ceil(room / stride)) if room > side / 8 else torch.tensor([room / 2])
        spans.append((first + starts.round().long()[:, None] + torch.arange(side)).to(wet.device))
    rows, columns = (
        part.reshape(-1, side**2) for part in torch.broadcast_tensors(spans[0][:, None, :, None], spans[1][:, None])
    )
    index = rows.clamp(0, height - 1) * width + columns.clamp(0, width - 1)
    water = level.water.flatten()[index] & (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    kept = water.sum(1) >= 0.4 * water.sum(1).max()
    places = (torch.stack([columns, rows], 2) + 0.5) * level.scale - 0.5
    return Tiles(index[kept], water[kept], places[kept])
