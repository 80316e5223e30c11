"""A growing list of ONNX nodes, whose values can be combined with Python's operators."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []
        self._literals: dict[tuple[Any, ...], Symbol] = {}

    def literal(self, values: Any, dtype: DTypeLike = np.int64) -> Symbol:
        with np.errstate(over="ignore"):
            array = np.asarray(values, dtype)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._literals:
            self._literals[key] = Symbol(self, f"constant_{len(self._literals)}", array.dtype)
            self.initializers.append(numpy_helper.from_array(array, self._literals[key].name))
        return self._literals[key]


@dataclass(frozen=True)
class Symbol:
    """A value that the ONNX model computes."""

    builder: Builder
    name: str
    dtype: np.dtype[Any]

    def apply(
        self, op: str, *others: Any, gives: DTypeLike | None = None, **options: Any
    ) -> Symbol:
        """`op(self, *others)`. A number takes this value's dtype, and a list is of integers."""
        inputs = [self.name, *(self.beside(other).name for other in others)]
        name = f"{op.lower()}_{len(self.builder.nodes)}"
        self.builder.nodes.append(helper.make_node(op, inputs, [name], **options))
        return Symbol(self.builder, name, self.dtype if gives is None else np.dtype(gives))

    def top_indices(self, count: Symbol, largest: bool) -> Symbol:
        """The second of TopK's two results."""
        indices = self.apply("TopK", count, gives=np.int64, largest=largest)
        self.builder.nodes[-1].output.insert(0, f"{indices.name}_values")
        return indices

    def beside(self, other: Any) -> Symbol:
        if isinstance(other, Symbol):
            return other
        return self.builder.literal(other, np.int64 if isinstance(other, list) else self.dtype)

    def astype(self, dtype: DTypeLike) -> Symbol:
        if self.dtype == dtype:
            return self
        return self.apply("Cast", gives=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def _reflected(self, op: str, other: Any) -> Symbol:
        return self.beside(other).apply(op, self)

    __add__ = __radd__ = partialmethod(apply, "Add")
    __mul__ = __rmul__ = partialmethod(apply, "Mul")
    __sub__, __rsub__ = partialmethod(apply, "Sub"), partialmethod(_reflected, "Sub")
    __truediv__, __rtruediv__ = partialmethod(apply, "Div"), partialmethod(_reflected, "Div")
    __neg__, __abs__ = partialmethod(apply, "Neg"), partialmethod(apply, "Abs")
    __lt__ = partialmethod(apply, "Less", gives=bool)
    equals = partialmethod(apply, "Equal", gives=bool)
    is_nan = partialmethod(apply, "IsNaN", gives=bool)


def where(condition: Symbol, chosen: Any, other: Symbol) -> Symbol:
    return condition.apply("Where", other.beside(chosen), other, gives=other.dtype)
