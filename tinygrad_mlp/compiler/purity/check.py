"""The purity check: a call may be replayed if it depends on guarded state alone, and changes none.

Each global and attribute that the user's code uses is reported just beforehand, and so is each
name in a function of the library. What those names lead to gets a guard and a snapshot before the
code has had a chance to change it. A branch that was not taken needs none: its condition has one.
The call is impure if the user's code got hold of something unknown, or if a snapshot is out of
date at the end. Whatever goes wrong in the check itself also counts as impure.

The values in Tensors are no concern here. They pass the door, so the program sees to them.
"""

from __future__ import annotations

import builtins
import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from ...tensor import Tensor
from ..fallback import Line, Refusal, author_of
from . import known
from .bytecode import Use, handles_exceptions
from .guards import MISSING
from .reach import UNKNOWN, Found, Reach, Table
from .tracer import Tracer, users_line, works_here

_COMPILER = __name__.rpartition(".purity")[0]
_HANDLES = "it handles exceptions, which a replay could not"
_ENGINES_FIELDS = {"raw", "raw_grad", "remembered"}  # they lead past the door and the events


class PurityCheck:
    """Runs one call. Afterwards it has a `refusal`, or else `guards` for all that is `found`."""

    def __init__(self) -> None:
        self._reach = Reach()
        self.guards, self.found = self._reach.guards, self._reach.found
        self.refusal: Refusal | None = None
        self.lines: dict[str, Line] = {}  # where the user's code first used each name
        self._tracer = Tracer(self._on_call, self._on_use)
        self._ran: dict[tuple[int, int], tuple[CodeType, bool]] = {}  # and whether it is the user's
        self._scopes: dict[int, Table] = {}

    def run(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """`function(*args, **kwargs)`, whatever the verdict."""
        if not works_here():
            self.refuse(Refusal("a debugger, or a new Python, kept jit from seeing what code runs"))
        self.attempt(self._start, function, args, kwargs)
        if self.refusal is not None:
            return function(*args, **kwargs)
        result = self._tracer.run(function, args, kwargs)
        if not self._tracer.is_complete:
            self.refuse(Refusal("a debugger kept jit from seeing which code ran"))
        self.attempt(self._finish)
        return result

    def refuse(self, refusal: Refusal) -> None:
        """The first reason stands. The call goes on unwatched."""
        if self.refusal is None:
            self.refusal = located(refusal, self.lines)
            self._tracer.stop()

    def attempt(self, step: Callable[..., Any], *args: Any) -> None:
        """Whatever stops a step of the check, the call goes on."""
        if self.refusal is None:
            try:
                step(*args)
            except Refusal as refusal:
                self.refuse(refusal)
            except Exception as error:  # objects can behave in any way when they are looked at
                self.refuse(Refusal(f"jit could not inspect what it uses ({error!r})"))

    def watch_fields(self, owner: Found, names: tuple[str, ...]) -> Table:
        """A snapshot of these fields, of which `follow` guards one."""
        return self._reach.fields(owner, "on demand", names, lambda _: owner.path)

    def follow(self, table: Table, name: str) -> Found | None:
        found = self._reach.follow(table, name)
        self._reach.hear_of(())
        self._open_functions()
        return found

    def add_root(self, value: object, expression: str, path: str) -> None:
        """Take in something that the engine used, and that the guard gets by `expression`."""
        parts = None, "on demand", lambda: {path: value}, lambda _: expression, str
        self.follow(self._reach.table(*parts), path)

    def note_check(self) -> None:
        """The call is running something that raises an exception for some data."""
        if any(handles_exceptions(frame.f_code) for frame in self._tracer.frames):
            self.refuse(Refusal(_HANDLES))

    def close(self) -> None:
        """Let go of everything now. The cycles among these objects would keep a model alive."""
        for each in [*self._reach.tables, *self.found.values(), self._reach, self]:
            vars(each).clear()

    def _start(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.guards.require(f"len(args) == {len(args)}", "the number of arguments")
        keywords = f"[*kwargs] == {[*kwargs]}" if kwargs else "not kwargs"
        self.guards.require(keywords, "the list of keyword arguments")
        self.add_root(function, "function", getattr(function, "__name__", "self"))
        names = dict(enumerate(_positional_names(function)))
        self._reach.table(
            None,
            "items",
            lambda: dict(enumerate(args)) | kwargs,
            lambda key: f"args[{key}]" if type(key) is int else f"kwargs[{key!r}]",
            lambda key: names.get(key, f"args[{key}]") if type(key) is int else key,
        )
        self._reach.hear_of(())

    def _on_call(self, frame: FrameType) -> bool:
        code, scope = frame.f_code, frame.f_globals
        if (ran := self._ran.get((id(code), id(scope)))) is None:
            author = author_of(scope.get("__name__"))
            ran = self._ran[id(code), id(scope)] = code, author == "user"
            self.attempt(self._enter, frame, author)
        return ran[1] and self.refusal is None

    def _enter(self, frame: FrameType, author: str) -> None:
        """Take in code that is about to run for the first time."""
        reach, code, module = self._reach, frame.f_code, str(frame.f_globals.get("__name__"))
        caller = author_of(frame.f_back.f_globals.get("__name__") if frame.f_back else None)
        if code.co_name == "__exit__" and "user" in (author, caller) and author != "library":
            raise Refusal("it has a context manager, which may handle exceptions")
        if author == "python" or module.startswith(_COMPILER):
            return  # the user's code cannot get hold of any that is not known to be pure
        if author == "user" and code not in reach.ran and code not in reach.functions:
            self._refuse_the_unknown()  # the likely cause
            raise Refusal(f"{code.co_name} ran, but not from any object that jit can guard")
        reach.ran.update([code, *[each for each in code.co_consts if type(each) is CodeType]])
        if author == "library":
            if caller == "user" and not self._may_call(code, module):
                raise Refusal(f"it calls {code.co_name} of {module}, which cannot be replayed")
            spelled = {*code.co_names, *[each for each in code.co_consts if type(each) is str]}
            names = sorted(name for name in spelled if name[:2] != "__")
            starts_search = "vars" in names and "vars" not in reach.library_names
            for name in names:
                reach.library_names.setdefault(name, []).append(code)
            reach.hear_of(None if starts_search else [*names, code.co_name])
        self._open_functions()

    def _open_functions(self) -> None:
        """One more name may lead to another function that shares its code with one that has run."""
        reach = self._reach
        while ready := [code for code in reach.functions if code in reach.ran]:
            for code in ready:
                for function in reach.functions.pop(code):
                    reach.open(function)
            reach.hear_of(())

    def _may_call(self, code: CodeType, module: str) -> bool:
        """Of the library's outer parts the user may only read properties: `trainer.optimizer`."""
        return module.startswith(known.REPLAYABLE) or any(
            type(found.value) is property and getattr(found.value.fget, "__code__", None) is code
            for found in self.found.values()
        )

    def _on_use(self, use: Use, frame: FrameType) -> None:
        self.lines.setdefault(use.name, (frame.f_code.co_filename, frame.f_lineno))
        self.attempt(self._use, use, frame.f_globals)

    def _use(self, use: Use, scope: dict[str, Any]) -> None:
        reach, (kind, name, then) = self._reach, use
        is_new = name not in reach.named[kind] or then not in reach.taken[name]
        reach.named[kind].add(name)
        reach.taken[name].add(then)
        reflects = kind in ("attribute", "method") and name in known.REFLECTIVE_ATTRIBUTES
        if kind == "global":
            if id(scope) not in self._scopes:
                self._scopes[id(scope)] = reach.namespace(None, "on demand", scope, "")
            is_new |= name not in self._scopes[id(scope)].followed
            reach.follow(self._scopes[id(scope)], name)
            if name not in scope:
                builtin = vars(builtins).get(name, MISSING)
                reflects = any(builtin is each for each in known.REFLECTIVE)
                if not known.is_constant(builtin):
                    raise Refusal(f"it uses {name}, {UNKNOWN}")
        elif kind == "exception":  # any other may have come from a check on a Tensor's values
            if name not in ("AttributeError", "GeneratorExit", "KeyError", "StopIteration"):
                raise Refusal(_HANDLES)
        elif kind == "import":
            raise Refusal(f"it imports {name}")
        elif kind == "unknown":
            raise Refusal(f"it uses the instruction {name}, which jit does not know")
        elif name in known.BACK_DOORS:
            raise Refusal(f"it uses .{name}")
        if is_new:
            starts_reflecting, reach.reflects = reflects > reach.reflects, reflects | reach.reflects
            reach.hear_of(None if starts_reflecting else [name])
            self._open_functions()

    def _finish(self) -> None:
        reach = self._reach
        self._refuse_the_unknown()
        for name in _ENGINES_FIELDS & reach.named["attribute"]:
            if not any(name in t.followed for t in reach.tables if t.keys == "attributes"):
                raise Refusal(f"it uses .{name}, which is the engine's own", name)
        for table in reach.tables:
            is_tensors = table.keys == "on demand" and isinstance(table.holder, Tensor)
            for key in () if is_tensors else table.changed():
                is_set_up = any(table.snapshot.get(key) is unset for unset in (None, False))
                is_set_up &= table.keys != "items"
                raise Refusal(f"it changes {table.path(key)}", table.path(key), may_pass=is_set_up)
        for found, contents in reach.arrays:
            if found.value.tobytes() != contents:
                raise Refusal(f"it changes {found.path}", found.path)
        self._guard_the_rest()

    def _refuse_the_unknown(self) -> None:
        for found in sorted(self._in_users_hands(), key=lambda x: type(x.value) is ModuleType):
            if found.complaint is not None:
                raise Refusal(f"it uses {found.path}, {found.complaint}", found.path)

    def _guard_the_rest(self) -> None:
        reach, guards = self._reach, self.guards
        alike = defaultdict(list)
        for found in self.found.values():
            if not found.tables or isinstance(found.value, type | ModuleType | Tensor):
                continue
            alike[type(found.value)].append(found.variable)
            for table in found.tables:
                # With the count of attributes, this rules out a new one that hides the class's.
                unfollowed = table.snapshot.keys() - table.followed.keys()
                for name in sorted(unfollowed) if table.keys == "attributes" else ():
                    test = table.expression(name)
                    if reach.searches(found):
                        guards.require(f"{guards.constant(known.is_inert)}({test})", found.path)
                    elif type(found.value) not in known.WRAPPERS:
                        guards.lines.append(test)
        if any(is_users for _, is_users in self._ran.values()):  # it may compare them with `is`
            for cls, variables in alike.items():
                if cls not in (*known.CONTAINERS, *known.WRAPPERS, FunctionType):
                    guards.require_distinct(variables, f"which {cls.__name__}s are the same")

    def _in_users_hands(self) -> Iterator[Found]:
        """What the user's code could get hold of. The library merely passes over the rest."""
        reach = self._reach
        tables = [t for t in reach.tables if t.keys != "items" or t.owner is None]
        opened = set()
        for table in tables:
            for key, found in table.followed.items():
                is_named = reach.is_named_by_user(table, key) or key[:2] == "__"
                if found is not None and (is_named or key in reach.library_names):
                    if is_named or callable(found.value):
                        yield found
                    if found not in opened:
                        opened.add(found)
                        tables += [inner for inner in found.tables if inner.keys == "items"]


def located(refusal: Refusal, lines: dict[str, Line]) -> Refusal:
    """A copy that points at the use of the last name in its path, or else at the running line."""
    copy = Refusal(refusal.reason, refusal.path, refusal.may_pass)  # a traceback would hold frames
    uses = map(lines.get, reversed(re.findall(r"\w+", refusal.path)))
    copy.line = next(filter(None, uses), None) or users_line()
    return copy


def _positional_names(function: Any) -> tuple[str, ...]:
    if isinstance(function, MethodType):
        return _positional_names(function.__func__)[1:]
    if not inspect.isfunction(function):
        return ()
    return function.__code__.co_varnames[: function.__code__.co_argcount]
