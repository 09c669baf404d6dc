"""Small matrices, packed to multiply strips."""

from typing import Any

import numpy as np
from numba import njit
from torch import Tensor
from torch.nn.functional import pad

from fluidmodel.kernels.strips import filled, load, multiply_add

ROWS = 6  # of a matrix at a time

Packed = tuple[np.ndarray, np.ndarray]


def pack(matrix: Tensor) -> Packed:
    """(M, N) as (M/6, N, 6), and the span of the columns in which each six rows are not all zero."""
    bands = pad(matrix, (0, 0, 0, -len(matrix) % ROWS)).unflatten(0, (-1, ROWS)).mT.contiguous().numpy()
    used = bands.any(2)
    spans = np.stack([used.argmax(1), used.shape[1] - used[:, ::-1].argmax(1)], 1)
    return bands, (spans * used.any(1, keepdims=True)).astype(np.uint64)


@njit(forceinline=True)
def product(matrix: Any, band: int, source: Any, start: int, offsets: Any) -> Any:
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
