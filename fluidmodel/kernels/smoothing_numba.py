"""`Smoothness.step` on the CPU.

A plane is one long row, in which a filter's tap is a fixed offset. Each thread owns a run of pixels. It filters every
patch that reaches into that run, and adds the results in a buffer of its own.
"""

from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from fluidmodel.kernels.packed import ROWS, pack, product
from fluidmodel.kernels.strips import LANES, filled, load, multiply_add, scratch, square_root, store, total
from fluidmodel.kernels.threads import shares_of

# The planes of the work array. Vectors take two, and symmetric blocks three. The groups' precisions come last.
_DIRECTION, _STEP, _RESIDUAL, _BLOCKS, _INVERSE, _INSIDE, _PRECISIONS = 0, 2, 4, 6, 9, 12, 13
_WEIGH, _INVERT, _START, _MULTIPLY, _ADVANCE, _TURN = range(6)


@njit(forceinline=True)
def _times(work: Any, plane: int, at: int, u: Any, v: Any) -> Any:
    """A symmetric block times a vector."""
    size = work.shape[1]
    mixed = load(work, (plane + 1) * size + at)
    return multiply_add(load(work, plane * size + at), u, mixed * v), multiply_add(
        load(work, (plane + 2) * size + at), v, mixed * u
    )


@njit(forceinline=True)
def _pair(work: Any, plane: int, at: int) -> Any:
    return load(work, plane * work.shape[1] + at), load(work, (plane + 1) * work.shape[1] + at)


@njit(forceinline=True)
def _put(work: Any, plane: int, at: int, u: Any, v: Any) -> None:
    store(work, plane * work.shape[1] + at, u)
    store(work, (plane + 1) * work.shape[1] + at, v)


@njit(nogil=True, cache=True, error_model="numpy")
def _weigh(term: Any, work: Any, first: int, stop: int) -> None:
    """The precisions of the patches, from the flow, which starts in the direction's planes."""
    filters, (groups, alphas, power, taps) = term[:2], term[6:10]
    size, pooled = work.shape[1], scratch(len(alphas))
    for at in range(first, stop, LANES):
        pooled[:] = 2
        for band in range(len(filters[1])):
            sums = product(filters, band, work, at, taps)
            for row in range(ROWS):
                place = groups[ROWS * band + row] * LANES
                store(pooled, place, multiply_add(sums[row], sums[row], load(pooled, place)))
        for group in range(len(alphas)):
            share = 2 / load(pooled, group * LANES)
            share = share if power == 1 else square_root(share) if power else filled(1)
            store(work, (_PRECISIONS + group) * size + at, share * alphas[group] * load(work, _INSIDE * size + at))


@njit(nogil=True, cache=True, error_model="numpy")
def _spread(term: Any, work: Any, first: int, stop: int, diagonal: bool, image: Any) -> None:
    """FᵀPF times the direction, or its diagonal. Pixel `first` lands one reach into `image`."""
    filters, back, groups, (taps, places, reach) = term[:2], term[4:6] if diagonal else term[2:4], term[6], term[9:12]
    size, weighted = work.shape[1], scratch(len(groups))
    rows = np.arange(len(groups)) * LANES
    image[:] = 0
    for at in range(max(0, first - reach), stop, LANES):
        for band in range(len(filters[1])):
            sums = product(filters, band, work, at, taps)
            for row in range(ROWS):
                precision = load(work, (_PRECISIONS + groups[ROWS * band + row]) * size + at)
                store(weighted, rows[ROWS * band + row], precision if diagonal else precision * sums[row])
        for band in range(len(back[1])):
            sums = product(back, band, weighted, 0, rows)
            for row in range(min(ROWS, len(taps) - ROWS * band)):
                place = at - first + reach + places[ROWS * band + row]
                store(image, place, load(image, place) + sums[row])


@njit(nogil=True, cache=True, error_model="numpy")
def _phase(phase: int, term: Any, work: Any, first: int, stop: int, image: Any, factor: float) -> float:
    """One thread's part of what conjugate gradients do between two sums."""
    if phase == _WEIGH:
        _weigh(term, work, first, stop)
        return 0.0
    if phase <= _MULTIPLY:
        _spread(term, work, first, stop, phase == _INVERT, image)
    size, product_sum = work.shape[1], filled(0)
    for at in range(first, stop, LANES):
        own = at - first + term[11]
        if phase == _INVERT:
            (u, v), (uu, uv) = _pair(image, 0, own), _pair(work, _BLOCKS, at)
            uu, vv = uu + u, load(work, (_BLOCKS + 2) * size + at) + v
            scale = 1 / (uu * vv - uv * uv)
            _put(work, _INVERSE, at, vv * scale, 0 - uv * scale)
            store(work, (_INVERSE + 2) * size + at, uu * scale)
        elif phase == _MULTIPLY:
            (u, v), (pull_u, pull_v) = _pair(work, _DIRECTION, at), _pair(image, 0, own)
            data_u, data_v = _times(work, _BLOCKS, at, u, v)
            _put(image, 0, own, pull_u + data_u, pull_v + data_v)
            product_sum = product_sum + u * (pull_u + data_u) + v * (pull_v + data_v)
        elif phase == _TURN:
            (u, v), (old_u, old_v) = _pair(work, _RESIDUAL, at), _pair(work, _DIRECTION, at)
            u, v = _times(work, _INVERSE, at, u, v)
            _put(work, _DIRECTION, at, u + old_u * factor, v + old_v * factor)
        else:
            if phase == _ADVANCE:
                (u, v), (along_u, along_v) = _pair(work, _STEP, at), _pair(work, _DIRECTION, at)
                _put(work, _STEP, at, u + along_u * factor, v + along_v * factor)
            (u, v), (change_u, change_v) = _pair(work, _RESIDUAL, at), _pair(image, 0, own)
            u, v = u - change_u * factor, v - change_v * factor
            _put(work, _RESIDUAL, at, u, v)
            scaled_u, scaled_v = _times(work, _INVERSE, at, u, v)
            product_sum = product_sum + u * scaled_u + v * scaled_v
    return total(product_sum)


@njit(parallel=True, nogil=True, cache=True)
def _together(phase: int, term: Any, work: Any, bounds: Any, images: Any, factor: float) -> float:
    sums = np.empty(len(images))
    for share in prange(len(images)):
        sums[share] = _phase(phase, term, work, bounds[share], bounds[share + 1], images[share], factor)
    result = 0.0
    for part in sums:
        result += part
    return result


@njit(nogil=True, cache=True, error_model="numpy")
def _solve(term: Any, work: Any, bounds: Any, images: Any, iterations: int, tolerance: float) -> None:
    def run(constant: int, factor: float) -> float:
        phase: Any = np.int64(constant)  # or Numba would compile the loops again for each constant
        if len(images) == 1:
            return _phase(phase, term, work, bounds[0], bounds[1], images[0], factor)
        return _together(phase, term, work, bounds, images, factor)

    run(_WEIGH, 0.0)
    run(_INVERT, 0.0)
    size = run(_START, 1.0)
    goal, turn = size * tolerance**2, 0.0
    for _ in range(iterations):
        if not size > goal:
            break
        run(_TURN, turn)
        previous, size = size, run(_ADVANCE, size / run(_MULTIPLY, 0.0))
        turn = size / previous


class NumbaKernel:
    def __init__(self, filters: Tensor, alphas: Tensor, power: float, tolerance: float) -> None:
        matrix, self.side, self.tolerance = filters.mT.flatten(1), filters.shape[-1], tolerance
        padded = np.arange(len(matrix) + -len(matrix) % ROWS)
        groups = np.minimum(padded * len(alphas) // len(matrix), len(alphas) - 1)
        self.term = *pack(matrix), *pack(matrix.mT), *pack(matrix.mT.square()), groups
        self.alphas, self.power = alphas.numpy(), float(power)
        self.taps = np.indices((2, self.side, self.side)).reshape(3, -1)  # channel, column and row, as in experts_numba

    def __call__(self, flow: Tensor, blocks: Tensor, force: Tensor, iterations: int, share: float) -> Tensor:
        """Set up in NumPy, whose calls take a fifth as long as torch's. On a small picture that is most of the time."""
        height, width = flow.shape[2:]
        pixels, reach = height * width, -(-(self.side - 1) * (width + 1) // LANES) * LANES
        bounds = shares_of(-(-pixels // LANES), 4096 // LANES) * LANES
        size, span = bounds[-1] + reach + LANES, (bounds[1:] - bounds[:-1]).max() + 2 * reach + LANES
        offsets = (np.dot((plane, 1, width), self.taps) for plane in (size, span))
        term = *self.term, self.alphas * np.float32(share), self.power, *offsets, reach
        work = flow.new_empty(_PRECISIONS + len(self.alphas), size).numpy()  # torch's memory starts on a cache line
        images, steps = flow.new_empty(len(bounds) - 1, 2, span).numpy(), torch.empty_like(flow)
        planes = work[:, :pixels].reshape(-1, height, width)
        work[:, pixels:], work[_INSIDE] = 0, 0
        work[_BLOCKS : _BLOCKS + 3 : 2, pixels:] = 1
        planes[_INSIDE, : height - self.side + 1, : width - self.side + 1] = 1
        for start, own, pull, step in zip(flow.numpy(), blocks.numpy(), force.numpy(), steps.numpy(), strict=True):
            planes[_DIRECTION:_STEP], planes[_STEP:_RESIDUAL] = start, 0
            planes[_RESIDUAL:_BLOCKS], planes[_BLOCKS:_INVERSE] = pull, own
            _solve(term, work, bounds, images, iterations, self.tolerance)
            step[:] = planes[_STEP:_RESIDUAL]
        return steps
