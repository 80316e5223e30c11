"""The passes that tidy the statements inside each fused instruction."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...kernels.programs import OPS
from ..ir.graph import Buffer, Graph, Instruction, Operand, Statement, View, is_scalar

_COMMUTATIVE = ("add", "mul")
Pattern = tuple[Any, ...]  # (op, child, ...), or () for any operand


def _parse(tokens: Iterator[str]) -> Pattern:
    op = next(tokens)
    return () if op == "_" else (op, *[_parse(tokens) for _ in range(OPS[op])])


# The kernels name each compound op by its formula, such as "sub(_,mul(_,_))". These are the
# formulas that end in each op, longest first.
_COMPOUNDS: defaultdict[str, list[tuple[str, Pattern]]] = defaultdict(list)
for _name in sorted(OPS, key=lambda name: -name.count("(")):
    if "(" in _name:
        _COMPOUNDS[_name.partition("(")[0]].append((_name, _parse(iter(re.findall(r"\w+", _name)))))


def keep_in_registers(graph: Graph) -> Graph:
    """A value that lives and dies within one instruction's statements never reaches memory."""
    users: defaultdict[Buffer, set[Instruction]] = defaultdict(set)
    for instruction in graph.code:
        for view in (*instruction.reads, *instruction.writes):
            users[view.buffer].add(instruction)
    outputs = graph.output_buffers()
    registers = {
        view.buffer
        for instruction in graph.code
        if instruction.statements
        for view in instruction.writes
        if view.buffer.role == "temporary"
        and len(users[view.buffer]) == 1
        and view.buffer not in outputs
    }
    graph = replace(graph, registers=frozenset(registers))
    return replace(graph, code=tuple(_store_directly(one, graph.registers) for one in graph.code))


def use_compound_ops(graph: Graph) -> Graph:
    """Replace a hot run of statements, such as Adam's, by one op built from the same parts."""
    code = [
        _contract(one, graph.registers) if len(one.statements) > 1 else one for one in graph.code
    ]
    return replace(graph, code=tuple(code))


def _store_directly(instruction: Instruction, registers: frozenset[Buffer]) -> Instruction:
    """`r = op(...); m = copy(r)` becomes `m = op(...)`."""
    statements = list(instruction.statements)
    for copy in [statement for statement in statements if statement.op == "copy"]:
        (source,), target = copy.operands, copy.out
        if (
            not isinstance(source, View)
            or source.buffer not in registers
            or source.dtype != target.dtype
        ):
            continue
        uses = [
            i
            for i, statement in enumerate(statements)
            if statement.out == source or source in statement.operands
        ]
        if len(uses) != 2 or statements[uses[0]].out != source or statements[uses[1]] is not copy:
            continue
        made, copied = uses
        if source.buffer in [view.buffer for view in instruction.outputs]:
            continue
        if not any(
            statement.out == target or target in statement.operands
            for statement in statements[made + 1 : copied]
        ):
            statements[made] = statements[made]._replace(out=target)
            del statements[copied]
    return (
        instruction
        if len(statements) == len(instruction.statements)
        else replace(instruction, statements=tuple(statements))
    )


def _contract(instruction: Instruction, registers: frozenset[Buffer]) -> Instruction:
    statements = list(instruction.statements)
    reads = Counter(view.buffer for view in instruction.reads)
    writes = Counter(view.buffer for view in instruction.writes)
    single_use: dict[Operand, int] = {
        statement.out: i
        for i, statement in enumerate(statements)
        if statement.out.buffer in registers
        and reads[statement.out.buffer] == writes[statement.out.buffer] == 1
    }

    def match(pattern: Pattern, at: int, root: int) -> tuple[list[Operand], list[int]] | None:
        """The operands at the pattern's leaves, and the statements that it covers."""
        op, _, operands = statements[at]
        # Moving a statement down to the root must not carry it past a write to what it reads.
        if op != pattern[0] or any(
            statement.out in operands for statement in statements[at + 1 : root]
        ):
            return None
        orders = [operands]
        if op in _COMMUTATIVE:  # the kernels' fastest loops take a scalar factor first
            orders = sorted([operands, operands[::-1]], key=lambda pair: not is_scalar(pair[0]))
        for order in orders:
            leaves, covered = [], [at]
            for child, operand in zip(pattern[1:], order, strict=True):
                if not child:
                    leaves.append(operand)
                elif operand in single_use and (found := match(child, single_use[operand], root)):
                    leaves += found[0]
                    covered += found[1]
                else:
                    break
            else:
                return leaves, covered
        return None

    absorbed: set[int] = set()
    for root in reversed(range(len(statements))):
        if root in absorbed or single_use.keys().isdisjoint(statements[root].operands):
            continue
        for name, pattern in _COMPOUNDS.get(statements[root].op, ()):
            if found := match(pattern, root, root):
                statements[root] = Statement(name, statements[root].out, tuple(found[0]))
                absorbed.update(found[1][1:])
                break
    return replace(
        instruction, statements=tuple(s for i, s in enumerate(statements) if i not in absorbed)
    )
