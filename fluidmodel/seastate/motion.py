"""A clip's motion as a short vector: tile spectra by frequency, wavelength and heading, free of scenery and light."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.frames import Frames, luma, to_float
from fluidmodel.core.pyramids import resized, smoothed
from fluidmodel.seastate.clip import sea_blocks
from fluidmodel.seastate.modes import Level, coarser, lay_tiles
from fluidmodel.seastate.tile_spectra import cycles, headings, sine_window, tile_windows

_RATE, _PIXELS = 5, 96 * 54  # what all footage is brought to, roughly
_SLACK = 0.85  # a clip this share of an excerpt's length will do for one
_PIECE_SECONDS, _CHUNK = 120, 4  # to hold at once; and excerpts to work on at once
_BANDS = ((0.7,), (1.2,), (1.8, 2.4), (3, 3.7, 4.5), (5.5, 6.5, 7.5, 8.5), (10, 12, 14, 16, 18))  # cycles an excerpt
_SIDE, _MOST_TILES, _HEADINGS = 24, 32, 12
_RINGS = ((0.1, 0.2, 0.4), (0, 0.08, 0.2))  # their edges in cycles a cell, on each level
_RING_ORDER = (2, 3, 0, 1)  # from long waves to short
_QUIET = 0.03  # of the water's variance: less than this counts as standing still
BAND_SIZE = _HEADINGS * len(_RING_ORDER)


@dataclass(frozen=True)
class Piece:
    """Small grey pictures of up to a few minutes."""

    pictures: Tensor  # (T, h, w) float
    fps: float
    water: Tensor  # (h, w)

    @property
    def seconds(self) -> float:
        return len(self.pictures) / self.fps

    def holds(self, span: float) -> bool:
        """Whether it has an excerpt of so many seconds."""
        return self.seconds >= _SLACK * span

    def starts(self, span: float) -> Tensor:
        """The first pictures of excerpts that cover the piece, each about a third of a span after the last."""
        room = max(0, len(self.pictures) - round(span * self.fps))
        return torch.linspace(0, room, 1 + math.ceil(3 * room / (span * self.fps))).round().long()


def _small_size(height: int, width: int) -> list[int]:
    scale = math.sqrt(_PIXELS / (height * width))
    return [min(max(_SIDE, round(side * scale)), _PIXELS // _SIDE) for side in (height, width)]


def stride_for(fps: float) -> int:
    """Frames are skipped and not averaged, so that fast footage looks the same as slow footage of the same sea."""
    return max(1, round(fps / _RATE))


def pieces(
    frames: Frames, fps: float, region: Tensor | None, place: Callable[[torch.device], torch.device]
) -> Iterator[Piece]:
    """place: where to work, given where the frames are."""
    stride, count, waiting = stride_for(fps), 0, list[Tensor]()
    length = round(_PIECE_SECONDS * fps / stride)

    def piece(pictures: Tensor) -> Piece:
        water = pictures.new_ones(pictures.shape[1:]) if region is None else region.to(pictures)
        water = resized(water[None, None], pictures.shape[1:])[0, 0] > 0.5
        if water.sum() < _SIDE**2 / 2:
            raise FluidModelError("region covers under 6% of the picture. Crop the footage to the water instead.")
        return Piece(pictures, fps / stride, water)

    for block in sea_blocks(frames):
        chosen, count = block[-count % stride :: stride], count + len(block)
        if len(chosen):
            small = resized(luma(to_float(chosen.to(place(block.device)))), _small_size(*block.shape[2:]))
            waiting.append(small[:, 0].clone())  # a reader may reuse its buffer
        while sum(map(len, waiting)) >= 1.5 * length:
            pictures = torch.cat(waiting)
            yield piece(pictures[:length])
            waiting = [pictures[length:]]
    if waiting:
        yield piece(torch.cat(waiting))


def disturbed(piece: Piece, generator: torch.Generator) -> Iterator[Piece]:
    """The same water through a noisier, a softer and an overexposed camera, under another tone curve, and in part."""
    pictures = piece.pictures
    grain = torch.randn(pictures.shape, generator=generator).to(pictures.device)
    for changed in (
        pictures + 0.4 * pictures.diff(dim=0).square().mean().sqrt() * grain,
        smoothed(pictures[:, None], 0.55)[:, 0],
        pictures.clamp_max(pictures[:: 1 + len(pictures) // 16].quantile(0.9)),
        (pictures - pictures.min() / 2).abs() ** 1.5,
    ):
        yield replace(piece, pictures=changed)
    rows = piece.water.sum(1).cumsum(0) / piece.water.sum()
    for kept in (rows > 0.3, rows < 0.7):
        yield replace(piece, pictures=pictures * kept[:, None])


def _waves(changes: Tensor, variance: Tensor) -> Tensor:
    """At one contrast for a whole excerpt, which keeps the slow waves. They tell like seas apart."""
    return changes * variance.rsqrt()


def _texture(changes: Tensor, variance: Tensor) -> Tensor:
    """Steps from picture to picture, at one contrast everywhere and always. These hardly depend on what is breaking."""
    steps = pad(changes.diff(dim=1), (0, 0, 0, 0, 0, 1))
    local = smoothed(steps.square(), 2.0)
    steps *= (local + 0.003 * local.mean((1, 2, 3), keepdim=True) + 1e-12).rsqrt_()
    return steps - steps.mean(1, keepdim=True)


class Aspect(NamedTuple):
    """One way to take a clip's spectra."""

    span: int  # the seconds of an excerpt
    contrast: Callable[[Tensor, Tensor], Tensor]
    floor: float  # under the amplitudes, which are about 0.1. A high one hides a camera's noise.


TEXTURE, SHORT_WAVES, LONG_WAVES = Aspect(3, _texture, 0.03), Aspect(3, _waves, 0.001), Aspect(10, _waves, 0.001)


def _changes(excerpts: Tensor) -> Tensor:
    """(n, T, h, w) less each one's mean picture, and less any flicker of exposure, which would show the scenery."""
    mean = excerpts.flatten(2).mean(1, keepdim=True)
    changes = excerpts.flatten(2) - mean
    left = variance = changes.square().mean(1, keepdim=True)
    for _ in range(4):  # the gains come from what they explain best: the land
        weights = mean / (left + 1e-6 * mean.square() + 1e-12)
        gains = changes @ weights.mT / (mean @ weights.mT + 1e-12)
        explained = mean * (2 * gains.mT @ changes - gains.mT @ gains * mean) / changes.shape[1]
        left = (variance - explained).clamp_min(0)
    flickers = (left < 0.1 * variance).float().mean(2, keepdim=True) > 0.05
    gains *= flickers
    return changes.addcmul_(gains, mean, value=-1).div_((1 + gains).clamp_min(0.2)).view_as(excerpts)


@cache
def _sectors(edges: tuple[float, ...]) -> Tensor:
    """(side², rings · headings) weights that average a spectrum with k = 0 in its corner."""
    cpu = torch.device("cpu")
    grid = torch.fft.ifftshift(cycles(_SIDE, cpu), (0, 1)).flatten(0, 1) / _SIDE
    length = grid.norm(dim=1, keepdim=True)
    near = ((grid / length.clamp_min(1e-6)) @ headings(_HEADINGS, cpu).T * (_HEADINGS**2 / 12.5)).exp()
    rings = (length > length.new_tensor(edges[:-1])) & (length <= length.new_tensor(edges[1:]))
    weights = (rings[:, :, None] * near[:, None]).flatten(1)
    return weights / weights.sum(0)


def describe(piece: Piece, aspect: Aspect) -> Tensor:
    """The log spectra of the piece's excerpts: (n, bands · BAND_SIZE) float64, on the CPU.

    The bands are those under half the rate, lowest first.
    """
    span, contrast, floor = aspect
    device, length = piece.pictures.device, min(len(piece.pictures), round(span * piece.fps))
    bands = [band for band in _BANDS if band[-1] / span < piece.fps / 2]
    frequencies = torch.tensor([value / span for band in bands for value in band], device=device)
    phases = 2 * math.pi * frequencies[:, None] * torch.arange(length, device=device) / piece.fps
    basis = torch.cat([phases.cos(), phases.sin()]) * sine_window(length, device) ** 0.7 / length
    members = torch.block_diag(*(basis.new_full((1, len(band)), 1 / len(band)) for band in bands))
    water = Level(basis.new_empty(0, *piece.water.shape, 2), piece.water, 1)
    layouts = [lay_tiles(level, _SIDE, _MOST_TILES) for level in (water, coarser(water))]
    windows = [tile_windows(tiles, _SIDE, 1.0) for tiles in layouts]

    results = []
    for starts in piece.starts(span).split(_CHUNK):
        changes = _changes(piece.pictures[starts[:, None] + torch.arange(length)]).mul_(piece.water)
        variance = smoothed(changes.square().mean(1, keepdim=True), 5.0)
        typical = variance.square().sum((2, 3), keepdim=True) / (variance.sum((2, 3), keepdim=True) + 1e-30)
        raised = variance + _QUIET * typical + 1e-12
        fields = torch.stack((basis @ contrast(changes, raised).flatten(2)).chunk(2, 1), 3)
        moving, parts = (variance / raised)[:, 0].movedim(0, 2), []
        fine = replace(water, stored=fields.view(-1, *piece.water.shape, 2))
        for level, tiles, window, edges in zip((fine, coarser(fine)), layouts, windows, _RINGS, strict=True):
            spectra = torch.fft.fft2(tiles.read(level, slice(None)).unflatten(2, (_SIDE, _SIDE)) * window)
            power = spectra.real.square().addcmul_(spectra.imag, spectra.imag)
            # Amplitudes are averaged, so that a few strong waves do not hide the rest.
            amplitudes = (members @ power.view(len(window), len(starts), -1, _SIDE**2)).sqrt_()
            logs = (amplitudes @ _sectors(edges).to(device) + floor).log_()  # (tiles, n, bands, sectors)
            shares = (window.square().flatten(2) @ tiles.values(moving))[:, 0] ** 4 + 1e-9
            parts.append(torch.einsum("tn,tnbs->nbs", shares / shares.sum(0), logs))
        results.append(torch.cat(parts, 2).flatten(1))
    return torch.cat(results).cpu().double()


def likeness(size: int) -> Tensor:
    """(size, size) in 0..1: how near each two values of a spectrum lie in frequency, wavelength and heading."""
    axes = torch.arange(size // BAND_SIZE) / 2.5, torch.tensor(_RING_ORDER) / 3, torch.arange(float(_HEADINGS))
    places = torch.cartesian_prod(*axes)
    places = torch.cat([places[:, :2], headings(_HEADINGS, places.device)[places[:, 2].long()]], 1).double()
    return (1 + torch.cdist(places, places).square() / 16) ** -8
