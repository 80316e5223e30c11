"""The graph and the backward walk: all of reverse-mode differentiation, for scalars and tensors.

Each result is a `Node` that remembers its `Op` and its inputs. Each op holds one rule for each
input. `walk` visits the nodes from the newest to the oldest, and applies the chain rule.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple, Protocol

from .events import Walk
from .modes import current_listener, observer, recording, watched

# Results are numbered as they are made, so each comes after its inputs. Leaves are number 0.
serials = itertools.count(1)
_serial_of = attrgetter("_serial")


@dataclass(frozen=True, slots=True)
class Local:
    """An element-wise op's local derivative, `function(out, *inputs)`: d out / d input."""

    formula: str
    function: Callable[..., Any]


@dataclass(frozen=True, slots=True)
class Pullback:
    """Any other op's rule, `function(g, out, *inputs)`: the input's gradient, if out's is `g`."""

    formula: str
    function: Callable[..., Any]


Rule = Local | Pullback

# The rule of a sum. The walk passes the gradient on as it is, with no product.
ONE = Local("1", lambda out, *inputs: 1.0)


@dataclass(frozen=True, slots=True, eq=False)
class Op:
    """An operation, and a rule for each of its first inputs. Later inputs are mere settings.

    Rules are written in ops, so they can be differentiated in turn. That is all there is to
    second and higher derivatives.
    """

    name: str
    on_arrays: Callable[..., Any]
    rules: Sequence[Rule]
    on_floats: Any = None  # only if a `Value` has the op too
    elementwise: bool = False

    def __call__(self, *inputs: Any) -> Any:
        """Apply the op to Tensors, to Values or to plain floats."""
        for x in inputs:
            if isinstance(x, Node):
                return x._apply(self, *inputs)
        return self.on_floats(*inputs)


class Node:
    """What the walk needs of a `Value` or a `Tensor`. A leaf is a node that no op made."""

    __slots__ = ("_inputs", "_op", "_origin", "_serial", "_tracked", "label")

    label: str | None
    op: Any
    inputs: tuple[Any, ...]
    serial: int
    tracked: bool
    hooks: Sequence[Callable[[Any], Any]]
    retains_grad: bool
    _op: Op | None
    _inputs: tuple[Any, ...]  # nodes, numbers and settings
    _serial: int
    _tracked: bool  # whether a gradient flows into it
    _origin: str  # the user's line that made it, under `detect_anomaly`
    _hooks: Sequence[Callable[[Any], Any]]
    _retains_grad: bool

    # Run an op, and return its result as a node.
    _apply: ClassVar[Any]
    # upstream * local, but 0 wherever upstream is 0.
    _chain: ClassVar[Any]
    # Sum a contribution over the axes along which a node was broadcast. Scalars need none.
    _unbroadcast: ClassVar[Any] = None

    def _operands(self) -> Sequence[Any]:
        """`(out, *inputs)` for the rules, or an error if one has changed since the op ran."""
        raise NotImplementedError

    def _seed(self, gradient: Any) -> Any:
        """The gradient that a walk from this node starts with. None stands for 1."""
        raise NotImplementedError

    def _changed(self, what: str) -> RuntimeError:
        assert self._op is not None
        return RuntimeError(
            f"{what}, which the derivative of '{self._op.name}' depends on, was changed in place "
            "between the forward and the backward pass. Call backward() before the update, or "
            "run the forward pass again."
        )

    def _refuse_to_copy_graph(self) -> None:
        if self._op is not None:
            raise TypeError(
                f"the result of '{self._op.name}' is part of a graph, which cannot be pickled or "
                "copied. Keep its .data instead."
            )


for _name in ("op", "inputs", "serial", "tracked"):
    setattr(Node, _name, getattr(Node, f"_{_name}"))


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


Step = ChainRuleStep


class Observer(Protocol):
    """Watches the engine at work, once it is put in `modes.observer`."""

    def forward(self, out: Any, op: Op, inputs: Sequence[Any]) -> None: ...

    def backward(self, step: Step) -> None: ...


def history(root: Node) -> list[Node]:
    """The tracked nodes that `root` was made from, and itself: leaves, then results in order."""
    found, unvisited = {root: None}, [root]  # a list of work to do: a deep graph needs no recursion
    while unvisited:
        for parent in unvisited.pop()._inputs:
            if isinstance(parent, Node) and parent not in found and parent._tracked:
                found[parent] = None
                unvisited.append(parent)
    return sorted(found, key=_serial_of)


def _depending_on(targets: Set[Node], nodes: list[Node]) -> list[Node]:
    """The targets among `nodes` and all that was made from them. No other gradient is needed."""
    found = set(targets)
    for node in nodes:
        for parent in node._inputs:
            if isinstance(parent, Node) and parent in found:
                found.add(node)
    return [node for node in nodes if node in found]


def is_watched(node: Node) -> bool:
    """Whether anybody will see the gradient of this result in the walk that is in progress."""
    wanted = watched.get()
    return bool(wanted is True or node in wanted or node._hooks or node._retains_grad)


def walk(
    root: Node,
    gradient: Any = None,
    targets: Set[Node] = frozenset(),
    create_graph: bool = False,
) -> dict[Any, Any]:
    """The gradients of `root` for the set `targets`, or else for each node that keeps a `.grad`.

    It changes no `.grad`. With `create_graph`, the walk's own arithmetic is recorded too.
    """
    if not root._tracked:
        raise RuntimeError(
            "this result has no graph to go back through. None of its inputs has "
            "requires_grad=True, or it was detached, made under no_grad, or returned by tm.jit "
            "(call backward() inside that function)."
        )
    nodes = history(root)
    if (listener := current_listener()) is not None:
        listener.on_walk(Walk(root, nodes, targets, create_graph))
    nodes = _depending_on(targets, nodes) if targets else nodes
    active, chain, unbroadcast = set(nodes), type(root)._chain, type(root)._unbroadcast
    watcher = observer.get()
    tokens = (
        recording.set(create_graph),
        observer.set(None),
        watched.set(True if watcher is not None else targets),
    )
    try:
        gradients, results = {root: root._seed(gradient)}, {}
        for node in reversed(nodes):
            # Every use of this node is newer than it, so its gradient is complete.
            upstream = gradients.pop(node, None)
            if upstream is None:
                continue
            if node._hooks:
                for hook in node._hooks:
                    upstream = hook(upstream)
            op = node._op
            if (node in targets) if targets else (op is None or node._retains_grad):
                results[node] = upstream
            if op is None:
                continue
            operands = node._operands()
            local: Any
            for parent, rule in zip(node._inputs, op.rules):  # noqa: B905 (settings have no rule)
                if parent not in active:
                    continue
                if rule is ONE:
                    local, contribution = 1.0, upstream
                elif type(rule) is Local:
                    local = rule.function(*operands)
                    contribution = chain(upstream, local)
                else:
                    local = None
                    contribution = rule.function(upstream, *operands)
                    if contribution is None:
                        continue
                summed = unbroadcast(contribution, parent) if unbroadcast else contribution
                earlier = gradients.get(parent)
                gradients[parent] = total = summed if earlier is None else earlier + summed
                if watcher is not None:
                    numbers = upstream, local, contribution, summed, earlier, total
                    watcher.backward(Step(node, parent, op, rule.formula, *numbers))
        return results
    finally:
        recording.reset(tokens[0])
        observer.reset(tokens[1])
        watched.reset(tokens[2])
