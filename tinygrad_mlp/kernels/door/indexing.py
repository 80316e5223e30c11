"""Indexing with arrays, by NumPy's rules. Every such key becomes a lookup of rows in a table."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..extension import native
from ..storage import Array, note_write, owner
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
    axes: tuple[list[int], ...]  # those before the codes in the result, those indexed, the rest
    sizes: tuple[list[int], ...]  # of those axes
    codes: Array  # int64. Each counts through the indexed axes in C order

    @property
    def result_shape(self) -> Shape:
        return (*self.sizes[0], *self.codes.shape, *self.sizes[2])

    def code_matrix(self) -> Array:
        shape = self.codes.shape
        return reshape(self.codes, (math.prod(shape[:1]), math.prod(shape[1:])))

    def table(self, x: Array) -> Array:
        """A view of `x` with the indexed axes first."""
        return x[self.basic].transpose(self.axes[1] + self.axes[0] + self.axes[2])

    def rows(self, values: Array) -> Array:
        """`values` as a row of that table for each of the `code_matrix`."""
        before, shape = range(len(self.axes[0])), self.codes.shape
        values = broadcast_to(values, self.result_shape)
        if before:
            values = np.moveaxis(values, before, [axis + len(shape) for axis in before])
        width = math.prod(self.sizes[0] + self.sizes[2])
        values = reshape(values, (math.prod(shape[:1]), math.prod(shape[1:]), width))
        return values if values[:1].flags.c_contiguous else astype(values, values.dtype)


def gather(x: Array, key: tuple[Any, ...]) -> Array:
    """A copy of `x[key]`, for a key that holds arrays."""
    if not _is_integer_key(key):
        return np.array(read(x, _BY_MASK)[key], order="C")
    lookup = _take_apart(x, key)
    before, indexed, after = lookup.axes
    shape = [*map(math.prod, lookup.sizes if before else lookup.sizes[1:])]
    table = reshape(x[lookup.basic].transpose(before + indexed + after), shape)
    result = native.lookup(table, codes := lookup.code_matrix())
    if (listener := recorder.get()) is not None:
        listener.record("lookup", (table, codes), result)
    return result.reshape(lookup.result_shape)


def scatter_add(values: Array, shape: Shape, key: tuple[Any, ...]) -> Array:
    """Zeros of `shape`, with float `values` added at a key that holds arrays. Repeats add up."""
    if not _is_integer_key(key):
        out = np.zeros(shape, values.dtype)
        np.add.at(out, key, read(values, _BY_MASK))
        return out
    lookup = _take_apart(broadcast_to(np.empty((), bool), shape), key)
    codes, rows = lookup.code_matrix(), lookup.rows(values)
    table = native.scatter_add(codes, rows, math.prod(lookup.sizes[1]))
    if (listener := recorder.get()) is not None:
        listener.record("scatter_add", (codes, rows), table)
    leads = lookup.axes[1] == [*range(len(lookup.axes[1]))]
    if leads and all(part in (_ALL, ...) for part in lookup.basic):
        return table.reshape(shape)
    out = zeros(shape, values.dtype)
    target = lookup.table(out)
    update(target, "copy", table.reshape(target.shape))
    return out


def assign(x: Array, key: tuple[Any, ...], values: Array) -> None:
    """`x[key] = values`, for a key that holds arrays. Of equal indices, the last one wins."""
    if not x.flags.writeable:
        raise ValueError("the array to be written is read-only")
    values = astype(values, x.dtype)  # a copy, since it may be a view of `x`
    masks = [part for part in key if isinstance(part, np.ndarray)]
    if len(masks) == 1 and masks[0].dtype == bool and masks[0].ndim and values.size == 1:
        return _fill_where(x, key, masks[0], values.reshape(()))
    if not _is_integer_key(key):
        x[key] = read(values, _BY_MASK)
        return note_write(x)
    lookup = _take_apart(x, key)
    while values.ndim > len(lookup.result_shape) and len(values) == 1:
        values = values[0, ...]
    codes, rows, target = lookup.code_matrix(), lookup.rows(values), lookup.table(x)
    has_rows = (
        target[:1].flags.c_contiguous if len(lookup.axes[1]) == 1 else target.flags.c_contiguous
    )
    is_direct = has_rows and owner(codes) is not owner(x)
    table = (target if is_direct else astype(target, x.dtype)).reshape(
        math.prod(lookup.sizes[1]), rows.shape[2]
    )
    native.assign(codes, rows, table)
    note_write(table)
    if (listener := recorder.get()) is not None:
        listener.record("assign", (codes, rows), table, in_place=True)
    if not is_direct:
        update(target, "copy", table.reshape(target.shape))


def _fill_where(x: Array, key: tuple[Any, ...], mask: Array, value: Array) -> None:
    spelled_out = [each for part in key for each in [part] * (mask.ndim if part is mask else 1)]
    basic, indexed, _ = _find_axes(x, spelled_out)
    target = x[basic]
    if [target.shape[axis] for axis in indexed] != [*mask.shape]:
        raise IndexError(f"a mask of shape {mask.shape} does not fit its axes of shape {x.shape}")
    update(target, "where", mask[(..., *[None] * (target.ndim - 1 - indexed[-1]))], value, target)


def _is_integer_key(key: tuple[Any, ...]) -> bool:
    """Any other holds a mask, or something that NumPy will refuse."""
    for part in key:
        if isinstance(part, _NOT_BASIC) or (
            isinstance(part, np.ndarray) and part.dtype.kind not in "iu"
        ):
            return False
    return True


def _find_axes(x: Array, key: Sequence[Any]) -> tuple[tuple[Any, ...], list[int], bool]:
    """The key with full slices for its arrays, their axes, and whether they lie together in it."""
    basic = tuple([_ALL if isinstance(part, np.ndarray) else part for part in key])
    indexed, places, axis = [], [], 0
    for place, part in enumerate(key):
        if part is ...:
            axis += x.ndim - sum(other is not None for other in key) + 1
        elif part is None or isinstance(part, slice):
            axis += 1
        else:  # an array, or an integer, which NumPy counts with the arrays
            places.append(place)
            if isinstance(part, np.ndarray):
                indexed.append(axis)
                axis += 1
    return basic, indexed, places[-1] - places[0] < len(places)


def _take_apart(x: Array, key: tuple[Any, ...]) -> _Lookup:
    if len(key) == 1 and x.ndim == 2:  # rows of a table, which need none of the rest
        return _Lookup(
            (_ALL,), ([], [0], [1]), ([], [len(x)], [x.shape[1]]), _codes([*key], [len(x)])
        )
    basic, indexed, are_adjacent = _find_axes(x, key)
    shape, before = x[basic].shape, [*range(indexed[0] if are_adjacent else 0)]
    axes = before, indexed, [axis for axis in range(len(before), len(shape)) if axis not in indexed]
    sizes = tuple([[shape[axis] for axis in some] for some in axes])
    arrays = [part for part in key if isinstance(part, np.ndarray)]
    return _Lookup(basic, axes, sizes, _codes(arrays, sizes[1]))


def _codes(arrays: list[Array], sizes: list[int]) -> Array:
    codes = None
    for array, size in zip(arrays, sizes):  # noqa: B905 (`strict` is slow)
        message = f"index {{value}} in row {{row}} is out of bounds for an axis of size {size}"
        check(array, -size, size - 1, message, IndexError)
        wide = array if array.dtype == np.int64 else astype(array, np.int64)
        if codes is None:
            codes = wide  # a negative one stays so, and still counts from the end
            continue
        inner = integers.exactly("remainder", [wide, size])
        try:
            codes = elementwise("add", elementwise("mul", codes, size), inner)
        except ValueError as error:
            raise IndexError(f"the indices do not fit each other: {error}") from None
    assert codes is not None
    return codes
