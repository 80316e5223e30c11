"""The functions that make a Tensor, choose between two, or check one. Their names are NumPy's."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..autograd import array_ops, elementwise
from ..autograd.core import apply, wrap
from ..kernels import door
from ..kernels.storage import Array
from .axes import as_shape
from .conversion import FLOAT32, as_dtype, as_tensor, check_fits
from .indexing import as_integers
from .tensor import Tensor


def where(condition: Any, a: Any, b: Any) -> Tensor:
    """`a` where `condition` holds, else `b`. Only the chosen side gets a gradient."""
    condition = as_tensor(condition)
    return apply(elementwise.where, condition if condition.dtype == bool else condition != 0, a, b)


def maximum(a: Any, b: Any) -> Tensor:
    """The larger of each pair. A tie shares the gradient."""
    return apply(elementwise.maximum, a, b)


def minimum(a: Any, b: Any) -> Tensor:
    """The smaller of each pair. A tie shares the gradient."""
    return apply(elementwise.minimum, a, b)


def one_hot(labels: Any, num_classes: int, dtype: DTypeLike = FLOAT32) -> Tensor:
    """A new last axis that is 1 at each label, and 0 elsewhere."""
    labels, classes = as_integers(labels, "labels").astype(np.int64), operator.index(num_classes)
    door.check_labels(labels.flatten().raw, classes)
    exact = np.float32 if classes <= 2**24 and np.dtype(dtype) != np.float64 else np.float64
    return apply(array_ops.one_hot, labels, classes, exact).astype(dtype)


def check_range(
    x: Tensor, low: float, high: float, message: str, error: type[Exception] = ValueError
) -> None:
    """Raise unless low <= x <= high, in a replay too. `message` may hold {value} and {row}."""
    door.check(x.raw, low, high, message, error)


def check_logits(x: Tensor, message: str) -> None:
    """Raise a ValueError if every row of `x` is plainly probabilities, in a replay too.

    A linear layer's output is not tested. In a million batches of one row, some would sum to 1.
    """
    if not (x.op is elementwise.add and getattr(x.inputs[0], "op", None) is array_ops.matmul):
        door.check_logits(x.raw, message)


# New tensors. A shape is written `zeros(2, 3)` or `zeros((2, 3))`.


def leaf(array: Array, requires_grad: bool) -> Tensor:
    tensor = wrap(array)
    tensor._set_tracked(requires_grad)
    return tensor


def full(
    shape: Any, fill_value: float, *, dtype: DTypeLike | None = None, requires_grad: bool = False
) -> Tensor:
    return Tensor(Tensor(fill_value, dtype=dtype).broadcast_to(shape), requires_grad)


def zeros(*shape: Any, dtype: DTypeLike = FLOAT32, requires_grad: bool = False) -> Tensor:
    return full(as_shape(shape), 0, dtype=dtype, requires_grad=requires_grad)


def ones(*shape: Any, dtype: DTypeLike = FLOAT32, requires_grad: bool = False) -> Tensor:
    return full(as_shape(shape), 1, dtype=dtype, requires_grad=requires_grad)


def zeros_like(x: Any, *, requires_grad: bool = False) -> Tensor:
    x = as_tensor(x)
    return zeros(x.shape, dtype=x.dtype, requires_grad=requires_grad)


def ones_like(x: Any, *, requires_grad: bool = False) -> Tensor:
    x = as_tensor(x)
    return ones(x.shape, dtype=x.dtype, requires_grad=requires_grad)


def eye(
    rows: int,
    columns: int | None = None,
    *,
    dtype: DTypeLike = FLOAT32,
    requires_grad: bool = False,
) -> Tensor:
    return _constant(np.eye(rows, columns), dtype, requires_grad)


def arange(*limits: Any, dtype: DTypeLike | None = None, requires_grad: bool = False) -> Tensor:
    """`arange(stop)` or `arange(start, stop, step=1)`: int64 for integers, else float32."""
    values = np.arange(*limits)
    if dtype is None:
        dtype = FLOAT32 if values.dtype.kind == "f" else np.int64
    return _constant(values, dtype, requires_grad)


def linspace(
    start: float, stop: float, num: int, *, dtype: DTypeLike = FLOAT32, requires_grad: bool = False
) -> Tensor:
    """`num` evenly spaced numbers, both ends included."""
    return _constant(np.linspace(start, stop, num), dtype, requires_grad)


def _constant(values: Array, dtype: DTypeLike, requires_grad: bool) -> Tensor:
    dtype = as_dtype(dtype)
    if dtype.kind in "iu":
        check_fits(values, dtype)
    return leaf(door.constant(values.astype(dtype)), requires_grad)
