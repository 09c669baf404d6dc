"""A camera that pans is noticed, and one that shakes is steadied on what stands still."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from fluidmodel.core.pyramids import pixel_grid, pooled, sampled, smoothed
from fluidmodel.core.streams import FrameStream
from fluidmodel.seastate.clip import Clip
from fluidmodel.surface.shots import find_breaks

_PIXELS, _SAMPLES = 2**16, 48
_MOST_TRAVEL = 0.1  # of the picture's longer side, over the clip
_LEAST_SHAKE = 0.07  # pixels
_LEAST_STILL, FIXED = 0.015, 0.06  # shares of the picture: enough to steady it on, and more than a caption covers
_CHANCE_PIXELS = 400  # more than stay still when a short clip is aligned on a group of waves


def detail_of(pictures: Tensor, sigma: float = 2.0) -> Tensor:
    return pictures - smoothed(pictures[:, None], sigma)[:, 0]


def still_parts(pictures: Tensor) -> Tensor:
    """Where (T, H, W) pictures keep a sharp detail that stands out from their changes."""
    detail = detail_of(pictures)
    kept, changing = smoothed(torch.stack([detail.mean(0).square(), detail.var(0, correction=0)])[None], 2.0)[0]
    return pad(((kept > 2 * changing) & (kept > 2))[3:-3, 3:-3], [3] * 4)  # any slope makes a detail at the edge


def matches(first: Tensor, second: Tensor) -> tuple[float, Tensor]:
    """By phase correlation: how much of the detail is the same but for a shift, and that shift down and across."""
    size, device = first.shape[1:], first.device
    down, across = (torch.hann_window(side, device=device) ** 0.25 for side in size)
    one, other = (torch.fft.rfft2(detail_of(pictures) * down[:, None] * across) for pictures in (first, second))
    cross = other * one.conj()
    # The floor keeps one train of regular waves, and its rounding errors, from passing for a scene.
    cross /= cross.abs() + 0.01 * cross.abs().mean((1, 2), keepdim=True) + 1e-6
    band = (torch.fft.fftfreq(size[0])[:, None] ** 2 + torch.fft.rfftfreq(size[1]) ** 2).div(-0.08).exp().to(device)
    peaks, places = (torch.fft.irfft2(cross * band, size) / torch.fft.irfft2(band + 0j, size)[0, 0]).flatten(1).max(1)
    shifts = [
        (place + side // 2) % side - side // 2
        for place, side in zip((places // size[1], places % size[1]), size, strict=True)
    ]
    return float(peaks.median()) - 12 / math.sqrt(size.numel()), torch.stack(shifts).median(1).values


def _pans(clip: Clip) -> bool:
    """Waves lose their pattern within seconds. A scene that keeps it, and moves ever farther, is panned across."""
    count, travel, before = len(clip.pictures), 0.0, 1.0
    for lag in (lag for lag in (1, 4, 16, 64, 256, 1024) if lag < count / 2):
        numbers = clip.spaced(11, lag)
        match, shift = matches(clip.small(numbers, _PIXELS), clip.small(numbers + lag, _PIXELS))
        # Groups of short waves, seen from above, match by up to 0.25 after a second. They move only a little by then.
        least = 0.35 if lag == 4 and shift.abs().max() < 0.05 * math.sqrt(_PIXELS) else 0.2
        if lag > 1 and match > max(least, 0.6 * before if lag == 4 else 0):
            travel = (float(shift.float().norm()) - 1) * count / lag
        elif lag > 4:
            break
        before = match
    return travel * clip.factor(_PIXELS) > _MOST_TRAVEL * max(clip.pictures[0].shape)


def _cuts(clip: Clip, stride: int) -> list[int]:
    stream = FrameStream.of([picture[None, None, ::stride, ::stride] for picture in clip.pictures])
    return find_breaks(stream, clip.fps)[0]


def _motions(size: torch.Size, device: torch.device) -> Tensor:
    """A shift across, a shift down and a turn about the middle, as (3, 2, H, W) pixels a unit."""
    across, down = pixel_grid(size[0], size[1], device)
    one, reach = torch.ones_like(across), max(size) / 2
    turn = torch.stack([(size[0] - 1) / 2 - down, across - (size[1] - 1) / 2]) / reach
    return torch.stack([torch.stack([one, 0 * one]), torch.stack([0 * one, one]), turn])


def _moved(pictures: Tensor, moves: Tensor) -> Tensor:
    size, device = pictures.shape[1:], pictures.device
    points = torch.tensordot(moves, _motions(size, device), 1).add_(pixel_grid(size[0], size[1], device))
    return sampled(pictures[:, None], points)[:, 0]


class _Aligner:
    """Lucas-Kanade from coarse to fine, against the mean of sample pictures, trusting the pixels that vary least."""

    def __init__(self, samples: Tensor) -> None:
        self.stages: list[tuple[int, Tensor, Tensor]] = []
        moves = samples.new_zeros(len(samples), 3)
        for factor in (factor for factor in (8, 4, 2, 1) if factor == 1 or min(samples.shape[1:]) >= 16 * factor):
            pictures = self._shown(samples, factor)
            for _ in range(4):
                aligned = _moved(pictures, moves / factor)
                stage = factor, aligned.mean(0), self._solver(aligned)
                moves += self._step(aligned, *stage)
                moves -= moves.median(0).values
            self.stages.append(stage)
        self.moves = moves

    @staticmethod
    def _shown(pictures: Tensor, factor: int) -> Tensor:
        """Free of the exposure."""
        return detail_of(smoothed(pooled(pictures, factor)[:, None], 0.7)[:, 0].add(16).log())

    @staticmethod
    def _solver(aligned: Tensor) -> Tensor:
        mean, variance = aligned.mean(0), smoothed(aligned.var(0, correction=0)[None, None], 2.0).flatten()
        slopes = (_motions(mean.shape, mean.device) * torch.stack(torch.gradient(mean)[::-1])).sum(1).flatten(1)
        weighted = slopes / (variance + 1e-5)
        normal = weighted @ slopes.T
        return torch.linalg.solve(normal + (3e-3 * normal.trace() + 1) * torch.eye(3, device=mean.device), weighted)

    @staticmethod
    def _step(aligned: Tensor, factor: int, mean: Tensor, solver: Tensor) -> Tensor:
        return ((mean - aligned).flatten(1) @ solver.T).clamp(-2, 2) * factor

    def __call__(self, pictures: Tensor) -> Tensor:
        moves = pictures.new_zeros(len(pictures), 3)
        for stage in self.stages:
            shown = self._shown(pictures, stage[0])
            for _ in range(2 if stage[0] == 1 else 3):
                moves += self._step(_moved(shown, moves / stage[0]), *stage)
        return moves


def steady(clip: Clip, land: Tensor) -> tuple[bool, float]:
    """Steady the clip in place. Returns whether the camera moved too far for that, and the RMS shake taken out.

    land: the pixels that may be still, (H, W).
    """
    if len(clip.pictures) < 8:
        return False, 0.0
    samples, factor = clip.small(clip.spaced(_SAMPLES), _PIXELS), clip.factor(_PIXELS)
    fixed = still_parts(samples).float().mean() > FIXED
    if not fixed and (_pans(clip) or _cuts(clip, factor)):
        return True, 0.0
    aligner = _Aligner(samples)
    shake = float(aligner.moves.square().sum(1).mean().sqrt()) * factor
    aligned = _moved(samples, aligner.moves)
    still = still_parts(aligned) * pooled(land[None], factor)[0]
    if shake < _LEAST_SHAKE or still.mean() < _LEAST_STILL:
        return False, 0.0
    # Regular waves can be aligned too. But they vanish from the plain mean, where shaken land only blurs.
    plain, sharp = detail_of(torch.stack([samples.mean(0), aligned.mean(0)]), 16.0).var((1, 2))
    if plain < 0.25 * sharp:
        return False, 0.0
    if (aligner.moves.amax(0) - aligner.moves.amin(0)).max() > _MOST_TRAVEL * max(samples.shape[1:]):
        return bool(still.mean() > FIXED or still.sum() > _CHANCE_PIXELS), 0.0
    number = 0
    for block in clip.blocks():
        for picture in _moved(block.float(), aligner(pooled(block, factor)) * factor).round_().byte():
            clip.pictures[number].copy_(picture)
            number += 1
    for pair in clip.pairs.values():
        pair.copy_(_moved(pair.float(), aligner(pooled(pair, factor)) * factor).round_())
    return False, shake * clip.shrink
