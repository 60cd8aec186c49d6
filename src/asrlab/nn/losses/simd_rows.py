"""Arithmetic on short rows of float32, in SIMD instructions, for functions that numba compiles.

LLVM vectorises a loop over a few dozen floats badly: checks for aliasing and a scalar remainder
take most of its time, and it may not reorder a sum. Here a row is a whole number of vectors, and
the order of each sum is the same on every CPU.

A row is `width` floats of a flat, contiguous array, from the index `start`. Nothing is checked.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from asrlab.core.compiled import inlined

Floats = NDArray[np.float32]

LANES = 16  # floats in a vector, and in a cache line. A row's `width` must be a multiple
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_FLOAT_BYTES = 4


def aligned_floats(rows: int, size: int) -> Floats:
    """Return uninitialised floats (rows, size) that start at a cache line, which loads faster."""
    floats = np.empty(rows * size + LANES, np.float32)
    skipped = -floats.ctypes.data // _FLOAT_BYTES % LANES
    return floats[skipped : skipped + rows * size].reshape(rows, size)


@inlined
def add_row(
    target: Floats,
    target_start: int,
    source: Floats,
    source_start: int,
    weight: np.float32,
    width: int,
) -> None:
    """Add `weight` times a row of `source` to a row of `target`."""
    _merge_sum(target, target_start, source, source_start, np.float32(weight), width)


@inlined
def max_row(
    target: Floats,
    target_start: int,
    source: Floats,
    source_start: int,
    weight: np.float32,
    width: int,
) -> None:
    """Raise a row of `target` to `weight` times a row of `source`, wherever that is larger."""
    _merge_max(target, target_start, source, source_start, np.float32(weight), width)


@inlined
def dot_rows(left: Floats, left_start: int, right: Floats, right_start: int, width: int) -> Any:
    """Return the dot product of two rows, as a float32."""
    return _dot(left, left_start, right, right_start, width)


def _vector_pointers(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Return pointers to the vectors of the two rows that the first four arguments name."""
    pointers = []
    for place in (0, 2):
        array = context.make_array(signature.args[place])(context, builder, args[place])
        first = builder.gep(array.data, [args[place + 1]])
        pointers.append(builder.bitcast(first, _VECTOR.as_pointer()))
    return pointers


def _load(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.load(builder.gep(pointer, [index]), align=_FLOAT_BYTES)


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    """Return the vector whose lanes are those of `vector` that `lanes` lists."""
    mask = ir.Constant(ir.VectorType(ir.IntType(32), LANES), lanes)
    return builder.shuffle_vector(vector, vector, mask)


def _merging(takes_max: bool) -> Any:
    """Return an intrinsic with the arguments of `add_row`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target, source = _vector_pointers(context, builder, signature, args)
        weight, width = args[4:]
        weights = builder.insert_element(_VECTOR(None), weight, ir.IntType(32)(0))
        weights = _shuffle(builder, weights, [0] * LANES)
        with cgutils.for_range(builder, builder.udiv(width, width.type(LANES))) as loop:
            old = _load(builder, target, loop.index)
            weighted = builder.fmul(weights, _load(builder, source, loop.index))
            if takes_max:
                new = builder.select(builder.fcmp_ordered(">", weighted, old), weighted, old)
            else:
                new = builder.fadd(weighted, old)
            builder.store(new, builder.gep(target, [loop.index]), align=_FLOAT_BYTES)
        return context.get_dummy_value()

    def merge(_: Any, target: Any, start: Any, source: Any, at: Any, weight: Any, size: Any) -> Any:
        signature = types.void(target, types.intp, source, types.intp, weight, types.intp)
        return signature, generate

    return intrinsic(merge)


def _generate_dot(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Sum the products lane by lane, and then fold the lanes in halves."""
    left, right = _vector_pointers(context, builder, signature, args)
    width = args[4]
    sums = cgutils.alloca_once_value(builder, _VECTOR(None))  # None is a vector of zeros
    with cgutils.for_range(builder, builder.udiv(width, width.type(LANES))) as loop:
        factors = [_load(builder, row, loop.index) for row in (left, right)]
        builder.store(builder.fadd(builder.load(sums), builder.fmul(*factors)), sums)
    total = builder.load(sums)
    half = LANES // 2
    while half:
        upper_half = _shuffle(builder, total, [(lane + half) % LANES for lane in range(LANES)])
        total = builder.fadd(total, upper_half)
        half //= 2
    return builder.extract_element(total, ir.IntType(32)(0))


def _type_dot(_: Any, left: Any, left_start: Any, right: Any, right_start: Any, width: Any) -> Any:
    return types.float32(left, types.intp, right, types.intp, types.intp), _generate_dot


_merge_sum = _merging(takes_max=False)
_merge_max = _merging(takes_max=True)
_dot = intrinsic(_type_dot)
