"""The methods of `Tensor` that reduce it along axes. One made of other ops needs no rule."""

from __future__ import annotations

import math
from typing import Any

from ..autograd import array_ops, elementwise
from ..autograd.core import T, apply
from . import compound
from .axes import Axis, as_axes, takes_axis
from .conversion import as_float, detach


@takes_axis
def sum(x: T, axis: Axis = None, *, keepdims: bool = False) -> T:
    return apply(array_ops.reduce_sum, x, as_axes(axis, x.raw.ndim), keepdims)


@takes_axis
def mean(x: T, axis: Axis = None, *, keepdims: bool = False) -> T:
    return apply(array_ops.mean, as_float(x), as_axes(axis, x.raw.ndim), keepdims)


def _degrees_of_freedom(x: Any, axis: Axis, ddof: int) -> int:
    left = array_ops.count(x, as_axes(axis, x.raw.ndim)) - ddof
    return left if left > 0 else 0


@takes_axis
def var(x: T, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> T:
    """sum((x - mean) ** 2) / (n - ddof)."""
    squares = (x - mean(x, axis, keepdims=True)) ** 2
    return sum(squares, axis, keepdims=keepdims) / _degrees_of_freedom(x, axis, ddof)


@takes_axis
def std(x: T, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> T:
    """The square root of `var`."""
    centred, n = x - mean(x, axis, keepdims=True), _degrees_of_freedom(x, axis, ddof)
    return apply(compound.norm, centred, as_axes(axis, x.raw.ndim), keepdims, n)


@takes_axis
def norm(x: T, ord: float = 2, *, axis: Axis = None, keepdims: bool = False) -> T:
    """The 1-, 2- or infinity-norm of the elements, taken as one vector."""
    if ord == 2:
        return apply(compound.norm, as_float(x), as_axes(axis, x.raw.ndim), keepdims, 1)
    if ord == 1:
        return sum(as_float(x).abs(), axis, keepdims=keepdims)
    if ord == math.inf:
        return max(as_float(x).abs(), axis=axis, keepdims=keepdims)
    raise ValueError(f"ord must be 1, 2 or math.inf, not {ord!r}")


@takes_axis
def logsumexp(x: T, axis: Axis = None, *, keepdims: bool = False) -> T:
    """log(sum(exp(x))). The largest x is taken out first, so that exp cannot overflow."""
    top = max(as_float(detach(x)), axis=axis, keepdims=True)
    top = elementwise.where(top.abs() == math.inf, 0.0, top)
    total = sum((x - top).exp(), axis, keepdims=keepdims)
    return total.log() + top.reshape(total.shape)


@takes_axis
def max(x: T, *, axis: Axis = None, keepdims: bool = False) -> T:
    return apply(array_ops.reduce_max, x, as_axes(axis, x.raw.ndim), keepdims)


@takes_axis
def min(x: T, *, axis: Axis = None, keepdims: bool = False) -> T:
    return apply(array_ops.reduce_min, x, as_axes(axis, x.raw.ndim), keepdims)


@takes_axis
def argmax(x: T, axis: Axis = None, *, keepdims: bool = False) -> T:
    return apply(array_ops.argmax, x, as_axes(axis, x.raw.ndim), keepdims)


@takes_axis
def argmin(x: T, axis: Axis = None, *, keepdims: bool = False) -> T:
    if x.dtype.kind == "f":
        return argmax(-detach(x), axis, keepdims=keepdims)
    return argmax(x == min(x, axis=axis, keepdims=True), axis, keepdims=keepdims)


@takes_axis
def any(x: T, axis: Axis = None, *, keepdims: bool = False) -> T:
    return sum(as_float(as_float(x) != 0), axis, keepdims=keepdims) > 0


@takes_axis
def all(x: T, axis: Axis = None, *, keepdims: bool = False) -> T:
    return sum(as_float(as_float(x) == 0), axis, keepdims=keepdims) == 0
