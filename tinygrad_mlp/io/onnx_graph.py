"""ONNX nodes for constants, sizes and strided views, when the number of rows is left free.

The forward pass is traced with each of `BATCHES` rows, so every size, stride and constant arrives
as one value for each trace. Two of them fix it as `a + b * rows`, and the third checks that.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from ..kernels.storage import Array
from ..lazy import lazy
from .tracing import View, refuse

BATCHES = (2, 3, 101)
NOT_THE_SAME = "what it computes changes from call to call, or with the number of rows"


def element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """A growing list of nodes. Values are known by their ONNX names."""

    def __init__(self, names: Sequence[str], inputs: Sequence[Sequence[View]]) -> None:
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []
        self._first_input = names[0]
        self._constants: dict[tuple[Any, ...], str] = {}
        self._storages: dict[int, tuple[str, Array]] = {}  # the current value, and its shapes
        for name, views in zip(names, inputs, strict=True):
            self.define(views, name)

    def node(self, op: str, *inputs: str, name: str | None = None, **attributes: Any) -> str:
        name = name or f"{op.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def literal(self, values: Any, dtype: DTypeLike = np.int64) -> str:
        with np.errstate(over="ignore"):
            array = np.asarray(values, dtype)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = name = f"constant_{len(self._constants)}"
            self.initializers.append(numpy_helper.from_array(array, name))
        return self._constants[key]

    def cast(self, value: str, have: DTypeLike, want: DTypeLike) -> str:
        return value if np.dtype(have) == want else self.node("Cast", value, to=element_type(want))

    def read(self, operands: Sequence[Any], dtype: DTypeLike) -> str:
        """One operand, as each trace saw it, in `dtype`."""
        first = operands[0]
        if (
            len(
                {
                    (type(x), getattr(x, "storage", 0), len(getattr(x, "shape", ())))
                    for x in operands
                }
            )
            > 1
        ):
            refuse(NOT_THE_SAME)
        if isinstance(first, View):
            return self.cast(self._view(operands), first.dtype, dtype)
        if isinstance(first, np.ndarray):
            return self._array(operands, dtype)
        return self._numbers(np.array(operands, np.float64), dtype)

    def define(self, views: Sequence[View], value: str) -> None:
        """`value` is the whole of a new storage."""
        self._storages[views[0].storage] = value, _table(views, "shape")

    def write(self, views: Sequence[View], value: str) -> None:
        """ONNX values never change, so a write in place makes a new version of the storage."""
        old, whole = self._storages[views[0].storage]
        shapes = _table(views, "shape")
        value = self.node("Expand", value, self._numbers(shapes))
        if not _fills(views, shapes, _table(views, "strides"), whole):
            parts = [self._flat(x) for x in (old, self._positions(views, shapes), value)]
            value = self.node("ScatterElements", *parts)
        self._storages[views[0].storage] = self._reshape(value, whole), whole

    def _view(self, views: Sequence[View]) -> str:
        value, whole = self._storages[views[0].storage]
        shapes, strides = _table(views, "shape"), _table(views, "strides")
        moving = np.flatnonzero(strides.any(axis=0))
        distinct = np.where(strides.any(axis=0), shapes, 1)
        order = np.arange(shapes.shape[1])
        order[moving] = moving[np.argsort(-strides[0, moving])]
        if _fills(views, distinct[:, order], strides[:, order], whole):
            if not np.array_equal(distinct[:, order], whole):
                value = self._reshape(value, distinct[:, order])
            if (np.diff(order) < 0).any():
                value = self.node("Transpose", value, perm=np.argsort(order).tolist())
        else:
            value = self.node("Gather", self._flat(value), self._positions(views, distinct))
        return self._expand(value, distinct, shapes)

    def _positions(self, views: Sequence[View], shapes: Array) -> str:
        """For each element of a view, its position in the flattened storage."""
        strides = _table(views, "strides")
        positions = self._numbers(_table(views, "offset"))
        for axis in range(shapes.shape[1]):
            size = self._numbers(shapes[:, axis])
            steps = self.node("Range", self.literal(0), size, self.literal(1))
            steps = self.node("Mul", steps, self._numbers(strides[:, axis]))
            positions = self.node(
                "Add", self.node("Unsqueeze", positions, self.literal([-1])), steps
            )
        return positions

    def _array(self, arrays: Sequence[Array], dtype: DTypeLike) -> str:
        """A constant. It may grow with the batch only by repeating itself."""
        shapes = _table(arrays, "shape")
        grows = (shapes != shapes[0]).any(axis=0)
        core = arrays[0][(*(slice(1 if g else None) for g in grows), ...)]
        for array in arrays:
            if not np.array_equal(array, np.broadcast_to(core, array.shape), equal_nan=True):
                refuse(NOT_THE_SAME)
        return self._expand(self.literal(core, dtype), np.where(grows, 1, shapes), shapes)

    def _numbers(self, table: Array, dtype: DTypeLike = np.int64) -> str:
        """The number, or vector of numbers, that was `table[i]` in trace i."""
        if all(np.array_equal(row, table[0], equal_nan=True) for row in table):
            return self.literal(table[0], dtype)
        slope = table[1] - table[0]
        start = table[0] - slope * BATCHES[0]
        if not np.allclose(start + slope * BATCHES[2], table[2], rtol=1e-12, atol=0):
            refuse(NOT_THE_SAME)
        rows = self.cast(self._rows, np.int64, dtype)
        growth = self.node("Mul", rows, self.literal(slope, dtype))
        return self.node("Add", growth, self.literal(start, dtype))

    @lazy
    def _rows(self) -> str:
        return self.node("Gather", self.node("Shape", self._first_input), self.literal(0))

    def _flat(self, value: str) -> str:
        return self.node("Reshape", value, self.literal([-1]))

    def _reshape(self, value: str, shapes: Array) -> str:
        grows = (shapes != shapes[0]).any(axis=0)
        if grows.sum() == 1:
            shapes = np.where(grows, -1, shapes)
        return self.node("Reshape", value, self._numbers(shapes), allowzero=1)

    def _expand(self, value: str, have: Array, want: Array) -> str:
        return value if (have == want).all() else self.node("Expand", value, self._numbers(want))


def _table(items: Sequence[Any], attribute: str) -> Array:
    return np.array([getattr(item, attribute) for item in items], np.int64)


def _fills(views: Sequence[View], shapes: Array, strides: Array, whole: Array) -> bool:
    """Whether this layout visits each element of the storage once, in order."""
    dense = np.cumprod(shapes[:, ::-1], axis=1)[:, ::-1] // np.maximum(shapes, 1)
    return bool(
        not any(view.offset for view in views)
        and (shapes.prod(axis=1) == whole.prod(axis=1)).all()
        and ((strides == dense) | (shapes == 1)).all()
    )
