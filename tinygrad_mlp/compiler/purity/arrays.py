"""NumPy arrays as arguments. NumPy's own work on one never passes the door, so it must be seen."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...kernels import door
from ...kernels.storage import Array, owner
from ...tensor import Tensor

_REASON = "it works on an array argument with NumPy: make the array a Tensor first"
_HARMLESS = {"T", "base", "dtype", "flags", "itemsize", "ndim", "reshape", "shape", "size"}

PLAIN_ARRAYS = (np.ndarray, np.memmap)
_INPUT_DTYPES = {np.dtype(code) for code in "?fd" + np.typecodes["AllInteger"]}  # C++ reads these


class WatchedArray(np.ndarray):
    """A view of an argument that acts like it, but tells the recorder when NumPy reads it."""

    def __getattribute__(self, name: str) -> Any:
        found = super().__getattribute__(name)
        return found if name in _HARMLESS or name[0] == "_" else getattr(_exposed(self), name)

    def __array_finalize__(self, source: object) -> None:
        if self.base is None:  # a copy, not a view
            door.read(self, _REASON)

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)
        is_view = isinstance(part, np.ndarray) and owner(part) is owner(self)
        return part if is_view else _exposed(self)[unwatched(key)]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if not any(isinstance(x, Tensor) for x in inputs):  # `array @ tensor` is the Tensor's job
            door.read(self, _REASON)
        return getattr(ufunc, method)(*unwatched(inputs), **unwatched(options))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function.__name__ not in ("ndim", "shape", "size"):
            door.read(self, _REASON)
        return super().__array_function__(function, types, args, kwargs)


def _exposed(array: Array) -> Array:
    return door.read(np.asarray(array), _REASON)


def _exposing(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(_exposed(self), name)(*args)


for _name in "bool complex contains float format index int iter repr setitem str".split():  # noqa: SIM905
    setattr(WatchedArray, f"__{_name}__", _exposing(f"__{_name}__"))


def watched(value: Any, views: dict[int, WatchedArray]) -> Any:
    """`value` with its arrays watched. Lists and dicts stay, as the callee may change them."""
    if type(value) is tuple:
        return tuple(watched(item, views) for item in value)
    if type(value) in PLAIN_ARRAYS and value.dtype in _INPUT_DTYPES:
        return views.setdefault(id(value), np.asarray(value).view(WatchedArray))
    return value


def unwatched(value: Any) -> Any:
    """`value` with plain arrays for watched ones, and `value` itself if it has none."""
    if isinstance(value, WatchedArray):
        return np.asarray(value)
    if type(value) not in (tuple, list, dict):
        return value
    before = [*value.values()] if type(value) is dict else value
    after = [*map(unwatched, before)]
    if all(new is old for new, old in zip(after, before, strict=True)):
        return value
    return dict(zip(value, after, strict=True)) if type(value) is dict else type(value)(after)
