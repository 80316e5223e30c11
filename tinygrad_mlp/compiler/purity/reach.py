"""The objects that a call can reach, each with its guard and a snapshot.

Code can only get at an attribute or a global that some code names. So the walk follows just the
names that it has been told of, and goes further each time that it hears of more.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ...kernels.sparse import SparseRows
from ...tensor import Tensor
from . import known
from .arrays import PLAIN_ARRAYS, WatchedArray
from .bytecode import Mentions, mentions_of
from .guards import MISSING, GuardWriter

MAX_ITEMS = 5_000  # in one container
MAX_GUARD_LINES = 100_000
MAX_ARRAY_BYTES = 1 << 20  # an outside NumPy array is compared with its snapshot at every call

# A Tensor's array and its place in a graph are guarded by `inputs.py`.
_TENSOR_SLOTS = ["_grad", "_hooks", "_tracked"]
# A replay can repeat a change to these.
WRITABLE_SLOTS = ("_grad", "_tracked")


class Refusal(Exception):
    """The call cannot be replayed, for the reason given."""


@dataclass(eq=False)
class Found:
    """An object that the call can reach."""

    value: Any
    variable: str  # what the guard calls it
    path: str  # what the user calls it
    name: Any  # the last part of the path, if that is a name
    passed: bool  # it is an argument, is in one, or is a `.grad`: each call may bring another
    slots: Table | None = None  # of a Tensor, or the names in a module
    complaint: str | None = None  # why the user's code must not get hold of it


@dataclass(eq=False)
class Table:
    """Values by key: an object's attributes or items, or a function's globals or closure."""

    read: Callable[[], Mapping[Any, Any]]
    expression: Callable[[Any], str]
    path: Callable[[Any], str]
    keys_matter: bool = True
    followed: dict[Any, Found | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.snapshot = dict(self.read())
        self.unfollowed = set(self.snapshot)

    def changed(self) -> list[Any]:
        before, now = self.snapshot, self.read()
        keys = [*self.followed, *(now.keys() ^ before.keys() if self.keys_matter else ())]
        return [key for key in keys if not _same(before.get(key, MISSING), now.get(key, MISSING))]


def _same(before: object, now: object) -> bool:
    return before is now or (known.is_value(before) and known.same_value(before, now))


Chooser = Callable[[set[str]], Iterable[str]]


class Reach:
    def __init__(self) -> None:
        self.guards = GuardWriter()
        self.user = Mentions()  # all that the user's code has named so far
        self.library_names: dict[str, list[CodeType]] = {}  # with the code that has each
        self.found: dict[Any, Found] = {}
        self.held: list[Found] = []  # all but the attributes, which code gets only by name
        self.tables: list[Table] = []
        self.attributes: list[tuple[Table, Chooser]] = []
        self.functions: dict[CodeType, list[Found]] = {}  # those that have not run yet
        self.instances: list[tuple[Found, Table, str]] = []  # and the variable for `__dict__`
        self.arrays: list[tuple[Found, bytes]] = []
        self._classes: set[type] = set()
        # Remembered for this capture only, as classes can change.
        self._is_plain: Callable[[Any], bool] = cache(known.is_plain)
        self._unexplored: deque[Found] = deque()

    def add(
        self, value: Any, expression: str, path: str, name: Any = None, passed: bool = False
    ) -> Found | None:
        """Take in `value`, which the guard gets by `expression`. Plain data needs no more."""
        if known.is_value(value):
            self.guards.require_same(expression, value, path)
            return None
        # What code may take from a module depends on the name that the module goes by.
        key = (id(value), name) if isinstance(value, ModuleType) else id(value)
        if (found := self.found.get(key)) is not None:
            self.guards.require(f"{expression} is {found.variable}", path)
            return found
        found = self.found[key] = Found(value, self.guards.bind(expression), path, name, passed)
        self._unexplored.append(found)
        return found

    def follow(self, table: Table, keys: Iterable[Any], passed: bool = False) -> list[Found]:
        keys = sorted(keys, key=str)
        table.unfollowed.difference_update(keys)
        for key in keys:
            value = table.snapshot.get(key, MISSING)
            where = table.expression(key), table.path(key)
            table.followed[key] = self.add(value, *where, key, passed or key == "_grad")
        return [found for key in keys if (found := table.followed[key]) is not None]

    def explore(self) -> None:
        """Follow every name that has been mentioned, as far as it leads."""
        while True:
            for table, choose in self.attributes:
                if keys := choose(table.unfollowed):
                    self.follow(table, keys)
            if not self._unexplored:
                return
            while self._unexplored:
                self._look_into(self._unexplored.popleft())
                if len(self.guards.lines) > MAX_GUARD_LINES:
                    raise Refusal("it can reach too many objects to guard them all")

    def table(self, *args: Any, choose: Chooser | None = None, **options: Any) -> Table:
        table = Table(*args, **options)
        self.tables.append(table)
        if choose is not None:
            self.attributes.append((table, choose))
        return table

    def namespace(self, live: Mapping[str, Any], prefix: str, **options: Any) -> Table:
        """A table of the names in a module or a class, which are safe for a guard to hold."""
        name = self.guards.constant(live)
        expression = f"{name}.get({{!r}}, MISSING)".format
        return self.table(lambda: live, expression, lambda key: f"{prefix}{key}", **options)

    def open(self, function: Found) -> None:
        """Follow what a function brings to a call: its closure and its defaults."""
        value, variable = function.value, function.variable
        places = {
            name: f"{variable}.__closure__[{index}].cell_contents"
            for index, name in enumerate(value.__code__.co_freevars)
        }
        places[f"a default of {value.__name__}"] = f"{variable}.__defaults__"
        places[f"a keyword default of {value.__name__}"] = f"{variable}.__kwdefaults__"

        def read() -> dict[str, Any]:
            cells = [_read(cell, "cell_contents") for cell in value.__closure__ or ()]
            values = [*cells, value.__defaults__, value.__kwdefaults__]
            return {k: v for k, v in zip(places, values, strict=True) if v is not MISSING}

        table = self.table(read, places.__getitem__, str)
        self.held += self.follow(table, table.snapshot)
        if _author(value) == "user":
            self.guards.require_identical(
                f"{variable}.__globals__", value.__globals__, function.path
            )

    def close(self) -> None:
        """Let go of everything now. The cycles among these objects would keep a model alive."""
        for each in [*self.tables, *self.found.values(), self]:
            vars(each).clear()

    # Which attributes to follow

    def _named_by_user(self, keys: set[str]) -> set[str]:
        return keys & self.user.attributes

    def _usable_by_user(self, keys: set[str]) -> set[str]:
        return (
            {k for k in keys if k[:2] != "__"} if self.user.reflects else self._named_by_user(keys)
        )

    def _usable(self, keys: set[str]) -> set[str]:
        return self._usable_by_user(keys) | self.library_names.keys() & keys

    def is_searched(self, value: object) -> bool:
        """Whether `parameters()` or its like may have looked through all its attributes."""
        authors = [known.author_of(base.__module__) for base in type(value).__mro__]
        return "vars" in self.library_names and "library" in authors

    def _may_be_read(self, name: str) -> bool:
        """A closer look, so that `optimizer.step()` does not count as a use of `self.step`."""
        return (
            self.user.reflects
            or name in self.user.uncalled
            or any(
                name in code.co_consts or name in mentions_of(code).uncalled
                for code in self.library_names.get(name, ())
            )
        )

    # Each kind of object

    def _look_into(self, found: Found) -> None:
        value, cls = found.value, type(found.value)
        if cls is WatchedArray:
            return
        if known.is_constant(value) or _is_library_function(value):
            self._pin(found)
            self.user.reflects |= known.reflects(value)
        elif issubclass(cls, type) and known.author_of(value.__module__) != "python":
            self._pin(found)
            self._add_class(value)
        elif cls is ModuleType:
            self._add_module(found)
        elif cls in PLAIN_ARRAYS and not value.dtype.hasobject:
            self._add_array(found)
        elif cls is FunctionType and _author(value) != "python":
            self._add_function(found)
        elif fields := _fields_of_wrapper(value):
            self.guards.require_identical(f"type({found.variable})", cls, found.path)
            table = self._fields(found, fields)
            table.path = lambda _: found.path  # the user knows what it wraps by the same name
            self.held += self.follow(table, fields)
        elif self._is_plain(cls):
            self._add_instance(found)
        else:
            self._pin(found)
            found.complaint = "which is not known to be pure"
            if callable(value):  # the library might call it too
                self.held.append(found)

    def _pin(self, found: Found) -> None:
        self.guards.require_identical(found.variable, found.value, found.path)

    def _fields(self, found: Found, names: Iterable[str], **options: Any) -> Table:
        def read() -> dict[str, Any]:
            return {name: _read(found.value, name) for name in names}

        def expression(name: str) -> str:
            if _read(found.value, name) is MISSING:
                return f"getattr({found.variable}, {name!r}, MISSING)"
            return f"{found.variable}.{name}"

        return self.table(read, expression, lambda name: f"{found.path}.{name}", **options)

    def _add_module(self, found: Found) -> None:
        def dotted(keys: set[str]) -> set[str]:
            return {key for name, key in self.user.dotted if name == found.name and key in keys}

        self._pin(found)
        author = known.author_of(found.value.__name__)
        choose = {"python": dotted, "library": self._named_by_user, "user": self._usable_by_user}
        found.slots = self.namespace(vars(found.value), f"{found.path}.", choose=choose[author])
        if author == "user":
            size = len(vars(found.value))
            self.guards.require(f"len({found.variable}.__dict__) == {size}", found.path)

    def _add_class(self, cls: type) -> None:
        for base in (*cls.__mro__, *type(cls).__mro__):
            author = known.author_of(base.__module__)
            if author == "python" or base in self._classes:
                continue
            self._classes.add(base)
            choose = self._usable if author == "user" else self._named_by_user
            table = self.namespace(vars(base), f"{base.__name__}.", choose=choose)
            if author == "user":
                size = f"len({self.guards.constant(vars(base))}) == {len(table.snapshot)}"
                self.guards.require(size, f"the class {base.__name__}")
                self.follow(table, [k for k, v in table.snapshot.items() if _is_operator(k, v)])

    def _add_array(self, found: Found) -> None:
        self._pin(found)
        array, variable = found.value, found.variable
        if array.nbytes > MAX_ARRAY_BYTES:
            found.complaint = "a NumPy array too large to check at every call: make it a Tensor"
            return
        contents = array.tobytes()
        self.arrays.append((found, contents))
        same = f"{variable}.tobytes() == {self.guards.constant(contents)}"
        self.guards.require(f"{variable}.shape == {array.shape} and {same}", found.path)

    def _add_function(self, found: Found) -> None:
        code = found.value.__code__
        self.guards.require_identical(f"type({found.variable})", FunctionType, found.path)
        self.guards.require_identical(f"{found.variable}.__code__", code, found.path)
        self.functions.setdefault(code, []).append(found)
        self._add_attributes(found)

    def _add_instance(self, found: Found) -> None:
        value, cls = found.value, type(found.value)
        self.guards.require_identical(f"type({found.variable})", cls, found.path)
        self._add_class(cls)
        if cls is SparseRows:
            return
        if isinstance(value, known.CONTAINERS):
            self._add_items(found)
        bases = [b for b in cls.__mro__ if not (issubclass(cls, Tensor) and b in Tensor.__mro__)]
        slots = [slot for base in bases for slot in known.slots_of(base)]
        if isinstance(value, Tensor):
            found.slots = self._fields(found, _TENSOR_SLOTS + slots, choose=self._usable)
            self._fields(found, ["label"], choose=self._usable_by_user)
        elif slots:
            self._fields(found, slots, choose=self._usable)
        if cls.__dictoffset__:
            self._add_attributes(found)

    def _add_attributes(self, found: Found) -> None:
        def choose(keys: set[str]) -> set[str]:
            values, chosen = table.snapshot, self._usable(keys)
            if is_users:  # reading the library's bytecode takes time, and its objects hold still
                chosen = {key for key in chosen if callable(values[key]) or self._may_be_read(key)}
            if keys and self.is_searched(found.value):
                chosen |= {key for key in keys if not known.is_inert(values[key])}
            return chosen

        is_users = known.author_of(type(found.value).__module__) != "library"
        attributes = self.guards.bind(f"{found.variable}.__dict__")
        table = self.table(
            lambda: vars(found.value),
            f"{attributes}[{{!r}}]".format,
            lambda name: f"{found.path}.{name}",
            choose=choose,
        )
        self.guards.require(f"len({attributes}) == {len(table.snapshot)}", found.path)
        self.instances.append((found, table, attributes))

    def _add_items(self, found: Found) -> None:
        value, variable = found.value, found.variable
        if (size := len(_items_of(value))) > MAX_ITEMS:
            raise Refusal(f"it can reach {found.path}, which has too many items to guard")
        keys = [*value] if isinstance(value, dict) else []
        if keys:
            variable = self.guards.bind(f"[*{variable}.values(), *{variable}]")
        elif size and type(value) not in (list, tuple):
            variable = self.guards.bind(f"[*{variable}]")
        self.guards.require(f"len({variable}) == {size}", found.path)

        def path(index: int) -> str:
            if index >= size or (keys and (index >= len(keys) or not known.is_value(keys[index]))):
                return found.path
            return f"{found.path}[{keys[index] if keys else index!r}]"

        table = self.table(
            lambda: dict(enumerate(_items_of(value))), f"{variable}[{{}}]".format, path
        )
        self.held += self.follow(table, table.snapshot, found.passed)


def _items_of(container: Any) -> list[Any]:
    return [*container.values(), *container] if isinstance(container, dict) else [*container]


def _read(owner: object, name: str) -> Any:
    with suppress(AttributeError, ValueError):  # an empty slot, or an empty cell
        return object.__getattribute__(owner, name)
    return MISSING


def _author(function: FunctionType) -> known.Author:
    return known.author_of(function.__globals__.get("__name__"))


def _is_library_function(value: Any) -> bool:
    """Not one that was made at run time, whose closure may hold the user's objects."""
    is_ours = type(value) is FunctionType and _author(value) == "library"
    return is_ours and "<locals>" not in value.__qualname__


def _is_operator(name: str, member: Any) -> bool:
    """A method that Python calls unnamed. Those that Python itself generated have no effects."""
    function = member.__func__ if type(member) in (staticmethod, classmethod) else member
    if type(function) is FunctionType and _author(function) == "python":
        return False
    return name[:2] == "__" and (callable(member) or type(member) in known.WRAPPERS)


def _fields_of_wrapper(value: Any) -> tuple[str, ...]:
    if type(value) is FunctionType:  # what `@no_grad()` returns
        is_decorated = value.__globals__.get("__name__") == "contextlib"
        return ("__wrapped__",) if is_decorated and hasattr(value, "__wrapped__") else ()
    return known.WRAPPERS.get(type(value), ())
