"""`Value`: the engine on single numbers, in plain Python."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np

from ..pickling import upgraded
from . import elementwise
from .events import current_observer
from .modes import is_recording
from .node import Node, serials
from .ops import ElementwiseOp
from .watching import walk

_NUMBERS = (float, int, np.bool_, Real)
_ABSENT = object()
_allocate = object.__new__
_last_write = 0  # the serial number at which any `.data` was last set


class Value(Node):
    """A number that remembers how it was computed.

    After `loss.backward()`, the `.grad` of each Value that led to `loss` is d loss / d Value.
    """

    __slots__ = ("_written", "grad")

    hooks = None
    retains_grad = True
    _multiply = staticmethod(elementwise.chain.on_floats)
    _unbroadcast = None  # a number has no shape

    def __init__(self, data: float, *, label: str | None = None) -> None:
        self.raw = _as_float(data)
        self.grad = 0.0
        self.label = label
        self.op, self.inputs, self.serial, self.tracked = None, (), 0, True

    @property
    def data(self) -> float:
        return self.raw

    @data.setter
    def data(self, number: float) -> None:
        global _last_write
        self.raw = _as_float(number)
        self._written = _last_write = next(serials)

    def backward(self) -> None:
        """Add to the `.grad` of each leaf, and set that of each result on the way."""
        for node, gradient in walk(self).items():
            node.grad = node.grad + gradient if node.op is None else gradient

    @staticmethod
    def _apply(op: ElementwiseOp, a: Any, b: Any = _ABSENT) -> Any:
        """Run an op of one or two inputs. A loop over them would cost more than the op does."""
        if isinstance(a, Value):
            x = a.raw
        elif isinstance(a, _NUMBERS):
            x = a = float(a)
        else:
            return NotImplemented
        inputs: tuple[Any, ...]
        if isinstance(b, Value):
            inputs, data = (a, b), op.on_floats(x, b.raw)
        elif b is _ABSENT:
            inputs, data = (a,), op.on_floats(x)
        elif isinstance(b, _NUMBERS):
            inputs, data = (a, float(b)), op.on_floats(x, float(b))
        else:
            return NotImplemented
        out = _allocate(Value)
        out.raw, out.grad, out.label = data, 0.0, None
        if is_recording():
            out.op, out.inputs, out.serial = op, inputs, next(serials)
            out.tracked = True
        else:
            out.op, out.inputs, out.serial, out.tracked = None, (), 0, False
        if (watcher := current_observer()) is not None:
            watcher.forward(out, op, inputs)
        return out

    def _operands(self) -> tuple[float, ...]:
        if _last_write > self.serial:
            for x in (self, *self.inputs):
                if getattr(x, "_written", 0) > self.serial:
                    raise self._changed(repr(x))
        if len(self.inputs) == 1:
            return self.raw, self.inputs[0].raw
        a, b = self.inputs
        return self.raw, a if type(a) is float else a.raw, b if type(b) is float else b.raw

    def _seed(self, gradient: float | None) -> float:
        return 1.0 if gradient is None else gradient

    # `==` is left as identity, so that Values can be kept in sets and found in lists.

    def __lt__(self, other: Value | float) -> bool:
        return self.raw < _data_of(other)

    def __le__(self, other: Value | float) -> bool:
        return self.raw <= _data_of(other)

    def __gt__(self, other: Value | float) -> bool:
        return self.raw > _data_of(other)

    def __ge__(self, other: Value | float) -> bool:
        return self.raw >= _data_of(other)

    def __getstate__(self) -> dict[str, Any]:
        return {"data": self.raw, "grad": self.grad, "label": self.label}

    def __setstate__(self, state: Any) -> None:
        state = upgraded(self, state)
        Value.__init__(self, state["data"], label=state["label"])
        self.grad = state["grad"]

    def __repr__(self) -> str:
        label = "" if self.label is None else f", label={self.label!r}"
        return f"Value(data={self.raw}, grad={self.grad}{label})"


def _as_float(number: Any) -> float:
    if not isinstance(number, _NUMBERS):
        raise TypeError(f"a Value holds one real number, not a {type(number).__name__}")
    return float(number)


def _data_of(x: Value | float) -> float:
    return x.raw if isinstance(x, Value) else x
