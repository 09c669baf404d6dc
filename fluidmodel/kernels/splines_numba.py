"""`spline_jet` on the CPU."""

from typing import Any

import numpy as np
from numba import njit, prange
from torch import Tensor

from fluidmodel.kernels.strips import LANES, load, store
from fluidmodel.kernels.threads import shares_of


@njit(forceinline=True)
def _cubic(a: Any, b: Any, c: Any, d: Any, t: Any) -> Any:
    """The spline of four coefficients, and its two derivatives."""
    slope, bend, twist = (c - a) * 0.5, a + c - b * 2, d - a + (b - c) * 3
    value = b + bend * (1 / 6) + t * (slope + t * (bend * 0.5 + t * twist * (1 / 6)))
    return value, slope + t * (bend + t * twist * 0.5), bend + t * twist


@njit(forceinline=True)
def _row(cells: Any, row: int, t: Any) -> Any:
    start = 4 * row * LANES
    return _cubic(
        load(cells, start),
        load(cells, start + LANES),
        load(cells, start + 2 * LANES),
        load(cells, start + 3 * LANES),
        t,
    )


@njit(nogil=True, cache=True, error_model="numpy")
def _rows(coefficients: Any, points: Any, first: int, stop: int, result: Any) -> None:
    """Each pixel's 4 × 4 coefficients are fetched one by one, and then a strip of pixels is computed at once."""
    height, width, length = coefficients.shape[2] - 3, coefficients.shape[3] - 3, points.shape[3]
    cells, values = np.zeros((18, LANES), np.float32), np.empty((6, LANES), np.float32)
    for line in range(first, stop):
        item, y = divmod(line, points.shape[2])
        source, columns, rows = coefficients[item].ravel(), points[item, 0, y], points[item, 1, y]
        for start in range(0, length, LANES):
            count = min(LANES, length - start)
            for lane in range(np.uint64(count)):
                x = np.uint64(start) + lane
                across, down = columns[x], rows[x]
                across = min(across, np.float32(width - 1)) if across > 0 else np.float32(0)  # NaN too stays inside
                down = min(down, np.float32(height - 1)) if down > 0 else np.float32(0)
                column, row = np.int32(across), np.int32(down)
                cells[16, lane], cells[17, lane] = across - np.float32(column), down - np.float32(row)
                for down_step in range(4):
                    corner = (row + down_step) * (width + 3) + column
                    for step in range(4):
                        cells[4 * down_step + step, lane] = source[np.uint64(corner + step)]
            s, t = load(cells, 16 * LANES), load(cells, 17 * LANES)
            a, b, c, d = _row(cells, 0, s), _row(cells, 1, s), _row(cells, 2, s), _row(cells, 3, s)
            f, fy, fyy = _cubic(a[0], b[0], c[0], d[0], t)
            fx, fxy, _ = _cubic(a[1], b[1], c[1], d[1], t)
            for channel, strip in enumerate((f, fx, fy, _cubic(a[2], b[2], c[2], d[2], t)[0], fxy, fyy)):
                target = result[item, channel, y]
                if count == LANES:
                    store(target, start, strip)
                else:
                    store(values, 0, strip)
                    for place in range(count):
                        target[start + place] = values[0, place]


@njit(parallel=True, nogil=True, cache=True)
def _together(coefficients: Any, points: Any, bounds: Any, result: Any) -> None:
    for share in prange(len(bounds) - 1):
        _rows(coefficients, points, bounds[share], bounds[share + 1], result)


def jet(coefficients: Tensor, points: Tensor) -> Tensor:
    count, _, height, width = points.shape
    result, bounds = points.new_empty(count, 6, height, width), shares_of(count * height, 1 + 4096 // width)
    arrays = coefficients.contiguous().numpy(), points.contiguous().numpy()
    if len(bounds) == 2:
        _rows(*arrays, bounds[0], bounds[1], result.numpy())
    else:
        _together(*arrays, bounds, result.numpy())
    return result
