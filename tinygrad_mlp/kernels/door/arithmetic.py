"""Work on one element at a time: arithmetic, casts and copies."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from ..extension import native
from ..storage import Array, note_write, owner
from . import integers
from .recording import Operand, Shape, constant, host, recorder, straight_to

_FLOATS = np.dtype(np.float32), np.dtype(np.float64)


@straight_to(native.apply_op)
def elementwise(op: str, *operands: Operand, dtype: DTypeLike | None = None) -> Array:
    """Apply `op` to arrays and Python numbers, with NumPy's broadcasting.

    One operand: copy, neg, abs, sign, floor, sqrt, exp, expm1, log, log1p, sin, cos, tan, tanh,
    erf, sigmoid, relu, softplus, normal_cdf. Two: add, sub, mul, div, pow, maximum, minimum, chain,
    and lt, le, gt, ge, eq, ne, and, or, which give booleans. Three: where.

    The result has the widest float dtype among the arrays, or `dtype` (a float) if given; numbers,
    integers and booleans never widen it. With no float at all, an op that is exact on integers
    follows `integers.exactly`, and the others give float32.
    """
    result = native.elementwise(op, operands, dtype, None)
    if result is None:
        if op in integers.EXACT_OPS:
            return integers.exactly(op, operands)
        return elementwise(op, *operands, dtype=np.float32)
    if (listener := recorder.get()) is not None:
        listener.record("elementwise", operands, result, op=op)
    return result


def update(target: Array, op: str, *operands: Operand) -> None:
    """`target[...] = op(*operands)`, in place. The operands may overlap the target."""
    if native.elementwise(op, operands, None, target) is None:
        # The kernel declined: the dtypes differ, or an operand overlaps the target out of step.
        value = elementwise(op, *operands)
        if target.dtype.kind == "f":
            return update(target, "copy", astype(value, target.dtype))
        for x in operands:
            if type(x) is int and target.dtype.kind != "b" and not integers.holds(target.dtype, x):
                raise OverflowError(f"{x} does not fit {target.dtype}, which is being written to")
        value = value if value.dtype == target.dtype else astype(value, target.dtype)
        integers.run("copy", [value], target.dtype, target=target)
        return
    note_write(target)
    if (listener := recorder.get()) is not None:
        listener.record("elementwise", operands, target, op=op, in_place=True)


def astype(x: Array, dtype: DTypeLike) -> Array:
    """A new C-ordered copy of `x` with the given dtype. `x` may be any array of real numbers.

    A float becomes an integer by rounding towards zero. NaN becomes the least one of the dtype.
    """
    dtype = np.dtype(dtype)
    if native.can_read(x):
        if dtype in _FLOATS:
            return elementwise("copy", x, dtype=dtype)
        if dtype.kind == "b" and x.dtype.kind == "f":
            return elementwise("ne", x, 0.0)
        if dtype.kind in "iub" and dtype.isnative:
            return integers.run("copy", [x], dtype)
    return host(partial(np.asarray, dtype=dtype), x)


def reshape(x: Array, shape: Sequence[int]) -> Array:
    """A view of `x` if its strides allow one, else a copy that a recorder knows of."""
    result = x.reshape(shape)
    if x.flags.c_contiguous or owner(result) is owner(x):
        return result
    return astype(x, x.dtype).reshape(shape)


def broadcast_to(x: Array, shape: tuple[int, ...]) -> Array:
    """A read-only view, as from `np.broadcast_to` at a tenth of its cost."""
    return native.broadcast_to(x, shape)


def zeros(shape: Shape, dtype: DTypeLike) -> Array:
    """A new array to write into."""
    return astype(broadcast_to(constant(np.zeros((), dtype)), shape), dtype)


def concatenate(arrays: Sequence[Array], axis: int, dtype: DTypeLike) -> Array:
    """Join arrays whose shapes differ along `axis` alone, which is not negative."""
    shape = list(arrays[0].shape)
    shape[axis] = sum(x.shape[axis] for x in arrays)
    out, start = zeros(tuple(shape), dtype), 0
    for x in arrays:
        update(out[(slice(None),) * axis + (slice(start, start + x.shape[axis]),)], "copy", x)
        start += x.shape[axis]
    return out
