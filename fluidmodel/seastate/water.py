"""Which pixels show water, the exposure by the rest, and how much of the water is white."""

import math
from functools import reduce
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, pad

from fluidmodel.core.pyramids import resized, smoothed, unpooled
from fluidmodel.kernels.medians import in_order
from fluidmodel.seastate.clip import Clip

_PIXELS, _SAMPLES = 2**16, 128
_STEPS = (1, 3, 9)  # pixels, and pictures, over which travel is looked for
_SLOW_SECONDS = 15  # a Gaussian of this deviation passes 1/1000 of a wave of 25 s
_LEAST_LAND = 0.1  # of the picture, to read the exposure from


def _blurred(picture: Tensor, sigma: float) -> Tensor:
    return smoothed(picture[None, None].float(), sigma)[0, 0]


def _grown(mask: Tensor, reach: int) -> Tensor:
    return max_pool2d(mask[None].float(), 2 * reach + 1, 1, reach)[0] > 0


def _changes(earlier: Tensor, later: Tensor) -> Tensor:
    """In −1..1, so that a passing car counts for no more than the time that it is there."""
    ratio = ((later + 1) / (earlier + 1))[:, ::4, ::4].flatten(1).median(1).values
    return (later + 1 - (earlier + 1) * ratio[:, None, None]).div_(3).clamp_(-1, 1)


def _without_small(mask: Tensor, share: float, pixels: float = 0) -> Tensor:
    """The connected parts that have over `share` of the largest one's area, and over so many pixels."""
    # Each pixel points to the last of its part. Following pointers takes few rounds, however long the part.
    parts, before = torch.arange(1, mask.numel() + 1, device=mask.device).view_as(mask) * mask, None
    while before is None or not torch.equal(parts, before):
        before, near = parts, max_pool2d(parts[None].float(), 3, 1, 1)[0].long() * mask
        pointers = pad(near.flatten(), (1, 0)).scatter_reduce_(0, parts.flatten(), near.flatten(), "amax")
        parts = pointers[pointers[near]]
    areas = parts.flatten().bincount(mask.flatten().double())
    return (areas > max(share * float(areas.max()), pixels))[parts]


def _products(clip: Clip, numbers: Tensor, lag: int) -> Tensor:
    """Summed over those pictures, (1 + 2·steps, H, W): the squared change, and for each step and axis, by how much more
    a change is followed by one a step forwards than a step backwards.
    """
    a, b, c, d = (clip.small(numbers + step * lag, _PIXELS) for step in range(4))
    now, then = _changes(a, c), _changes(b, d)
    sums = [(now.square().sum(0) + then.square().sum(0)) / 2]
    for step, axis in product(_STEPS, (1, 2)):
        (now_a, now_b), (then_a, then_b) = (
            [changes.narrow(axis, start, now.shape[axis] - step) for start in (0, step)] for changes in (now, then)
        )
        lead = (now_a * then_b).addcmul_(now_b, then_a, value=-1).sum(0)
        before, after = ([0, 0] * (2 - axis) + margin for margin in ([step, 0], [0, step]))
        sums.append((pad(lead, before) + pad(lead, after)) / 2)
    return torch.stack(sums)


def find_water(clip: Clip) -> Tensor:
    """Where changes of brightness travel. Noise, flicker and leaves change too, but favour no direction."""
    travel = torch.zeros_like(clip.small(clip.spaced(1), _PIXELS)[0])
    for lag in (lag for lag in _STEPS if 4 * lag < len(clip.pictures)):
        numbers = clip.spaced(_SAMPLES, 3 * lag)
        means = reduce(torch.add, (_products(clip, part, lag) for part in numbers.split(16))) / len(numbers)
        leads = smoothed(means[None, 1:] / (means[0] + 0.05), 2.0)[0].unflatten(0, (-1, 2))
        independent = min(len(numbers), len(clip.pictures) / lag)
        travel = travel.maximum(torch.hypot(*leads.unbind(1)).amax(0) * math.sqrt(independent))
    water = _blurred(travel > 1.0, 2.0) > 0.5
    # The blur spills onto the shore, which changes far less than the water beside it.
    change = clip.small(clip.spaced(_SAMPLES // 2), _PIXELS).diff(dim=0).abs().mean(0)
    water &= ~_grown(~water, 4) | (change > 0.4 * _blurred(change * water, 3.0) / _blurred(water, 3.0))
    # A road or a burnt-in clock is a small patch apart, and a small gap is a quiet patch of the water.
    water = _without_small(water, 0.3)
    water = ~_without_small(~water, 0, 0.01 * float(water.sum()))
    return unpooled(water[None], clip.factor(_PIXELS), clip.pictures[0].shape, "nearest")[0] > 0


def exposures(clip: Clip, water: Tensor) -> Tensor:
    """Each picture's gain, (T,). Land and sky show all of it. Water alone shows only steps and slow changes."""
    mean = clip.small(clip.spaced(32), water.numel()).mean(0)
    land = ~_grown(water, 4) & (mean > 12) & (mean < 235)
    on_land = land.float().mean() > _LEAST_LAND
    places = (land if on_land else mean > 0).flatten().nonzero()[:, 0]
    places = places[:: 1 + len(places) // 4096]
    if not len(places):
        return mean.new_ones(len(clip.pictures))
    ratios = torch.stack([picture.flatten()[places] for picture in clip.pictures]) / mean.flatten()[places]
    if on_land:
        middle = ratios.median(1, keepdim=True).values
        return ratios.clamp(middle * 0.95, middle * 1.05).mean(1).clamp_min(0.2)
    times, levels = torch.arange(len(ratios), device=mean.device) / (clip.fps * _SLOW_SECONDS), ratios.mean(1)
    changes = levels.clamp_min(0.05).log().diff(prepend=levels[:1].clamp_min(0.05).log())
    steps = changes.where(changes.abs() > 8 * changes.abs().median() + 0.01, 0).cumsum(0).exp()
    weights = ((part[:, None] - times).square().div(-2).softmax(1) for part in times.split(256))
    return (steps * torch.cat([part @ (levels / steps) for part in weights])).clamp_min(0.2)


def white_water(clip: Clip, water: Tensor, gains: Tensor) -> tuple[float, float, Tensor]:
    """The share of the water's pixels, over time, that foam covers; its deviation; and each pixel's share.

    Foam is bright, but so is water that mirrors the sky. That brightens as gradually as it fades. Foam comes at once,
    or stands far out from the pixel's usual level, or is nearly white.
    """
    numbers, stride = clip.spaced(2 * _SAMPLES, 1), clip.factor(_PIXELS // 2)
    now, then = (
        torch.stack([clip.pictures[n][::stride, ::stride] / gains[n] for n in (numbers + lag).tolist()])
        for lag in (0, 1)
    )
    change, wet = then - now, water[::stride, ::stride] | (water.sum() < 4 * stride**2)
    sudden = _blurred(change.pow(3).mean(0) / (change.square().mean(0) + 4).pow(1.5), 3.0) > 0.4
    ranks = [int(share * (len(now) - 1)) for share in (0.16, 0.5)]
    low, middle = in_order(now.movedim(0, 2).contiguous())[..., ranks].unbind(2)
    dark = float(low[wet].quantile(0.05))
    white = max(float(now.amax(0)[wet].quantile(0.98)), min(dark + 100, 255))
    foam = (sudden | (now > middle + 6 * (middle - low) + 20) | (now > 245)) & (now > dark + 20) & wet
    less, usual, more = (foam & (now > dark + part * (white - dark)) for part in (0.65, 0.55, 0.45))
    shares, doubtful = usual.sum((1, 2)) / wet.sum(), float((more.sum() - less.sum()) / wet.sum()) / len(now)
    sampling = float(shares.std(correction=0)) / math.sqrt(min(len(shares), 1 + clip.seconds / 10))
    where = resized(usual.float().mean(0)[None, None], water.shape)[0, 0]
    return float(shares.mean()), math.hypot(doubtful / 2, sampling, 0.002), where
