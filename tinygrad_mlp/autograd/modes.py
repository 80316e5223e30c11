"""Switches that hold for a block of code. Each thread has its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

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


@contextmanager
def setting(mode: ContextVar[T], value: T) -> Iterator[None]:
    """Give `mode` a value until the block ends, however it ends."""
    token = mode.set(value)
    try:
        yield
    finally:
        mode.reset(token)


def no_grad() -> Any:
    """Build no graph, in a `with` block or in a decorated function."""
    return setting(recording, False)


def enable_grad() -> Any:
    """Build the graph again, inside `no_grad`."""
    return setting(recording, True)
