"""Tensors, Values and jitted functions of version 1."""

from collections.abc import Callable
from typing import Any

from ...compiler import jit
from ...kernels.storage import Array


def restore_tensor(cls: Any, values: Array, is_packed: bool) -> Any:
    return cls(values, requires_grad=False, dtype=values.dtype)


def restore_jitted(function: Callable[..., Any], patience: int) -> Any:
    return jit(function)
