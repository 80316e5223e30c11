"""The passes that tidy the statements inside each fused instruction."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...kernels.programs import OPS
from ..ir.graph import Graph, Instruction, Operand, Statement, Storage, View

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
    users = Counter(graph.output_storages())
    for instruction in graph.code:
        users.update({view.storage for view in (*instruction.reads, *instruction.writes)})
    made = [view.storage for one in graph.code if one.statements for view in one.writes]
    registers = frozenset(x for x in made if x.role == "temporary" and users[x] == 1)
    code = tuple(_store_directly(one, registers) for one in graph.code)
    return replace(graph, code=code, registers=registers)


def use_compound_ops(graph: Graph) -> Graph:
    """Replace a hot run of statements, such as Adam's, by one op built from the same parts."""
    return replace(graph, code=tuple(_contract(one, graph.registers) for one in graph.code))


def _single_uses(instruction: Instruction, registers: frozenset[Storage]) -> dict[Operand, int]:
    """The registers that are read once, with the position of the one statement that writes each."""
    uses = Counter([view.storage for view in (*instruction.reads, *instruction.writes)])
    read = set(instruction.reads)
    outs = enumerate([statement.out for statement in instruction.statements])
    return {x: i for i, x in outs if x.storage in registers and uses[x.storage] == 2 and x in read}


def _store_directly(instruction: Instruction, registers: frozenset[Storage]) -> Instruction:
    """`r = op(...); m = copy(r)` becomes `m = op(...)`."""
    statements = instruction.statements
    for copied, (op, target, (x, *_)) in enumerate(statements):
        if op != "copy" or not isinstance(x, View) or x.dtype != target.dtype:
            continue
        made = _single_uses(instruction, registers).get(x, copied)
        between = statements[made + 1 : copied]
        if made < copied and not any(target in (one.out, *one.operands) for one in between):
            direct = statements[made]._replace(out=target)
            statements = *statements[:made], direct, *between, *statements[copied + 1 :]
            return _store_directly(replace(instruction, statements=statements), registers)
    return instruction


def _varies(x: Operand) -> bool:
    return isinstance(x, View) and any(x.strides)


def _contract(instruction: Instruction, registers: frozenset[Storage]) -> Instruction:
    if len(instruction.statements) < 2:
        return instruction
    statements, single_use = list(instruction.statements), _single_uses(instruction, registers)

    def match(pattern: Pattern, at: int, root: int) -> tuple[list[Operand], list[int]] | None:
        """The operands at the pattern's leaves, and the statements that it covers."""
        op, _, operands = statements[at]
        # Moving a statement down to the root must not carry it past a write to what it reads.
        if op != pattern[0] or any(one.out in operands for one in statements[at + 1 : root]):
            return None
        orders = [operands]
        if op in _COMMUTATIVE:  # the kernels' fastest loops take a scalar factor first
            orders = sorted([operands, operands[::-1]], key=lambda pair: _varies(pair[0]))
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
    kept = [statement for i, statement in enumerate(statements) if i not in absorbed]
    return replace(instruction, statements=tuple(kept))
