"""Tensors, Values and jitted functions of version 1."""

from collections.abc import Callable
from typing import Any

from ...compiler import jit
from ...kernels.storage import Array
from ...pickling import upgrades
from ...tensor import Tensor, Value, long_lived_zeros, wrap


def restore_tensor(cls: Any, values: Array, is_packed: bool) -> Any:
    tensor = wrap(values) if is_packed else long_lived_zeros(values.shape, values.dtype)
    if not is_packed:
        tensor[...] = values
    return wrap(tensor.raw, cls.__new__(cls))


@upgrades("Tensor")
def _tensor(blank: Tensor, state: dict[str, Any]) -> dict[str, Any]:
    kept = {"requires_grad": state["_tracked"], "grad": state["_grad"], "label": state["label"]}
    return blank.__getstate__() | kept


@upgrades("Value")
def _value(blank: Value, state: dict[str, Any]) -> dict[str, Any]:
    return state | {"data": blank.data}


def restore_jitted(function: Callable[..., Any], patience: int) -> Any:
    return jit(function)
