"""The purity check: a call may be replayed if it depends on guarded state alone, and changes none.

A profile hook reports each piece of code just before it first runs. Its bytecode names every
global and attribute that it could touch, so what those names lead to gets a guard and a snapshot
before the code has had a chance to change it. The call is impure if the user's code can get hold
of something unknown, or if a snapshot is out of date at the end.

The values in Tensors are no concern here. They pass the door, so the program sees to them.
"""

from __future__ import annotations

import builtins
import gc
import inspect
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from ...autograd.tensor import wrap
from ...tensor import Tensor
from . import known
from .arrays import WatchedArray
from .bytecode import mentions_of, nested_in
from .guards import MISSING
from .reach import WRITABLE_SLOTS, Found, Reach, Refusal, Table


class PurityCheck:
    """Runs one call. Afterwards it has an `obstacle`, or else `reach` has the call's guards."""

    def __init__(self) -> None:
        self.reach = Reach()
        self.obstacle: str | None = None
        self._ran: dict[tuple[int, int], CodeType] = {}
        self._expected: set[CodeType] = set()  # code that ran, or that such code defines
        self._scopes: dict[int, Table] = {}

    def run(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        on_call: Callable[[FrameType], None],
    ) -> Any:
        """`function(*args, **kwargs)`, whatever the verdict. `on_call` sees each frame."""

        def hook(frame: FrameType, event: str, _: object) -> None:
            if event == "call":
                self._attempt(on_call, frame)
                if (id(frame.f_code), id(frame.f_globals)) not in self._ran:
                    self._attempt(self._enter, frame)
                if self.obstacle is not None:
                    watching.close()

        self._attempt(self._start, function, args, kwargs)
        with ExitStack() as watching:
            if gc.isenabled():  # a collection runs callbacks, which would pass for the user's code
                watching.callback(gc.enable)
                gc.disable()
            watching.callback(_set_profile, sys.getprofile())
            sys.setprofile(hook)
            result = _call(function, args, kwargs)
            current: Any = sys.getprofile()
        if self.obstacle is None and (current is not hook or not self._ran):
            self.obstacle = "a debugger or a profiler kept jit from seeing which code ran"
        self._attempt(self._finish)
        return result

    def _attempt(self, step: Callable[..., None], *args: Any) -> None:
        """Whatever stops the check, the call goes on."""
        if self.obstacle is None:
            try:
                step(*args)
            except Refusal as refusal:
                self.obstacle = str(refusal)
            except Exception as error:  # objects can behave in any way when they are looked at
                self.obstacle = f"jit could not inspect what it uses ({error!r})"

    def _start(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        reach = self.reach
        reach.guards.require(f"len(args) == {len(args)}", "the number of arguments")
        keywords = f"[*kwargs] == {[*kwargs]}" if kwargs else "not kwargs"
        reach.guards.require(keywords, "the list of keyword arguments")
        roots = [reach.add(function, "function", getattr(function, "__name__", "self"))]
        names = _positional_names(function)
        for index, value in enumerate(args):
            path = names[index] if index < len(names) else f"args[{index}]"
            roots.append(reach.add(value, f"args[{index}]", path, passed=True))
        for name, value in kwargs.items():
            roots.append(reach.add(value, f"kwargs[{name!r}]", name, passed=True))
        reach.held += filter(None, roots)
        reach.explore()

    def _enter(self, frame: FrameType) -> None:
        """Take in the names of code that is about to run for the first time."""
        reach, code, module = self.reach, frame.f_code, str(frame.f_globals.get("__name__"))
        self._ran[id(code), id(frame.f_globals)] = code
        author = known.author_of(module)
        if author == "python":  # user code cannot get hold of any that is not known to be pure
            return
        if author == "user":
            self._enter_user_code(code, frame.f_globals)
        elif code is wrap.__code__ or module.startswith(f"{__package__}."):
            return  # they name many things, but only to fill a new Tensor or to record a call
        else:
            caller = frame.f_back.f_globals.get("__name__") if frame.f_back else None
            if known.author_of(caller) == "user" and not self._may_call(code, module):
                raise Refusal(f"it calls {code.co_name} of {module}, which cannot be replayed")
            for name in {*code.co_names, *[each for each in code.co_consts if type(each) is str]}:
                reach.library_names.setdefault(name, []).append(code)
        self._expected.update([code, *nested_in(code)])
        reach.explore()
        # One more name may lead to another function that shares its code with one that has run.
        while ready := self._expected & reach.functions.keys():
            for function in reach.functions.pop(ready.pop()):
                reach.open(function)
            reach.explore()

    def _may_call(self, code: CodeType, module: str) -> bool:
        """Of the library's outer parts the user may only read properties: `trainer.optimizer`."""
        return known.is_replayable(module) or any(
            type(found.value) is property and getattr(found.value.fget, "__code__", None) is code
            for found in self.reach.found.values()
        )

    def _enter_user_code(self, code: CodeType, scope: dict[str, Any]) -> None:
        reach, where = self.reach, f"{code.co_name} ({code.co_filename}:{code.co_firstlineno})"
        if code not in self._expected and code not in reach.functions:
            raise Refusal(f"{where} ran, but not from any object that jit can guard")
        mentions = mentions_of(code)
        if mentions.obstacle is not None:
            raise Refusal(f"{where} {mentions.obstacle}")
        reach.user.update(mentions)

        if id(scope) not in self._scopes:
            self._scopes[id(scope)] = reach.namespace(scope, "", keys_matter=False)
        table = self._scopes[id(scope)]
        reach.held += reach.follow(table, mentions.globals - table.followed.keys())
        for name in mentions.globals - scope.keys():
            builtin = vars(builtins).get(name, MISSING)
            reach.user.reflects |= known.reflects(builtin)
            if not known.is_constant(builtin):
                raise Refusal(f"{where} uses {name}, which is not known to be pure")

    def _finish(self) -> None:
        reach = self.reach
        given_arrays = any(type(found.value) is WatchedArray for found in reach.found.values())
        for found in sorted(self._in_users_hands(), key=lambda each: each.complaint is None):
            if found.complaint is not None:
                raise Refusal(f"it uses {found.path}, {found.complaint}")
            if type(found.value) is ModuleType:
                self._check_module(found)
            if given_arrays and known.works_on_arrays(found.value):
                raise Refusal(
                    f"it could use {found.path} on an array argument, unseen: pass Tensors instead"
                )

        tensors = {found.slots for found in reach.found.values() if isinstance(found.value, Tensor)}
        for table in reach.tables:
            for key in table.changed():
                if table not in tensors or key not in WRITABLE_SLOTS:
                    raise Refusal(f"it changes {table.path(key)}")
        for found, contents in reach.arrays:
            if found.value.tobytes() != contents:
                raise Refusal(f"it changes {found.path}")

        for found, table, attributes in reach.instances:
            # With the count of attributes, this rules out a new one that hides the class's.
            inert = (
                reach.guards.constant(known.is_inert) if reach.is_searched(found.value) else None
            )
            for name in sorted(table.unfollowed):
                test = (
                    f"{inert}({table.expression(name)})" if inert else f"{name!r} in {attributes}"
                )
                reach.guards.require(test, table.path(name))
            if self._scopes and not isinstance(found.value, Tensor | FunctionType):
                # The user's code may tell two like objects apart, with `is`.
                identity = reach.guards.constant(id(found.value))
                reach.guards.require(f"id({found.variable}) == {identity}", found.path)

    def _in_users_hands(self) -> list[Found]:
        """What the user's code could get hold of. The library merely passes over the rest."""
        user, held = self.reach.user, list(self.reach.held)
        for table, _ in self.reach.attributes:
            for name, found in table.followed.items():
                if found is not None and (user.reflects or name in user.attributes):
                    held.append(found)
        return held

    def _check_module(self, module: Found) -> None:
        """Python's own modules may be used only as `module.name`, so that each name is seen."""
        if known.author_of(module.value.__name__) != "python":
            return
        assert module.slots is not None
        taken = {name for owner, name in self.reach.user.dotted if owner == module.name}
        for name in (taken or {None}) - module.slots.followed.keys():
            path = module.path if name is None else f"{module.path}.{name}"
            raise Refusal(f"it uses {path}, which is not known to be pure")


def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A frame that the hook is sure to see, if it sees any."""
    return function(*args, **kwargs)


def _set_profile(previous: Any) -> None:
    sys.setprofile(previous if callable(previous) else None)
    if hasattr(previous, "enable"):  # cProfile's hook is in C, so only it can put it back
        previous.enable()


def _positional_names(function: Any) -> tuple[str, ...]:
    if isinstance(function, MethodType):
        return _positional_names(function.__func__)[1:]
    if not inspect.isfunction(function):
        return ()
    return function.__code__.co_varnames[: function.__code__.co_argcount]
