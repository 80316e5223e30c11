"""Merges element-wise statements with each other, and into the product that feeds them.

Instructions start as groups of one, joined by the order that their data imposes. Two groups become
one if they visit the same elements and no third has to run between them.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from dataclasses import replace

from ..ir.graph import Graph, Instruction, Storage, View

# With these, the statements always fit the tables of one native instruction.
MAX_STATEMENTS = 40
MAX_OPERANDS = 54

# The search for a merge stops after this many groups, and tries this many readers, so that the
# pass takes linear time. A merge that is not found costs speed alone.
_MOST_SEARCHED, _MOST_READERS = 48, 8


class _Group:
    def __init__(self, position: int, instruction: Instruction) -> None:
        self.position = position  # where it would best run
        self.rank: float = position  # always less than that of any group that must follow it
        self.members = {position: instruction}
        self.before: set[_Group] = set()
        self.after: set[_Group] = set()
        self.readers: set[_Group] = set()  # those of `after` that read what this wrote
        self.merged_into: _Group | None = None
        self.head = None if instruction.kernel == "elementwise" else instruction
        self.written = {view.storage for view in instruction.writes}
        self.size = len(instruction.statements)
        self.numbers = {
            repr(x) for s in instruction.statements for x in s.operands if not isinstance(x, View)
        }
        # The shape and dtype of its elements, and its views of them. A head's inputs are not there.
        self.elements: object = None
        self.views: set[View] = set()
        if instruction.kernel == "elementwise" and not instruction.is_exact:
            self.elements = (instruction.statements[0].out.shape, instruction.dtype)
            self.views = {*instruction.reads, *instruction.writes}
        elif instruction.kernel in ("matmul", "scatter_add") or instruction.options.get(
            "transpose"
        ):
            product = instruction.outputs[0].spread(instruction.outputs[0].shape)
            self.elements, self.views = (product.shape, product.dtype), {product}

    def current_readers(self) -> list[_Group]:
        readers = set()
        for group in self.readers:
            while group.merged_into is not None:
                group = group.merged_into
            readers.add(group)
        return sorted(readers - {self}, key=lambda group: group.position)

    def try_merging_into(self, later: _Group) -> bool:
        if not (self._can_share_a_pass_with(later) and self._postpone_followers_until(later)):
            return False
        for group in self.before:
            group.after.remove(self)
            group.after.add(later)
        for group in self.after:
            group.before.remove(self)
            group.before.add(later)
        later.before |= self.before
        later.after |= self.after
        later.before.discard(later)
        later.after.discard(later)
        later.readers |= self.readers
        later.members |= self.members
        later.views |= self.views
        later.written |= self.written
        later.numbers |= self.numbers
        later.size += self.size
        if self.head:
            later.head, later.position = self.head, self.position
        self.merged_into = later
        return True

    def _can_share_a_pass_with(self, later: _Group) -> bool:
        if self.elements is None or self.elements != later.elements or (self.head and later.head):
            return False
        views, written = self.views | later.views, self.written | later.written
        if (
            self.size + later.size > MAX_STATEMENTS
            or len(views) + len(self.numbers | later.numbers) > MAX_OPERANDS
        ):
            return False
        head = self.head or later.head
        if head and any(view.storage in written for view in head.reads):
            return False
        # An element may only depend on the same element of what the pass writes.
        return sum([view.storage in written for view in views]) <= len(written)

    def _postpone_followers_until(self, later: _Group) -> bool:
        """Rank all that must follow this group after `later`, unless one must precede it."""
        followers, seen, ceiling = [self], set(), later.rank + 1
        for group in followers:
            if len(followers) > _MOST_SEARCHED or (group is not self and later in group.after):
                return False
            for follower in group.after:
                if follower.rank > later.rank:
                    ceiling = min(ceiling, follower.rank)
                elif follower is not later and follower not in seen:
                    seen.add(follower)
                    followers.append(follower)
        gap = (ceiling - later.rank) / len(followers)
        if seen and gap < 1e-7:  # which floats could no longer tell apart
            return False
        for count, group in enumerate(sorted(seen, key=lambda x: (x.rank, x.position)), 1):
            group.rank = later.rank + count * gap
        return True

    def instruction(self) -> Instruction:
        members = [one for _, one in sorted(self.members.items())]
        if len(members) == 1:
            return members[0]
        statements = tuple([statement for one in members for statement in one.statements])
        dtype = next(one.dtype for one in members if one.statements)
        return replace(self.head or members[0], statements=statements, dtype=dtype)


def fuse(graph: Graph) -> Graph:
    """Merge runs of element-wise statements, and fold each into the product that feeds it."""
    groups = _link(graph)
    # First sink each value into its only reader, so that a ReLU's mask, say, is made where the
    # backward pass needs it and not stored by the forward pass.
    for group in reversed(groups):
        if group.elements and len(readers := group.current_readers()) == 1:
            group.try_merging_into(readers[0])
    for group in groups:
        if group.elements and group.merged_into is None:
            readers = [x for x in group.current_readers() if x.elements == group.elements]
            any(map(group.try_merging_into, readers[:_MOST_READERS]))
    _merge_scalars(groups)
    remaining = [group for group in groups if group.merged_into is None]
    code = tuple(group.instruction() for group in _in_order(remaining))
    for group in groups:  # so that their cycles need no collection
        vars(group).clear()
    return replace(graph, code=code)


def _merge_scalars(groups: list[_Group]) -> None:
    """Merge the groups of one element that wait for no result, such as an optimizer's counters."""
    last: dict[object, _Group] = {}
    for group in groups:
        is_scalar = not group.head and group.elements in [((), dtype) for dtype in "fd"]
        if is_scalar and not group.merged_into and not any(x.written for x in group.before):
            earlier = last.get(group.elements)
            if earlier and earlier.rank < group.rank and earlier.try_merging_into(group):
                group.position = earlier.position
            last[group.elements] = group


def _link(graph: Graph) -> list[_Group]:
    groups = []
    last_writer: dict[Storage | None, _Group] = {}
    readers: defaultdict[Storage | None, list[_Group]] = defaultdict(list)
    for position, instruction in enumerate(graph.code):
        group = _Group(position, instruction)
        reads: set[Storage | None] = {view.storage for view in instruction.reads}
        writes: set[Storage | None] = set(group.written)
        # Python code may raise, and must then find the state as eager code would have left it.
        # None stands for that order.
        if instruction.kernel in ("host", "check"):
            writes.add(None)
        elif any(storage.role == "state" for storage in group.written):
            reads.add(None)
        for storage in reads | writes:
            if (writer := last_writer.get(storage)) is not None:
                group.before.add(writer)
                if storage in reads and storage is not None:
                    writer.readers.add(group)
        for storage in writes:
            group.before.update(readers.pop(storage, ()))
            last_writer[storage] = group
        for storage in reads - writes:
            readers[storage].append(group)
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
