"""Switches that hold for a block of code. Each thread has its own."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ContextDecorator
from contextvars import ContextVar, Token
from typing import TYPE_CHECKING, Any, TypeVar

from .events import Listener

if TYPE_CHECKING:
    from .graph import Observer

T = TypeVar("T")

# Whether results remember how they were made, so that a gradient can flow back through them.
recording: ContextVar[bool] = ContextVar("recording", default=True)
# Whether every layer behaves as in eval mode, whatever its own flag says.
evaluating: ContextVar[bool] = ContextVar("evaluating", default=False)
# Who is told of each op and of each step of the backward walk.
observer: ContextVar[Observer | None] = ContextVar("observer", default=None)
# Who is told of each Module's output.
layer_watcher: ContextVar[Callable[[Any, Any], None] | None] = ContextVar("watcher", default=None)

# Who is told of each walk, and of each use of a Tensor's fields.
listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
# The nodes whose gradients the walk in progress was asked for, or True if an observer sees all.
watched: ContextVar[Any] = ContextVar("watched", default=frozenset())

MODES = (observer, layer_watcher, recording, evaluating)
current_listener = listener.get

# Every op asks these, and looking a method up takes longer than calling it.
is_recording, current_observer, current_watcher = recording.get, observer.get, layer_watcher.get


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
