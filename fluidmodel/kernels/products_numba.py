"""`byte_product` on a CPU without 8-bit dot units. Its 16-bit ones still do twice the products of its float units."""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import njit, prange, types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from fluidmodel.kernels.threads import shares_of

_TERMS, _ROWS = 2048, 48  # of `second` at a time, which then stay in the second cache
_WIDTH = _TERMS + 32  # or the rows would compete for the same lines of the first
_DOWN, _ACROSS, _LANES = 5, 2, 16  # a tile's sums and inputs must fit in 16 registers
_intrinsic: Any = intrinsic


@_intrinsic
def _tile(typing: Any, left: Any, right: Any, terms: Any) -> Any:
    """The products of the first rows of two int16 arrays of one width, over `terms` rounded up to the lanes.

    LLVM makes one instruction of a product whose neighbouring lanes are added, but does not get there from a loop.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = ir.IntType(32)
        narrow, wide, sums = ir.VectorType(ir.IntType(16), _LANES), ir.VectorType(word, _LANES), ir.VectorType(word, 8)
        arrays = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip((left, right), values, strict=False)
        ]
        totals = [cgutils.alloca_once_value(builder, sums(None)) for _ in range(_DOWN * _ACROSS)]
        index = values[2].type
        with cgutils.for_range_slice(builder, index(0), values[2], index(_LANES)) as (start, _):

            def row(array: Any, number: int) -> Any:
                place = builder.gep(array.data, [builder.add(start, index(number * _WIDTH))])
                return builder.sext(builder.load(builder.bitcast(place, narrow.as_pointer()), align=2), wide)

            columns = [row(arrays[1], number) for number in range(_ACROSS)]
            pairs = ((one, other) for one in (row(arrays[0], number) for number in range(_DOWN)) for other in columns)
            for total, pair in zip(totals, pairs, strict=True):
                both = builder.mul(*pair)
                halves = (builder.shuffle_vector(both, both, sums(list(range(at, _LANES, 2)))) for at in (0, 1))
                builder.store(builder.add(builder.load(total), builder.add(*halves)), total)
        kind = ir.FunctionType(word, [sums])
        added = cgutils.get_or_insert_function(builder.module, kind, "llvm.vector.reduce.add.v8i32")
        return cgutils.pack_array(builder, [builder.call(added, [builder.load(total)]) for total in totals])

    return types.UniTuple(types.int32, _DOWN * _ACROSS)(left, right, types.intp), generate


@njit(forceinline=True)
def _widen(rows: Any, top: int, start: int, terms: int, wide: Any) -> int:
    count = min(len(wide), len(rows) - top)
    for row in range(count):
        source, target = rows[top + row, start:], wide[row]
        for k in range(np.uint64(terms)):
            target[k] = source[k]
        for k in range(terms, terms + -terms % _LANES):
            target[k] = 0
    return count


@njit(parallel=True, nogil=True, cache=True)
def _multiply(first: Any, second: Any, bounds: Any, results: Any) -> None:
    """Each thread takes a run of the terms."""
    for share in prange(len(results)):
        left, right = np.zeros((len(results[share]), _WIDTH), np.int16), np.zeros((_ROWS, _WIDTH), np.int16)
        for start in range(bounds[share], bounds[share + 1], _TERMS):
            terms = min(_TERMS, bounds[share + 1] - start)
            _widen(first, 0, start, terms, left)
            for top in range(0, len(second), _ROWS):
                count = _widen(second, top, start, terms, right)
                for i in range(0, len(first), _DOWN):
                    for j in range(0, count, _ACROSS):
                        for place, value in enumerate(_tile(left[i:], right[j:], terms)):
                            results[share, i + place // _ACROSS, top + j + place % _ACROSS] += value


def product(first: Tensor, second: Tensor) -> Tensor:
    bounds = shares_of(first.shape[1], _TERMS)
    size = len(first) + -len(first) % _DOWN, len(second) + -len(second) % _ACROSS
    results = torch.zeros(len(bounds) - 1, *size, dtype=torch.int32)
    _multiply(first.contiguous().numpy(), second.contiguous().numpy(), bounds, results.numpy())
    return results.sum(0, dtype=torch.int32)[: len(first), : len(second)]
