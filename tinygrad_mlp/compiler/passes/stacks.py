"""The pass for layers that are applied to a stack of matrices, as to the items of sequences."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

from ..ir.graph import Graph, Instruction, Storage, View


def flatten_stacks(graph: Graph) -> Graph:
    """Let statements see a stack as the one tall matrix that a layer's product makes of it.

    They can then be merged with that product. If one of a run of statements cannot change, none
    does, so that they can still be merged with each other.
    """
    readers = Counter([x for one in graph.code for x in {view.storage for view in one.reads}])
    stacked = [
        one
        for one in graph.code
        if one.kernel in ("elementwise", "matmul") and len(one.writes[0].shape) > 2
    ]
    # These belong to one run of statements: values that are read once, and state that is updated.
    private = {x for x in graph.write_counts if readers[x] == 1 or x.role == "state"}
    kept: set[Instruction] = set()
    links: set[Storage] = set()
    for instruction in [*stacked, *reversed(stacked)]:
        views = (*instruction.reads, *instruction.writes)
        own = {x.storage for x in views if x.storage in private}
        if instruction.kernel == "matmul" or own & links or not all(map(_is_even, views)):
            kept.add(instruction)
            links |= own
    flat = {one: one.with_views(_flattened) for one in stacked if one not in kept}
    return replace(graph, code=tuple(flat.get(one, one) for one in graph.code))


def _is_even(view: View) -> bool:
    """Whether all its rows lie the same distance apart."""
    shape, strides = view.shape, view.strides
    return all(strides[i - 1] == strides[i] * shape[i] for i in range(1, len(shape) - 1))


def _flattened(view: View) -> View:
    shape = math.prod(view.shape[:-1]), view.shape[-1]
    return view._replace(shape=shape, strides=view.strides[-2:])
