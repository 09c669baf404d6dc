"""A Numba type for a strip of consecutive float32 values that lives in the CPU's vector registers.

Left to itself, the compiler reloads its sums from memory and reaches a fifth of the CPU's arithmetic rate. With
explicit vectors the sums of a small matrix product stay in registers. LLVM maps them to the CPU's own instructions.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

# Six strips of sums and one of inputs must fit in the registers: 32 of 16 floats with AVX-512, else 16 of 8 or 32 of 4.
LANES = 64 if binding.get_host_cpu_features().get("avx512f") else 16

_intrinsic: Any = intrinsic  # its annotations keep the typing argument, which callers do not pass
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


class _Strip(types.Type):
    pass


STRIP = _Strip("Strip")
register_model(_Strip)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _instruction(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a Numba function of `emit(builder, *values)`, in which a number stands for a strip of copies."""

    def wrap(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = []
            for kind, value in zip(signature.args[0], cgutils.unpack_tuple(builder, packed[0]), strict=True):
                if kind != STRIP:
                    first = builder.insert_element(
                        _FLOATS(None), context.cast(builder, value, kind, types.float32), ir.IntType(32)(0)
                    )
                    value = builder.shuffle_vector(first, first, _INTEGERS(None))
                values.append(value)
            return emit(builder, *values)

        return intrinsic(lambda typing, *kinds: (result(types.StarArgTuple.from_types(kinds)), generate))

    return wrap


def _call(builder: Any, name: str, result: Any, *values: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32"), values, **flags
    )


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), _FLOATS.as_pointer())


@_intrinsic
def load(typing: Any, array: Any, start: Any) -> Any:
    """The strip at flat position `start` of a contiguous float32 array. Bounds are not checked."""
    return STRIP(array, types.intp), lambda context, builder, *call: builder.load(
        _address(context, builder, *call), align=4
    )


@_intrinsic
def store(typing: Any, array: Any, start: Any, strip: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.void(array, types.intp, STRIP), generate


@_instruction(STRIP)
def filled(builder: Any, value: Any) -> Any:
    return value


@_instruction(STRIP)
def multiply_add(builder: Any, first: Any, second: Any, third: Any) -> Any:
    return _call(builder, "fmuladd", _FLOATS, first, second, third)


@_instruction(types.float32)
def total(builder: Any, strip: Any) -> Any:
    return _call(builder, "vector.reduce.fadd", ir.FloatType(), ir.FloatType()(0), strip, fastmath=("reassoc",))


@_instruction(STRIP)
def square_root(builder: Any, strip: Any) -> Any:
    return _call(builder, "sqrt", _FLOATS, strip)


@_instruction(STRIP)
def if_at_most(builder: Any, value: Any, bound: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<=", value, bound), then, otherwise)


def _define(operation: Any, name: str) -> None:
    apply = _instruction(STRIP)(lambda builder, first, second: getattr(builder, name)(first, second))

    @overload(operation)
    def choose(first: Any, second: Any) -> Any:
        def run(first: Any, second: Any) -> Any:
            return apply(first, second)

        return run if STRIP in (first, second) else None


for _pair in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul"), (operator.truediv, "fdiv")):
    _define(*_pair)


@_instruction(types.UniTuple(STRIP, 2))
def _split(builder: Any, strip: Any) -> Any:
    """m and e with strip = m·2ᵉ and √½ ≤ m < √2."""
    bits, shift = builder.bitcast(strip, _INTEGERS), _INTEGERS([23] * LANES)
    exponent = builder.ashr(builder.sub(bits, _INTEGERS([0x3F3504F3] * LANES)), shift)  # the bits of √½
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), _FLOATS)
    return cgutils.pack_array(builder, [mantissa, builder.sitofp(exponent, _FLOATS)])


@njit(forceinline=True)
def scratch(strips: int) -> Any:
    """Room for some strips that starts on a cache line. A load or a store across two lines takes twice as long."""
    values = np.empty(strips * LANES + 16, np.float32)
    return values[-(values.ctypes.data // 4) % 16 :][: strips * LANES]


@njit(forceinline=True)
def log(strip: Any) -> Any:
    """For positive values, from log m = 2·artanh((m − 1) / (m + 1)). LLVM's own would go lane by lane."""
    mantissa, exponent = _split(strip)
    ratio = (mantissa - 1) / (mantissa + 1)
    square = ratio * ratio
    series = multiply_add(multiply_add(multiply_add(square, 2 / 7, 2 / 5), square, 2 / 3), square, 2)
    return multiply_add(ratio, series, multiply_add(strip, 0, exponent * math.log(2)))  # 0·x keeps NaN a NaN
