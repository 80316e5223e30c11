"""The purity check: a call may be replayed if it depends on guarded state alone, and changes none.

Each global and attribute that the user's code uses is reported just beforehand, and so is each
name in a function of the library. What those names lead to gets a guard before the
code has had a chance to change it. A branch that was not taken needs none: its condition has one.
The call is impure if the user's code got hold of something unknown, or if something guarded
is different at the end. Whatever goes wrong in the check itself also counts as impure.

The values in Tensors are no concern here. They pass the door, so the program sees to them.
"""

from __future__ import annotations

import builtins
import re
from collections import defaultdict
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from ...tensor import Tensor
from ..arrays import is_record
from ..fallback import LIBRARY, Line, Refusal, author_of
from . import known
from .bytecode import Use, handles_exceptions
from .guards import ARGS, FUNCTION, KWARGS, MISSING, Variable
from .objects import UNKNOWN, Part, entry, pin
from .reach import Reach
from .tracer import Tracer, is_housekeeping, users_line, works_here

_HANDLES = "it handles exceptions, which a replay could not"
_UNSEARCHED = (type, ModuleType)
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
        self._calls_back = False  # whether the program will call Python, as for a custom op
        self._globals: set[tuple[int, str]] = set()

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

    def guard(self, value: object, variable: Variable, path: str, is_passed: bool = False) -> None:
        """Guard something that the call uses, and that the guard has in `variable`."""
        self._reach.guard(part := Part(None, "item", None, path, lambda: value, lambda: variable))
        if part.found is not None and part.found.path == path:
            part.found.is_passed |= is_passed
        self._reach.hear_of(())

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

    def note_kernel(self, calls_back: bool) -> None:
        """The call is running a kernel that raises an exception for some data."""
        self._calls_back |= calls_back
        if any(handles_exceptions(frame.f_code) for frame in self._tracer.frames):
            self.refuse(Refusal(_HANDLES))

    def close(self) -> None:
        """Let go of everything now. The cycles among these objects would keep a model alive."""
        owners = {part.owner for part in self._reach.guarded if part.owner}
        for each in [*owners, *self.found.values(), self._reach, self]:
            vars(each).clear()

    def _start(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        compute, require = self.guards.compute, self.guards.require
        require(compute("len", ARGS), len(args), "the number of arguments")
        keywords = compute("call", tuple, KWARGS) if kwargs else compute("len", KWARGS)
        require(keywords, tuple(kwargs) or 0, "the list of keyword arguments")
        names = dict(enumerate(_positional_names(function)))
        for index, value in enumerate(args):
            self.guard(
                value, compute("item", ARGS, index), names.get(index, f"args[{index}]"), True
            )
        for name, value in kwargs.items():
            self.guard(value, compute("item", KWARGS, name), name, True)
        self.guard(function, FUNCTION, getattr(function, "__name__", "self"))

    def _on_call(self, frame: FrameType) -> bool:
        code, scope = frame.f_code, frame.f_globals
        if (ran := self._ran.get((id(code), id(scope)))) is None:
            author = author_of(scope.get("__name__"))
            if author == "user" and is_housekeeping(frame):
                return False
            ran = self._ran[id(code), id(scope)] = code, author == "user"
            if author != "user":
                self._tracer.ignored.add(id(code))
            self.attempt(self._enter, frame, author)
        return ran[1] and self.refusal is None

    def _enter(self, frame: FrameType, author: str) -> None:
        """Take in code that is about to run for the first time."""
        reach, code, module = self._reach, frame.f_code, str(frame.f_globals.get("__name__"))
        caller = author_of(frame.f_back.f_globals.get("__name__") if frame.f_back else None)
        if code.co_name == "__exit__" and "user" in (author, caller) and author != "library":
            raise Refusal("it has a context manager, which may handle exceptions")
        if author == "python" or module.startswith(f"{LIBRARY}.compiler"):
            return  # the user's code cannot get hold of any that is not known to be pure
        if author == "user" and code not in reach.ran and code not in reach.functions:
            self._refuse_the_unknown()  # the likely cause
            raise Refusal(f"{code.co_name} ran, but not from any object that jit can guard")
        # Of the library's outer parts the user may only read properties: `trainer.optimizer`.
        is_outer = author == "library" and not module.startswith(known.REPLAYABLE)
        getters = (x.value.fget for x in self.found.values() if type(x.value) is property)
        if is_outer and caller == "user" and all(get.__code__ is not code for get in getters):  # type: ignore[union-attr]
            raise Refusal(f"it calls {code.co_name} of {module}, which cannot be replayed")
        reach.ran.update([code, *[each for each in code.co_consts if type(each) is CodeType]])
        spelled = (*code.co_names, *code.co_consts) if author == "library" else ()
        names = [name for name in spelled if type(name) is str and name[:2] != "__"]
        starts_search = "vars" in names and "vars" not in reach.library_names
        for name in names:
            reach.library_names.setdefault(name, []).append(code)
        reach.hear_of(None if starts_search else [*names, code.co_name])

    def _on_use(self, use: Use, frame: FrameType) -> None:
        self.lines.setdefault(use.name, (frame.f_code.co_filename, frame.f_lineno))
        self.attempt(self._use, use, frame.f_globals)

    def _use(self, use: Use, scope: dict[str, Any]) -> None:
        reach, (kind, name, then) = self._reach, use
        is_new = name not in reach.named[kind] or then not in reach.taken[name]
        reach.named[kind].add(name)
        reach.taken[name].add(then)
        reflects = kind in ("attribute", "method") and name in known.REFLECTIVE_ATTRIBUTES
        if kind == "global" and (id(scope), name) not in self._globals:
            self._globals.add((id(scope), name))
            reach.guard(entry(None, "global", name, scope, scope, self.guards))
            builtin, is_new = vars(builtins).get(name, MISSING), True
            reflects = name not in scope and any(builtin is each for each in known.REFLECTIVE)
            if name not in scope and not known.is_constant(builtin):
                raise Refusal(f"it uses {name}, {UNKNOWN}")
        elif kind == "exception":  # any other may have come from a check on a Tensor's values
            if name not in ("AttributeError", "GeneratorExit", "KeyError", "StopIteration"):
                raise Refusal(_HANDLES)
        elif kind == "import":
            raise Refusal(f"it imports {name}")
        elif kind == "unknown" or name in known.BACK_DOORS:
            raise Refusal(f"it uses {name}, which jit cannot follow")
        if is_new:
            starts_reflecting, reach.reflects = reflects > reach.reflects, reflects | reach.reflects
            reach.hear_of(None if starts_reflecting else [name])

    def _finish(self) -> None:
        reach, guards = self._reach, self.guards
        self._refuse_the_unknown()
        for name in (_ENGINES_FIELDS & reach.named["attribute"]) - {x.name for x in reach.guarded}:
            raise Refusal(f"it uses .{name}, which is the engine's own", name)
        for found in self.found.values():
            if found.items is not None:
                found.items[:] = known.items_of(found.value)
        for part in reach.guarded:
            old, new = part.value, part.read()
            if old is not new and not (known.is_value(old) and known.same_value(old, new)):
                raise _change_of(part)

        for part in [part for parts in reach.waiting.values() for part in parts]:
            holder = part.owner and part.owner.value
            if (
                part.access != "attribute"
                or part.is_guarded
                or isinstance(holder, _UNSEARCHED)
                or type(holder) in known.WRAPPERS
            ):
                continue
            if reach.is_searched(part.owner) and not _is_declared(type(holder), part.name):
                guards.require_that(part.path, "call", known.is_inert, part.fetch())
            elif part.value is not MISSING:  # with the count, this rules out a new attribute
                guards.require_that(part.path, "distinct", part.fetch(), MISSING)

        if any(is_users for _, is_users in self._ran.values()):
            self._guard_identities()

    def _guard_identities(self) -> None:
        """The user's code may compare objects with `is`, and a function that it calls back keeps
        the objects that it was captured with."""
        alike, exempt = defaultdict(list), (*known.CONTAINERS, *known.WRAPPERS, type, Tensor)
        for found in self.found.values():
            value, cls = found.value, type(found.value)
            if not found.parts or isinstance(value, exempt) or known.is_constant(value):
                continue
            is_batch = found.is_passed and is_record(value)
            if self._calls_back and not is_batch and author_of(cls.__module__) != "library":
                pin(found, self.guards)
            elif cls not in (FunctionType, ModuleType):
                alike[cls].append(found.variable)
        for cls, variables in alike.items():
            if len(variables) > 1:
                self.guards.require_that(f"which {cls.__name__} is which", "distinct", *variables)

    def _refuse_the_unknown(self) -> None:
        for found in sorted(
            self._reach.in_users_hands(), key=lambda x: type(x.value) is ModuleType
        ):
            if found.complaint is not None:
                raise Refusal(f"it uses {found.path}, {found.complaint}", found.path)


def _is_declared(cls: type, name: str) -> bool:
    """Whether one of the library's classes has this attribute, which it then keeps plain."""
    return any(name in vars(x) and author_of(x.__module__) == "library" for x in cls.__mro__)


def _change_of(part: Part) -> Refusal:
    """An attribute that was missing, None or False may just have been set up."""
    path, old, holder = part.path, part.value, part.owner and part.owner.value
    if part.owner is not None and part.name == "__dict__":
        for name in {*getattr(holder, "__dict__", ())} - {x.name for x in part.owner.parts}:
            path, old = f"{path}.{name}", getattr(type(holder), name, None)
    return Refusal(f"it changes {path}", path, may_pass=old is None or old is False)


def located(refusal: Refusal, lines: dict[str, Line]) -> Refusal:
    """A copy that points at the use of the last name in its path, or else at the running line."""
    copy = Refusal(refusal.reason, refusal.path, refusal.may_pass)  # a traceback would hold frames
    uses = map(lines.get, reversed(re.findall(r"\w+", refusal.path)))
    copy.line = next(filter(None, uses), None) or users_line()
    return copy


def _positional_names(function: Any) -> tuple[str, ...]:
    if isinstance(function, MethodType):
        return _positional_names(function.__func__)[1:]
    if type(function) is not FunctionType:
        return ()
    return function.__code__.co_varnames[: function.__code__.co_argcount]
