"""`Experts.energy_and_gradient` on the CPU.

The pixels are taken as one long row, in which a filter's tap is a fixed offset. Each strip of patches goes through four
small matrix products while it is in the first cache: filters, pooling, and back through the transpose of each.
"""

from functools import cache, lru_cache
from typing import Any

import numba
import numpy as np
import torch
from numba import njit, prange
from torch import Tensor
from torch.nn.functional import pad

from fluidmodel.kernels.strips import LANES, filled, load, log, multiply_add, store, total

_ROWS = 6  # of a matrix at a time

Packed = tuple[np.ndarray, np.ndarray]


def _pack(matrix: Tensor) -> Packed:
    """(M, N) as (M/6, N, 6), and the span of the columns in which each six rows are not all zero."""
    bands = pad(matrix, (0, 0, 0, -len(matrix) % _ROWS)).unflatten(0, (-1, _ROWS)).mT.contiguous().numpy()
    used = bands.any(2)
    spans = np.stack([used.argmax(1), used.shape[1] - used[:, ::-1].argmax(1)], 1)
    return bands, (spans * used.any(1, keepdims=True)).astype(np.uint64)


@njit(forceinline=True)
def _product(matrix: Any, band: int, source: Any, start: int, offsets: Any) -> Any:
    """Six rows of a packed matrix, times the strips at `start` + `offsets`."""
    bands, spans = matrix
    rows = bands[band]
    a = b = c = d = e = f = filled(0)
    for column in range(spans[band, 0], spans[band, 1]):
        strip = load(source, start + offsets[column])
        a, b = multiply_add(strip, rows[column, 0], a), multiply_add(strip, rows[column, 1], b)
        c, d = multiply_add(strip, rows[column, 2], c), multiply_add(strip, rows[column, 3], d)
        e, f = multiply_add(strip, rows[column, 4], e), multiply_add(strip, rows[column, 5], f)
    return a, b, c, d, e, f


@njit(forceinline=True)
def _strip(experts: Any, item: int, x: Any, start: int, taps: Any, inside: Any, scratch: Any, gradient: Any) -> float:
    """Add the gradient of the patches whose first pixels are the strip at `start`, and return their energy."""
    filters, pooling, pooling_back, filters_back = experts[:2], experts[2:4], experts[4:6], experts[6:8]
    terms = experts[8][min(item, len(experts[8]) - 1)]
    responses, work, precisions, rows = scratch
    for band in range(len(filters[1])):
        sums = _product(filters, band, x, start, taps)
        for row in range(_ROWS):
            store(responses, rows[_ROWS * band + row], sums[row])
            store(work, rows[_ROWS * band + row], sums[row] * sums[row])
    energy = filled(0)
    for band in range(len(pooling[1])):
        sums = _product(pooling, band, work, 0, rows)
        for row in range(_ROWS):
            store(precisions, rows[_ROWS * band + row], sums[row] * inside)
    for group in range(len(terms)):
        pooled, precision = load(precisions, rows[group]), filled(0)
        for term in range(terms.shape[1]):
            alpha, scale = terms[group, term, 0], terms[group, term, 1]
            rate = multiply_add(pooled, scale / 2, 1)
            energy, precision = multiply_add(log(rate), alpha, energy), precision + alpha * scale / rate
        store(precisions, rows[group], precision * inside)
    for band in range(len(pooling_back[1])):
        sums = _product(pooling_back, band, precisions, 0, rows)
        for row in range(_ROWS):
            store(work, rows[_ROWS * band + row], sums[row] * load(responses, rows[_ROWS * band + row]))
    for band in range(len(filters_back[1])):
        sums = _product(filters_back, band, work, 0, rows)
        for row in range(min(_ROWS, len(taps) - _ROWS * band)):
            place = start + taps[_ROWS * band + row]
            store(gradient, place, load(gradient, place) + sums[row])
    return total(energy)


@njit(nogil=True, cache=True, error_model="numpy")
def _run(experts: Any, layout: Any, x: Any, first: int, stop: int, energies: Any, gradient: Any) -> None:
    """Strips `first` to `stop`, counted through each frame of each item. Their gradient starts at `gradient[0]`."""
    taps, inside, starts = layout
    height = max(len(experts[1]), len(experts[3])) * _ROWS
    buffers = np.empty((3, height * LANES), np.float32)
    scratch = buffers[0], buffers[1], buffers[2], np.arange(height) * LANES
    origin = _position(layout, x, first)
    pixels = x.reshape(-1)[origin:]
    for strip in range(first, stop):
        item, start = strip // len(starts), _position(layout, x, strip) - origin
        lanes = load(inside, strip * LANES % len(inside))
        energies[item] += _strip(experts, item, pixels, start, taps, lanes, scratch, gradient)


@njit(forceinline=True)
def _position(layout: Any, x: Any, strip: int) -> int:
    starts = layout[2]
    return strip // len(starts) * x.shape[1] + starts[strip % len(starts)]


@njit(parallel=True, nogil=True, cache=True)
def _run_together(experts: Any, layout: Any, x: Any, bounds: Any, energies: Any, gradients: Any) -> None:
    for share in prange(len(gradients)):
        _run(experts, layout, x, bounds[share], bounds[share + 1], energies[share], gradients[share])


@cache
def _most_threads() -> int:
    """Numba shares torch's OpenMP threads, and sets their number when it starts."""
    before, most = torch.get_num_threads(), numba.get_num_threads()
    torch.set_num_threads(before)
    return most


@lru_cache(16)
def _layout(shape: torch.Size, size: torch.Size) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For an item and a filter, both (C, T, H, W): the taps' offsets, 1 where a patch fits, and the strips' starts."""
    (_, frames, height, width), (_, length, rows, columns) = shape, size
    # Rows vary fastest: taps that follow each other along a row would each wait for the last one's store.
    channel, frame, column, row = np.indices((size[0], length, columns, rows)).reshape(4, -1)
    taps = ((channel * frames + frame) * height + row) * width + column
    patches = (height - rows + 1) * width - columns + 1
    places = np.arange(patches + -patches % LANES)
    inside = (places % width <= width - columns) & (places < patches)
    starts = np.arange(frames - length + 1)[:, None] * height * width + places[::LANES]
    return taps, inside.astype(np.float32), starts.ravel()


class NumbaKernel:
    def __init__(self, filters: Tensor, pooling: Tensor, alphas: Tensor, scales: Tensor) -> None:
        matrix, self.size = filters.mT.flatten(1), filters.shape[1:]
        terms = torch.stack(torch.broadcast_tensors(alphas, scales), 3).numpy()
        # One flat tuple, since a parallel loop takes no nested ones.
        self.experts = *_pack(matrix), *_pack(pooling), *_pack(pooling.mT), *_pack(matrix.mT), terms

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        taps, _, starts = layout = _layout(x.shape[1:], self.size)
        values = x.shape[1:].numel()
        padded = pad(x.reshape(len(x), values), (0, LANES))  # a strip may overhang, but never into the next item
        strips = len(x) * len(starts)
        threads = min(torch.get_num_threads(), _most_threads(), 1 + strips // 16)
        bounds = np.arange(threads + 1) * strips // threads
        energies, gradient = np.zeros((threads, len(x))), torch.zeros_like(padded)
        if threads == 1:
            _run(self.experts, layout, padded.numpy(), 0, strips, energies[0], gradient.numpy().ravel())
        else:
            # Each thread adds to pixels that the next one adds to as well, so each has a buffer of its own.
            first, last = (
                edge // len(starts) * padded.shape[1] + starts[edge % len(starts)]
                for edge in (bounds[:-1], bounds[1:] - 1)
            )
            lengths = last - first + taps.max() + LANES
            shares = torch.zeros(threads, lengths.max())
            _run_together(self.experts, layout, padded.numpy(), bounds, energies, shares.numpy())
            for share, start, length in zip(shares, first, lengths, strict=True):
                gradient.view(-1)[start : start + length] += share[:length]
        return torch.from_numpy(energies.sum(0)), gradient[:, :values].view(x.shape)
