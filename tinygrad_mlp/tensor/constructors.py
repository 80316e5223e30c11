"""New tensors, under NumPy's names. A shape is written `zeros(2, 3)` or `zeros((2, 3))`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..autograd.core import wrap
from ..kernels import door
from ..kernels.storage import Array
from .axes import as_shape
from .conversion import FLOAT32, as_dtype, as_tensor, check_fits
from .gradients import start_tracking
from .tensor import Tensor


def leaf(array: Array, requires_grad: bool) -> Tensor:
    tensor = wrap(array)
    start_tracking(tensor, requires_grad)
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
