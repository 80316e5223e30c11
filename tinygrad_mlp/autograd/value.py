"""`Value`: the engine on single numbers, in plain Python."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np

from . import elementwise
from .graph import Op, serials, walk
from .modes import observer, recording

_NUMBERS = (float, int, np.bool_, Real)
_ABSENT = object()
_last_write = 0  # the serial number at which any `.data` was last set


class Value(elementwise.Arithmetic):
    """A number that remembers how it was computed.

    After `loss.backward()`, the `.grad` of each Value that led to `loss` is d loss / d Value.
    """

    __slots__ = ("_data", "_numbers", "grad")

    _numbers: tuple[float, ...]  # (out, *inputs), as the op saw them
    _hooks = ()
    _retains_grad = True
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
        self._data, _last_write = _as_float(number), next(serials)

    def backward(self) -> None:
        """Add to the `.grad` of each leaf, and set that of each result on the way."""
        for node, gradient in walk(self).items():
            node.grad = node.grad + gradient if node._op is None else gradient

    @staticmethod
    def _apply(op: Op, a: Any, b: Any = _ABSENT) -> Any:
        """Run an op of one or two inputs. A loop over them would cost more than the op does."""
        x = a._data if isinstance(a, Value) else _as_float(a)
        out = object.__new__(Value)
        inputs: tuple[Any, ...]
        if b is _ABSENT:
            data = op.on_floats(x)
            inputs, out._numbers = (a,), (data, x)
        elif isinstance(b, _OPERANDS):
            y = b._data if isinstance(b, Value) else float(b)
            data = op.on_floats(x, y)
            inputs, out._numbers = (a, b), (data, x, y)
        else:
            return NotImplemented
        out._data, out.grad, out.label = data, 0.0, None
        out._tracked = recording.get()
        if out._tracked:
            out._op, out._inputs, out._serial = op, inputs, next(serials)
        else:
            out._op, out._inputs, out._serial = None, (), 0
        if (watcher := observer.get()) is not None:
            watcher.forward(out, op, inputs)
        return out

    def _operands(self) -> tuple[float, ...]:
        if _last_write > self._serial:
            for x, seen in zip((self, *self._inputs), self._numbers, strict=True):
                if isinstance(x, Value) and x._data is not seen and x._data != seen:
                    raise self._changed(repr(x))
        return self._numbers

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


_OPERANDS = (Value, *_NUMBERS)


def _as_float(number: Any) -> float:
    if not isinstance(number, _NUMBERS):
        raise TypeError(f"a Value holds one real number, not a {type(number).__name__}")
    return float(number)


def _data_of(x: Value | float) -> float:
    return x._data if isinstance(x, Value) else x
