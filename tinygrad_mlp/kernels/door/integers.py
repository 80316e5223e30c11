"""Exact arithmetic on integers and booleans. Its rules are ours, and so the same on every NumPy."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..extension import native
from ..storage import Array, note_write
from .checks import check
from .recording import Operand, recorder

TESTS = frozenset(["lt", "le", "gt", "ge", "eq", "ne"])
EXACT_OPS = TESTS | {"copy", "floor", "neg", "abs", "sign", "relu", "where"}
EXACT_OPS |= {"add", "sub", "mul", "pow", "remainder", "maximum", "minimum"}

_BOOL, _INT64, _UINT64 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.uint64)
_RANGES = {np.dtype(c): range(np.iinfo(c).min, np.iinfo(c).max + 1) for c in "bhilqBHILQ"}


def holds(dtype: np.dtype[Any], number: Any) -> bool:
    """Whether an array of this dtype can hold a whole number, or a truth value, as it is."""
    return isinstance(number, bool) or int(number) in _RANGES.get(dtype, ())


def exactly(op: str, operands: Sequence[Operand]) -> Array:
    """`op`, in the dtype that the arrays promote to. It is int64 if a number does not fit that."""
    values = operands[1:] if op == "where" else operands
    dtype: np.dtype[Any] = _BOOL
    numbers = []
    for x in values:
        if not isinstance(x, np.ndarray):
            numbers.append(x)
        elif x.dtype is not dtype:
            dtype = x.dtype if dtype is _BOOL else np.promote_types(dtype, x.dtype)
    if dtype.kind == "f" or (numbers and not all(holds(dtype, x) for x in numbers)):
        is_unsigned = dtype.kind in "ub" and max(numbers) >= 2**63
        dtype = _UINT64 if is_unsigned else _INT64
        if not all(holds(dtype, x) for x in numbers):
            raise OverflowError(f"{max(numbers, key=abs)} does not fit {dtype}, as '{op}' needs")
        for x in values:
            if isinstance(x, np.ndarray) and x.dtype == _UINT64 != dtype:
                message = "the uint64 {value} is too large to be combined with signed integers"
                check(x, 0, 2**63 - 1, message, OverflowError)
    if op in ("neg", "sub", "sign") and dtype == _BOOL:
        raise TypeError(f"'{op}' is not defined for booleans: use ~ or !=, or cast them first")
    if op == "pow":
        message = "an integer cannot be raised to the power {value}: make one of them a float"
        if isinstance(values[1], np.ndarray):
            check(values[1], 0, math.inf, message)
        elif values[1] < 0:
            raise ValueError(message.format(value=values[1]))
    wide = _UINT64 if dtype == _UINT64 else _INT64
    return run("copy" if op == "floor" else op, operands, _BOOL if op in TESTS else dtype, wide)


def run(
    op: str,
    operands: Sequence[Operand],
    dtype: np.dtype[Any],
    wide: np.dtype[Any] = _INT64,
    target: Array | None = None,
) -> Array:
    """The kernel. It computes in `wide`, and wraps its result to `dtype`."""
    arrays = tuple([x if isinstance(x, np.ndarray) else np.array(x, wide) for x in operands])
    result = native.integers(op, arrays, dtype, target)
    if target is not None:
        note_write(target)
    if (listener := recorder.get()) is not None:
        in_place = target is not None
        listener.record("elementwise", operands, result, op=op, dtype=wide, in_place=in_place)
    return result
