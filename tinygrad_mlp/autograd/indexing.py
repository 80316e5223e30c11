"""`x[key]`, and its mirror image, which adds values into zeros. Each is the other's derivative.

A key is a sequence of parts: integers, slices, None, `...` and arrays. With no array among them it
selects a view, and otherwise NumPy gathers a copy.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..kernels import door
from ..kernels.storage import Array
from .array_ops import zeros
from .graph import Op, Pullback


def _split(key: Sequence[Any]) -> tuple[list[Array], Callable[..., tuple[Any, ...]]]:
    """The arrays in `key`, and a function that builds the key again around such arrays."""
    places = [place for place, part in enumerate(key) if isinstance(part, np.ndarray)]
    rest = [None if place in places else part for place, part in enumerate(key)]

    def rebuild(*arrays: Array) -> tuple[Any, ...]:
        given = dict(zip(places, arrays, strict=True))
        return tuple(given.get(place, part) for place, part in enumerate(rest))

    return [key[place] for place in places], rebuild


def _view(x: Array, key: tuple[Any, ...]) -> Array | None:
    if np.ndarray in map(type, key):
        return None
    return x[key if ... in key else (*key, ...)]  # without `...`, NumPy would copy out a scalar


def _read(x: Array, *key: Any) -> Array:
    if (view := _view(x, key)) is not None:
        return view
    return door.gather(x, key)


def write(x: Array, key: tuple[Any, ...], values: Array, put: Any = np.ndarray.__setitem__) -> None:
    """`x[key] = values`. If the key holds arrays, `put(x, key, values)` does the work."""
    if (view := _view(x, key)) is not None:
        door.update(view, "copy", values)
        return
    arrays, rebuild = _split(key)
    door.host_update(
        lambda x, values, *arrays: put(x, rebuild(*arrays), values), x, values, *arrays
    )


def _scatter(values: Array, shape: tuple[int, ...], *key: Any) -> Array:
    if np.ndarray in map(type, key):
        return door.scatter_add(values, shape, key)
    out = zeros(shape, values.dtype)
    write(out, key, values, np.add.at)  # an element that was read twice gets both gradients
    return out


index: Op = Op(
    "index",
    _read,
    [Pullback("g, added into zeros at [key]", lambda g, out, x, *key: scatter(g, x.shape, *key))],
)
scatter: Op = Op(
    "scatter", _scatter, [Pullback("g[key]", lambda g, out, x, shape, *key: index(g, *key))]
)
