"""Hands a planned graph to C++, one instruction at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...kernels import door
from ...kernels.programs import CHAIN_REGISTERS, NativeProgram
from ...kernels.storage import Array, is_exposed, padded_zeros
from ..ir.graph import (
    Buffer,
    Graph,
    Instruction,
    Operand,
    View,
    is_scalar,
    statements_to_add,
)
from .memory import Workspace

Chain = tuple[
    tuple[Any, ...], tuple[tuple[Any, ...], ...]
]  # operands and statements, as C++ reads them


class Lowering:
    """Builds `native`. It keeps what a runner needs to know of the result."""

    def __init__(self, graph: Graph, workspace: Workspace) -> None:
        self._registers, self._array = graph.registers, workspace.array
        self.native = NativeProgram()
        self.origins: list[Instruction | str] = []  # of each native instruction
        self.sparse_inputs: list[tuple[int, int]] = []  # (native instruction, input)
        # (native instruction, b) for each matmul by weights that the program does not change
        self.steady_weights: list[tuple[int, Array]] = []
        self._inputs, self._written = graph.inputs, graph.write_counts
        for i, buffer in enumerate(graph.inputs):
            self.native.add_gather(self._array(View.whole(buffer)), graph.label_limits.get(buffer))
            self.origins.append(f"x{i} = gather")
        for instruction in graph.code:
            getattr(self, f"_add_{instruction.kernel}")(instruction)
            self.origins.append(instruction)
        self.outputs = [self._array(view) for view in graph.outputs]
        for i, output in enumerate(self.outputs):
            self.native.add_scatter(output)
            self.origins.append(f"collect result {i}")

    def _add_elementwise(self, instruction: Instruction) -> None:
        shape = instruction.statements[0].out.shape
        self.native.add_chain(instruction.dtype, shape, *self._chain(instruction, shape, {}))

    def _add_matmul(self, instruction: Instruction) -> None:
        a, b = map(self._array, instruction.reads[:2])
        (out,) = instruction.outputs
        weights = instruction.reads[1].buffer
        if weights.role == "state" and weights not in self._written and not is_exposed(b):
            self.steady_weights.append((len(self.origins), b))
        if chunks := self.native.depth_chunks(a, b):
            return self._add_chunked_matmul(instruction, a, b, chunks)
        product = None
        if out.buffer not in self._registers:
            product = self._array(out)
        elif any(statement.out.buffer is out.buffer for statement in instruction.statements):
            product = np.empty(out.shape, out.dtype)  # changed in place, which a tile cannot be
        chain = self._chain(instruction, out.shape, {out.buffer: product})
        self.native.add_matmul(a, b, product, *chain)

    def _add_chunked_matmul(self, instruction: Instruction, a: Array, b: Array, count: int) -> None:
        """Threads sum the chunks of the depth apart, and statements add those up."""
        (out,) = instruction.outputs
        rows, columns = out.shape
        sums = padded_zeros((count * rows, columns), out.dtype)
        self.native.add_chunked_matmul(a, b, sums)
        self.origins.append(replace(instruction, statements=()))

        chunks = [View.whole(Buffer("temporary", out.shape, out.dtype)) for _ in range(count)]
        statements = statements_to_add(*[view.spread(out.shape) for view in (out, *chunks)])
        total = replace(instruction, statements=(*statements, *instruction.statements))
        given = {x.buffer: array for x, array in zip(chunks, np.split(sums, count), strict=True)}
        self.native.add_chain(out.dtype, out.shape, *self._chain(total, out.shape, given))

    def _add_sparse_matmul(self, instruction: Instruction) -> None:
        (rows, b), (out,) = instruction.reads[:2], instruction.outputs
        is_changed = any(statement.out.buffer is out.buffer for statement in instruction.statements)
        is_fused = out.buffer in self._registers and not is_changed
        if out.buffer not in self._registers:
            product = self._array(out)
        elif is_changed or _is_descent(instruction):
            product = np.zeros(out.shape, out.dtype)
        else:
            product = None
        chain = self._chain(instruction, out.shape, {out.buffer: None if is_fused else product})
        matrix, transpose = instruction.options["matrix"], instruction.options["transpose"]
        factors = matrix, self._array(rows), self._array(b), transpose
        number = self.native.add_sparse_matmul(
            *factors, product, *(chain if is_fused else ((), ()))
        )
        if rows.buffer in self._inputs:
            self.sparse_inputs.append((number, self._inputs.index(rows.buffer)))
        if instruction.statements and not is_fused:
            self.native.add_chain(instruction.dtype, out.shape, *chain)
            self.origins.append(instruction)

    def _add_reduce(self, instruction: Instruction) -> None:
        x, out = self._array(instruction.reads[0]), self._array(instruction.outputs[0])
        self.native.add_reduce(instruction.options["op"], x, out)

    def _add_softmax(self, instruction: Instruction) -> None:
        x, *labels = map(self._array, instruction.reads)
        results = dict(
            zip(instruction.options["results"], map(self._array, instruction.outputs), strict=True)
        )
        wanted = map(results.get, ("softmax", "log_softmax", "cross_entropy"))
        self.native.add_softmax(x, labels[0] if labels else None, *wanted)

    def _add_uniform(self, instruction: Instruction) -> None:
        self.native.add_uniform(
            self._array(instruction.reads[0]), self._array(instruction.outputs[0])
        )

    def _add_check_labels(self, instruction: Instruction) -> None:
        labels = self._array(instruction.reads[0])
        self.native.add_host(partial(door.check_labels, labels, instruction.options["classes"]))

    def _add_host(self, instruction: Instruction) -> None:
        operands = [self._array(x) if isinstance(x, View) else x for x in instruction.inputs]
        outputs = [self._array(view) for view in instruction.outputs]
        function = instruction.options["function"]
        if outputs and not instruction.options.get("in_place"):
            function = partial(_store_result, function)
        self.native.add_host(partial(function, *outputs, *operands))

    def _chain(
        self, instruction: Instruction, shape: tuple[int, ...], given: Mapping[Buffer, Array | None]
    ) -> Chain:
        """Numbers the operands of the statements, and shares the registers among their values."""
        operands: list[Any] = []
        positions: dict[Any, int] = {}
        statements = instruction.statements
        last_use = {
            x: i
            for i, s in enumerate(statements)
            for x in (*s.operands, s.out)
            if isinstance(x, View)
        }
        free: list[int] = []  # the positions of registers whose values are dead
        register_numbers = iter(range(CHAIN_REGISTERS))

        def is_register(x: Operand) -> bool:
            return isinstance(x, View) and x.buffer in self._registers and x.buffer not in given

        def value(x: Operand) -> Any:
            if not isinstance(x, View):
                return x
            if x.buffer in given:
                return given[x.buffer]
            if not is_register(x):
                return self._array(x).reshape(shape)  # a matmul's shape has its axes of size 1
            number = next(register_numbers, None)
            return np.empty(shape, instruction.dtype) if number is None else number  # none is left

        def position(x: Operand) -> int:
            key = x if isinstance(x, View) else repr(x)
            if key not in positions:
                if is_register(x) and free:
                    positions[key] = free.pop()
                else:
                    positions[key] = len(operands)
                    operands.append(value(x))
            return positions[key]

        numbered = []
        for i, (op, out, reads) in enumerate(statements):
            sources = [position(x) for x in reads]
            dead = {x for x in reads if isinstance(x, View) and is_register(x) and last_use[x] == i}
            free += sorted(positions[x] for x in dead if x != out)
            numbered.append((op, position(out), *sources))
        return tuple(operands), tuple(numbered)


def _is_descent(instruction: Instruction) -> bool:
    """Whether it only does `w = w - rate * product`, which leaves rows of zeros alone."""
    if [statement.op for statement in instruction.statements] != ["sub(_,mul(_,_))"]:
        return False
    _, out, (w, *factors) = instruction.statements[0]
    product = instruction.outputs[0].buffer
    rates = [x for x in factors if not isinstance(x, View) or x.buffer is not product]
    one_rate = len(rates) == 1 and is_scalar(rates[0])
    rows_contiguous = instruction.outputs[0].shape[1] == 1 or out.strides[-1] == out.dtype.itemsize
    return (
        w == out and out.buffer.role == "state" and one_rate and rows_contiguous and rates[0] != out
    )


def _store_result(function: Callable[..., Any], out: Array, *operands: Any) -> None:
    result = np.asarray(function(*operands))
    if (result.shape, result.dtype) != (out.shape, out.dtype):
        raise ValueError(
            f"a NumPy function in a compiled program gave {result.dtype} of shape {result.shape}, "
            f"but gave {out.dtype} of shape {out.shape} when it was captured"
        )
    out[...] = result
