"""Shapes and axes as users write them, checked and put in one form."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

Axis = int | Sequence[int] | None
P = ParamSpec("P")
T = TypeVar("T")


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
    if type(axis) is int or not isinstance(axis, Sequence):
        return (as_axis(axis, ndim),)
    axes = {as_axis(one, ndim) for one in axis}
    if len(axes) != len(axis):
        raise ValueError(f"axis={axis} names an axis twice")
    return tuple(sorted(axes))


def takes_axis(function: Callable[P, T]) -> Callable[P, T]:
    """Answer PyTorch's keywords with the NumPy ones that `function` takes."""

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        if not kwargs:  # the usual call, which is quicker with no ** to pass on
            return function(*args)  # type: ignore[call-arg]
        if "dim" in kwargs or "keepdim" in kwargs:
            raise TypeError(
                f"{function.__name__}() follows NumPy: write axis= for dim=, and keepdims= for "
                "keepdim="
            )
        return function(*args, **kwargs)

    return checked
