"""Tests of data that raise. A replay makes them natively, before it changes any later state."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from ..extension import native
from ..storage import Array
from .recording import recorder


def check(
    x: Array, low: float, high: float, message: str, error: type[Exception] = ValueError
) -> None:
    """Raise `error` unless each element is from `low` to `high`. NaN never is.

    "{value}" and "{row}" in the message stand for the first element that is not.
    """
    if not native.check(x, bounds_for(x.dtype, low, high)):
        raise_if_outside(x, low, high, message, error)
    if (listener := recorder.get()) is not None:
        listener.record("check", (x,), None, low=low, high=high, message=message, error=error)


def check_labels(labels: Array, classes: int) -> None:
    """Raise a ValueError that names the first integer label outside `range(classes)`."""
    if recorder.get() is not None or not native.check(labels, _label_bounds(classes)):
        message = (
            f"label {{value}} in row {{row}} is out of range: it must be from 0 to {classes - 1}"
        )
        check(labels, 0, classes - 1, message)


@lru_cache(maxsize=64)
def _label_bounds(classes: int) -> Array:
    return np.array([0, classes - 1], np.int64)


def check_logits(x: Array, message: str) -> None:
    """Raise a ValueError if every row along the last axis of float `x` plainly holds probabilities.

    It stops at the first row that does not, so it costs logits next to nothing.
    """
    if not native.check(x, None):
        raise ValueError(message)
    if (listener := recorder.get()) is not None:
        listener.record("check", (x,), None, message=message)


@lru_cache(maxsize=256)
def bounds_for(dtype: np.dtype[Any], low: float, high: float) -> Array:
    """The least and the greatest value of `dtype` that pass, in 64 bits."""
    if dtype.kind == "f":  # rounded as a comparison would round them, but never to infinity
        top = float(np.finfo(dtype).max)
        ends = [x if abs(x) == math.inf else min(max(x, -top), top) for x in (low, high)]
        return np.array(ends, dtype).astype(np.float64)
    wide = np.iinfo(np.uint64 if dtype == np.uint64 else np.int64)
    low, high = max(low, wide.min), min(high, wide.max)
    return np.array([math.ceil(low), math.floor(high)] if low <= high else [1, 0], wide.dtype)


def raise_if_outside(
    x: Array,
    low: float,
    high: float,
    message: str,
    error: type[Exception],
    rows: Array | None = None,
) -> None:
    """The slow way, which finds the words. `rows` has the number to report for each row of `x`."""
    x, bounds = np.atleast_1d(x), bounds_for(x.dtype, low, high)
    is_inside = (x >= bounds[:1]) & (x <= bounds[1:])
    if not is_inside.all():
        place = np.unravel_index(is_inside.argmin(), x.shape)
        row = place[0] if rows is None else rows[place[0]]
        raise error(message.replace("{value}", str(x[place])).replace("{row}", str(row)))
