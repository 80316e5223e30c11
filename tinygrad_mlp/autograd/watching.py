"""Starts the walk, and adds what `backpropagate` leaves out: hooks, targets and an observer.

Each of them acts through `rules_of(node)`, which the walk calls once a node's gradient is complete.
"""

from __future__ import annotations

from collections.abc import Container, Set
from functools import partial
from itertools import takewhile
from operator import attrgetter
from typing import Any

from .events import ChainRuleStep, Observer, Walk, current_listener, current_observer, observer
from .modes import INTERNAL, recording, setting
from .node import Node
from .ops import ONE, Local, Pullback, Rule, Rules
from .walk import ancestry, backpropagate

Gradients = dict[Any, Any]
_has_hooks = attrgetter("hooks")


def walk(
    root: Node, gradient: Any = None, targets: Set[Node] = frozenset(), create_graph: bool = False
) -> Gradients:
    """The gradients of `root` for the set `targets`, or else for each node that keeps a `.grad`.

    It changes no `.grad`. With `create_graph`, the walk's own arithmetic is recorded too.
    """
    if not root.tracked:
        raise RuntimeError(
            "this result has no graph to go back through. None of its inputs has "
            "requires_grad=True, or it was detached, made under no_grad, or returned by tm.jit "
            "(call backward() inside that function)."
        )
    if (listener := current_listener()) is not None:
        listener.on_walk(Walk(root, ancestry(root), targets, create_graph))
    token = recording.set(True if create_graph else INTERNAL)
    try:
        gradients = {root: root._seed(gradient)}
        if targets or current_observer() is not None:
            return _watched_walk(root, gradients, targets)
        backpropagate(root, gradients, partial(_rules_after_hooks, gradients, ()))
        return _after_hooks_of_leaves(gradients)
    finally:
        recording.reset(token)


def _rules_after_hooks(gradients: Gradients, wanted: Container[Node], node: Any) -> Rules:
    """Run the node's hooks, and give its rules. The caller needs the gradients of `wanted`."""
    if node.hooks:
        _run_hooks(node, gradients)
    return node.op.choose_rules(node, wanted) if node.op.choose_rules else node.op.rules


def _after_hooks_of_leaves(gradients: Gradients) -> Gradients:
    """A leaf's gradient is complete only when the walk has ended."""
    for node in filter(_has_hooks, gradients):
        if node.op is None:
            _run_hooks(node, gradients)
    return gradients


def _run_hooks(node: Any, gradients: Gradients) -> None:
    for hook in tuple(node.hooks):  # a copy, since a hook may remove itself
        gradients[node] = hook(gradients[node])


def _watched_walk(root: Node, gradients: Gradients, targets: Set[Node]) -> Gradients:
    """A walk that goes only where `targets` need it, and shows its steps to the observer."""
    nodes, watcher = ancestry(root), current_observer()
    needless = _not_made_from(targets, nodes) if targets else set()
    if watcher is None and not needless and all(x.op is None for x in targets):  # nothing to add
        backpropagate(root, gradients, partial(_rules_after_hooks, gradients, ()))
        return _after_hooks_of_leaves(gradients)
    wanted = targets if watcher is None else set(nodes)
    kept: Gradients = {}  # for targets that are results, whose gradients the walk drops once used

    def rules_of(node: Any) -> Rules:
        rules = _rules_after_hooks(gradients, wanted, node)
        if node in targets:
            kept[node] = gradients[node]
        if needless:
            pairs = zip(node.inputs, rules, strict=False)
            rules = [None if x in needless else rule for x, rule in pairs]
        if watcher is not None:
            pairs = zip(node.inputs, rules, strict=False)
            rules = [rule and _observed(rule, node, x, gradients, watcher) for x, rule in pairs]
        return rules

    if root in needless:
        return {}
    with setting(observer, None):  # it is shown the steps, and not the ops inside the rules
        backpropagate(root, gradients, rules_of)
        return _after_hooks_of_leaves(gradients) | kept


def _not_made_from(targets: Set[Node], nodes: list[Node]) -> set[Node]:
    """The nodes that no target has any effect on. Each of `nodes` comes after its inputs."""
    made: set[Node] = set(targets)
    leaves = takewhile(lambda node: node.op is None, nodes)
    if made.issuperset(leaves):  # every leaf is a target, as is usual
        return set()
    for node in nodes:
        for parent in node.inputs:
            if isinstance(parent, Node) and parent in made:
                made.add(node)
    return set(nodes) - made


def _observed(rule: Rule, node: Any, parent: Any, gradients: Gradients, watcher: Observer) -> Rule:
    """A rule that gives what `rule` gives, and shows its work."""

    def function(upstream: Any, *operands: Any) -> Any:
        if isinstance(rule, Local):
            local = rule.function(*operands)
            contribution = upstream if rule is ONE else node._multiply(upstream, local)
        else:
            local, contribution = None, rule.function(upstream, *operands)
        summed = node._unbroadcast(contribution, parent) if node._unbroadcast else contribution
        earlier = gradients.get(parent)
        total = summed if earlier is None else earlier + summed
        numbers = upstream, local, contribution, summed, earlier, total
        watcher.backward(ChainRuleStep(node, parent, node.op, rule.formula, *numbers))
        return summed

    return Pullback(rule.formula, function)
