"""Indexing with arrays, by NumPy's rules. Every such key becomes a lookup of rows in a table."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..extension import native
from ..storage import Array
from . import integers
from .arithmetic import astype, broadcast_to, elementwise, reshape, update, zeros
from .checks import check
from .recording import Shape, read, recorder

_ALL = slice(None)
_NOT_BASIC = (bool, np.bool_, list, tuple)
_BY_MASK = "the shape of x[mask] depends on the values in the mask"


class _Lookup(NamedTuple):
    """A key, taken apart. The axes are those of `x[basic]`."""

    basic: tuple[Any, ...]  # the key, with a full slice in the place of each array
    before: list[int]  # the axes that precede those of the codes in the result
    indexed: list[int]
    after: list[int]
    codes: Array  # int64. Each counts through the indexed axes in C order


def gather(x: Array, key: tuple[Any, ...]) -> Array:
    """A copy of `x[key]`, for a key that holds arrays."""
    if not _is_integer_key(key):
        return np.array(read(x, _BY_MASK)[key], order="C")
    basic, before, indexed, after, codes = _take_apart(x, key)
    x = x[basic]
    sizes = [[x.shape[axis] for axis in axes] for axes in (before, indexed, after)]
    table = reshape(x.transpose(before + indexed + after), [*map(math.prod, sizes)][not before :])
    matrix = _as_matrix(codes)
    result = native.lookup(table, matrix)
    if (listener := recorder.get()) is not None:
        listener.record("lookup", (table, matrix), result)
    return result.reshape((*sizes[0], *codes.shape, *sizes[2]))


def scatter_add(values: Array, shape: Shape, key: tuple[Any, ...]) -> Array:
    """Zeros of `shape`, with float `values` added at a key that holds arrays. Repeats add up."""
    if not _is_integer_key(key):
        out = np.zeros(shape, values.dtype)
        np.add.at(out, key, read(values, _BY_MASK))
        return out
    blank = broadcast_to(np.empty((), bool), shape)
    basic, before, indexed, after, codes = _take_apart(blank, key)
    sizes = [[blank[basic].shape[axis] for axis in axes] for axes in (before, indexed, after)]
    values = broadcast_to(values, (*sizes[0], *codes.shape, *sizes[2]))
    if before:
        values = np.moveaxis(
            values, range(len(before)), range(codes.ndim, codes.ndim + len(before))
        )
    matrix, width = _as_matrix(codes), math.prod(sizes[0] + sizes[2])
    values = reshape(values, (*matrix.shape, width))
    if not values[:1].flags.c_contiguous:
        values = astype(values, values.dtype)
    table = native.scatter_add(matrix, values, math.prod(sizes[1]))
    if (listener := recorder.get()) is not None:
        listener.record("scatter_add", (matrix, values), table)
    order = indexed + before + after
    table = table.reshape(sizes[1] + sizes[0] + sizes[2])
    if order == sorted(order) and all(part in (_ALL, ...) for part in basic):
        return table
    out = zeros(shape, values.dtype)
    update(out[basic].transpose(order), "copy", table)
    return out


def _is_integer_key(key: tuple[Any, ...]) -> bool:
    """Any other holds a mask, or something that NumPy will refuse."""
    return all(
        part.dtype.kind in "iu"
        if isinstance(part, np.ndarray)
        else not isinstance(part, _NOT_BASIC)
        for part in key
    )


def _take_apart(x: Array, key: tuple[Any, ...]) -> _Lookup:
    basic = tuple([_ALL if isinstance(part, np.ndarray) else part for part in key])
    shape = x[basic].shape
    indexed, arrays, places, axis = [], [], [], 0
    for place, part in enumerate(basic):
        if key[place] is not part:
            indexed.append(axis)
            arrays.append(key[place])
        if part is ...:
            axis += x.ndim - sum(other is not None for other in basic) + 1
        elif part is key[place] and (part is None or isinstance(part, slice)):
            axis += 1
        else:  # an array, or an integer, which NumPy counts with the arrays
            places.append(place)
            axis += part is _ALL
    are_adjacent = places[-1] - places[0] < len(places)
    before = [*range(indexed[0] if are_adjacent else 0)]
    after = [axis for axis in range(len(before), len(shape)) if axis not in indexed]
    return _Lookup(basic, before, indexed, after, _codes(arrays, [shape[i] for i in indexed]))


def _codes(arrays: list[Array], sizes: list[int]) -> Array:
    if len(arrays) > 1:
        try:
            np.broadcast_shapes(*[array.shape for array in arrays])
        except ValueError:
            shapes = ", ".join(str(array.shape) for array in arrays)
            raise IndexError(
                f"indices of the shapes {shapes} cannot be broadcast together"
            ) from None
    for array, size in zip(arrays, sizes, strict=True):
        message = f"index {{value}} in row {{row}} is out of bounds for an axis of size {size}"
        check(array, -size, size - 1, message, IndexError)
    wide = [array if array.dtype == np.int64 else astype(array, np.int64) for array in arrays]
    codes = wide[0]  # a negative one stays so, and still counts from the end
    for array, size in zip(wide[1:], sizes[1:], strict=True):
        inner = integers.exactly("remainder", [array, size])
        codes = elementwise("add", elementwise("mul", codes, size), inner)
    return codes


def _as_matrix(codes: Array) -> Array:
    return reshape(codes, (math.prod(codes.shape[:1]), math.prod(codes.shape[1:])))
