"""`Experts.energy_and_gradient` on the CPU.

The pixels are taken as one long row, in which a filter's tap is a fixed offset. Each strip of patches goes through four
small matrix products while it is in the first cache: filters, pooling, and back through the transpose of each.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor
from torch.nn.functional import pad

from fluidmodel.kernels.packed import ROWS, pack, product
from fluidmodel.kernels.strips import LANES, filled, load, log, multiply_add, store, total
from fluidmodel.kernels.threads import shares_of


@njit(forceinline=True)
def _strip(experts: Any, item: int, x: Any, start: int, taps: Any, inside: Any, scratch: Any, gradient: Any) -> float:
    """Add the gradient of the patches whose first pixels are the strip at `start`, and return their energy."""
    filters, pooling, pooling_back, filters_back = experts[:2], experts[2:4], experts[4:6], experts[6:8]
    terms = experts[8][min(item, len(experts[8]) - 1)]
    responses, work, precisions, rows = scratch
    for band in range(len(filters[1])):
        sums = product(filters, band, x, start, taps)
        for row in range(ROWS):
            store(responses, rows[ROWS * band + row], sums[row])
            store(work, rows[ROWS * band + row], sums[row] * sums[row])
    energy = filled(0)
    for band in range(len(pooling[1])):
        sums = product(pooling, band, work, 0, rows)
        for row in range(ROWS):
            store(precisions, rows[ROWS * band + row], sums[row] * inside)
    for group in range(len(terms)):
        pooled, precision = load(precisions, rows[group]), filled(0)
        for term in range(terms.shape[1]):
            alpha, scale = terms[group, term, 0], terms[group, term, 1]
            rate = multiply_add(pooled, scale / 2, 1)
            energy, precision = multiply_add(log(rate), alpha, energy), precision + alpha * scale / rate
        store(precisions, rows[group], precision * inside)
    for band in range(len(pooling_back[1])):
        sums = product(pooling_back, band, precisions, 0, rows)
        for row in range(ROWS):
            store(work, rows[ROWS * band + row], sums[row] * load(responses, rows[ROWS * band + row]))
    for band in range(len(filters_back[1])):
        sums = product(filters_back, band, work, 0, rows)
        for row in range(min(ROWS, len(taps) - ROWS * band)):
            place = start + taps[ROWS * band + row]
            store(gradient, place, load(gradient, place) + sums[row])
    return total(energy)


@njit(nogil=True, cache=True, error_model="numpy")
def _run(experts: Any, layout: Any, x: Any, first: int, stop: int, energies: Any, gradient: Any) -> None:
    """Strips `first` to `stop`, counted through each frame of each item. Their gradient starts at `gradient[0]`."""
    taps, inside, starts = layout
    height = max(len(experts[1]), len(experts[3])) * ROWS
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
        self.experts = *pack(matrix), *pack(pooling), *pack(pooling.mT), *pack(matrix.mT), terms

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        taps, _, starts = layout = _layout(x.shape[1:], self.size)
        values = x.shape[1:].numel()
        padded = pad(x.reshape(len(x), values), (0, LANES))  # a strip may overhang, but never into the next item
        strips = len(x) * len(starts)
        bounds = shares_of(strips, 16)
        threads = len(bounds) - 1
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
