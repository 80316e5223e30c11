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
import types
import typing
from typing import Any

import numpy as np

from ...kernels import door
from ..fallback import LIBRARY, author_of

# The parts of the library that reach tensor data through the door alone, and do nothing else.
_REPLAYABLE = tuple(
    f"{LIBRARY}.{part}" for part in ("autograd", "tensor", "kernels.sparse", "nn", "optim", "state")
)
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

# With one of these, code can get at an attribute that it does not name.
REFLECTIVE = getattr, hasattr, setattr, vars, operator.attrgetter, operator.methodcaller
REFLECTIVE_NAMES = {"__dict__", "format", "format_map"}
# Any other special attribute may lead where no guard looks, unless it is a method that is called.
HARMLESS_NAMES = {"__call__", "__class__", "__init__", "__name__"}

_VALUES = {type(None), bool, int, float, complex, str, bytes, range, slice, type(...)}
_NUMPY_VALUES = np.number, np.bool_, np.str_, np.dtype


def is_value(value: object) -> bool:
    """Whether `value` is immutable data, so that an equal one would do as well."""
    if type(value) is tuple:
        return all(map(is_value, value))
    return type(value) in _VALUES or issubclass(type(value), _NUMPY_VALUES)


def is_inert(value: Any) -> bool:
    """Whether `value` is plain data in plain containers, so that no Tensor can be found in it."""
    if type(value) in CONTAINERS:
        items = items_of(value)
        return _VALUES.issuperset(map(type, items)) or all(map(is_inert, items))
    return is_value(value) or type(value) is np.ndarray


def items_of(container: Any) -> list[Any]:
    return [*container.values(), *container] if isinstance(container, dict) else [*container]


def same_value(a: Any, b: Any) -> bool:
    """Stricter than `==`: 1 is not 1.0, 0.0 is not -0.0, and NaN is NaN."""
    if type(a) is not type(b):
        return False
    if type(a) is tuple:
        return len(a) == len(b) and all(map(same_value, a, b))
    return a == b if isinstance(a, int | str | bytes | np.dtype) else repr(a) == repr(b)


def _members(module: object, names: str) -> list[Any]:
    return [getattr(module, name) for name in names.split()]


_PURE = [
    *_members(
        builtins,
        """NotImplemented abs all any bool callable chr complex dict divmod enumerate filter float
        format frozenset getattr hasattr int isinstance issubclass iter len list locals map max min
        next object ord pow range repr reversed round set setattr slice sorted str sum super tuple
        type vars zip""",
    ),
    *_members(
        np,
        """all any arange argmax argmin argsort array asarray clip concatenate cumprod cumsum diag
        diff dot dtype expand_dims eye finfo full hstack identity iinfo linspace max mean min
        ndarray ndim ones outer prod ravel repeat reshape round shape size sort squeeze stack std
        sum tile transpose tri tril triu var vstack where zeros""",
    ),
    *_members(collections, "OrderedDict defaultdict deque"),
    *_members(functools, "partial reduce"),
    *[getattr(m, name) for m in (itertools, math, operator) for name in dir(m) if name[0] != "_"],
    *_members(door, "elementwise matmul"),  # in C++, but under a recorder they call their Python
    tuple.__new__,
    types.SimpleNamespace,
    typing.cast,
]
_PURE_IDS = frozenset(map(id, _PURE))
_FIELD = type(collections.namedtuple("Pair", "first").first)  # type: ignore[attr-defined]
_CONSTANTS = {np.ufunc, object, _FIELD, types.GetSetDescriptorType, types.MemberDescriptorType}
_CONSTANTS |= {types.GenericAlias, types.UnionType}  # an inner function evaluates its annotations


def author_of_function(function: types.FunctionType) -> str:
    return author_of(function.__globals__.get("__name__"))


def is_constant(value: Any) -> bool:
    """Whether `value` has no state that could change, and no effect when it is called."""
    if id(value) in _PURE_IDS or type(value) in _CONSTANTS or type(value).__module__ == "typing":
        return True
    function = value.fget if type(value) is property else value
    if type(function) is types.FunctionType:  # one made at run time may hold the user's objects
        return author_of_function(function) == "library" and "<locals>" not in function.__qualname__
    if isinstance(value, enum.Enum | enum.EnumMeta):
        return author_of(value.__module__) != "user"
    if isinstance(value, type) and author_of(value.__module__) == "python":
        is_for_isinstance = value.__module__ in ("collections.abc", "numbers", "typing")
        return is_for_isinstance or issubclass(value, BaseException | np.generic)
    is_c_method = isinstance(value, types.MethodDescriptorType | types.WrapperDescriptorType)
    return is_c_method and value.__objclass__ in CONTAINERS  # as in `__getattr__ = dict.get`


def is_operator(member: Any) -> bool:
    """Whether Python may call this special member unnamed. Those that it generated are pure."""
    function = member.__func__ if type(member) in (staticmethod, classmethod) else member
    if type(function) is types.FunctionType:
        return author_of_function(function) != "python"
    return callable(member) or type(member) in WRAPPERS


def is_replayable(module: object) -> bool:
    return str(module).startswith(_REPLAYABLE)


def is_declared(cls: type, name: str) -> bool:
    """Whether one of the library's own among the bases of `cls` defines or names this attribute."""
    return any(author_of(x.__module__) == "library" and name in _names_in(x) for x in cls.__mro__)


@functools.cache
def _names_in(cls: Any) -> set[str]:
    codes = [getattr(getattr(x, "fget", x), "__code__", None) for x in vars(cls).values()]
    return set(vars(cls)).union(*[code.co_names for code in codes if code])


_PLAIN_BASES = {*CONTAINERS, *_members(collections, "OrderedDict defaultdict"), object}
_PLAIN_BASES |= {typing.Generic, typing.Protocol, abc.ABC}
_HEAP_TYPE = 1 << 9  # among the flags of a class, unless it is a static one in C


def is_namespace(cls: type) -> bool:
    """Whether `cls` is one of Python's bags of attributes."""
    return (
        cls is types.SimpleNamespace or f"{cls.__module__}.{cls.__name__}" == "argparse.Namespace"
    )


def is_read_whole(cls: type) -> bool:
    return issubclass(cls, enum.Enum) or any(map(is_namespace, cls.__mro__))


def is_plain(cls: type) -> bool:
    """Whether all the state of an instance of `cls` is in its attributes and its items."""
    hooks = ["__getattribute__", *["__iter__", "values"] * issubclass(cls, CONTAINERS)]
    return all(
        base in _PLAIN_BASES or is_read_whole(cls)
        if author_of(base.__module__) == "python"
        else _is_written_in_python(base) and vars(base).keys().isdisjoint(hooks)
        for base in cls.__mro__
    )


def _is_written_in_python(cls: Any) -> bool:
    """A class statement adds a pointer for each slot, a dict and weak references, and no more."""
    added = cls.__basicsize__ - cls.__base__.__basicsize__
    return bool(cls.__flags__ & _HEAP_TYPE) and added <= (len(slots_of(cls)) + 2) * 8


def slots_of(cls: type) -> list[str]:
    """The slots that `cls` itself declares."""
    members = vars(cls).items() if "__slots__" in vars(cls) else ()
    return [name for name, slot in members if type(slot) is types.MemberDescriptorType]
