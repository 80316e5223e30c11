"""What the engine tells others about its work. Install one with `setting(observer, yours)`.

An `Observer` is shown the numbers of each op and each use of the chain rule. A `Listener` is only
told which parts of a graph are used or changed.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, Protocol

from .node import Node
from .ops import Op


class ChainRuleStep(NamedTuple):
    """One use of the chain rule: from `node` back to its input `parent`."""

    node: Node
    parent: Node
    op: Op
    formula: str
    upstream: Any  # the gradient of `node`
    local: Any  # d node / d parent, or None if the rule is a Pullback
    contribution: Any  # what the rule gave
    summed: Any  # the same in the shape of `parent`: a broadcast is summed here
    earlier: Any  # what other uses of `parent` had contributed, or None
    total: Any  # earlier + summed


class Observer(Protocol):
    """It is shown each op and each step back, but not the ops that rules are made of."""

    def forward(self, out: Any, op: Op, inputs: Sequence[Any]) -> None: ...

    def backward(self, step: ChainRuleStep) -> None: ...


class Walk(NamedTuple):
    """A backward walk that is about to begin."""

    root: Node
    nodes: list[Node]  # `ancestry(root)`
    targets: Set[Node]  # empty if it is for every node that keeps a `.grad`
    create_graph: bool


class Listener:
    """It hears of everything, inside a walk too, and changes nothing."""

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


observer: ContextVar[Observer | None] = ContextVar("observer", default=None)
listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
current_observer, current_listener = observer.get, listener.get
