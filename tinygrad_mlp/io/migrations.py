"""Turns the state in a pickle of version 1 into today's. `old_paths` finds its classes.

An upgrade gets the blank object and its old state, and returns what today's `__getstate__` would.
Those of the base classes run first, and the objects inside the state are already upgraded.
"""

from collections.abc import Callable
from typing import Any

from ..compiler import jit
from ..kernels.storage import Array
from ..pickling import UPGRADES
from . import old_paths

Attributes = dict[str, Any]
Upgrade = Callable[[Any, Attributes], Attributes]

old_paths.install()


def upgrades(name: str) -> Callable[[Upgrade], Upgrade]:
    """Register the upgrade of the `Picklable` class with this stable name, such as "nn.Linear"."""
    return lambda upgrade: UPGRADES.setdefault(name, upgrade)


def restore_tensor(cls: Any, values: Array, is_packed: bool) -> Any:
    return cls(values, requires_grad=False, dtype=values.dtype)


def restore_jitted(function: Callable[..., Any], patience: int) -> Any:
    return jit(function)
