"""Where tensor data lives: how rows are laid out, and when each storage was last written."""

import itertools
import weakref
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .extension import native

Array = NDArray[Any]

CACHE_LINE = 64

_ticks = itertools.count(1)
_last_write: dict[int, int] = {}
_exposed: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


class clock:
    """`clock.now` advances at every write in place, to any storage."""

    now = 0


def owner(array: Array) -> Array:
    """The array that holds the memory of `array`. All views of one storage have the same."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def address(array: Array) -> int:
    """Where the first element of `array` lies."""
    return native.address(array)


def write_key(array: Array) -> int:
    """The name of the storage of `array` in `note_writes`, for as long as that storage lives."""
    storage = owner(array)
    key = id(storage)
    if key not in _last_write:
        _last_write[key] = 0
        weakref.finalize(storage, _last_write.pop, key, None).atexit = False
    return key


def note_writes(*keys: int) -> None:
    """Stamp storages as written just now."""
    clock.now = now = next(_ticks)
    for key in keys:
        _last_write[key] = now


def written_since(array: Array, time: int) -> bool:
    """Whether the storage of `array` was written in place after `clock.now` read `time`."""
    return _last_write.get(id(owner(array)), 0) > time


def expose(array: Array) -> Array:
    """Declare that users get `array` itself, and so may write to it with no stamp."""
    _exposed[id(owner(array))] = owner(array)
    return array


def is_exposed(array: Array) -> bool:
    return id(owner(array)) in _exposed


def row_pitch(columns: int, itemsize: int) -> int:
    """The distance between rows, in elements, at which the kernels run fastest.

    Rows start on a cache line, so that no vector load straddles two. They stay off multiples of
    four lines, which would map a column onto a fraction of the cache's sets. Rows shorter than a
    line stay packed, so that one vector covers several.
    """
    if columns * itemsize <= CACHE_LINE:
        return columns
    lines = -(-columns * itemsize // CACHE_LINE)
    return (lines + (lines % 4 == 0)) * CACHE_LINE // itemsize


def aligned_zeros(size: int, dtype: DTypeLike) -> Array:
    """A vector of zeros that starts on a cache line."""
    nbytes = size * np.dtype(dtype).itemsize
    memory = np.zeros(nbytes + CACHE_LINE, np.uint8)
    start = -address(memory) % CACHE_LINE
    return memory[start : start + nbytes].view(dtype)


def padded_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros for long-lived state, such as weights and moments. A matrix gets `row_pitch`."""
    if len(shape) != 2:
        return aligned_zeros(int(np.prod(shape)), dtype).reshape(shape)
    rows, columns = shape
    pitch = row_pitch(columns, np.dtype(dtype).itemsize)
    return aligned_zeros(rows * pitch, dtype).reshape(rows, pitch)[:, :columns]
