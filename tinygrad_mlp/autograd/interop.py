"""How a tensor's values leave the engine: to Python, to NumPy, to pickle.

A NumPy function either keeps the graph, because we have the same op, or refuses a tracked tensor.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..kernels import door
from ..kernels.storage import Array, aligned_zeros, padded_zeros
from . import elementwise
from .graph import Node

_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    getattr(np, name): getattr(elementwise, name)
    for name in (
        *("add", "power", "square", "sqrt", "exp", "log", "log1p", "sin", "cos", "tanh"),
        *("absolute", "sign", "maximum", "minimum", "equal", "not_equal"),
        *("less", "less_equal", "greater", "greater_equal"),
    )
} | {
    np.subtract: elementwise.sub,
    np.multiply: elementwise.mul,
    np.divide: elementwise.div,
    np.negative: elementwise.neg,
    np.matmul: lambda a, b: a @ b if isinstance(a, Node) else b.__rmatmul__(a),
    np.bitwise_and: lambda a, b: a & b if isinstance(a, Node) else b & a,
    np.bitwise_or: lambda a, b: a | b if isinstance(a, Node) else b | a,
}


class Exportable(Node):
    """The methods of `Tensor` that hand out its values. All of them copy."""

    __slots__ = ()

    _array: Array
    _grad: Any

    def numpy(self) -> Array:
        """A copy of the values, outside the graph."""
        return self._read("numpy()").copy()

    def tolist(self) -> Any:
        return self._read("tolist()").tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self._only("item()")

    def __float__(self) -> float:
        return float(self._only("float()"))

    def __int__(self) -> int:
        return int(self._only("int()"))

    def __index__(self) -> int:
        return operator.index(self._read("an index"))

    def __bool__(self) -> bool:
        return bool(self._only("a condition"))

    def __format__(self, spec: str) -> str:
        return format(self._only("a number format"), spec) if spec else repr(self)

    def __repr__(self) -> str:
        parts = [np.array2string(self._read("repr()"), separator=", ", prefix="Tensor(")]
        if self._array.size == 0:
            parts.append(f"shape={self._array.shape}")
        if self._array.dtype != np.float32:
            parts.append(f"dtype={self._array.dtype}")
        if self._tracked:
            parts.append("requires_grad=True" if self._op is None else f"op={self._op.name}")
        if self.label is not None:
            parts.append(f"label={self.label!r}")
        return f"Tensor({', '.join(parts)})"

    def _read(self, use: str) -> Array:
        return door.read(self._array, f"it reads a tensor's value, for {use}")

    def _only(self, use: str) -> Any:
        if self._array.size != 1:
            raise ValueError(f"{use} needs one element, but the shape is {self._array.shape}")
        return self._read(use).item()

    def _untracked_array(self) -> Array:
        if self._tracked:
            raise TypeError(
                "converting a tensor that requires gradients would drop its graph. Use the "
                "tensor's own methods, tm.stack to join tensors, or .detach() to leave the graph."
            )
        return self._array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        # SciPy leaves `sparse @ x` to x.__rmatmul__ only if x converts to a lone Python object.
        if sys._getframe(1).f_code.co_name in ("_matmul_dispatch", "_mul_dispatch"):
            return np.array(None)
        if copy is False:
            raise ValueError("a Tensor cannot share its storage with NumPy: it must be copied")
        return np.array(door.read(self._untracked_array(), "it gives a tensor to NumPy"), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options and ufunc in _UFUNCS:
            return _UFUNCS[ufunc](*inputs)
        if method == "at" and isinstance(inputs[0], Exportable):
            return NotImplemented
        return self.__array_function__(getattr(ufunc, method), (), inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in (np.shape, np.ndim, np.size) and args:
            return function(self._array, *args[1:], **options)
        return function(*_to_numpy(args), **{key: _to_numpy(x) for key, x in options.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        self._refuse_to_copy_graph()
        attributes = {"_tracked": self._tracked, "_grad": self._grad, "label": self.label}
        return (
            _restore,
            (type(self), self.numpy(), self._array.flags.c_contiguous),
            (None, attributes),
        )


def _restore(cls: Any, values: Array, is_packed: bool) -> Any:
    """Unpickle a tensor. Weights get back the aligned, padded rows that the kernels like."""
    if is_packed:
        array = aligned_zeros(values.size, values.dtype).reshape(values.shape)
    else:
        array = padded_zeros(values.shape, values.dtype)
    array[...] = values
    return cls._wrap(array)


def _to_numpy(x: Any) -> Any:
    """Tensors as arrays. They are read-only, since a write to a copy would be lost."""
    if isinstance(x, (list, tuple)):
        return (list if isinstance(x, list) else tuple)(map(_to_numpy, x))
    if isinstance(x, Exportable):
        x = np.asarray(x)
        x.flags.writeable = False
    return x
