"""The purity check: a call may be replayed if it depends on guarded state alone, and changes none.

The tracer reports each name that the code uses. What the name leads to gets a guard before the code
can change it. A branch that was not taken needs no guard, since its condition has one. The call is
impure if the user's code got hold of something unknown, if something guarded is different at the
end, or if the check itself fails.

The values in Tensors are no concern here. They pass the door, so the program sees to them.
"""

from __future__ import annotations

import builtins
import re
from collections.abc import Callable
from types import CodeType, FrameType, MethodType, ModuleType
from typing import Any

from ..fallback import LIBRARY, Line, Refusal, author_of
from . import known
from .bytecode import Use, handles_exceptions
from .guards import ARGS, FUNCTION, KWARGS, MISSING, Variable
from .objects import UNKNOWN, Part, entry
from .reach import Reach
from .tracer import Tracer, users_line, works_here

_HANDLES = "it handles exceptions, which a replay could not"
_ENGINES_FIELDS = {"raw", "raw_grad", "remembered"}  # they lead past the door and the events


class PurityCheck:
    """Runs one call. Afterwards it has a `refusal`, or else `guards` for all that is `found`."""

    def __init__(self) -> None:
        self._reach = Reach()
        self.guards, self.found = self._reach.guards, self._reach.found
        self.refusal: Refusal | None = None
        self.lines: dict[str, Line] = {}  # where the user's code wrote, or first read, each name
        self._tracer = Tracer(self._on_code, self._on_use)
        self._calls_back = False  # whether the program will call Python, as for a custom op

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
        code = getattr(function, "__code__", None)
        names = code.co_varnames[type(function) is MethodType : code.co_argcount] if code else ()
        for index, value in enumerate(args):
            path = names[index] if index < len(names) else f"args[{index}]"
            self.guard(value, compute("item", ARGS, index), path, True)
        for name, value in kwargs.items():
            self.guard(value, compute("item", KWARGS, name), name, True)
        self.guard(function, FUNCTION, getattr(function, "__name__", "self"))

    def _on_code(self, frame: FrameType) -> bool:
        author = author_of(frame.f_globals.get("__name__"))
        self.attempt(self._enter, frame, author)
        return author == "user"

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
        if use.is_write or use.name not in self.lines:
            self.lines[use.name] = frame.f_code.co_filename, frame.f_lineno
        self.attempt(self._use, use, frame.f_globals)

    def _use(self, use: Use, scope: dict[str, Any]) -> None:
        reach, (kind, name, then, _) = self._reach, use
        reach.named[kind].add(name)
        reach.taken[name].add(then)
        if kind == "global":
            reach.guard(entry(None, "global", name, scope, scope, self.guards))
            if name not in scope:
                if not known.is_constant(builtin := getattr(builtins, name, MISSING)):
                    raise Refusal(f"it uses {name}, {UNKNOWN}")
                self.guard(builtin, self.guards.compute("item", vars(builtins), name), name)
        elif kind == "exception":  # any other may have come from a check on a Tensor's values
            if name not in ("AttributeError", "GeneratorExit", "KeyError", "StopIteration"):
                raise Refusal(_HANDLES)
        elif kind == "import":
            raise Refusal(f"it imports {name}")
        elif kind == "unknown" or name in known.BACK_DOORS:
            raise Refusal(f"it uses {name}, which jit cannot follow")
        elif name in known.REFLECTIVE_ATTRIBUTES:
            reach.reflect()
        reach.hear_of([name])

    def _finish(self) -> None:
        reach = self._reach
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
        reach.guard_the_rest()
        if self._tracer.has_reported:
            reach.guard_identities(pins=self._calls_back)

    def _refuse_the_unknown(self) -> None:
        if unknown := [found for found in self._reach.in_users_hands() if found.complaint]:
            found = min(unknown, key=lambda each: type(each.value) is ModuleType)
            raise Refusal(f"it uses {found.path}, {found.complaint}", found.path)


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
