"""What a model keeps beside its Parameters and Buffers: NumPy arrays and plain Tensors.

They are often set after the model was built, so a new instance may not have them yet.
"""

import warnings
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..kernels.storage import Array
from ..nn import Module
from ..nn.members import by_path, search
from ..tensor import Tensor

_DATA = {dict, list, tuple, np.ndarray}


def is_plain_tensor(value: Any) -> bool:
    return type(value) is Tensor and not value.requires_grad


def named_arrays(model: Module) -> dict[str, Array]:
    """The model's arrays, by path. One that a function or a frame holds is not the model's."""
    return dict(by_path(member for member in search(model, np.ndarray) if member.is_own))


def arrays_to_save(model: Module) -> dict[str, Any]:
    """`named_arrays`, but an attribute that holds only arrays and plain values is taken whole."""
    wholes: dict[Any, Any] = {}
    for path, value, holder, _, is_own in search(model, dict | list | tuple):
        if is_own and isinstance(holder, Module):
            kinds = {type(member.value) for member in search(value, descend=False)}
            if np.ndarray in kinds and kinds <= _DATA:
                wholes[path] = value
    inside = tuple(f"{path}." for path in wholes)
    others = {path: x for path, x in named_arrays(model).items() if not path.startswith(inside)}
    return others | wholes


def set_arrays(model: Module, values: Mapping[str, Any]) -> None:
    """Put `values` at their paths in the model. If one is refused, nothing changes.

    Nothing is written into the old arrays, which the user may hold elsewhere too.
    """
    members = {member.path: member for member in search(model) if member.is_own}
    changes: list[tuple[Any, Any, Any]] = []
    left_out = []
    for path, value in values.items():
        if (member := members.get(path)) is None:  # it is None, a number, or not set yet
            above, _, name = path.rpartition(".")
            holder = members[above].value if above in members else None
            if hasattr(holder, "__dict__") and getattr(type(holder), name, None) is None:
                changes.append((holder, name, value))
            else:
                left_out.append(path)
        elif not isinstance(member.value, tuple(_DATA)) and not is_plain_tensor(member.value):
            raise ValueError(f"{path!r} is a {type(member.value).__name__}, not an array")
        elif not isinstance(member.holder, tuple):
            changes.append((member.holder, member.key, value))
        elif not np.array_equal(member.value, value):
            raise ValueError(f"the array {path!r} is in a tuple, so it cannot be replaced")
    if left_out:
        warnings.warn(
            f"{left_out[:5]} were saved but are not loaded, since the model lacks the object that "
            "held them. Give a model one of those, and pass it: tm.load(path, model)",
            stacklevel=3,
        )
    for holder, key, value in changes:
        if isinstance(holder, dict | list | deque):
            holder[key] = value
        else:
            object.__setattr__(holder, key, value)
