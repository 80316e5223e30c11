"""What users pass in, checked and put in one form: data, dtypes, shapes and axes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ..kernels import door
from ..kernels.sparse import is_sparse
from ..kernels.storage import Array

Axis = int | Sequence[int] | None
P = ParamSpec("P")
T = TypeVar("T")

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_PLAIN = FLOAT32, np.dtype(np.int64), FLOAT64


def as_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    result = np.dtype(dtype)
    if result.char not in "fd" and result.kind not in "iub":
        raise TypeError(f"a Tensor holds float32, float64, integers or booleans, not {result}")
    return np.dtype(result.name) if result.byteorder != "=" else result


def new_array(data: Any, dtype: DTypeLike | None, floats: DTypeLike = FLOAT32) -> Array:
    """A copy of `data`. With no `dtype`, arrays keep theirs and Python floats become `floats`."""
    if type(data) is np.ndarray and data.dtype in _PLAIN and (dtype is None or dtype is data.dtype):
        return door.astype(data, data.dtype)  # the usual batch, which needs none of the rest
    if hasattr(type(data), "__door_array__"):  # it stands in for an array argument of `tm.jit`
        data = data.__door_array__()
    if is_sparse(data):
        raise TypeError("a Tensor is dense: use matrix.toarray(), or write `matrix @ tensor`")
    if type(data).__name__ == "MaskedArray":
        raise TypeError("a Tensor has no mask: use array.filled(value)")
    array = np.asarray(data)
    if array.dtype == object and all(isinstance(x, (int, float, np.number)) for x in array.flat):
        data = array = door.read(array, "it converts an array of Python objects").astype(FLOAT64)
    if array.dtype.kind not in "fiub":
        raise TypeError(
            f"a Tensor holds real numbers, but got {type(data).__name__} of dtype {array.dtype}"
        )
    is_python = _holds_python_numbers(data)
    if dtype is None and array.dtype.kind == "f":
        dtype = floats if is_python else FLOAT32 if array.itemsize <= 4 else FLOAT64
    dtype = as_dtype(array.dtype if dtype is None else dtype)
    if is_python or isinstance(data, np.generic):
        return door.constant(array.astype(dtype))
    if not isinstance(data, np.ndarray):
        door.read(array, f"it makes a Tensor from the arrays in a {type(data).__name__}")
    return door.astype(array, dtype)


def _holds_python_numbers(data: Any) -> bool:
    while isinstance(data, (list, tuple, range)):
        data = data[0] if data else 0.0
    return type(data) in (float, int, bool)


def as_shape(sizes: tuple[Any, ...]) -> tuple[int, ...]:
    """The arguments of `f(2, 3)` or of `f((2, 3))`, as (2, 3)."""
    if len(sizes) == 1 and isinstance(sizes[0], (tuple, list)):
        sizes = tuple(sizes[0])
    return tuple(map(operator.index, sizes))


def as_axis(axis: int, ndim: int) -> int:
    if not -ndim <= operator.index(axis) < ndim:
        raise np.exceptions.AxisError(axis, ndim)
    return operator.index(axis) % ndim


def as_axes(axis: Axis, ndim: int) -> tuple[int, ...]:
    """Sorted axes, counted from the front. None means all of them."""
    if axis is None:
        return tuple(range(ndim))
    if not isinstance(axis, Sequence):
        return (as_axis(axis, ndim),)
    axes = {as_axis(one, ndim) for one in axis}
    if len(axes) != len(axis):
        raise ValueError(f"axis={axis} names an axis twice")
    return tuple(sorted(axes))


def takes_axis(function: Callable[P, T]) -> Callable[P, T]:
    """Answer PyTorch's keywords with the NumPy ones that `function` takes."""

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        if "dim" in kwargs or "keepdim" in kwargs:
            raise TypeError(
                f"{function.__name__}() follows NumPy: write axis= for dim=, and keepdims= for "
                "keepdim="
            )
        return function(*args, **kwargs)

    return checked
