"""Reads and writes the graph's strided views in ONNX, with the number of rows left free.

The forward pass is captured with each of `ROW_COUNTS`, so every size, stride and constant arrives
as one value for each capture. Two of them fix it as `a + b * rows`, and the third checks that.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from ...compiler.ir.graph import Graph, Storage, View, values_of
from ...kernels.storage import Array
from ...lazy import lazy
from .nodes import Builder, Symbol

# Element-wise views drop their axes of size 1, so even `x[3:]` should have more than one row.
ROW_COUNTS = (5, 6, 101)
NOT_THE_SAME = "what it computes changes from call to call, or with the number of rows"

Captured = tuple[Graph, tuple[Array, ...]]  # a graph and its state
Views = Sequence[View]  # the same view in each capture


def refuse(reason: str) -> NoReturn:
    raise ValueError(f"cannot export the model to ONNX: {reason}")


class Storages:
    """The present value of each storage. An array of `shapes` has a row for each capture."""

    def __init__(
        self, builder: Builder, captures: Sequence[Captured], names: Sequence[str]
    ) -> None:
        self._builder, self._captures = builder, captures
        self._values: dict[tuple[Storage, ...], tuple[Symbol, Array]] = {}
        for name, *inputs in zip(names, *(graph.inputs for graph, _ in captures), strict=True):
            self.write([*map(View.whole, inputs)], Symbol(builder, name, inputs[0].dtype))
        self._first_input = next(iter(self._values.values()))[0]

    def read(self, views: Views, dtype: DTypeLike | None = None) -> Symbol:
        value, shapes = self.read_distinct(views, views[0].dtype if dtype is None else dtype)
        return self.expand(value, shapes, per_capture(views, "shape"))

    def read_distinct(self, operands: Sequence[Any], dtype: DTypeLike) -> tuple[Symbol, Array]:
        """An operand and its shapes, with size 1 along the axes on which it only repeats itself."""
        if len({x.storage.role if isinstance(x, View) else None for x in operands}) > 1:
            refuse(NOT_THE_SAME)
        if not isinstance(operands[0], View):
            return self.numbers(np.array(operands), dtype), np.ones((len(operands), 1), np.int64)
        strides = per_capture(operands, "strides")
        shapes = np.where(strides.any(axis=0), per_capture(operands, "shape"), 1)
        if operands[0].storage.role in ("state", "constant"):
            return self._constant(operands, shapes, dtype)
        return self._computed(operands, shapes, strides).astype(dtype), shapes

    def write(self, views: Views, value: Symbol) -> None:
        """ONNX values never change, so a write to a part makes a new version of the storage."""
        key, shapes = tuple(view.storage for view in views), per_capture(views, "shape")
        value = value.astype(views[0].dtype)
        if not all(view.is_whole() for view in views):
            old, whole = self._value(views)
            parts = [_flat(x) for x in (self._positions(views, shapes), value)]
            value = _flat(old).apply("ScatterElements", *parts)
            shapes = whole.prod(axis=1, keepdims=True)
        self._values[key] = value, shapes

    def numbers(self, values: Array, dtype: DTypeLike = np.int64) -> Symbol:
        """The number, or vector of numbers, that was `values[i]` in capture i."""
        if all(np.array_equal(row, values[0], equal_nan=True) for row in values):
            return self._builder.literal(values[0], dtype)
        slope = values[1] - values[0]
        start = values[0] - slope * ROW_COUNTS[0]
        if not np.allclose(start + slope * ROW_COUNTS[2], values[2], rtol=1e-12, atol=0):
            refuse(NOT_THE_SAME)
        slope, start = (self._builder.literal(x, dtype) for x in (slope, start))
        return self._rows.astype(dtype) * slope + start

    def expand(self, value: Symbol, have: Array, want: Array) -> Symbol:
        return value if np.array_equal(have, want) else value.apply("Expand", self.numbers(want))

    def _value(self, views: Views) -> tuple[Symbol, Array]:
        return self._values.get(tuple(view.storage for view in views)) or refuse(NOT_THE_SAME)

    def _computed(self, views: Views, shapes: Array, strides: Array) -> Symbol:
        """A reshape and a transpose if the view covers its storage, and a gather otherwise."""
        value, whole = self._value(views)
        moving = np.flatnonzero(strides.any(axis=0))
        order = np.arange(shapes.shape[1])
        order[moving] = moving[np.argsort(-strides[0, moving])]
        shapes_in_order = shapes[:, order]
        if not all(
            view._replace(shape=tuple(shape), strides=tuple(steps[order])).is_whole()
            for view, shape, steps in zip(views, shapes_in_order, strides, strict=True)
        ):
            return _flat(value).apply("Gather", self._positions(views, shapes))
        if not np.array_equal(shapes_in_order, whole):
            grows = (shapes_in_order != shapes_in_order[0]).any(axis=0)
            sizes = np.where(grows & (grows.sum() == 1), -1, shapes_in_order)
            value = value.apply("Reshape", self.numbers(sizes), allowzero=1)
        if (np.diff(order) < 0).any():
            value = value.apply("Transpose", perm=np.argsort(order).tolist())
        return value

    def _positions(self, views: Views, shapes: Array) -> Symbol:
        """For each element of a view, its position in the flattened storage."""
        itemsize = views[0].dtype.itemsize
        positions = self.numbers(per_capture(views, "offset") // itemsize)
        for sizes, strides in zip(
            shapes.T, per_capture(views, "strides").T // itemsize, strict=True
        ):
            steps = self._count(sizes) * self.numbers(strides)
            positions = positions.apply("Unsqueeze", [-1]) + steps
        return positions

    def _constant(self, views: Views, shapes: Array, dtype: DTypeLike) -> tuple[Symbol, Array]:
        """A weight or a constant. It may grow with the batch only by repeating, or by counting."""
        grows = (shapes != shapes[0]).any(axis=0)
        arrays = [values_of(view, *at) for view, at in zip(views, self._captures, strict=True)]
        core = arrays[0][tuple(map(slice, np.where(grows, 1, shapes[0])))]
        if all(np.array_equal(x, np.broadcast_to(core, x.shape), equal_nan=True) for x in arrays):
            return self._builder.literal(core, dtype), np.where(grows, 1, shapes)
        axis = next(iter(np.flatnonzero(grows)), None)
        if axis is None or any((x != np.indices(x.shape)[axis]).any() for x in arrays):
            refuse(NOT_THE_SAME)
        shapes = np.where(np.arange(len(grows)) == axis, shapes, 1)
        counts = self._count(shapes[:, axis]).apply("Reshape", self.numbers(shapes))
        return counts.astype(dtype), shapes

    def _count(self, sizes: Array) -> Symbol:
        return self._builder.literal(0).apply("Range", self.numbers(sizes), 1)

    @lazy
    def _rows(self) -> Symbol:
        return self._first_input.apply("Shape", gives=np.int64).apply("Gather", 0)


def per_capture(views: Views, attribute: str) -> Array:
    """The shape, strides or offset of a view, with a row for each capture."""
    if len({len(view.shape) for view in views}) > 1:
        refuse(NOT_THE_SAME)
    return np.array([getattr(view, attribute) for view in views], np.int64)


def _flat(value: Symbol) -> Symbol:
    return value.apply("Reshape", [-1])
