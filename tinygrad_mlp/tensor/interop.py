"""How a tensor's values leave the engine: to Python, to NumPy, to pickle. Each way is a copy.

A NumPy function either keeps the graph, because we have the same op, or refuses a tracked tensor.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..autograd import elementwise
from ..autograd.core import TensorCore, wrap
from ..kernels import door
from ..kernels.storage import Array, aligned_zeros, padded_zeros
from ..pickling import upgraded
from .conversion import untracked_array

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
    np.matmul: lambda a, b: a @ b if isinstance(a, TensorCore) else b.__rmatmul__(a),
    np.bitwise_and: lambda a, b: a & b if isinstance(a, TensorCore) else b & a,
    np.bitwise_or: lambda a, b: a | b if isinstance(a, TensorCore) else b | a,
}


def read(x: TensorCore, use: str) -> Array:
    return door.read(x.raw, f"it reads a tensor's value, for {use}")


def read_one(x: TensorCore, use: str) -> Any:
    if x.raw.size != 1:
        raise ValueError(f"{use} needs one element, but the shape is {x.shape}")
    return read(x, use).item()


def as_text(x: TensorCore) -> str:
    parts = [np.array2string(read(x, "repr()"), separator=", ", prefix="Tensor(")]
    if x.size == 0:
        parts.append(f"shape={x.shape}")
    if x.dtype != np.float32:
        parts.append(f"dtype={x.dtype}")
    if x.tracked:
        parts.append("requires_grad=True" if x.op is None else f"op={x.op.name}")
    if x.label is not None:
        parts.append(f"label={x.label!r}")
    return f"Tensor({', '.join(parts)})"


# NumPy's protocols


def to_array(x: TensorCore, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
    # SciPy leaves `sparse @ x` to x.__rmatmul__ only if x converts to a lone Python object. It has
    # no protocol for this, so only the caller's name tells its request from a user's np.asarray.
    if sys._getframe(1).f_code.co_name in ("_matmul_dispatch", "_mul_dispatch"):
        return np.array(None)
    if copy is False:
        raise ValueError("a Tensor cannot share its storage with NumPy: it must be copied")
    return np.array(door.read(untracked_array(x), "it gives a tensor to NumPy"), dtype)


def call_ufunc(x: TensorCore, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if method == "__call__" and not options and ufunc in _UFUNCS:
        return _UFUNCS[ufunc](*inputs)
    if method == "at" and isinstance(inputs[0], TensorCore):
        return NotImplemented
    return call_numpy_function(x, getattr(ufunc, method), (), inputs, options)


def call_numpy_function(x: TensorCore, function: Any, types: Any, args: Any, options: Any) -> Any:
    if function in (np.shape, np.ndim, np.size) and args:
        return function(x.raw, *args[1:], **options)
    return function(*_to_numpy(args), **{key: _to_numpy(value) for key, value in options.items()})


def _to_numpy(x: Any) -> Any:
    """Tensors as arrays. They are read-only, since a write to a copy would be lost."""
    if isinstance(x, (list, tuple)):
        return (list if isinstance(x, list) else tuple)(map(_to_numpy, x))
    if isinstance(x, TensorCore):
        x = np.asarray(x)
        x.flags.writeable = False
    return x


# Pickle and copy


def get_state(x: TensorCore) -> dict[str, Any]:
    return {
        "values": read(x, "a copy").view(),  # a new object, which a deep copy shares with nobody
        "is_packed": x.raw.flags.c_contiguous,
        "requires_grad": x.tracked,
        "grad": x.raw_grad,
        "label": x.label,
        "attributes": getattr(x, "__dict__", {}),  # those of a user's subclass
    }


def set_state(x: TensorCore, state: Any) -> None:
    """Weights get back the aligned, padded rows that the kernels like."""
    state = upgraded(x, state)
    values = state["values"]
    if state["is_packed"]:
        array = aligned_zeros(values.size, values.dtype).reshape(values.shape)
    else:
        array = padded_zeros(values.shape, values.dtype)
    array[...] = values
    wrap(array, x)
    x.tracked, x.raw_grad, x.label = state["requires_grad"], state["grad"], state["label"]
    if state["attributes"]:
        vars(x).update(state["attributes"])
