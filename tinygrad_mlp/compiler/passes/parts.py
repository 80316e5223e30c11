"""The pass for arrays that are put together from parts: joins, and the gradients of slices.

Each starts as zeros, and has its parts copied in. Slicing an array into n parts thus leaves the
backward pass with n arrays of its full size to fill and to add up.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from ...kernels.storage import Array
from ..ir.graph import Graph, Instruction, Statement, Storage, View


@dataclass(eq=False)
class _Assembly:
    """A storage that holds zeros, but for parts that do not overlap."""

    storage: Storage
    fills: list[int]  # the positions of the instructions that write the zeros
    parts: dict[int, View] = field(default_factory=dict)  # by the position of each one's copy
    taken: Array | None = None  # a flag for each element, once there are several parts

    def add_parts(self, parts: dict[int, View]) -> bool:
        """If they overlap the others, it adds none and returns False."""
        if self.parts:
            if self.taken is None:
                self.taken = np.zeros(math.prod(self.storage.shape), bool)
                self._flags(*self.parts.values())[...] = True
            flags = [*map(self._flags, parts.values())]
            if any(part.any() for part in flags):
                return False
            for part in flags:
                part[...] = True
        self.parts |= parts
        return True

    def is_covered(self) -> bool:
        return sum(math.prod(x.shape) for x in self.parts.values()) == math.prod(self.storage.shape)

    def _flags(self, view: View) -> Array:
        item = view.dtype.itemsize
        strides = [stride // item for stride in view.strides]
        return np.ndarray(view.shape, bool, self.taken, view.offset // item, strides)


def assemble_in_place(graph: Graph) -> Graph:
    """Write the parts of a sum of such arrays into one array, and no zeros if they cover it."""
    if not (assemblies := _find_assemblies(graph)):
        return graph
    once, reads = graph.written_once(), Counter(graph.output_storages())
    reads.update([view.storage for instruction in graph.code for view in instruction.reads])
    code, dropped = list(graph.code), set()
    for position, instruction in enumerate(graph.code):
        match instruction.statements:
            case [Statement("add", out, (View() as a, View() as b))] if out.storage in once and all(
                x.storage in assemblies
                and reads[x.storage] == 1
                and x[1:] == out[1:]
                and x.is_whole()
                for x in (a, b)
            ):
                pair = assemblies[a.storage], assemblies[b.storage]
                small, large = sorted(pair, key=lambda assembly: len(assembly.parts))
                if large.add_parts(small.parts):
                    del assemblies[a.storage], assemblies[b.storage]
                    large.fills += small.fills
                    large.storage, assemblies[out.storage] = out.storage, large
                    dropped.add(position)
    for storage, assembly in assemblies.items():
        first = min(assembly.fills)
        dropped.update(x for x in assembly.fills if x != first or assembly.is_covered())
        if len(assembly.fills) > 1:
            for position in (first, *assembly.parts):
                # Zero is still added to each part, since that turns -0 into 0.
                _, out, operands = code[position].statements[0]
                op, operands = (
                    ("copy", operands) if position == first else ("add", (*operands, 0.0))
                )
                statement = Statement(op, out._replace(storage=storage), operands)
                code[position] = replace(code[position], statements=(statement,))
    return replace(graph, code=tuple([one for i, one in enumerate(code) if i not in dropped]))


def _find_assemblies(graph: Graph) -> dict[Storage, _Assembly]:
    """The temporaries that are filled with zeros and given their parts before they are read."""
    found: dict[Storage, _Assembly] = {}
    written: set[Storage] = set()
    read: set[Storage] = set()
    for position, instruction in enumerate(graph.code):
        read.update([view.storage for view in instruction.reads])
        for out in instruction.writes:
            storage = out.storage
            if storage not in written:
                written.add(storage)
                is_zeros = _is_copy(instruction) and not instruction.reads
                is_zeros = is_zeros and repr(instruction.statements[0].operands[0]) == "0.0"
                if is_zeros and storage.role == "temporary":
                    found[storage] = _Assembly(storage, [position])
            elif storage in found and not (
                _is_copy(instruction)
                and storage not in read
                and found[storage].add_parts({position: out})
            ):
                del found[storage]
    return found


def _is_copy(instruction: Instruction) -> bool:
    if instruction.kernel != "elementwise" or instruction.is_exact:
        return False
    op, out, _ = instruction.statements[0]
    return op == "copy" and 0 not in out.shape
