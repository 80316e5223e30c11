"""What the engine reports to a listener, beyond the kernel calls that pass the door."""

from __future__ import annotations

from collections.abc import Set
from typing import Any, Literal, NamedTuple


class Walk(NamedTuple):
    """A backward walk that is about to begin."""

    root: Any
    nodes: list[Any]  # `history(root)`
    targets: Set[Any]  # empty if it is for every node that keeps a `.grad`
    create_graph: bool


class Listener:
    """Put one in `modes.listener`. It hears everything, and changes nothing."""

    def on_walk(self, walk: Walk) -> None:
        """A backward walk will read the op, the hooks and `retains_grad` of these nodes."""

    def on_read(self, tensor: Any, field: Literal["grad", "is_leaf", "logits"]) -> None:
        """What happens next depends on this field."""

    def on_write(
        self, tensor: Any, field: Literal["grad", "requires_grad", "hooks", "retains_grad"]
    ) -> None:
        """This field is about to change."""

    def on_default_generator(self, generator: Any) -> None:
        """A sampler that was given no generator draws from this one."""
