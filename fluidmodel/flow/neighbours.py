"""The data term in space and time: each pair's motion tensor is pooled with those of the pairs around it."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from fluidmodel.core.pyramids import resized, smoothed
from fluidmodel.flow.boundaries import mean_misfit, median_filtered
from fluidmodel.flow.data_term import moved
from fluidmodel.flow.settings import Settings
from fluidmodel.flow.solver import stepped
from fluidmodel.flow.spatial_term import spatial_term
from fluidmodel.priors.field import FieldOfExperts

_WIDE, _NARROW = 36, 6  # pixels over which two flows may differ freely, and over which the rest is judged
_STEPS = 8


class Solved(NamedTuple):
    """One pair on its own. Each is (1, C, H, W)."""

    first: Tensor
    second: Tensor
    flow: Tensor
    tensor: Tensor  # about that flow
    guide: Tensor


def _local_mean(values: Tensor, reach: int) -> Tensor:
    return resized(smoothed(resized(values, [-(-side // reach) for side in values.shape[2:]]), 1), values.shape[2:])


def _pooled(run: Sequence[Solved], middle: int, settings: Settings) -> Tensor:
    """A neighbour speaks only of the flow's detail, so that a shaking camera or a passing swell does no harm.

    It counts less with its distance in time, and hardly at all where even the detail is another.
    """
    own = run[middle]
    tensor = own.tensor.clone()
    for index, other in enumerate(run):
        if index != middle:
            step = own.flow - other.flow
            step -= _local_mean(step, _WIDE)
            change = _local_mean(step.square().sum(1, keepdim=True), _NARROW)
            nearness = math.exp(-(((index - middle) / settings.neighbours) ** 2))
            weight = (1 + change / settings.steadiness**2) ** -2 * nearness
            tensor.addcmul_(weight, moved(other.tensor, step))
    return tensor


def _refined(run: Sequence[Solved], middle: int, prior: FieldOfExperts | None, settings: Settings) -> Solved:
    own = run[middle]
    if len(run) == 1 or not own.guide.any():
        return own
    flow, tensor, term = own.flow, _pooled(run, middle, settings), spatial_term(settings, prior, own.flow.device)
    for _ in range(_STEPS):  # the flow changes too little to need warping again
        flow = stepped(flow, moved(tensor, flow - own.flow), term, settings, settings.iterations)[0]
    if settings.median:
        flow = median_filtered(flow, own.guide, mean_misfit(own.tensor[:, 5:]), settings.median)
    return own._replace(flow=flow)


def with_neighbours(pairs: Iterable[Solved], prior: FieldOfExperts | None, settings: Settings) -> Iterator[Solved]:
    """Holds 2·neighbours + 1 pairs at a time."""
    reach, waiting = settings.neighbours, 0
    run: deque[Solved] = deque(maxlen=2 * reach + 1)
    for pair in pairs:
        run.append(pair)
        if waiting < reach:
            waiting += 1
        else:
            yield _refined(run, len(run) - 1 - reach, prior, settings)
    for left in range(waiting, 0, -1):
        last = list(run)[-left - reach :]
        yield _refined(last, len(last) - left, prior, settings)
