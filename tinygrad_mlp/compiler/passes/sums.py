"""The pass that sums a matrix where it is made, so that it need not be stored."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace

from ...kernels.replay import NativeProgram
from ..ir.graph import SUM_CHUNKS, Buffer, Graph, Instruction, Step, View, steps_to_add
from .fusion import MAX_OPERANDS

# A smaller matrix stays in the cache, and narrower rows are faster run together.
_LEAST_BYTES, _LEAST_COLUMNS = 1 << 17, 32
# Between the sums of two chunks. The hardware prefetches past one thread's into another's.
_GAP_BYTES = 4096


def sum_columns_in_passing(graph: Graph) -> Graph:
    """Let the steps that make a matrix also sum its columns, if nothing else wants it.

    A norm has several such sums. The steps sum each chunk of the rows, and a short chain adds up
    the chunks, in the order in which the matmul by a row of ones would.
    """
    code, private = list(graph.code), graph.written_once() - graph.output_buffers()
    users: defaultdict[Buffer, list[int]] = defaultdict(list)
    for position, instruction in enumerate(code):
        for buffer in {view.buffer for view in (*instruction.reads, *instruction.writes)}:
            users[buffer].append(position)
    for position, total in enumerate(graph.code):
        terms = _summed_matrix(total)
        if terms is None or terms.buffer not in private or len(users[terms.buffer]) != 2:
            continue
        maker = code[users[terms.buffer][0]]
        made = next((i for i, step in enumerate(maker.steps) if step.out == terms), None)
        chunks = NativeProgram.chunks_in(terms.shape[0])
        if (
            made is None
            or chunks == 1  # threads could not share its rows
            or maker.kernel not in ("chain", "matmul")
            or (maker.outputs and maker.outputs[0].shape != terms.shape)
            or maker.dtype != terms.dtype
            or max(_operand_count(maker) + 1, _operand_count(total) + chunks) > MAX_OPERANDS
        ):
            continue
        columns = terms.shape[1]
        room = Buffer(
            "temporary", (chunks, columns + _GAP_BYTES // terms.dtype.itemsize), terms.dtype, 0
        )
        sums = View.whole(room)._replace(shape=(chunks, columns))
        steps = *maker.steps[: made + 1], Step(SUM_CHUNKS, sums, (terms,)), *maker.steps[made + 1 :]
        code[users[terms.buffer][0]] = replace(maker, steps=steps)
        code[position] = _adding_up(sums, total)
    return replace(graph, code=tuple(code))


def _summed_matrix(instruction: Instruction) -> View | None:
    """`x`, if this is `ones @ x` for a large `x`."""
    if instruction.kernel != "matmul":
        return None
    ones, x = instruction.reads[:2]
    is_sum = (
        len(x.shape) == 2
        and x.shape[1] >= _LEAST_COLUMNS
        and math.prod(x.shape) * x.dtype.itemsize >= _LEAST_BYTES
        and ones.shape == (1, x.shape[0])
        and ones.buffer.role == "constant"
        and (ones.outside_array() == 1).all()
    )
    return x if is_sum else None


def _operand_count(instruction: Instruction) -> int:
    return len({x for step in instruction.steps for x in (step.out, *step.operands)})


def _adding_up(sums: View, total: Instruction) -> Instruction:
    """The matmul `total`, with its own steps, as a chain that starts from the chunks' sums."""
    product = total.outputs[0].spread(total.outputs[0].shape)
    row = sums._replace(shape=sums.shape[1:], strides=sums.strides[1:])
    rows = [row._replace(offset=i * sums.strides[0]) for i in range(sums.shape[0])]
    steps = steps_to_add(product, 0.0, *rows)
    return Instruction("chain", steps=(*steps, *total.steps), dtype=sums.dtype)
