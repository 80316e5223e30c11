"""What a user can read and set of a Tensor's place in the graph: `.grad`, tracking and hooks."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ..autograd.core import TensorCore
from ..autograd.events import current_listener
from ..autograd.modes import is_recording, recording, setting
from ..autograd.node import serials
from .conversion import as_tensor, astype, copy, detach


def _announce_write(x: TensorCore, field: Any) -> None:
    if (listener := current_listener()) is not None:
        listener.on_write(x, field)


def as_users_code() -> setting:
    """A user's hook or rule runs inside a walk, but its ops must check their operands as usual."""
    return setting(recording, bool(is_recording()))


def start_tracking(x: TensorCore, tracked: bool) -> None:
    """Set `requires_grad` on a tensor that has only just been made."""
    if tracked not in (True, False):
        raise TypeError(f"requires_grad must be True or False, not {tracked!r}")
    if tracked and x.dtype.kind != "f":
        raise TypeError(f"only float32 and float64 tensors carry gradients, not {x.dtype}")
    if not tracked and x.op is not None:
        raise RuntimeError("only a leaf can stop requiring gradients: use .detach()")
    x.tracked = bool(tracked)


def requires_grad(x: TensorCore) -> bool:
    """Whether a gradient flows into this tensor."""
    return x.tracked


def set_requires_grad(x: Any, tracked: bool) -> None:
    _announce_write(x, "requires_grad")
    was_tracked = x.tracked
    start_tracking(x, tracked)
    if tracked and not was_tracked:
        x._tracked_since = next(serials)


def is_leaf(x: TensorCore) -> bool:
    """Whether no op made this tensor."""
    if (listener := current_listener()) is not None:
        listener.on_read(x, "is_leaf")
    return x.op is None


def get_grad(x: TensorCore) -> Any:
    """What `backward()` has added up for this tensor, or None."""
    if (listener := current_listener()) is not None:
        listener.on_read(x, "grad")
    return x.raw_grad


def set_grad(x: TensorCore, gradient: Any) -> None:
    if (listener := current_listener()) is not None:
        listener.on_write(x, "grad")
    x.raw_grad = None if gradient is None else as_gradient(x, gradient)


def as_gradient(x: TensorCore, data: Any) -> Any:
    gradient = as_tensor(data, [x])
    if gradient.shape != x.shape:
        raise ValueError(f"a gradient of shape {gradient.shape} does not fit {x.shape}")
    return astype(gradient, x.dtype)


def require_tracked(x: TensorCore, caller: str) -> None:
    if not x.tracked:
        raise RuntimeError(f"{caller}() needs a tensor with requires_grad=True")


def retain_grad(x: TensorCore) -> None:
    """Let `backward` fill in the `.grad` of this result, as it does for a leaf."""
    require_tracked(x, "retain_grad")
    _announce_write(x, "retains_grad")
    x.retains_grad = True


def register_hook(x: TensorCore, hook: Callable[[Any], Any]) -> SimpleNamespace:
    """Call `hook(gradient)` once this tensor's gradient is complete, until `.remove()`.

    If the hook returns a gradient, the walk goes on with that one.
    """
    require_tracked(x, "register_hook")
    _announce_write(x, "hooks")

    def run(gradient: TensorCore) -> TensorCore:
        with as_users_code():
            result = hook(copy(gradient))
        return gradient if result is None else copy(as_gradient(detach(gradient), result))

    hooks = x.hooks = [] if x.hooks is None else x.hooks
    hooks.append(run)
    x.watched = True
    return SimpleNamespace(remove=lambda: hooks.remove(run) if run in hooks else None)
