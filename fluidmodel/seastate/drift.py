"""How fast foam and other marks on the water move, by optical flow."""

import cmath
import math

import torch
from torch import Tensor

from fluidmodel.core.dispersion import GRAVITY
from fluidmodel.core.pyramids import sampled, smoothed
from fluidmodel.flow.estimation import FlowEstimator
from fluidmodel.seastate.clip import Clip
from fluidmodel.seastate.modes import Modes
from fluidmodel.seastate.scene import Scene
from fluidmodel.seastate.steady import matches

PIXELS, _PAIRS = 2**17, 8
_WINDOW = 3  # periods. A Hann window of this length passes no waves shorter than 1.5 periods.
_LEAST_SLOW = 0.3  # of the brightness's deviation, that must outlast the waves
_LEAST_CONFIDENCE = 0.25
_GOOD_STEP = 2.0  # pixels


def _without_waves(clip: Clip, gains: Tensor, period: float) -> tuple[Tensor, float] | None:
    """Pairs of running means, half a period apart. On the frames themselves, flow follows the crests."""
    length, lag = round(_WINDOW * period * clip.fps), max(1, round(period * clip.fps / 2))
    if 2 * length + lag > len(clip.pictures):
        return None
    window = torch.hann_window(length + 1, device=gains.device)[1:]
    weights = torch.stack([torch.nn.functional.pad(window, margin) for margin in ((0, lag), (lag, 0))]) / window.sum()
    runs = (start + torch.arange(length + lag) for start in clip.spaced(_PAIRS, length + lag))
    pairs = [torch.tensordot(weights / gains[run], clip.small(run, PIXELS), 1) for run in runs]
    return torch.stack(pairs), lag / clip.fps


def _flows(pairs: Tensor, mean: Tensor, water: Tensor) -> list[Tensor]:
    """What stands still, such as the bed or a reflection, is taken out first."""
    marks = (pairs - mean) * water
    marks = 0.5 + 0.12 * marks / (marks[..., water].std() + 1)
    return FlowEstimator("fast", None, {}).pairs(marks[:, :1], marks[:, 1:], confidence=True)


def is_drift(scene: Scene, modes: Modes, frequency: float) -> bool:
    """Whether a spectral peak is only a repeating pattern that is carried along, which keeps all its detail."""
    lag, water = max(1, round(scene.clip.fps / frequency / 4)), scene.ground.water
    numbers, mean = scene.clip.spaced(11, lag), scene.video[scene.clip.spaced(64)].float().mean(0)
    match, shift = matches(*((scene.video[numbers + later] - mean) * water for later in (0, lag)))
    overlap = float((1 - shift.abs() / shift.new_tensor(water.shape)).prod())
    if match < 0.35 * overlap * float(water.float().mean()) ** 0.5:
        return False
    # Foam keeps its detail too, but falls behind the waves. The pattern's shift must match the peak's phase.
    fields = modes.levels[0].fields(round(frequency * modes.seconds))
    moved = fields.roll(shift.neg().tolist(), (0, 1)) * cmath.exp(-2j * math.pi * frequency * lag / scene.clip.fps)
    return float((moved * fields.conj()).real.sum() / (moved.abs() * fields.abs()).sum()) > 0.5


def measure_drift(scene: Scene, period: float | None, phase_speed: float | None) -> Tensor | None:
    """The mean velocity east and north and its deviations, (4, h, w) m/s, NaN where no marks move steadily.

    The scene has at most PIXELS. period, phase_speed: of the waves, if there are any and it is known.
    """
    clip, ground, gains, water, (mean, variance) = scene.clip, scene.ground, scene.gains, scene.water, scene.moments
    if len(clip.pairs) < 3 or water.sum() < 64:
        return None
    if period:
        if not (averaged := _without_waves(clip, gains, period)):
            return None
        pairs, seconds = averaged
        slow = smoothed((pairs - mean).square().mean((0, 1), keepdim=True) / (variance + 1), 4.0)[0, 0]
        if not (marked := water & (slow > _LEAST_SLOW**2)).any():
            return None
        flows, confidence = _flows(pairs, mean, water)
    else:
        chosen = list(clip.pairs)[:: 1 + len(clip.pairs) // (_PAIRS + 1)]
        pairs = torch.stack([clip.pairs[number] / gains[number] for number in chosen])
        (flows, confidence), seconds, marked = _flows(pairs, mean, water), clip.pair_seconds, water
        step = float(flows.norm(dim=1)[:, water].median()) / seconds / clip.fps  # pixels a picture
        if step < _GOOD_STEP / 2:  # too slow to see well in a moment
            lag = min(round(_GOOD_STEP / max(step, 1e-3)), math.ceil(4 * clip.fps), len(clip.pictures) // 4 + 1)
            runs = clip.spaced(_PAIRS, lag)[:, None] + torch.tensor([0, lag])
            pairs = torch.stack([clip.small(run, PIXELS) / gains[run, None, None] for run in runs])
            (flows, confidence), seconds = _flows(pairs, mean, water), lag / clip.fps

    scale, points = clip.shrink, ground.points
    pixels = ground.view.project(*ground.size, points).nan_to_num(-1)
    places = ((pixels + 0.5) / scale - 0.5).movedim(2, 0).to(flows).expand(len(flows), -1, -1, -1)
    flows, trust = sampled(torch.cat([flows, (confidence * marked)[:, None]], 1), places).split(2, 1)
    half = flows.movedim(1, 3).cpu() * scale / 2
    ends = (ground.view.trace(*ground.size, pixels + side * half)[0] for side in (1, -1))
    speeds = (torch.sub(*ends) / seconds).movedim(3, 1).to(flows)
    middle = speeds.median(0).values
    scatter = 1.5 * smoothed((speeds - middle).abs().median(0, keepdim=True).values.nan_to_num(), 2.0)[0]
    finest, speed = 0.03 * ground.footprint * clip.shrink / ground.shrink / seconds, middle.norm(dim=0)
    known = ground.water & (trust[:, 0].median(0).values > _LEAST_CONFIDENCE)
    known &= scatter.norm(dim=0) < 0.6 * speed + 3 * finest
    if period:  # what is left of the waves moves with their groups, at half their speed or more
        known &= speed < 0.25 * (phase_speed or GRAVITY * period / (2 * math.pi))
    deviation = (1.6 * scatter.square() / len(speeds) + finest**2 + (0.02 * speed) ** 2).sqrt()
    enough = known.float().sum() > 0.02 * ground.water.sum()
    return torch.cat([middle, deviation]).where(known, torch.nan) if enough else None
