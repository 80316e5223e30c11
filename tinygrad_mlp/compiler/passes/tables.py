"""The pass for a large table that a step looks up more than once.

Its gradient is then a sum of scatter-adds, each as large as the table. One scatter-add alone can
feed an update that visits only the rows that the batch names.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from ..ir.graph import Graph, Instruction, Statement, Storage, View, elementwise

_INT64 = np.dtype(np.int64)
# The packed sums take about four passes over a row for each code, and a whole table takes one.
_LEAST_ROWS_PER_CODE = 4


def merge_scatter_adds(graph: Graph) -> Graph:
    """Make the sum of two scatter-adds in packed rows, and scatter only that."""
    if sum(one.kernel == "scatter_add" for one in graph.code) < 2:
        return graph
    readers = Counter([view.storage for instruction in graph.code for view in instruction.reads])
    once = graph.written_once()
    private = once - graph.output_storages()
    # The scatter-adds that could wait for their only reader, by their results.
    movable: dict[Storage, Instruction] = {}
    code: dict[Instruction, None] = {}
    for instruction in graph.code:
        match instruction.statements:
            case [Statement("add", out, (View() as a, View() as b))] if all(
                x.storage in movable and x.is_whole() and x[1:] == out[1:] for x in (a, b)
            ):
                first, second = movable[a.storage], movable[b.storage]
                table, count = first.outputs[0], sum(_count(x.reads[0]) for x in (first, second))
                is_large = 0 < _LEAST_ROWS_PER_CODE * count <= table.shape[0]
                if is_large and table.shape == second.outputs[0].shape and out.storage in once:
                    del code[first], code[second]
                    *earlier, instruction = _packed_sum(
                        first, second, table._replace(storage=out.storage)
                    )
                    code |= dict.fromkeys(earlier)
        code[instruction] = None
        if changed := {view.storage for view in instruction.writes} - private:
            movable = {
                result: one
                for result, one in movable.items()
                if changed.isdisjoint([view.storage for view in one.reads])
            }
        if instruction.kernel == "scatter_add":
            result = instruction.outputs[0].storage
            if result in private and readers[result] == 1:
                movable[result] = instruction
        for view in instruction.reads:
            movable.pop(view.storage, None)
    return replace(graph, code=tuple(code))


def _packed_sum(first: Instruction, second: Instruction, out: View) -> list[Instruction]:
    """Each row of the table gets one place: the last position of its code among all the codes."""
    (rows, width), start = out.shape, _count(first.reads[0])
    count = start + _count(second.reads[0])
    codes, places, last = (
        View.temporary((count, 1), _INT64),
        View.temporary((count, 1, 1), _INT64),
        View.temporary((rows, 1), _INT64),
    )
    positions = View.whole(Storage.constant(np.arange(count, dtype=_INT64).reshape(count, 1, 1)))
    total, *sums = (View.temporary((count, width), out.dtype) for _ in range(3))
    joins, scatters = [], []
    for (own, values), begin, packed in zip(
        (first.reads, second.reads), (0, start), sums, strict=True
    ):
        part = View.temporary(own.shape, _INT64)._replace(offset=begin * _INT64.itemsize)
        joins.append(elementwise("copy", part._replace(storage=codes.storage), [own], _INT64))
        scatters.append(
            Instruction("scatter_add", (part._replace(storage=places.storage), values), (packed,))
        )
    as_rows = total._replace(
        shape=(count, 1, width), strides=(total.strides[0], 0, total.strides[1])
    )
    return [
        *joins,
        Instruction("assign", (codes, positions), (last,)),
        Instruction("lookup", (last, codes), (places,)),
        *scatters,
        elementwise("add", total, sums),
        Instruction("scatter_add", (codes, as_rows), (out,)),
    ]


def _count(codes: View) -> int:
    return math.prod(codes.shape)
