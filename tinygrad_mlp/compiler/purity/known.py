"""What the purity check knows to be harmless. Everything else means eager execution."""

from __future__ import annotations

import abc
import builtins
import collections
import enum
import functools
import itertools
import math
import operator
import struct
import sys
import types
import typing
from typing import Any, Literal

import numpy as np

from ...kernels import door

Author = Literal["library", "python", "user"]

_LIBRARY = __name__.partition(".")[0]
_PYTHON = sys.stdlib_module_names | {"numpy", "scipy"}

# The parts of the library that reach tensor data through the door alone, and do nothing else.
_REPLAYABLE = tuple(
    f"{_LIBRARY}.{part}"
    for part in ("autograd", "tensor", "compiler.jit", "kernels.sparse", "nn", "optim", "state")
)


@functools.lru_cache(maxsize=1024)
def author_of(module: str | None) -> Author:
    """Who wrote the module of this name. "python" is the standard library, NumPy and SciPy."""
    package = str(module).partition(".")[0]
    if package in _PYTHON or package.startswith("namedtuple_"):  # where a `__new__` is generated
        return "python"
    return "library" if package == _LIBRARY else "user"


def is_replayable(library_module: str) -> bool:
    return library_module.startswith(_REPLAYABLE)


_VALUES = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...))
_CONSTANTS = (
    enum.Enum,
    np.dtype,
    np.ufunc,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    type(vars(abc.ABC)["_abc_impl"]),
    type(collections.namedtuple("Pair", "first").first),  # type: ignore[attr-defined]
)


def is_value(value: object) -> bool:
    """Whether `value` is immutable data, so that an equal one would do as well."""
    if type(value) is tuple:
        return all(map(is_value, value))
    return type(value) in _VALUES or isinstance(value, np.number | np.bool_ | np.str_)


def is_inert(value: object) -> bool:
    """Whether `value` is plain data in plain containers, so that no Tensor can be found in it."""
    if type(value) is dict:
        return all(map(is_inert, value.values()))
    return all(map(is_inert, value)) if type(value) is list else is_value(value)


def same_value(a: Any, b: Any) -> bool:
    """Stricter than `==`: 1 is not 1.0, 0.0 is not -0.0, and NaN is NaN."""
    if type(a) is not type(b):
        return False
    if type(a) is tuple:
        return len(a) == len(b) and all(map(same_value, a, b))
    return a == b if isinstance(a, int | str | bytes) else repr(a) == repr(b)


def _members(module: object, names: str) -> list[Any]:
    return [getattr(module, name) for name in names.split()]


# NumPy's ufuncs and scalar types are known too.
_ARRAY_FUNCTIONS = _members(
    np,
    """all any arange argmax argmin argsort array asarray clip concatenate cumprod cumsum diag diff
    dot eye full identity linspace max mean min ones outer repeat reshape round sort stack std sum
    tile transpose tri tril triu var where zeros""",
)
_PURE = [
    *_members(
        builtins,
        """NotImplemented abs all any bool callable dict divmod enumerate filter float format
        frozenset getattr hasattr int isinstance issubclass iter len list locals map max min next
        object pow range repr reversed round set setattr slice sorted str sum super tuple type vars
        zip""",
    ),
    *_members(np, "dtype finfo iinfo ndarray ndim prod shape size"),
    *_ARRAY_FUNCTIONS,
    *_members(collections, "OrderedDict defaultdict deque"),
    *_members(functools, "partial reduce"),
    *[getattr(m, name) for m in (itertools, math, operator) for name in dir(m) if name[0] != "_"],
    *_members(door, "elementwise matmul"),  # in C++, but under a recorder they call their Python
    tuple.__new__,
    types.SimpleNamespace,
    typing.cast,
]
_PURE_IDS = frozenset(map(id, _PURE))


def is_constant(value: object) -> bool:
    """Whether `value` has no state that could change, and no effect when it is called."""
    if isinstance(value, enum.EnumMeta):
        return True
    if isinstance(value, type) and author_of(value.__module__) == "python":
        is_for_isinstance = value.__module__ in ("collections.abc", "numbers")
        is_known = id(value) in _PURE_IDS or issubclass(value, BaseException | np.generic)
        return is_known or is_for_isinstance
    return id(value) in _PURE_IDS or isinstance(value, _CONSTANTS) or type(value) is object


def reflects(value: object) -> bool:
    """Whether `value` can get at an attribute whose name no code spells."""
    getters = getattr, hasattr, setattr, vars, operator.attrgetter, operator.methodcaller
    return any(value is each for each in getters)


def works_on_arrays(value: object) -> bool:
    """Whether `value` could read an array argument without the array's noticing."""
    return type(value) is np.ndarray or any(value is each for each in _ARRAY_FUNCTIONS)


CONTAINERS = (list, tuple, dict, set, frozenset, collections.deque)

# Objects that only pass a call on, with the fields that say where to.
WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}

_PLAIN_BASES = {
    *CONTAINERS,
    *_members(collections, "OrderedDict defaultdict"),
    *_members(typing, "Generic Protocol"),
    abc.ABC,
    object,
    types.SimpleNamespace,
}


def is_plain(cls: type) -> bool:
    """Whether all the state of an instance of `cls` is in its attributes and its items."""
    hooks = ["__getattribute__"]
    if issubclass(cls, CONTAINERS):
        hooks += ["__iter__", "values"]
    return all(
        base in _PLAIN_BASES
        or (base.__module__ == "argparse" and base.__name__ in ("Namespace", "_AttributeHolder"))
        or (_is_written_in_python(base) and vars(base).keys().isdisjoint(hooks))
        for base in cls.__mro__
    )


def _is_written_in_python(cls: type) -> bool:
    """A class statement adds a pointer for each slot, a dict and weak references, and no more."""
    if author_of(cls.__module__) == "python" or cls.__base__ is None:
        return False
    pointers = len(slots_of(cls)) + 2
    added = cls.__basicsize__ - cls.__base__.__basicsize__
    return added <= pointers * struct.calcsize("P") and not any(
        isinstance(member, types.WrapperDescriptorType | types.MethodDescriptorType)
        and member.__objclass__ is cls
        for member in vars(cls).values()
    )


def slots_of(cls: type) -> list[str]:
    """The slots that `cls` itself declares."""
    if "__slots__" not in vars(cls):
        return []
    return [name for name, slot in vars(cls).items() if type(slot) is types.MemberDescriptorType]
