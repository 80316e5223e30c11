"""Reports the code that a call runs, and each name that the user's code uses, just beforehand.

It is a trace function, so profilers are left alone. A debugger or a coverage tool that was tracing
already is passed every event that it would have had.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from .bytecode import Use, uses_of

_HOUSEKEEPERS = ("importlib._bootstrap", "warnings", "_py_warnings")


class Tracer:
    """`on_code(frame)` hears of each piece of code once, and says whether to report its uses."""

    def __init__(
        self, on_code: Callable[[FrameType], bool], on_use: Callable[[Use, FrameType], None]
    ) -> None:
        self._on_code, self._on_use = on_code, on_use
        self.frames: list[FrameType] = []  # those that are running and being reported
        self._ignored: dict[int, CodeType] = {}  # by id, which is quicker than a code's hash
        self._unreported: dict[tuple[CodeType, int], dict[int, Use]] = {}  # by code and globals
        self.is_complete = False  # whether it saw the whole call
        self._is_on = False

    def run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._previous, self._hook, self._is_on = sys.gettrace(), self._trace_call, True
        if sys.version_info[:2] == (3, 12):  # it reports instructions only if a frame asked before
            sys._getframe().f_trace_opcodes = True
            sys._getframe().f_trace_opcodes = False
        try:
            sys.settrace(self._hook)
            return _call(function, args, kwargs)
        finally:
            self.is_complete &= sys.gettrace() is self._hook and not self.frames
            self.stop()
            del self._hook, self._on_code, self._on_use  # cycles, which would keep a model alive

    def stop(self) -> None:
        if self._is_on and sys.gettrace() is self._hook:
            sys.settrace(self._previous)
        self._is_on = False

    def _trace_call(self, frame: FrameType, event: Any, arg: Any) -> Any:
        theirs = None
        if self._previous is None and id(frame.f_code) in self._ignored:  # most calls, so be quick
            return None
        if self._previous is not None:
            theirs = self._previous(frame, event, arg)
            if (current := sys.gettrace()) is not self._hook:  # it put itself back, or it left
                self._previous = current
                sys.settrace(self._hook)
        code, key = frame.f_code, (frame.f_code, id(frame.f_globals))
        if code is _call.__code__:
            self.is_complete = True  # Python reports nothing to code that a trace function runs
        if key not in self._unreported:
            if id(code) in self._ignored or _is_housekeeping(frame):
                return theirs
            if not self._on_code(frame):
                self._ignored[id(code)] = code
                return theirs
            self._unreported[key] = dict(uses_of(code))
        return self._trace_frame(frame, self._unreported[key], theirs)

    def _trace_frame(self, frame: FrameType, uses: dict[int, Use], theirs: Any) -> Any:
        they_want_opcodes = theirs and frame.f_trace_opcodes

        def trace(frame: FrameType, event: str, arg: Any) -> Any:
            nonlocal theirs
            if self._is_on and event == "opcode" and (use := uses.pop(frame.f_lasti, None)):
                self._on_use(use, frame)
            elif self._is_on and event == "exception":
                self._on_use(Use("exception", arg[0].__name__), frame)
            elif event == "return" and self.frames[-1:] == [frame] and frame.f_trace_opcodes:
                self.frames.pop()
            if theirs is not None and (event != "opcode" or they_want_opcodes):
                ours, theirs = frame.f_trace, theirs(frame, event, arg) or theirs
                frame.f_trace = ours

        self.frames.append(frame)
        frame.f_trace, frame.f_trace_opcodes = trace, True
        return trace


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """A frame that the trace function is sure to see, if it sees any."""
    return function(*args, **kwargs)


def unguarded(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, unseen by the check. The call's other guards must imply its result."""
    return function(*args)


def _is_housekeeping(frame: FrameType | None) -> bool:
    """Whether this frame of a traced call imports a module, shows a warning, or is `unguarded`."""
    while frame is not None and frame.f_code is not _call.__code__:
        if frame.f_code is unguarded.__code__ or frame.f_globals.get("__name__") in _HOUSEKEEPERS:
            return True
        frame = frame.f_back
    return False


_PROBE = """
def probe(x):
    if not x: return skipped
    return [taken.imag + x for _ in "a"][0].conjugate()
"""
_EXPECTED = {Use("global", "taken", "imag"), Use("attribute", "imag"), Use("method", "conjugate")}
_is_tested = False


def works_here() -> bool:
    """Whether this Python reports a small sample as it should. A new version may not."""
    global _is_tested
    if not _is_tested:
        scope: dict[str, Any] = {"taken": 1}
        exec(_PROBE, scope)
        seen: set[Use] = set()
        tracer = Tracer(lambda frame: frame.f_globals is scope, lambda use, _: seen.add(use))
        tracer.run(scope["probe"], (1,), {})
        _is_tested = tracer.is_complete and {use for use in seen if use.name != "x"} == _EXPECTED
    return _is_tested
