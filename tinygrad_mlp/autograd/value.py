"""`Value`: the engine on single numbers, in plain Python."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np

from . import elementwise
from .graph import Op, serials, walk
from .modes import current_observer, is_recording

_NUMBERS = (float, int, np.bool_, Real)
_ABSENT = object()
_last_write = 0  # the serial number at which any `.data` was last set


class Value(elementwise.Arithmetic):
    """A number that remembers how it was computed.

    After `loss.backward()`, the `.grad` of each Value that led to `loss` is d loss / d Value.
    """

    __slots__ = ("_data", "_written", "grad")

    _hooks = hooks = ()
    _retains_grad = retains_grad = True
    _chain = staticmethod(elementwise.chain.on_floats)

    def __init__(self, data: float, *, label: str | None = None) -> None:
        self._data = _as_float(data)
        self.grad = 0.0
        self.label = label
        self._op, self._inputs, self._serial, self._tracked = None, (), 0, True

    @property
    def data(self) -> float:
        return self._data

    @data.setter
    def data(self, number: float) -> None:
        global _last_write
        self._data = _as_float(number)
        self._written = _last_write = next(serials)

    def backward(self) -> None:
        """Add to the `.grad` of each leaf, and set that of each result on the way."""
        for node, gradient in walk(self).items():
            node.grad = node.grad + gradient if node._op is None else gradient

    @staticmethod
    def _apply(op: Op, a: Any, b: Any = _ABSENT) -> Any:
        """Run an op of one or two inputs. A loop over them would cost more than the op does."""
        if isinstance(a, Value):
            x = a._data
        elif isinstance(a, _NUMBERS):
            x = a = float(a)
        else:
            return NotImplemented
        inputs: tuple[Any, ...]
        if isinstance(b, Value):
            inputs, data = (a, b), op.on_floats(x, b._data)
        elif b is _ABSENT:
            inputs, data = (a,), op.on_floats(x)
        elif isinstance(b, _NUMBERS):
            inputs, data = (a, float(b)), op.on_floats(x, float(b))
        else:
            return NotImplemented
        out = object.__new__(Value)
        out._data, out.grad, out.label = data, 0.0, None
        out._tracked = is_recording()
        if out._tracked:
            out._op, out._inputs, out._serial = op, inputs, next(serials)
        else:
            out._op, out._inputs, out._serial = None, (), 0
        if (watcher := current_observer()) is not None:
            watcher.forward(out, op, inputs)
        return out

    def _operands(self) -> tuple[float, ...]:
        if _last_write > self._serial:
            for x in (self, *self._inputs):
                if getattr(x, "_written", 0) > self._serial:
                    raise self._changed(repr(x))
        if len(self._inputs) == 1:
            return self._data, self._inputs[0]._data
        a, b = self._inputs
        return self._data, a if type(a) is float else a._data, b if type(b) is float else b._data

    def _seed(self, gradient: float | None) -> float:
        return 1.0 if gradient is None else gradient

    # `==` is left as identity, so that Values can be kept in sets and found in lists.

    def __lt__(self, other: Value | float) -> bool:
        return self._data < _data_of(other)

    def __le__(self, other: Value | float) -> bool:
        return self._data <= _data_of(other)

    def __gt__(self, other: Value | float) -> bool:
        return self._data > _data_of(other)

    def __ge__(self, other: Value | float) -> bool:
        return self._data >= _data_of(other)

    def __reduce__(self) -> tuple[Any, ...]:
        self._refuse_to_copy_graph()
        return type(self), (self._data,), (None, {"grad": self.grad, "label": self.label})

    def __repr__(self) -> str:
        label = "" if self.label is None else f", label={self.label!r}"
        return f"Value(data={self._data}, grad={self.grad}{label})"


def _as_float(number: Any) -> float:
    if not isinstance(number, _NUMBERS):
        raise TypeError(f"a Value holds one real number, not a {type(number).__name__}")
    return float(number)


def _data_of(x: Value | float) -> float:
    return x._data if isinstance(x, Value) else x
