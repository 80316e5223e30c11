"""Guards: the conditions under which a program may be replayed, as one flat Python function.

A guard finds each object again from the call's arguments. So it holds no model alive, and it
accepts any model that is built like the one that was captured.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from .known import is_inert, same_value

MISSING = object()

# It takes (purpose, function, args, kwargs). A str result names the first thing that differs.
Guard = Callable[[str, Any, tuple[Any, ...], dict[str, Any]], Any]

_SOURCE = """\
def guard(purpose, function, args, kwargs):
    try:
        {}
    except (AttributeError, LookupError, RecursionError, ValueError):
        return "an attribute"
"""


class GuardWriter:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._constants: dict[str, Any] = {"MISSING": MISSING, "same_value": same_value}
        self._constants["is_inert"] = is_inert
        self._constants["__name__"] = __name__  # so that an outer capture knows the code as ours

    def constant(self, value: object) -> str:
        """The name by which the guard knows `value`."""
        if value is None or value is True or value is False:
            return repr(value)
        name = f"c{len(self._constants)}"
        self._constants[name] = value
        return name

    def bind(self, expression: str) -> str:
        """A variable that holds the value of `expression`."""
        if expression.isidentifier():
            return expression
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def require(self, condition: str, path: str) -> None:
        self.lines.append(f"if not ({condition}): return {path!r}")

    def require_identical(self, expression: str, value: object, path: str) -> None:
        self.require(f"{expression} is {self.constant(value)}", path)

    def require_same(self, expression: str, value: object, path: str) -> None:
        known = self.constant(value)
        equal = "" if known == repr(value) else f" or same_value({expression}, {known})"
        self.require(f"{expression} {'==' if type(value) is bytes else 'is'} {known}{equal}", path)

    def require_distinct(self, expressions: list[str], path: str) -> None:
        if len(expressions) == 2:
            self.require(" is not ".join(expressions), path)
        elif len(expressions) > 2:
            ids = ", ".join(f"id({expression})" for expression in expressions)
            self.require(f"len({{{ids}}}) == {len(expressions)}", path)

    def finish(self, result: str) -> Guard:
        """The function that returns `result` when every condition holds."""
        body = "\n        ".join([*self.lines, f"return {result}"])
        # Python tunes code to the globals that it runs with, so each guard has its own copy.
        return FunctionType(_compiled(_SOURCE.format(body)).replace(), self._constants)


@lru_cache(maxsize=32)
def _compiled(source: str) -> CodeType:
    """Captures that differ only in shapes or values have the same source."""
    module = compile(source, "<tinygrad_mlp guard>", "exec")
    return next(each for each in module.co_consts if isinstance(each, CodeType))
