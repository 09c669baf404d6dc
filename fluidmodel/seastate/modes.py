"""The clip as one complex picture of the ground for each frequency, at several scales."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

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
    """A wave that travels along k is exp(i·k·x) in its fields, which are 0 off the water."""

    stored: Tensor  # (F, h, w, 2). A whole clip's are in float16, since they are most of a long clip's memory.
    water: Tensor  # (h, w)
    scale: int  # how many of the ground's cells span one of these

    def fields(self, bins: Any, cells: Tensor | None = None) -> Tensor:
        """Complex: (bins, h, w), or (bins, ...) at some of the flattened cells."""
        chosen = self.stored[bins]
        if cells is not None:  # a pair that is seen as one integer is fetched several times as fast
            pairs = chosen.view(torch.int32 if chosen.itemsize == 2 else torch.int64).flatten(1)
            chosen = (
                pairs.index_select(1, cells.flatten().to(pairs.device)).view(chosen.dtype).view(-1, *cells.shape, 2)
            )
        return torch.view_as_complex(chosen.float())

    def runs(self) -> list[slice]:
        """All the bins, few enough at a time to work on."""
        step = 1 + _CHUNK_VALUES // 2 // self.water.numel()
        return [slice(start, start + step) for start in range(0, len(self.stored), step)]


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


def _contrast(level: Level, bands: list[slice]) -> Tensor:
    """How strongly each cell shows the waves near each band's frequency. It varies with the view and with foam."""
    power, water = torch.stack([level.stored[band].float().square_().sum(0).sum(2) for band in bands]), level.water
    starts = power.new_tensor([band.start for band in bands])
    near = torch.exp(-2 * (starts[:, None] / starts).log().square())
    power = torch.tensordot(near / (near @ power[:, water].mean(1))[:, None].clamp_min(1e-20), power, 1)
    cover = smoothed(water[None, None].float(), 1.0)[0].clamp_min(1e-3)
    return (smoothed(power[None], 1.0)[0] / cover + 0.01).sqrt()


def coarser(level: Level) -> Level:
    cover = _halved(level.water.float())
    stored, water = level.stored.new_empty(len(level.stored), *cover.shape, 2), cover > 0.7
    for bins in level.runs():
        stored[bins] = torch.view_as_real(_halved(level.fields(bins)).mul_(water / cover.clamp_min(0.7)))
    return Level(stored, water, 2 * level.scale)


def decompose(video: Tensor, ground: Ground, fps: float) -> Modes:
    """Of a rectified clip, (T, h, w)."""
    water, seconds = ground.water, len(video) / fps
    count = min(len(video) // 2 + 1, max(5, math.ceil(_HIGHEST * seconds)), _MOST_VALUES // water.numel())
    stored = torch.empty(count, *water.shape, 2, dtype=torch.float16, device=video.device)
    for start in range(0, water.numel(), step := 1 + _CHUNK_VALUES // len(video)):
        cells = slice(start, start + step)
        fields = _transform(video.flatten(1)[:, cells].T.contiguous().float(), count) * water.flatten()[cells]
        stored.flatten(1, 2)[:, cells] = torch.view_as_real(fields)
    levels, bands = [Level(stored, water, 1)], _bands(count, seconds)
    contrast = _contrast(levels[0], bands)
    for index, band in enumerate(bands):
        first, last = index == 0, index == len(bands) - 1
        stored[None if first else band.start : None if last else band.stop].div_(contrast[index, ..., None])
    power = torch.cat([stored[bins].float().square_().sum((1, 2, 3)) for bins in levels[0].runs()]) / water.sum()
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
        return level.fields(bins, self.index[chosen]).transpose(0, 1)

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
