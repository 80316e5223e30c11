"""Switches that hold for a block of code. Each thread has its own."""

from __future__ import annotations

from contextlib import ContextDecorator
from contextvars import ContextVar, Token
from typing import Any, TypeVar

T = TypeVar("T")

# Whether results remember how they were made, so that a gradient can flow back through them.
recording: ContextVar[bool | None] = ContextVar("recording", default=True)
# The third value of `recording`, which holds while the walk applies rules. Nothing is recorded,
# no observer is told, and the operands, which are the engine's own, are not checked.
INTERNAL = None

is_recording = recording.get  # every op asks, and looking a method up takes longer than calling it


class setting(ContextDecorator):
    """Give `mode` a value until the block ends, however it ends."""

    def __init__(self, mode: ContextVar[T], value: T) -> None:
        self._mode: ContextVar[Any] = mode
        self._setting = value
        self._tokens: list[Token[Any]] = []

    def __enter__(self) -> None:
        self._tokens.append(self._mode.set(self._setting))

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._mode.reset(self._tokens.pop())

    def _recreate_cm(self) -> setting:
        """Each call of a decorated function gets its own, since threads may share the function."""
        return setting(self._mode, self._setting)


def no_grad() -> Any:
    """Build no graph, in a `with` block or in a decorated function."""
    return setting(recording, False)


def enable_grad() -> Any:
    """Build the graph again, inside `no_grad`."""
    return setting(recording, True)
