"""The methods of `Tensor` that rearrange its axes. They share its storage where they can."""

from __future__ import annotations

import math
from typing import Any

from ..autograd import array_ops
from ..autograd.core import T, apply
from .axes import Axis, as_axes, as_axis, as_shape, takes_axis
from .logits import apply_move


def reshape(x: T, *shape: Any) -> T:
    return apply_move(array_ops.reshape, x, as_shape(shape))


def flatten(x: T, start_axis: int = 0) -> T:
    """Merge the axes from `start_axis` on into one."""
    start = as_axis(start_axis, x.ndim or 1)
    return reshape(x, *x.shape[:start], math.prod(x.shape[start:]))


@takes_axis
def squeeze(x: T, axis: Axis = None) -> T:
    """Remove axes of length 1."""
    axes = None if axis is None else as_axes(axis, x.ndim)
    return reshape(x, x.raw.squeeze(axes).shape)


def broadcast_to(x: T, *shape: Any) -> T:
    return apply(array_ops.broadcast_to, x, as_shape(shape))


def transpose(x: T, *axes: Any) -> T:
    """Put all the axes in the order given, as NumPy does. With none given, reverse them."""
    if not axes:
        return apply_move(array_ops.transpose, x, tuple(range(x.ndim))[::-1])
    order = tuple(as_axis(axis, x.ndim) for axis in as_shape(axes))
    if sorted(order) != list(range(x.ndim)) or order == (0, 1):
        raise ValueError(
            f"transpose takes a new order for all {x.ndim} axes, not {as_shape(axes)}. "
            "Use .T for a matrix, or .swapaxes(i, j) to exchange two axes."
        )
    return apply_move(array_ops.transpose, x, order)


def swapaxes(x: T, first: int, second: int) -> T:
    order = list(range(x.ndim))
    first, second = as_axis(first, len(order)), as_axis(second, len(order))
    order[first], order[second] = second, first
    return x if first == second else apply_move(array_ops.transpose, x, tuple(order))
