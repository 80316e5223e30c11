"""Which of the objects that a call can reach get a guard.

Containers are guarded whole. So is a namespace, unless it is only ever used as `name.attribute`.
Any other object shows its attributes only to code that names them, so the search follows the
names that it has been told of, and goes further each time that it hears of more.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import chain
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ...tensor import Tensor
from ..arrays import ArrayArgument, is_record
from ..fallback import Refusal, author_of
from . import known
from .bytecode import uses_of
from .guards import MISSING, GuardWriter
from .objects import UNKNOWN, Found, Part, closure_of, entry, members_of, parts_of, pin

MAX_GUARD_STEPS = 200_000


class Reach:
    def __init__(self) -> None:
        self.guards = GuardWriter()
        self.found: dict[int, Found] = {}
        self.guarded: list[Part] = []
        self.waiting: dict[Any, list[Part]] = defaultdict(list)  # the rest, by name
        self.functions: dict[CodeType, list[Found]] = defaultdict(list)  # that have not run yet
        self.ran: set[CodeType] = set()  # and the code that such code defines
        # What the user's code has named, by kind of use, and what it took from each name next.
        self.named: dict[str, set[str]] = defaultdict(set)
        self.taken: dict[str | None, set[str | None]] = defaultdict(set, {None: {None}})
        self.reflects = False
        self.library_names: dict[str, list[CodeType]] = {}  # with the code that has each
        self._namespaces: list[Found] = []  # and Python's modules, while not guarded whole
        self._classes: set[type] = set()
        self._unexplored: deque[Found] = deque()

    def guard(self, part: Part) -> None:
        if part.is_guarded:
            return
        part.is_guarded, value, owner = True, part.value, part.owner
        self.guarded.append(part)
        if known.is_value(value):
            return self.guards.require(part.fetch(), value, part.path)
        if (found := self.found.get(id(value))) is not None:
            self.guards.require(part.fetch(), found.variable, part.path)
        else:
            found = self.found[id(value)] = Found(value, part.fetch(), part.path)
            self._unexplored.append(found)
            if owner is not None and owner.is_passed:
                found.is_passed = isinstance(owner.value, known.CONTAINERS) or is_record(
                    owner.value
                )
        part.found = found
        found.names.add(None if part.access == "item" else part.name)
        self._pass_on_search(part)

    def hear_of(self, names: Iterable[str] | None) -> None:
        """Guard these names, or any name, wherever they are now wanted, and all they lead to."""
        for name in [*self.waiting] if names is None else names:
            self._offer(self.waiting.pop(name, ()))
        while True:
            self._namespaces = [*filter(self._guard_what_is_taken, self._namespaces)]
            for code in self.ran.intersection(self.functions):
                for found in self.functions.pop(code):
                    self._add(found, closure_of(found, self.guards))
            if not self._unexplored:
                return
            while self._unexplored:
                self._explore(self._unexplored.popleft())

    def reflect(self) -> None:
        """The user's code can get at an attribute without naming it."""
        if not self.reflects:
            self.reflects = True
            self.hear_of(None)

    def guard_the_rest(self) -> None:
        """Of an attribute that no code has used, all that matters is that it stays so."""
        for part in chain.from_iterable(self.waiting.values()):
            cls = type(part.owner and part.owner.value)
            is_own = not issubclass(cls, (type, ModuleType, *known.WRAPPERS))
            if not (part.access == "attribute" and is_own) or part.is_guarded:
                continue
            if self._is_searched(part.owner) and not _is_declared(cls, part.name):
                self.guards.require_that(part.path, "call", known.is_inert, part.fetch())
            elif part.value is not MISSING:  # with the count, this rules out a new attribute
                self.guards.require_that(part.path, "distinct", part.fetch(), MISSING)

    def guard_identities(self, pins: bool) -> None:
        """The user's code may compare objects with `is`, so those that differ must stay different.

        A program that calls back into that code keeps its objects, and then `pins` them.
        """
        alike, exempt = defaultdict(list), (*known.CONTAINERS, *known.WRAPPERS, type, Tensor)
        for found in self.found.values():
            value, cls = found.value, type(found.value)
            if found.parts and not (isinstance(value, exempt) or known.is_constant(value)):
                is_batch = found.is_passed and is_record(value)
                if pins and not is_batch and author_of(cls.__module__) != "library":
                    pin(found, self.guards)
                elif cls not in (FunctionType, ModuleType):
                    alike[cls.__name__].append(found.variable)
        for name, variables in alike.items():
            if len(variables) > 1:
                self.guards.require_that(f"which {name} is which", "distinct", *variables)

    def in_users_hands(self) -> Iterator[Found]:
        """What the user's code could get hold of. The library merely passes over the rest."""
        parts, opened = [x for x in self.guarded if x.access != "item" or not x.owner], set()
        for part in parts:
            is_named = self._is_named_by_user(part) or part.name[:2] == "__"
            if (found := part.found) and (is_named or part.name in self.library_names):
                if is_named or callable(found.value):
                    yield found
                if found not in opened:
                    opened.add(found)
                    parts += [each for each in found.parts if each.access == "item"]

    def _is_searched(self, found: Found | None) -> bool:
        return found is not None and found.is_searched and "vars" in self.library_names

    def _explore(self, found: Found) -> None:
        value, cls = found.value, type(found.value)
        if len(self.guards.steps) > MAX_GUARD_STEPS:
            raise Refusal("it can reach too many objects to guard them all")
        if cls is ArrayArgument:
            if not (found.is_passed and value.is_recorded()):
                raise Refusal(f"it keeps the array argument {found.path}", found.path)
            return
        if not isinstance(value, (Tensor, *known.WRAPPERS)):
            found.is_searched |= any(
                str(x.__module__).startswith(known.REPLAYABLE) for x in cls.__mro__
            )
        self._add(found, parts_of(found, self.guards))
        if known.is_constant(value):
            if any(value is each for each in known.REFLECTIVE):
                self.reflect()
        elif cls is FunctionType:
            self.functions[value.__code__].append(found)
        elif cls not in known.WRAPPERS and not found.complaint:
            self._add_classes(value if issubclass(cls, type) else cls)
            if known.is_namespace(cls) or (
                cls is ModuleType and author_of(value.__name__) == "python"
            ):
                self._namespaces.append(found)

    def _add_classes(self, cls: type) -> None:
        for base in (*cls.__mro__, *type(cls).__mro__):
            author = author_of(base.__module__)
            if not (author == "python" or base in self._classes or base in Tensor.__mro__):
                self._classes.add(base)
                found = Found(base, base, base.__name__)
                self._add(found, members_of(found, author, self.guards))

    def _add(self, found: Found, parts: Iterable[Part]) -> None:
        for part in parts:
            found.parts.append(part)
            self._offer([part])

    def _offer(self, parts: Iterable[Part]) -> None:
        for part in parts:
            if self._is_wanted(part):
                self.guard(part)
            else:
                self.waiting[part.name].append(part)

    def _is_named_by_user(self, part: Part) -> bool:
        if part.access in ("item", "global", "variable"):
            return part.access == "item" or part.name in self.named[part.access]
        is_any = self.reflects and part.access == "attribute" and part.name[:2] != "__"
        return is_any or part.name in self.named["attribute"] or part.name in self.named["method"]

    def _is_wanted(self, part: Part) -> bool:
        name, value, holder = part.name, part.value, part.owner and part.owner.value
        is_named, readers = self._is_named_by_user(part), self.library_names.get(name, ())
        if (
            self._is_searched(part.owner)
            and part.access != "built-in"
            and not known.is_inert(value)
        ):
            return True
        if part.access == "built-in":  # the library needs these only if it ran them, or a patch
            is_method = type(value) is FunctionType and isinstance(holder, type)
            is_patch = is_method and readers and author_of(value.__module__) == "user"
            return bool(is_named or is_patch or (is_method and value.__code__ in self.ran))
        if part.access != "attribute":
            return is_named
        if isinstance(holder, type):
            return bool(is_named or readers or known.is_operator(name, value))
        if callable(value) or self.reflects or author_of(type(holder).__module__) == "library":
            return bool(is_named or readers)
        # A closer look, so that `optimizer.step()` does not count as a use of `self.step`.
        return name in self.named["attribute"] or any(_reads(code, name) for code in readers)

    def _guard_what_is_taken(self, found: Found) -> bool:
        """Return whether code has so far used this module or namespace only as `name.attribute`."""
        members, taken = vars(found.value), set().union(*[self.taken[x] for x in found.names])
        if type(found.value) is not ModuleType:
            if taken <= members.keys() and found.names.isdisjoint(self.library_names):
                return True
            for part in found.parts:
                self.guard(part)
            return False
        for name in sorted(taken - {part.name for part in found.parts}, key=str):
            if name is None or name not in members:
                found.complaint = (
                    UNKNOWN if name is None else f"whose {name} is not known to be pure"
                )
            else:
                found.parts.append(entry(found, "built-in", name, members, members, self.guards))
                self.guard(found.parts[-1])
        return True

    def _pass_on_search(self, part: Part) -> None:
        """A Module's search goes into what it holds, but not into its owner or a Trainer."""
        owner, found, value = part.owner, part.found, part.value
        if not (owner and owner.is_searched and found) or found.is_searched:
            return
        attributes = {} if callable(value) else getattr(value, "__dict__", {})
        is_owner = any(each is owner.value for each in attributes.values())
        is_ours = author_of(type(value).__module__) == "library"
        found.is_searched = not (
            is_owner or is_ours or isinstance(value, type | ModuleType | Tensor)
        )
        for inner in found.parts if found.is_searched else ():
            if self._is_wanted(inner):
                self.guard(inner)
            self._pass_on_search(inner)


def _is_declared(cls: type, name: str) -> bool:
    """Whether one of the library's classes has this attribute, and so keeps no layer in it."""
    return any(name in vars(x) and author_of(x.__module__) == "library" for x in cls.__mro__)


def _reads(code: CodeType, name: str) -> bool:
    uses = uses_of(code).values()
    return name in code.co_consts or any(use[:2] == ("attribute", name) for use in uses)
