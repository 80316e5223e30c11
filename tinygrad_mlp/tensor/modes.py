"""The switches that the layers above the engine add to its own."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from ..autograd.events import observer
from ..autograd.modes import is_recording, recording, setting

# Whether every layer behaves as in eval mode, whatever its own flag says.
evaluating: ContextVar[bool] = ContextVar("evaluating", default=False)
# Who is told of each Module's output.
layer_watcher: ContextVar[Callable[[Any, Any], None] | None] = ContextVar("watcher", default=None)
# Whether this code runs inside a function whose derivative is being taken, as by `jacobian`.
differentiating: ContextVar[bool] = ContextVar("differentiating", default=False)
# Whether casts to float32 leave float64 as it is, so that `gradcheck` can see small differences.
keeping_float64: ContextVar[bool] = ContextVar("keeping_float64", default=False)

# Every switch that changes what the same code computes.
MODES = (observer, layer_watcher, recording, evaluating, differentiating, keeping_float64)

current_watcher = layer_watcher.get


def as_users_code() -> setting:
    """A user's hook or rule runs inside a walk, but its ops must check their operands as usual."""
    return setting(recording, bool(is_recording()))
