"""The one door to C++: every read and write of tensor data is a call in this file.

Each function runs its kernel now, on NumPy arrays. If a recorder is listening, it is told of the
call too, and that is all the compiler ever sees of a model. Views (transposes, basic slices, new
axes) touch no data, so they need no call: a recorded operand carries its own strides.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from .extension import native
from .sparse import SparseRows
from .storage import Array, note_write, owner

Operand = Array | float
Shape = tuple[int, ...]
F = TypeVar("F", bound=Callable[..., Any])


class Recorder(Protocol):
    def record(
        self, kernel: str, inputs: Sequence[Operand], output: Array | None, **options: Any
    ) -> None:
        """A kernel read `inputs` and wrote `output`: a new array, unless `in_place=True`."""

    def refuse(self, reason: str) -> None:
        """Something happened that a replay could not repeat."""


recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)

# Arithmetic on integers alone is exact in NumPy, and too rare to deserve kernels.
_INTEGER_OPS: dict[str, Callable[..., Any]] = {
    "copy": np.array,
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "relu": partial(np.maximum, 0),
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "pow": np.power,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "where": np.where,
}


_INT64 = np.dtype(np.int64)
_FLOATS = np.dtype(np.float32), np.dtype(np.float64)
_ONE = {dtype: np.frombuffer(dtype.type(1).tobytes(), dtype) for dtype in _FLOATS}  # read-only
_MOST_ONES = 4096


def _straight_to(kernel: Callable[..., Array | None]) -> Callable[[F], F]:
    """While nobody records, a call goes to `kernel` with no Python between.

    The decorated function gets the rest: calls with keywords, and those that the kernel declines.
    """
    return partial(native.unless_recorded, recorder, kernel)


@_straight_to(native.apply_op)
def elementwise(op: str, *operands: Operand, dtype: DTypeLike | None = None) -> Array:
    """Apply `op` to arrays and Python numbers, with NumPy's broadcasting.

    One operand: copy, neg, abs, sign, sqrt, exp, expm1, log, log1p, sin, cos, tanh, sigmoid, relu,
    softplus, normal_cdf. Two: add, sub, mul, div, pow, maximum, minimum, chain, and lt, le, gt, ge,
    eq, ne, and, or, which give booleans. Three: where. A few formulas, such as "sub(_,mul(_,_))",
    are ops too, with the bits of their parts: `native.ops` lists them.

    The result has the widest float dtype among the arrays, or `dtype` (a float) if given; numbers,
    integers and booleans never widen it. With no float at all, an op that is exact on integers
    gives NumPy's result, and the others give float32.
    """
    result = native.elementwise(op, operands, dtype, None)
    if result is None:
        if op in _INTEGER_OPS:
            return host(_INTEGER_OPS[op], *operands)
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
            update(target, "copy", astype(value, target.dtype))
        else:
            host_update(np.copyto, target, astype(value, target.dtype))
        return
    note_write(target)
    if (listener := recorder.get()) is not None:
        listener.record("elementwise", operands, target, op=op, in_place=True)


def astype(x: Array, dtype: DTypeLike) -> Array:
    """A new C-ordered copy of `x` with the given dtype. `x` may be any array of real numbers."""
    dtype = np.dtype(dtype)
    if dtype in _FLOATS and native.can_read(x):
        return elementwise("copy", x, dtype=dtype)
    return host(partial(np.asarray, dtype=dtype), x)


def is_cast(function: object) -> bool:
    """Whether the function of a host call is the one that `astype` uses."""
    return getattr(function, "func", None) is np.asarray


def constant(values: Array) -> Array:
    """Declare a new array that was made from Python values alone, such as `np.ones(3)`.

    One that is read-only may be declared again and again.
    """
    if (listener := recorder.get()) is not None:
        listener.record("constant", (), values)
    return values


def reshape(x: Array, shape: Sequence[int]) -> Array:
    """A view of `x` if its strides allow one, else a copy that a recorder knows of."""
    result = x.reshape(shape)
    if x.flags.c_contiguous or owner(result) is owner(x):
        return result
    return astype(x, x.dtype).reshape(shape)


def broadcast_to(x: Array, shape: tuple[int, ...]) -> Array:
    """A read-only view, as from `np.broadcast_to` at a tenth of its cost."""
    return native.broadcast_to(x, shape)


# Whether two arrays are matrices of one float dtype, with inner sizes that agree.
can_multiply: Callable[[Any, Any], bool] = native.can_multiply


@_straight_to(native.matmul)
def matmul(a: Array, b: Array) -> Array:
    """(..., m, k) @ (..., k, n), for one float dtype and any strides. Batch axes broadcast."""
    result = native.matmul(a, b)
    if (listener := recorder.get()) is not None:
        listener.record("matmul", (a, b), result)
    return result


def sparse_matmul(a: SparseRows, b: Array, *, transpose: bool = False) -> Array:
    """`a @ b`, or `a.T @ b`, in the dtype of the dense matrix `b`."""
    if b.ndim == 2 and b.shape[1] > 1 and b.strides[1] != b.itemsize:
        b = astype(b, b.dtype)
    result = native.sparse_matmul(a.matrix, a.rows, b, transpose)
    if (listener := recorder.get()) is not None:
        listener.record("sparse_matmul", (a.rows, b), result, matrix=a.matrix, transpose=transpose)
    return result


def reduce(op: str, x: Array, axes: tuple[int, ...], keepdims: bool = False) -> Array:
    """The sum, max, min or argmax of `x` over `axes`, which are sorted and not negative.

    NaN wins a max, a min and an argmax. An argmax over several axes counts through them in C order.
    """
    order, matrix_shape, result_shape = _as_rows(x.shape, axes, keepdims)
    if order:
        x = x.transpose(order)
    if x.shape != matrix_shape:
        x = reshape(x, matrix_shape)
    if x.dtype.kind != "f":
        return host(partial(getattr(np, op), axis=1), x).reshape(result_shape)
    if op == "sum" and len(x) > 1 and x.strides[0] == x.itemsize and 1 < x.shape[1] <= _MOST_ONES:
        # A bias's gradient is then a matmul to the compiler. Longer sums are pairwise.
        ones = broadcast_to(constant(_ONE[x.dtype]), (1, x.shape[1]))
        return matmul(ones, x.T).reshape(result_shape)
    result = native.reduce(op, x)
    if result is None:  # the kernel wants one axis to be contiguous
        x = astype(x, x.dtype)
        result = native.reduce(op, x)
    if (listener := recorder.get()) is not None:
        listener.record("reduce", (x,), result.reshape(-1), op=op)
    return result.reshape(result_shape)


@lru_cache(maxsize=256)
def _as_rows(shape: Shape, axes: Shape, keepdims: bool) -> tuple[Shape, Shape, Shape]:
    """A new order of axes, if any, the matrix in which each row is a result, and their shape."""
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    sizes = [1 if axis in axes else size for axis, size in enumerate(shape)]
    matrix_shape = math.prod(sizes), math.prod(shape[axis] for axis in axes)
    order = () if kept == [*range(len(kept))] else (*kept, *axes)
    return order, matrix_shape, tuple(sizes if keepdims else [sizes[i] for i in kept])


def softmax(x: Array, *, log: bool = False) -> Array:
    """The softmax of float `x` along its last axis, or its logarithm."""
    result = _softmax("log_softmax" if log else "softmax", x)
    return result if x.ndim == 2 else result.reshape(x.shape)


def cross_entropy(logits: Array, labels: Array) -> Array:
    """`-log(softmax(logits))[label]` for each row: (..., classes) and integer (...) give (...)."""
    if labels.shape != logits.shape[:-1]:
        raise ValueError(f"labels of shape {labels.shape} do not fit logits of {logits.shape}")
    if labels.dtype.kind not in "iub":
        raise TypeError(f"labels must be integers, not {labels.dtype}")
    if labels.dtype != _INT64:
        labels = astype(labels, np.int64)
    flat = labels if labels.ndim == 1 else reshape(labels, (labels.size,))
    check_labels(flat, logits.shape[-1])
    result = _softmax("cross_entropy", logits, flat)
    return result if flat is labels else result.reshape(labels.shape)


def _softmax(result_kind: str, x: Array, labels: Array | None = None) -> Array:
    if x.ndim == 0:
        raise ValueError("softmax needs at least one axis, but got a scalar")
    if x.ndim != 2:
        x = reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
    if x.strides[1] != x.itemsize:
        x = astype(x, x.dtype)
    result = native.softmax(result_kind, x, labels)
    if (listener := recorder.get()) is not None:
        inputs = (x,) if labels is None else (x, labels)
        listener.record("softmax", inputs, result, results=(result_kind,))
    return result


def check_labels(labels: Array, classes: int) -> None:
    """Raise a ValueError that names the first integer label outside `range(classes)`."""
    native.check_labels(labels, classes)
    if (listener := recorder.get()) is not None:
        listener.record("check_labels", (labels,), None, classes=classes)


def uniform(state: Array, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Random floats in [0, 1). `state` is float64 (seed, draws so far), and advances in place."""
    rows = shape[0] if len(shape) > 1 else 1
    result = native.uniform(state, rows, math.prod(shape[len(shape) > 1 :]), np.dtype(dtype))
    if (listener := recorder.get()) is not None:
        listener.record("uniform", (state,), result)
    draws = state[1:]
    update(draws, "add", draws, 1.0)
    return result.reshape(shape)


def host(function: Callable[..., Any], *operands: Operand) -> Array:
    """Cold, irregular work in NumPy: a copy of `function(*operands)`. A replay calls it again.

    The function must be pure, and the shape of its result must follow from its operands' shapes.
    """
    result = np.array(function(*operands), order="C")
    if (listener := recorder.get()) is not None:
        listener.record("host", operands, result, function=function)
    return result


def host_update(function: Callable[..., Any], target: Array, *operands: Operand) -> None:
    """As `host`, for a `function(target, *operands)` that writes into `target`."""
    function(target, *operands)
    note_write(target)
    if (listener := recorder.get()) is not None:
        listener.record("host", operands, target, function=function, in_place=True)


def host_check(function: Callable[..., Any], *operands: Operand) -> None:
    """As `host`, for a function that only raises on bad data. It is never dropped as dead code."""
    function(*operands)
    if (listener := recorder.get()) is not None:
        listener.record("host", operands, None, function=function)


def read(x: Array, reason: str) -> Array:
    """Let Python look at the values of `x`. What it does with them cannot be replayed."""
    if (listener := recorder.get()) is not None:
        listener.refuse(reason)
    return x


def all_finite(x: Array) -> bool:
    """Whether a user's array of numbers is free of NaN and infinity. It is never copied whole."""
    if (answer := native.all_finite(x)) is not None:
        return answer
    if x.dtype.kind == "f" and x.flags.f_contiguous:
        answer = native.all_finite(x.T)
    if answer is None:  # NaN wins both, and an infinity wins one
        return x.dtype.kind != "f" or x.size == 0 or bool(np.isfinite([x.min(), x.max()]).all())
    return answer


def total(x: Array) -> float:
    """The sum, in float64, of an array that has left the engine, such as each row's loss."""
    answer = native.total(x)
    return float(np.add.reduce(x, None, np.float64)) if answer is None else answer


def shuffle(order: Array, seed: int, stream: int) -> None:
    """Shuffle an int64 vector of row numbers in place. Each (seed, stream) gives its own order."""
    native.shuffle(order, seed, stream)


def check(
    x: Array, low: float, high: float, message: str, error: type[Exception] = ValueError
) -> None:
    """Raise `error` unless each element is from `low` to `high`. NaN never is.

    "{value}" and "{row}" in the message stand for the first element that is not.
    """

    def test(x: Array) -> None:
        x = np.atleast_1d(x)
        for place in np.argwhere(~((x >= low) & (x <= high)))[:1]:
            value, row = str(x[tuple(place)]), str(place[0])
            raise error(message.replace("{value}", value).replace("{row}", row))

    host_check(test, x)


def check_logits(x: Array, message: str) -> None:
    """Raise a ValueError if every row along the last axis is plainly a row of probabilities."""

    def test(x: Array) -> None:
        if x.size and x.shape[-1] > 1 and (x >= 0).all() and (abs(x.sum(-1) - 1) < 1e-4).all():
            raise ValueError(message)

    host_check(test, x)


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


def gather(x: Array, key: tuple[Any, ...]) -> Array:
    """A copy of `x[key]`, for a key that holds arrays."""
    arrays, rebuild = _split(key)
    for array in arrays:
        if array.dtype == bool:
            read(array, "the shape of x[mask] depends on the values in the mask")
    return host(lambda x, *arrays: x[rebuild(*arrays)], x, *arrays)


def scatter_add(values: Array, shape: Shape, key: tuple[Any, ...]) -> Array:
    """Zeros of `shape`, with `values` added at a key that holds arrays. Repeats add up."""
    out, (arrays, rebuild) = zeros(shape, values.dtype), _split(key)
    host_update(lambda x, new, *arrays: np.add.at(x, rebuild(*arrays), new), out, values, *arrays)
    return out


def _split(key: Sequence[Any]) -> tuple[list[Array], Callable[..., tuple[Any, ...]]]:
    """The arrays in `key`, and a function that builds the key again around such arrays."""
    places = [place for place, part in enumerate(key) if isinstance(part, np.ndarray)]
    rest = [None if place in places else part for place, part in enumerate(key)]

    def rebuild(*arrays: Array) -> tuple[Any, ...]:
        given = dict(zip(places, arrays, strict=True))
        return tuple(given.get(place, part) for place, part in enumerate(rest))

    return [key[place] for place in places], rebuild
