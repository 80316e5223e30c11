"""Backpropagation: the one backward walk, for `Value` and `Tensor` alike."""

from __future__ import annotations

from collections.abc import Callable
from heapq import heappop, heappush
from operator import attrgetter
from typing import Any

from ..kernels.storage import are_alike
from .node import Node
from .ops import ONE, Local, Rules


def backpropagate(root: Node, gradients: dict[Any, Any], rules_of: Callable[[Any], Rules]) -> None:
    """`gradients` begins as {root: its gradient}, and ends with the gradient of each leaf.

    Results are visited from the newest to the oldest. Every use of a result is newer than it, so
    by its turn its gradient is complete. Read `rules_of(node)` as `node.op.rules`: it is a
    function only so that watching.py can run hooks and show each step.
    """
    multiply, unbroadcast = root._multiply, root._unbroadcast
    waiting: list[Any] = [] if root.op is None else [(-root.serial, root)]  # a heap, newest first
    while waiting:
        _, node = heappop(waiting)
        rules, operands = rules_of(node), node._operands()  # the operands are (out, *inputs)
        upstream = gradients[node] if node.retains_grad else gradients.pop(node)  # frees memory
        for parent, rule in zip(node.inputs, rules):  # noqa: B905 (settings have no rule)
            if rule is not None and isinstance(parent, Node) and parent.tracked:
                # Along a path, derivatives multiply. A Pullback does its own product.
                if type(rule) is Local:
                    part = upstream if rule is ONE else multiply(upstream, rule.function(*operands))
                else:
                    part = rule.function(upstream, *operands)
                # An array that was broadcast was used many times, so its parts are summed.
                if unbroadcast and not are_alike(part.raw, parent.raw):
                    part = unbroadcast(part, parent)
                # Where paths meet, they add. The first to reach a result puts it on the heap.
                if (earlier := gradients.get(parent)) is None and parent.op is not None:
                    heappush(waiting, (-parent.serial, parent))
                gradients[parent] = part if earlier is None else earlier + part


def ancestry(root: Node) -> list[Node]:
    """The tracked nodes that `root` was made from, and itself: leaves, then results in order."""
    found, unvisited = {root: None}, [root]  # a list of work to do: a deep graph needs no recursion
    while unvisited:
        for parent in unvisited.pop().inputs:
            if isinstance(parent, Node) and parent not in found and parent.tracked:
                found[parent] = None
                unvisited.append(parent)
    return sorted(found, key=attrgetter("serial"))
