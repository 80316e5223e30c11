"""Our C++ kernels, on NumPy arrays.

float32 and float64 keep their width, and a mix gives float64. Anything else becomes the float that
NumPy would promote it to.
"""

import numpy as np
from numpy.typing import ArrayLike

from . import door, threadpool  # noqa: F401 (importing it registers the kernels)
from .extension import native
from .storage import Array

__all__ = ["exp", "matmul", "relu", "sigmoid", "softmax", "tanh"]


def _as_floats(x: ArrayLike) -> Array:
    if native.is_floats(x):
        return x  # type: ignore[return-value]
    array = np.asarray(x)
    if native.is_floats(array):
        return array
    if array.dtype.kind not in "fiub":
        raise TypeError(f"the kernels take real numbers, but got an array of dtype {array.dtype}")
    return array.astype(np.float32 if np.can_cast(array.dtype, np.float32) else np.float64)


def matmul(a: ArrayLike, b: ArrayLike) -> Array:
    """`a @ b` for vectors, matrices and batches of matrices, by NumPy's rules."""
    if door.can_multiply(a, b):  # the usual case, which needs none of the rest
        return door.matmul(a, b)  # type: ignore[arg-type]
    a, b = _as_floats(a), _as_floats(b)
    if a.dtype != b.dtype:
        a, b = a.astype(np.float64, copy=False), b.astype(np.float64, copy=False)
    if b.ndim == 1:
        return matmul(a, b[:, None])[..., 0]
    if a.ndim == 1:
        return door.matmul(a[None], b)[..., 0, :]
    return door.matmul(a, b)


def relu(x: ArrayLike) -> Array:
    """max(x, 0), with NaN kept."""
    return door.elementwise("relu", _as_floats(x))


def sigmoid(x: ArrayLike) -> Array:
    """1 / (1 + exp(-x)), within 4 ulp."""
    return door.elementwise("sigmoid", _as_floats(x))


def tanh(x: ArrayLike) -> Array:
    """The hyperbolic tangent, within 4 ulp."""
    return door.elementwise("tanh", _as_floats(x))


def exp(x: ArrayLike) -> Array:
    """e ** x, within 4 ulp."""
    return door.elementwise("exp", _as_floats(x))


def softmax(x: ArrayLike) -> Array:
    """exp(x) / sum(exp(x)) along the last axis, without overflow."""
    return door.softmax(_as_floats(x))
