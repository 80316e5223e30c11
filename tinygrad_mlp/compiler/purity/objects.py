"""What each kind of object holds, and the conditions under which another may take its place."""

from __future__ import annotations

import enum
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from types import FunctionType, ModuleType
from typing import Any, Literal

from ...kernels.sparse import SparseRows
from ...tensor import Tensor
from ..arrays import PLAIN_ARRAYS
from ..fallback import Refusal, author_of
from . import known
from .guards import MISSING, GuardWriter

MAX_ITEMS = 5_000  # in one container
MAX_ARRAY_BYTES = 1 << 20  # an outside NumPy array is compared with a copy at every call

UNKNOWN = "which is not known to be pure"

# How code gets at a part. An item needs no name. A variable is one of a closure. A built-in is a
# member of one of the library's own modules or classes.
Access = Literal["item", "global", "attribute", "variable", "built-in"]


@dataclass(eq=False)
class Found:
    """An object that the call can reach."""

    value: Any
    variable: str  # what the guard calls it
    path: str  # what the user calls it
    is_passed: bool = False  # it is an argument, or is in one: each call may bring another
    is_searched: bool = False  # whether `parameters()` or its like would look through it
    complaint: str | None = None  # why the user's code must not get hold of it
    names: set[str | None] = field(default_factory=set)  # None if code needs no name to get it
    parts: list[Part] = field(default_factory=list)


@dataclass(eq=False)
class Part:
    """Something that an object holds: how the check reads it, and how the guard does."""

    owner: Found | None
    access: Access
    name: Any
    read: Callable[[], Any]
    expression: str
    path: str
    is_guarded: bool = False
    found: Found | None = None  # unless it is plain data

    def __post_init__(self) -> None:
        self.value = self.read()


def parts_of(found: Found, guards: GuardWriter) -> Iterator[Part]:
    """Guard what kind of object this is, and give what it holds."""
    value, cls, variable = found.value, type(found.value), found.variable
    is_array = cls in PLAIN_ARRAYS and not value.dtype.hasobject
    is_class = issubclass(cls, type) and author_of(value.__module__) != "python"
    if known.is_constant(value) or is_class or cls is ModuleType:
        guards.require_identical(variable, value, found.path)
        if isinstance(value, enum.EnumMeta) and author_of(value.__module__) == "user":
            yield from _fields(found, "item", ["_member_map_"])
        elif cls is ModuleType and author_of(value.__name__) != "python":
            yield from members_of(found, author_of(value.__name__), guards)
    elif is_array and value.nbytes <= MAX_ARRAY_BYTES:
        guards.require_identical(variable, value, found.path)
        yield Part(found, "item", None, value.tobytes, f"{variable}.tobytes()", found.path)
        yield from _fields(found, "item", ["shape"])
    elif (names := _fields_of_wrapper(value)) or _is_users_function(value) or known.is_plain(cls):
        guards.require_identical(f"type({variable})", cls, found.path)
        if cls is FunctionType:
            guards.require_identical(f"{variable}.__code__", value.__code__, found.path)
        yield from _fields(found, "item", names)
        yield from _items(found, guards) if isinstance(value, known.CONTAINERS) else ()
        bases = [base for base in cls.__mro__ if base not in Tensor.__mro__]
        yield from _fields(found, "attribute", [x for base in bases for x in known.slots_of(base)])
        yield from _fields(found, "built-in", ["label"]) if isinstance(value, Tensor) else ()
        # To ask a partial for its `__dict__` gives it one, which changes how it nests.
        has_dict = value.__reduce__()[2][3] if cls is partial else cls.__dictoffset__
        yield from _attributes(found, guards) if has_dict and cls is not SparseRows else ()
    else:
        holder = weakref.ref(value) if cls.__weakrefoffset__ else lambda: value
        guards.require(f"{variable} is {guards.constant(holder)}()", found.path)
        too_large = "a NumPy array too large to check at every call: make it a Tensor"
        found.complaint = too_large if is_array else UNKNOWN


def members_of(found: Found, author: str, guards: GuardWriter) -> Iterator[Part]:
    """What a module or a class holds."""
    members = vars(found.value)
    name = guards.constant(members)
    if author == "user":
        yield _size(found, members, name)
    access: Access = "attribute" if author == "user" else "built-in"
    for key in members:
        yield entry(found, access, members, name, key)


def entry(owner: Found | None, access: Access, live: Mapping[str, Any], at: str, key: str) -> Part:
    """One name in a mapping that the guard calls `at`."""
    expression = f"{at}[{key!r}]" if key in live else f"{at}.get({key!r}, MISSING)"
    path = key if owner is None else f"{owner.path}.{key}"
    return Part(owner, access, key, partial(live.get, key, MISSING), expression, path)


def closure_of(found: Found, guards: GuardWriter) -> Iterator[Part]:
    """What a function brings to a call. It matters only once the function's code has run."""
    function, variable = found.value, found.variable
    is_users = author_of(function.__globals__.get("__name__")) == "user"
    guards.require_identical(f"{variable}.__globals__", function.__globals__, found.path)
    for index, name in enumerate(function.__code__.co_freevars):
        read = partial(_read, function.__closure__[index], "cell_contents")
        expression = f"{variable}.__closure__[{index}].cell_contents"
        yield Part(found, "variable" if is_users else "item", name, read, expression, name)
    for part in _fields(found, "item", ["__defaults__", "__kwdefaults__"]):
        part.path = f"a default of {function.__name__}"
        yield part


def _fields(found: Found, access: Access, names: Iterable[str]) -> Iterator[Part]:
    for name in names:
        read, expression = partial(_read, found.value, name), f"{found.variable}.{name}"
        if read() is MISSING:
            expression = f"getattr({found.variable}, {name!r}, MISSING)"
        path = found.path if access == "item" else f"{found.path}.{name}"
        yield Part(found, access, name, read, expression, path)


def _attributes(found: Found, guards: GuardWriter) -> Iterator[Part]:
    attributes, name = vars(found.value), guards.bind(f"{found.variable}.__dict__")
    yield _size(found, attributes, name)
    access: Access = "item" if isinstance(found.value, enum.Enum) else "attribute"
    for key in attributes:
        yield entry(found, access, attributes, name, key)


def _items(found: Found, guards: GuardWriter) -> Iterator[Part]:
    value, variable = found.value, found.variable
    if len(value) > MAX_ITEMS:
        raise Refusal(f"it can reach {found.path}, which has too many items to guard", found.path)
    yield _size(found, value, variable)
    keys = [*value] if isinstance(value, dict) else range(len(value))
    if type(value) not in (list, tuple) and len(value):
        values = f"*{variable}.values(), " * isinstance(value, dict)
        variable = guards.bind(f"[{values}*{variable}]")
    items = cache(partial(known.items_of, value))

    def read(index: int) -> Any:
        return items()[index]

    for index in range(len(items())):
        is_named = index < len(keys) and known.is_value(keys[index])
        path = f"{found.path}[{keys[index]!r}]" if is_named else found.path
        yield Part(found, "item", None, partial(read, index), f"{variable}[{index}]", path)
    items.cache_clear()  # the next reading is after the call


def _size(found: Found, collection: Any, expression: str) -> Part:
    return Part(found, "item", None, partial(len, collection), f"len({expression})", found.path)


def _read(owner: object, name: str) -> Any:
    try:
        return object.__getattribute__(owner, name)
    except (AttributeError, ValueError):  # an empty slot, or an empty cell
        return MISSING


def _is_users_function(value: Any) -> bool:
    """Or one that the library made at run time, whose closure may hold the user's objects."""
    return type(value) is FunctionType and author_of(value.__globals__.get("__name__")) != "python"


def _fields_of_wrapper(value: Any) -> tuple[str, ...]:
    if type(value) is FunctionType:  # what `@no_grad()` returns
        is_decorated = value.__globals__.get("__name__") == "contextlib"
        return ("__wrapped__",) if is_decorated and hasattr(value, "__wrapped__") else ()
    return known.WRAPPERS.get(type(value), ())
