"""Merges element-wise statements with each other, and into the matmul that feeds them.

Instructions start as groups of one, joined by the order that their data imposes. Two groups become
one if they walk the same elements and no third has to run between them.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from dataclasses import replace

from ..ir.graph import Buffer, Graph, Instruction, View

# With these, a chain always fits the tables of one native instruction.
MAX_STEPS = 40
MAX_OPERANDS = 54


class _Group:
    def __init__(self, position: int, instruction: Instruction) -> None:
        self.position = position
        self.members = {position: instruction}
        self.before: set[_Group] = set()
        self.after: set[_Group] = set()
        self.readers: set[_Group] = set()  # those of `after` that read what this wrote
        self.merged_into: _Group | None = None
        self.head = None if instruction.kernel == "elementwise" else instruction
        self.written = {view.buffer for view in instruction.writes}
        self.size = len(instruction.statements)
        self.numbers = {
            repr(x) for s in instruction.statements for x in s.operands if not isinstance(x, View)
        }
        # What it walks, and how it sees each buffer on that walk. A head's inputs are not on it.
        self.walk: object = None
        self.views: set[View] = set()
        if instruction.kernel == "elementwise" and not instruction.is_exact:
            self.walk = (instruction.statements[0].out.shape, instruction.dtype)
            self.views = {*instruction.reads, *instruction.writes}
        elif instruction.kernel in ("matmul", "scatter_add") or instruction.options.get(
            "transpose"
        ):
            product = instruction.outputs[0].spread(instruction.outputs[0].shape)
            self.walk, self.views = (product.shape, product.dtype), {product}

    def current(self) -> _Group:
        group = self
        while group.merged_into is not None:
            group = group.merged_into
        return group

    def can_precede_within_one_pass(self, later: _Group) -> bool:
        if self.walk is None or self.walk != later.walk or (self.head and later.head):
            return False
        views, written = self.views | later.views, self.written | later.written
        if (
            self.size + later.size > MAX_STEPS
            or len(views) + len(self.numbers | later.numbers) > MAX_OPERANDS
        ):
            return False
        head = self.head or later.head
        if head and any(view.buffer in written for view in head.reads):
            return False
        # An element may only depend on the same element of what the pass writes.
        if sum(view.buffer in written for view in views) > len(written):
            return False
        return not self._reaches_by_a_detour(later)

    def _reaches_by_a_detour(self, target: _Group) -> bool:
        pending = list(self.after - {target})
        seen = set(pending)
        while pending:
            following = pending.pop().after
            if target in following:
                return True
            pending += following - seen
            seen |= following
        return False

    def merge_into(self, later: _Group) -> None:
        for group in self.before:
            group.after.remove(self)
            group.after.add(later)
        for group in self.after:
            group.before.remove(self)
            group.before.add(later)
        later.before = (later.before | self.before) - {later}
        later.after = (later.after | self.after) - {later}
        later.readers |= self.readers
        later.members |= self.members
        later.views |= self.views
        later.written |= self.written
        later.numbers |= self.numbers
        later.size += self.size
        if self.head:
            later.head, later.position = self.head, self.position
        self.merged_into = later

    def current_readers(self) -> list[_Group]:
        readers = {group.current() for group in self.readers} - {self}
        return sorted(readers, key=lambda group: group.position)

    def instruction(self) -> Instruction:
        chains = [one for _, one in sorted(self.members.items()) if one.kernel == "elementwise"]
        if not chains:
            return next(iter(self.members.values()))
        statements = tuple([statement for chain in chains for statement in chain.statements])
        return replace(self.head or chains[0], statements=statements, dtype=chains[0].dtype)


def fuse(graph: Graph) -> Graph:
    """Merge element-wise chains, and fold a chain into the matmul that feeds it."""
    groups = _link(graph)
    # First sink each value into its only reader, so that a ReLU's mask, say, is made where the
    # backward pass needs it and not stored by the forward pass.
    for group in reversed(groups):
        readers = group.current_readers()
        if len(readers) == 1 and group.can_precede_within_one_pass(readers[0]):
            group.merge_into(readers[0])
    for group in groups:
        if group.merged_into is None:
            reader = next(filter(group.can_precede_within_one_pass, group.current_readers()), None)
            if reader is not None:
                group.merge_into(reader)
    remaining = [group for group in groups if group.merged_into is None]
    code = tuple(group.instruction() for group in _in_order(remaining))
    for group in groups:  # their cycles would keep a dropped model's weights until a collection
        vars(group).clear()
    return replace(graph, code=code)


def _link(graph: Graph) -> list[_Group]:
    groups = []
    last_writer: dict[Buffer | None, _Group] = {}
    readers: defaultdict[Buffer | None, list[_Group]] = defaultdict(list)
    for position, instruction in enumerate(graph.code):
        group = _Group(position, instruction)
        reads: set[Buffer | None] = {view.buffer for view in instruction.reads}
        writes: set[Buffer | None] = set(group.written)
        # Python code may raise, and must then find the state as eager code would have left it.
        # None stands for that order.
        if instruction.kernel in ("host", "check"):
            writes.add(None)
        elif any(buffer.role == "state" for buffer in group.written):
            reads.add(None)
        for buffer in reads | writes:
            if (writer := last_writer.get(buffer)) is not None:
                group.before.add(writer)
                if buffer in reads and buffer is not None:
                    writer.readers.add(group)
        for buffer in writes:
            group.before.update(readers.pop(buffer, ()))
            last_writer[buffer] = group
        for buffer in reads - writes:
            readers[buffer].append(group)
        for earlier in group.before:
            earlier.after.add(group)
        groups.append(group)
    return groups


def _in_order(groups: list[_Group]) -> list[_Group]:
    """A valid order, as near to the recorded one as can be."""
    waiting = {group: len(group.before) for group in groups}
    ready = sorted((group.position, group) for group in groups if not group.before)
    ordered = []
    while ready:
        _, group = heapq.heappop(ready)
        ordered.append(group)
        for later in group.after:
            waiting[later] -= 1
            if not waiting[later]:
                heapq.heappush(ready, (later.position, later))
    return ordered
