"""`weighted_median` on the CPU. Halving the range needs no sorting, so a whole strip of pixels goes at once."""

from typing import Any

from numba import njit, prange
from torch import Tensor
from torch.nn.functional import pad

from fluidmodel.kernels.strips import LANES, filled, if_at_most, load, multiply_add, scratch, store
from fluidmodel.kernels.threads import shares_of


@njit(nogil=True, cache=True, error_model="numpy")
def _strips(planes: Any, taps: Any, halvings: int, first: int, stop: int, result: Any) -> None:
    size = planes.shape[1]
    weights, values = scratch(len(taps)), scratch(len(taps))
    for at in range(first, stop, LANES):
        half = filled(0)
        for index, tap in enumerate(taps):
            unlike = filled(1)
            for plane in range(3, len(planes)):
                difference = load(planes, plane * size + at + tap) - load(planes, plane * size + at)
                unlike = multiply_add(difference, difference, unlike)
            weight = load(planes, 2 * size + at + tap) / (unlike * unlike)
            store(weights, index * LANES, weight)
            half = multiply_add(weight, 0.5, half)
        for plane in range(2):
            low = high = load(planes, plane * size + at + taps[0])
            for index, tap in enumerate(taps):
                value = load(planes, plane * size + at + tap)
                store(values, index * LANES, value)
                low, high = if_at_most(value, low, value, low), if_at_most(high, value, value, high)
            for _ in range(halvings - 1):
                middle, below = (low + high) * 0.5, filled(0)
                for place in range(0, len(taps) * LANES, LANES):
                    below = if_at_most(load(values, place), middle, below + load(weights, place), below)
                low, high = if_at_most(half, below, low, middle), if_at_most(half, below, middle, high)
            store(result, plane * size + at, (low + high) * 0.5)


@njit(parallel=True, nogil=True, cache=True)
def _together(planes: Any, taps: Any, halvings: int, bounds: Any, result: Any) -> None:
    for share in prange(len(bounds) - 1):
        _strips(planes, taps, halvings, bounds[share], bounds[share + 1], result)


def median(planes: Tensor, offsets: Tensor, reach: int, halvings: int) -> Tensor:
    """The items are taken as one long row, in which a neighbour is a fixed offset."""
    count, _, height, width = planes.shape
    rows, border = pad(planes.transpose(0, 1).flatten(1), (0, LANES)), reach * (width + 1)
    result, taps = rows.new_empty(2, rows.shape[1]), offsets[:, 0] * width + offsets[:, 1]
    bounds = border + shares_of(-(-(count * height * width - 2 * border) // LANES), 2048 // LANES) * LANES
    if len(bounds) == 2:
        _strips(rows.numpy(), taps.numpy(), halvings, bounds[0], bounds[1], result.numpy())
    else:
        _together(rows.numpy(), taps.numpy(), halvings, bounds, result.numpy())
    return (
        result[:, :-LANES].view(2, count, height, width)[..., reach:-reach, reach:-reach].transpose(0, 1).contiguous()
    )
