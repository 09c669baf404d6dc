"""The frequency spectrum of the waves, and its peak."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, one_hot

from fluidmodel.core.dispersion import jonswap
from fluidmodel.seastate.modes import Level, Modes

LONGEST, SHORTEST = 25.0, 1.0  # s
LEAST_WAVES = 3
_MARGIN = 1.2  # the search reaches this far past those periods
_LEAST_TRAVEL = 0.1  # radians of phase from cell to cell, on some level
_ROWS = 128  # of a matrix over all pairs of frequencies, at a time
# (γ, how many times narrower): from a wind sea, through JONSWAP's mean, to the one period of a wave tank.
_SHAPES = {
    (1, 1): 0.12,
    (1.8, 1): 0.18,
    (3.3, 1): 0.4,
    (6, 1): 0.1,
    (1, 0.6): 0.04,
    (3.3, 1.7): 0.07,
    (3.3, 3): 0.04,
    (3.3, 8): 0.03,
    (3.3, 60): 0.02,
}
_TILTS = {-3: 0.05, -2: 0.1, -1: 0.2, 0: 0.55, 1: 0.1}  # powers of frequency that foam and blur add to the shading
_MISFIT = 0.15  # how far a real spectrum strays from any of those shapes


@dataclass(frozen=True)
class Peak:
    frequency: float  # roughly
    lowest: float  # the foot of the lowest wave system
    rise: float  # how many times higher than its foot it stands
    end: float  # the power at the highest frequency, over its own
    exponent: float  # of the wavenumber's growth with frequency: 1 in shallow water, 2 in deep, below 0 if aliased
    power: Tensor  # (F,): of the brightness, without detail much finer than the peak's waves
    freedom: Tensor  # (F,): how many independent waves each frequency holds


@dataclass(frozen=True)
class Spectrum:
    frequencies: Tensor
    density: Tensor  # of elevation, of unit area
    deviation: Tensor
    peak: float  # Hz
    peak_deviation: float  # relative
    mean: float  # Hz: the first moment
    mean_deviation: float  # relative
    area: float  # Σ power / k², before the area was made 1
    area_deviation: float  # relative


def _travelling(level: Level) -> tuple[Tensor, Tensor]:
    """For each frequency, the power that travels × the sine of its phase step from cell to cell; and all the power."""
    parts, block = [], max(4, 32 // level.scale)
    for fields in map(level.fields, level.runs()):
        corner = fields[:, 1:, 1:]
        steps = [
            corner.imag * other.real - corner.real * other.imag for other in (fields[:, 1:, :-1], fields[:, :-1, 1:])
        ]
        sums = avg_pool2d(torch.stack(steps, 1), block, ceil_mode=True, divisor_override=1, padding=block // 2)
        parts.append(
            torch.stack([torch.hypot(*sums.unbind(1)).sum((1, 2)), torch.view_as_real(fields).square().sum((1, 2, 3))])
        )
    travelling, power = (torch.cat(parts, 1) / level.water.sum()).double().cpu() + 1e-20
    return travelling, power


def _averaged(values: Tensor, width: float, power: int = 1) -> Tensor:
    """(..., F), over about `width` of each frequency. With the weights to the `power` 2, variances give the mean's."""
    logs = torch.arange(values.shape[-1], dtype=torch.float64).clamp_min(1e-3).log()
    weights = (((part[:, None] - logs) / width).square().div(-2).softmax(1) for part in logs.split(_ROWS))
    return torch.cat([values @ rows.pow_(power).T for rows in weights], -1)


def _feet(power: Tensor) -> Iterator[Tensor]:
    """For (levels, F), the quietest frequency from a third of each up to itself, for some of them at a time."""
    number = torch.arange(power.shape[1])
    for tops in number[:, None].split(_ROWS):
        below = (number <= tops) & (number >= tops // 3) & (number > 0)
        yield torch.stack([row.where(below, math.inf).argmin(1) for row in power])


def _freedom(level: Level) -> Tensor:
    """Frequencies are independent, so their pictures are alike only if few patterns are open to them."""
    products = torch.zeros(3, len(level.stored), dtype=torch.complex128)  # with itself, and with the two before it
    for cells in torch.arange(0, level.water.numel(), 1 + level.water.numel() // 2048).split(256):
        fields = level.fields(slice(None), cells)
        products += torch.stack([(fields * fields.roll(step, 0).conj()).sum(1) for step in range(3)]).cpu()
    own = products[0].real + 1e-40
    one, two = (products[step].abs().square() / (own * own.roll(step)) for step in (1, 2))
    return 1 / _averaged((one + one.roll(-1) + two + two.roll(-2)) / 4, 0.2).clamp_min(1e-3)


def _exponent(travelling: Tensor, power: Tensor, peak: int) -> float:
    """The phase step grows with the wavenumber. A few frequencies tell little, and the result then stays near 1.5."""
    bins = torch.arange(math.ceil(0.9 * peak), min(len(power), math.ceil(1.7 * peak)))
    weights = power[bins] - power[bins].min() / 2
    weights, logs = weights / weights.sum(), bins.double().log()
    logs -= weights @ logs
    steps = (travelling / power)[bins].clamp_max(0.95).asin().log()
    return float((weights @ (logs * steps) + 0.003 * 1.5) / (weights @ logs.square() + 0.003))


def find_peak(modes: Modes) -> Peak | None:
    """Waves travel, and their spectrum rises from a low foot. Drifting foam, cloud and a pan only fall with frequency.

    Each level leaves out finer detail than the last, which may be noise or aliased waves, and is tried in turn.
    """
    levels = [level for level in modes.levels if min(level.water.shape) > 1]
    travelling, power, freedom = map(
        torch.stack, zip(*((*_travelling(one), _freedom(one)) for one in levels), strict=True)
    )
    frequencies, number = modes.frequencies.double().cpu(), torch.arange(len(modes.power))
    (own, smooth), scatter = _averaged(torch.stack([travelling, power]), 0.05), _averaged(1 / freedom, 0.05, 2)
    coarser = own.flip(0).cumsum(0).flip(0)
    place = torch.cat(list(_feet(coarser)), 1)
    rise = coarser / coarser.gather(1, place)
    chance = 2.5 * (scatter + scatter.gather(1, place)).sqrt()
    clear = (rise.log() > chance.clamp(0.7, 1.6)) & ((smooth / smooth.gather(1, place)).log() > chance.clamp(0.3, 1))
    clear &= (coarser > 0.3 * coarser[0]) & (own > _LEAST_TRAVEL * smooth)
    clear = (
        clear.any(0)
        & (number >= LEAST_WAVES)
        & (frequencies > 1 / LONGEST / _MARGIN)
        & (frequencies < _MARGIN / SHORTEST)
    )
    if not clear.any():
        return None
    clear &= coarser[0] > 0.01 * coarser[0, clear].max()
    # Elevation is slope over k, and the levels that show a wave tell its length.
    lengths = (torch.tensor([one.scale for one in levels]).double() @ own.square() / own.square().sum(0)).square()
    heights = (coarser[0] * (1 - 1 / rise.amax(0)) * (lengths / frequencies**3).sqrt()).where(clear, 0)
    best = int(heights.argmax())
    level, lowest = max(0, int(own[:, best].argmax()) - 2), float(frequencies[heights > 0.1 * heights[best]].min())
    end = float(smooth[level, -1] / smooth[level, best])
    exponent = _exponent(travelling[level], power[level], best)
    return Peak(
        float(frequencies[best]), 0.8 * lowest, float(rise[:, best].max()), end, exponent, power[level], freedom[level]
    )


def _background(power: Tensor, frequencies: Tensor, peak: float) -> Tensor:
    """What lies under the waves: a power law from the quietest frequency below them to the quietest above."""
    logs, levels = frequencies.clamp_min(1e-4).log(), _averaged(power, 0.08).log()
    below = int(levels.where((frequencies > peak / 3) & (frequencies <= peak), math.inf).argmin())
    above = int(levels.where(frequencies >= peak, math.inf).argmin())
    slope = (levels[above] - levels[below]).clamp_max(0) / (logs[above] - logs[below]).clamp_min(0.1)
    return (levels[below] + slope.clamp_min(-3) * (logs - logs[below])).exp()


@cache
def _trials() -> tuple[Tensor, Tensor, Tensor]:
    """Fine frequencies and the ln of trial peaks, both over the rough peak; and each shape's spectrum for each peak."""
    fine = torch.linspace(math.log(0.4), math.log(2.2), 1500, dtype=torch.float64).exp()
    logs = torch.arange(-0.3, 0.3, 0.004, dtype=torch.float64)
    relative = fine / logs.exp()[:, None]
    return fine, logs, torch.stack([jonswap((relative**narrow).clamp(0.2, 1e3), gamma) for gamma, narrow in _SHAPES])


def _posterior(peak: Peak, gain: Tensor, seconds: float) -> tuple[float, float, float]:
    """The mean and deviation of ln f at the peak, and the mean tilt, by the likelihood of a periodogram."""
    centre, count = peak.frequency * seconds, len(gain)
    bins = torch.arange(max(1, int(0.5 * centre)), min(count, int(1.7 * centre) + 2))
    member = one_hot((bins.log() / 0.02).floor().unique(return_inverse=True)[1]).double()
    freedom = 1 / (1 / (peak.freedom[bins] @ member) + _MISFIT**2)
    member /= member.sum(0)
    observed, middles = peak.power[bins] @ member, bins.double() @ member / centre

    # A clip of finite length spreads each frequency over its neighbours by sinc².
    fine, logs, spectra = _trials()
    fine, logs = centre * fine, logs + math.log(centre)
    lower = fine.long().clamp(1, count - 2)
    gains = gain[lower].log().lerp(gain[lower + 1].log(), (fine - lower).clamp(-1, 1)).exp()
    leak = (fine * gains)[:, None] * torch.sinc(fine[:, None] - bins).square() @ member
    waves = (spectra @ leak)[:, :, None] * middles ** torch.tensor(list(_TILTS))[:, None]  # (shape, peak, tilt, group)
    floors = (10 ** torch.arange(-4.0, 0.1, 0.33))[:, None, None] * middles ** torch.tensor([0, -1.5])[:, None]
    models = (waves / waves.amax(3, keepdim=True)).float()[..., None, :] + floors.flatten(0, 1).float()
    ratios, freedom = (observed / observed.max()).float() / models, freedom.float()
    deviance = freedom.sum() * (ratios @ freedom / freedom.sum()).log() - ratios.log_() @ freedom
    prior = (torch.tensor(list(_SHAPES.values()))[:, None, None] * torch.tensor(list(_TILTS.values()))).log()
    # Where even the best shape fits worse than chance allows, the likelihood counts for less.
    excess = max(1.0, 2 * float(deviance.min()) / max(1, len(middles) - 4))
    weights = (prior[..., None] - deviance / excess).flatten().softmax(0).view_as(deviance).sum((0, 3)).double()
    mean, tilt = weights.sum(1) @ logs, float(weights.sum(0) @ torch.tensor(list(_TILTS)).double())
    return float(mean) - math.log(seconds), float((weights.sum(1) @ (logs - mean).square()).sqrt()), tilt


def wave_spectrum(peak: Peak, seconds: float, still: Tensor, wavenumbers: Tensor) -> Spectrum:
    """Brightness follows slope, so its spectrum is the elevation's times k².

    `wavenumbers` are (F,), in any unit, and `still` the same without the current. A current shifts the spectrum of
    slope but hardly changes its shape, so the peak is fitted with those.
    """
    frequencies, gain = torch.arange(len(peak.power), dtype=torch.float64) / seconds, wavenumbers.square()
    log_peak, deviation, tilt = _posterior(peak, still.square(), seconds)
    gain = gain * (frequencies / math.exp(log_peak)).clamp(0.7, 2.5) ** tilt
    kept = frequencies >= min(peak.lowest, 0.8 * math.exp(log_peak))
    density = ((peak.power - _background(peak.power, frequencies, peak.frequency)).clamp_min(1e-20) / gain)[kept]
    frequencies, freedom, area = frequencies[kept], peak.freedom[kept], float(density.sum())
    shares = density / area
    mean, variances = float(shares @ frequencies), shares.square() / (1 + freedom)
    few = 1 / (seconds * math.exp(log_peak))  # of one wave more or less
    return Spectrum(
        frequencies,
        shares * seconds,
        shares * seconds / freedom.sqrt(),
        math.exp(log_peak),
        math.hypot(deviation, 0.016, 0.4 * few),
        mean,
        math.hypot(float(variances @ (frequencies / mean - 1).square()) ** 0.5, 0.05, 0.4 * few),
        area,
        float(variances.sum().sqrt()),
    )
