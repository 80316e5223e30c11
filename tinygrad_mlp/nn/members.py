"""The search for what a Module holds: layers, Tensors and arrays, in whatever keeps them."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial
from types import FunctionType, MappingProxyType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..kernels.storage import Array
from ..state import Dial, Stateful
from ..tensor import Tensor

_PACKAGE = __name__.partition(".")[0]
_PLAIN = {type(None), bool, int, float, str, bytes, np.float32, np.float64, np.int64, Dial}
_PLAIN |= {type(np.dtype(np.float32)), type(np.dtype(np.float64))}
_CODE = (partial, MethodType, FunctionType)
_DATA_LIBRARIES = ("pandas", "polars", "pyarrow", "narwhals", "scipy", "xarray")
_SEQUENCES: Any = (list, tuple, deque, type({}.values()))


class Member(NamedTuple):
    """`value` is an item or an attribute of `holder`, under `key`. No `path` leads into a set."""

    path: str | None
    value: Any
    holder: Any
    key: Any
    is_own: bool  # as opposed to held by a function, or by an object of a data library


def search(model: Any, layer: type, wanted: type = object, descend: bool = True) -> list[Member]:
    """Each `wanted` thing that can be reached from `model`, depth first, under its first path.

    `layer` is the class Module. Without `descend`, the search stops at each instance of it.
    """
    found, seen = [], {}  # `seen` keeps each value alive, so that no id is used twice
    pending: list[tuple[Any, ...]] = [("", model, None, None, True)]
    nameless: list[tuple[Any, ...]] = []  # they wait, in case a path leads to them too
    while pending or nameless:
        path, value, _, _, is_own = member = (pending or nameless).pop()
        if id(value) in seen and not isinstance(value, np.ndarray):  # arrays are set one by one
            continue
        seen[id(value)] = value
        if isinstance(value, wanted):
            found.append(Member._make(member))
        if isinstance(value, Tensor):
            continue
        if not isinstance(value, layer):
            parts = _parts(value, model)
            is_own = is_own and not _is_code_or_data(value)
        elif descend or value is model:
            parts = value._members()  # type: ignore[attr-defined]
        else:
            continue
        for key, part in [pair for pair in parts if type(pair[1]) not in _PLAIN][::-1]:
            if path is None or key is ...:
                nameless.append((None, part, value, key, False))
            else:
                pending.append((f"{path}.{key}" if path else str(key), part, value, key, is_own))
    return found


def _is_code_or_data(value: Any) -> bool:
    return isinstance(value, _CODE) or type(value).__module__.startswith(_DATA_LIBRARIES)


def _parts(value: Any, model: Any) -> Iterable[tuple[Any, Any]]:
    """What `value` holds, by key. The key is `...` for a part that has no lasting place."""
    if isinstance(value, _SEQUENCES):
        return enumerate(value)
    if isinstance(value, np.ndarray):
        return enumerate(value.flat) if value.dtype == object else ()
    if isinstance(value, dict | MappingProxyType):
        return [*value.items(), *((..., key) for key in value)]
    if isinstance(value, set | frozenset):
        return ((..., item) for item in value)
    if isinstance(value, partial):
        return {"func": value.func, "args": value.args, "keywords": value.keywords}.items()
    if isinstance(value, MethodType):
        return [("self", value.__self__)]
    if isinstance(value, FunctionType):
        return _captured(value)
    if isinstance(value, type | ModuleType | Stateful):  # an optimizer saves its own state
        return ()
    attributes = attributes_of(value)
    if type(value).__module__.partition(".")[0] == _PACKAGE:
        # A Trainer is no part of its model. A jitted layer and a Generator's state are.
        return [(name, attributes[name]) for name in ("__wrapped__", "state") if name in attributes]
    # An object that holds the model itself is its owner, whose other models are not the model's.
    return () if any(part is model for part in attributes.values()) else attributes.items()


def _captured(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """The variables that a function has closed over, and its default arguments."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # the variable has no value yet
            continue
    yield "defaults", function.__defaults__
    yield "keywords", function.__kwdefaults__


def attributes_of(value: Any) -> dict[str, Any]:
    """An object's attributes, those in slots too."""
    attributes = vars(value) if hasattr(value, "__dict__") else {}
    slots = _slots_of(type(value))  # type: ignore[arg-type]
    return (
        {name: getattr(value, name, None) for name in slots} | attributes if slots else attributes
    )


@lru_cache(maxsize=256)
def _slots_of(cls: type) -> list[str]:
    tables = [base.__dict__ for base in cls.__mro__ if "__slots__" in base.__dict__]
    return [name for table in tables for name in table if type(table[name]) is MemberDescriptorType]


def by_path(members: Iterable[Member]) -> list[tuple[str, Any]]:
    """Each value with its path, under which it is saved. Each must have a path of its own."""
    found: dict[str, Any] = {}
    for member in members:
        if member.path is None:
            raise TypeError(
                f"a {type(member.value).__name__} is kept in a set or as a dict's key, where it "
                "has no name to be saved under: keep it in a list, or as a dict's value"
            )
        if found.setdefault(member.path, member.value) is not member.value:
            raise ValueError(
                f"two members of the model have the path {member.path!r}, so one could not be "
                "saved: give them keys that differ as text"
            )
    return list(found.items())


def named_arrays(model: Any) -> dict[str, Array]:
    """The NumPy arrays that a model keeps, by path. They are not copies.

    One that a function or a frame holds is left out: it is the user's code or data.
    """
    return dict(by_path(member for member in model._search(np.ndarray) if member.is_own))


def set_arrays(model: Any, arrays: Mapping[str, Array]) -> None:
    """Put `arrays` at their paths in the model. If one has no place there, nothing changes.

    Nothing is written into the old arrays, which the user may hold elsewhere too.
    """
    members = {member.path: member for member in model._search(object) if member.is_own}
    changes: list[tuple[Any, Any, Array]] = []
    for path, array in arrays.items():
        if (member := members.get(path)) is None:  # an attribute that is None, or not set yet
            above, _, name = path.rpartition(".")
            holder = members[above].value if above in members else None
            is_free = hasattr(holder, "__dict__") and getattr(holder, name, None) is None
            if not is_free or hasattr(type(holder), name):
                raise ValueError(f"the model has no place for the array {path!r}")
            changes.append((holder, name, array))
        elif not isinstance(member.value, np.ndarray):
            raise ValueError(f"{path!r} is a {type(member.value).__name__}, not an array")
        elif not isinstance(member.holder, tuple):
            changes.append((member.holder, member.key, array))
        elif not np.array_equal(member.value, array):
            raise ValueError(f"the array {path!r} is in a tuple, so it cannot be replaced")
    for holder, key, array in changes:
        if isinstance(holder, dict | list | deque):
            holder[key] = array
        else:
            object.__setattr__(holder, key, array)
