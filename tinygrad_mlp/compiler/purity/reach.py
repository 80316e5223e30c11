"""The objects that a call can reach, each with its guard and a snapshot.

Containers are guarded whole. So is a namespace, unless it is only ever used as `name.attribute`.
Any other object shows its attributes only to code that names them, so the search follows the
names that it has been told of, and goes further each time that it hears of more.
"""

from __future__ import annotations

import enum
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any, Literal

from ...kernels.sparse import SparseRows
from ...tensor import Tensor
from ..arrays import PLAIN_ARRAYS, ArrayArgument, is_record
from ..fallback import Refusal, author_of
from . import known
from .bytecode import uses_of
from .guards import MISSING, GuardWriter

MAX_ITEMS = 5_000  # in one container
MAX_GUARD_LINES = 200_000
MAX_ARRAY_BYTES = 1 << 20  # an outside NumPy array is compared with its snapshot at every call

UNKNOWN = "which is not known to be pure"


@dataclass(eq=False)
class Found:
    """An object that the call can reach."""

    value: Any
    variable: str  # what the guard calls it
    path: str  # what the user calls it
    is_passed: bool  # it is an argument, or is in one: each call may bring another
    names: set[str | None] = field(default_factory=set)  # None if code can get it by no name
    tables: list[Table] = field(default_factory=list)
    complaint: str | None = None  # why the user's code must not get hold of it
    is_searched: bool = False  # whether `parameters()` or its like would look through it


@dataclass(eq=False)
class Table:
    """Values by key. `keys` says how code gets at one: items need no name, the others do."""

    owner: Found | None
    keys: Literal["items", "attributes", "variables", "on demand"]
    read: Callable[[], Mapping[Any, Any]]
    expression: Callable[[Any], str]
    path: Callable[[Any], str]
    followed: dict[Any, Found | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.snapshot = dict(self.read())
        self.holder = None if self.owner is None else self.owner.value

    def changed(self) -> Iterator[Any]:
        before, now = self.snapshot, self.read()
        for key in [*self.followed, *(now.keys() ^ before.keys() if self.owner else ())]:
            old, new = before.get(key, MISSING), now.get(key, MISSING)
            if old is not new and not (known.is_value(old) and known.same_value(old, new)):
                yield key


class Reach:
    def __init__(self) -> None:
        self.guards = GuardWriter()
        self.found: dict[int, Found] = {}
        self.tables: list[Table] = []
        self.functions: dict[CodeType, list[Found]] = {}  # those that have not run yet
        self.ran: set[CodeType] = set()  # and the code that such code defines
        self.arrays: list[tuple[Found, bytes]] = []
        # What the user's code has named, by kind of use, and what it took from each name next.
        self.named: dict[str, set[str]] = defaultdict(set)
        self.taken: dict[str | None, set[str | None]] = defaultdict(set, {None: {None}})
        self.reflects = False
        self.library_names: dict[str, list[CodeType]] = {}  # with the code that has each
        self._waiting: dict[Any, list[Table]] = defaultdict(list)  # by a key not yet followed
        self._namespaces: list[Found] = []  # and Python's modules, while not yet guarded whole
        self._classes: set[type] = set()
        # Remembered for this capture only, as classes can change.
        self._is_plain: Callable[[Any], bool] = cache(known.is_plain)
        self._unexplored: deque[Found] = deque()

    def table(self, *fields: Any) -> Table:
        table = Table(*fields)
        self.tables.append(table)
        if table.owner is not None:
            table.owner.tables.append(table)
        for key in table.snapshot if table.keys != "on demand" else ():
            if self._is_wanted(table, key):
                self.follow(table, key)
            else:
                self._waiting[key].append(table)
        return table

    def namespace(self, owner: Found | None, keys: str, live: Any, prefix: str) -> Table:
        """A table of the names in a module or a class, which are safe for a guard to hold."""
        name = self.guards.constant(live)

        def expression(key: str) -> str:
            return f"{name}[{key!r}]" if key in live else f"{name}.get({key!r}, MISSING)"

        return self.table(owner, keys, lambda: live, expression, lambda key: f"{prefix}{key}")

    def follow(self, table: Table, key: Any) -> Found | None:
        """Guard one value of a table. Plain data needs no more, and gives None."""
        if key in table.followed:
            return table.followed[key]
        value, owner, found = table.snapshot.get(key, MISSING), table.owner, None
        expression, path = table.expression(key), table.path(key)
        if known.is_value(value):
            self.guards.require_same(expression, value, path)
        elif (found := self.found.get(id(value))) is not None:
            self.guards.require(f"{expression} is {found.variable}", path)
        else:
            is_passed = table.keys == "items" if owner is None else _is_batch(owner)
            found = self.found[id(value)] = Found(
                value, self.guards.bind(expression), path, is_passed
            )
            self._unexplored.append(found)
        table.followed[key] = found
        if found is not None:
            found.names.add(None if table.keys == "items" else key)
            if owner is not None and owner.is_searched:
                self._search(found, owner)
        return found

    def hear_of(self, names: Iterable[str] | None = None) -> None:
        """Follow these names wherever they are now wanted, or any name, as far as they lead."""
        for name in [*self._waiting] if names is None else names:
            for table in self._waiting.pop(name, ()):
                if self._is_wanted(table, name):
                    self.follow(table, name)
                else:
                    self._waiting[name].append(table)
        while True:
            self._namespaces = [*filter(self._follow_what_is_taken, self._namespaces)]
            if not self._unexplored:
                return
            while self._unexplored:
                self._look_into(self._unexplored.popleft())
                if len(self.guards.lines) > MAX_GUARD_LINES:
                    raise Refusal("it can reach too many objects to guard them all")

    def open(self, function: Found) -> None:
        """Take in what a function brings to a call: its closure and its defaults."""
        value, variable = function.value, function.variable
        cells = dict(zip(value.__code__.co_freevars, value.__closure__ or (), strict=True))
        is_users = _author(value) == "user"
        self.table(
            function,
            "variables" if is_users else "items",
            lambda: _present({name: _read(cell, "cell_contents") for name, cell in cells.items()}),
            lambda name: f"{variable}.__closure__[{[*cells].index(name)}].cell_contents",
            str,
        )
        defaults = "__defaults__", "__kwdefaults__"
        self.fields(function, "items", defaults, lambda _: f"a default of {value.__name__}")
        if is_users:
            scope = f"{variable}.__globals__"
            self.guards.require_identical(scope, value.__globals__, function.path)

    def fields(self, found: Found, keys: str, names: Iterable[str], path: Any = None) -> Table:
        def expression(name: str) -> str:
            if _read(found.value, name) is MISSING:
                return f"getattr({found.variable}, {name!r}, MISSING)"
            return f"{found.variable}.{name}"

        def read() -> dict[str, Any]:
            return {name: _read(found.value, name) for name in names}

        return self.table(found, keys, read, expression, path or f"{found.path}.{{}}".format)

    def is_named_by_user(self, table: Table, key: Any) -> bool:
        if table.keys != "attributes":
            return table.keys != "variables" or key in self.named["variable"]
        is_any = self.reflects and key[:2] != "__" and not _is_librarys(table)
        return is_any or key in self.named["attribute"] or key in self.named["method"]

    def searches(self, found: Found) -> bool:
        return found.is_searched and "vars" in self.library_names

    def _is_wanted(self, table: Table, key: Any) -> bool:
        value, owner = table.snapshot[key], table.owner
        if owner is not None and self.searches(owner) and not known.is_inert(value):
            return True
        if table.keys != "attributes":
            return self.is_named_by_user(table, key)
        readers = self.library_names.get(key, ())
        if _is_librarys(table) or (key == "label" and isinstance(table.holder, Tensor)):
            # The library's own members matter only if they ran, or if the user has replaced them.
            ran = (
                getattr(value, "__code__", None) in self.ran
                and type(table.holder) is not ModuleType
            )
            is_patch = bool(readers) and type(value) is FunctionType and _author(value) == "user"
            return ran or is_patch or self.is_named_by_user(table, key)
        if not readers and not self.is_named_by_user(table, key):
            return False
        if callable(value) or self.reflects or key in self.named["attribute"]:
            return True
        # A closer look, so that `optimizer.step()` does not count as a use of `self.step`.
        cls = type(table.holder)
        is_users_instance = author_of(cls.__module__) != "library" and not issubclass(cls, type)
        return not is_users_instance or any(_reads(code, key) for code in readers)

    def _follow_what_is_taken(self, found: Found) -> bool:
        """Return whether code has so far used this module or namespace only as `name.attribute`."""
        table, taken = found.tables[-1], set().union(*[self.taken[name] for name in found.names])
        if type(found.value) is ModuleType:
            for key in sorted(taken & table.snapshot.keys(), key=str):
                self.follow(table, key)
            for key in taken - table.snapshot.keys():
                found.complaint = UNKNOWN if key is None else f"whose {key} is not known to be pure"
        elif taken - table.snapshot.keys() or not found.names.isdisjoint(self.library_names):
            for key in table.snapshot:
                self.follow(table, key)
            return False
        return True

    def _search(self, found: Found, parent: Found) -> None:
        """As a Module's search does, pass over an object that holds its parent, and a Trainer."""
        value = found.value
        if found.is_searched or isinstance(value, type | ModuleType | Tensor):
            return
        is_owner = any(x is parent.value for x in getattr(value, "__dict__", {}).values())
        if not is_owner and author_of(type(value).__module__) != "library":
            found.is_searched = True
            for table in found.tables:
                for key in table.snapshot:
                    if self._is_wanted(table, key) and (part := self.follow(table, key)):
                        self._search(part, found)

    # Each kind of object

    def _look_into(self, found: Found) -> None:
        value, cls, guards = found.value, type(found.value), self.guards
        if cls is ArrayArgument:
            if not (found.is_passed and value.is_recorded()):
                raise Refusal(f"it keeps the array argument {found.path}", found.path)
            return
        if known.is_constant(value) or _is_library_code(value):
            guards.require_identical(found.variable, value, found.path)
            if not self.reflects and any(value is each for each in known.REFLECTIVE):
                self.reflects = True
                self.hear_of()
        elif issubclass(cls, type) and author_of(value.__module__) != "python":
            guards.require_identical(found.variable, value, found.path)
            self._add_class(value)
            if isinstance(value, enum.EnumMeta):
                self.fields(found, "items", ["_member_map_"], lambda _: found.path)
        elif cls is ModuleType:
            self._add_module(found)
        elif cls in PLAIN_ARRAYS and not value.dtype.hasobject and value.nbytes <= MAX_ARRAY_BYTES:
            self._add_array(found)
        elif cls is FunctionType and _author(value) != "python":
            guards.require_identical(f"type({found.variable})", cls, found.path)
            guards.require_identical(f"{found.variable}.__code__", value.__code__, found.path)
            self.functions.setdefault(value.__code__, []).append(found)
            self._add_attributes(found)
        elif names := _fields_of_wrapper(value):
            guards.require_identical(f"type({found.variable})", cls, found.path)
            self.fields(found, "items", names, lambda _: found.path)
            # To ask a partial for its `__dict__` gives it one, which changes how it nests.
            if cls is not partial or value.__reduce__()[2][3]:
                self._add_attributes(found)
        elif self._is_plain(cls):
            self._add_instance(found)
        else:
            holder = weakref.ref(value) if cls.__weakrefoffset__ else lambda: value
            guards.require(f"{found.variable} is {guards.constant(holder)}()", found.path)
            is_large = cls in PLAIN_ARRAYS and not value.dtype.hasobject
            found.complaint = UNKNOWN
            if is_large:
                found.complaint = "a NumPy array too large to check at every call: make it a Tensor"

    def _add_module(self, found: Found) -> None:
        module, author = found.value, author_of(found.value.__name__)
        self.guards.require_identical(found.variable, module, found.path)
        keys = "on demand" if author == "python" else "attributes"
        self.namespace(found, keys, vars(module), f"{found.path}.")
        if author == "python":
            self._namespaces.append(found)
        elif author == "user":
            self.guards.require(
                f"len({found.variable}.__dict__) == {len(vars(module))}", found.path
            )

    def _add_class(self, cls: type) -> None:
        for base in (*cls.__mro__, *type(cls).__mro__):
            author = author_of(base.__module__)
            if author == "python" or base in self._classes or base in Tensor.__mro__:
                continue
            self._classes.add(base)
            name = self.guards.constant(base)
            owner = Found(base, name, base.__name__, False)
            table = self.namespace(owner, "attributes", vars(base), f"{base.__name__}.")
            if author == "user":
                size = f"len({self.guards.constant(vars(base))}) == {len(table.snapshot)}"
                self.guards.require(size, f"the class {base.__name__}")
            for key, member in table.snapshot.items():
                if _is_operator(key, member) and author == "user":
                    self.follow(table, key)

    def _add_array(self, found: Found) -> None:
        array, variable, contents = found.value, found.variable, found.value.tobytes()
        self.arrays.append((found, contents))
        self.guards.require_identical(variable, array, found.path)
        same = f"{variable}.tobytes() == {self.guards.constant(contents)}"
        self.guards.require(f"{variable}.shape == {array.shape} and {same}", found.path)

    def _add_instance(self, found: Found) -> None:
        value, cls = found.value, type(found.value)
        self.guards.require_identical(f"type({found.variable})", cls, found.path)
        self._add_class(cls)
        if cls is SparseRows:
            return
        if isinstance(value, Tensor):  # the engine's events say which other fields matter
            self.fields(found, "attributes", ["label"])
        elif any(base.__module__.startswith(known.REPLAYABLE) for base in cls.__mro__):
            found.is_searched = True
        if isinstance(value, known.CONTAINERS):
            self._add_items(found)
        bases = [base for base in cls.__mro__ if base not in Tensor.__mro__]
        if slots := [slot for base in bases for slot in known.slots_of(base)]:
            self.fields(found, "attributes", slots)
        self._add_attributes(found)
        if known.is_namespace(cls) and not isinstance(value, enum.Enum):
            self._namespaces.append(found)

    def _add_attributes(self, found: Found) -> None:
        if not type(found.value).__dictoffset__:
            return
        attributes = self.guards.bind(f"{found.variable}.__dict__")
        self.guards.require(f"len({attributes}) == {len(vars(found.value))}", found.path)
        self.table(
            found,
            "items" if isinstance(found.value, enum.Enum) else "attributes",
            lambda: vars(found.value),
            f"{attributes}[{{!r}}]".format,
            lambda name: f"{found.path}.{name}",
        )

    def _add_items(self, found: Found) -> None:
        value, variable = found.value, found.variable
        if len(value) > MAX_ITEMS:
            raise Refusal(f"it can reach {found.path}, which has too many items to guard")
        size, keys = len(known.items_of(value)), [*value] if isinstance(value, dict) else None
        if keys:
            variable = self.guards.bind(f"[*{variable}.values(), *{variable}]")
        elif size and type(value) not in (list, tuple):
            variable = self.guards.bind(f"[*{variable}]")
        self.guards.require(f"len({variable}) == {size}", found.path)

        def path(index: int) -> str:
            if index >= len(keys or range(size)) or (keys and not known.is_value(keys[index])):
                return found.path
            return f"{found.path}[{keys[index] if keys else index!r}]"

        def read() -> dict[int, Any]:
            return dict(enumerate(known.items_of(value)))

        self.table(found, "items", read, f"{variable}[{{}}]".format, path)


def _is_batch(owner: Found) -> bool:
    return owner.is_passed and (isinstance(owner.value, known.CONTAINERS) or is_record(owner.value))


def _is_librarys(table: Table) -> bool:
    """Whether this is the table of one of the library's own modules or classes."""
    value = table.holder
    if isinstance(value, ModuleType):
        return author_of(value.__name__) == "library"
    return isinstance(value, type) and author_of(value.__module__) == "library"


def _reads(code: CodeType, name: str) -> bool:
    uses = uses_of(code).values()
    return name in code.co_consts or any(use[:2] == ("attribute", name) for use in uses)


def _present(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not MISSING}


def _read(owner: object, name: str) -> Any:
    try:
        return object.__getattribute__(owner, name)
    except (AttributeError, ValueError):  # an empty slot, or an empty cell
        return MISSING


def _author(function: FunctionType) -> str:
    return author_of(function.__globals__.get("__name__"))


def _is_library_code(value: Any) -> bool:
    """Not a function that was made at run time, whose closure may hold the user's objects."""
    function: Any = value.fget if type(value) is property else value
    is_ours = type(function) is FunctionType and _author(function) == "library"
    return is_ours and "<locals>" not in function.__qualname__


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
