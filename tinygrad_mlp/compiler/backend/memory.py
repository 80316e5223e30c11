"""The memory plan: where in one workspace each input and temporary lives."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from ...kernels.storage import CACHE_LINE, Array, aligned_zeros, row_pitch
from ..ir.graph import Graph, Instruction, Storage, View

# A smaller storage gets its own place: sharing saves little, and orders its users for nothing.
_REUSE_FROM_BYTES = 1 << 17


class MemoryPlan:
    """Pads rows for the kernels, and lets a storage take the place of one that is finished."""

    def __init__(self, graph: Graph) -> None:
        self.outputs = graph.output_storages()
        self.state_positions = {storage: i for i, storage in enumerate(graph.state)}
        checked = [one.reads[0] for one in graph.entry_checks]
        uses: defaultdict[Storage, set[View]] = defaultdict(set)
        for view in [*map(View.whole, graph.inputs), *graph.views(), *checked]:
            if view.storage.role in ("input", "temporary") and view.storage not in graph.registers:
                uses[view.storage].add(view)
        # NumPy must see the layout that it saw in eager code, and users get plain arrays.
        hosted = [x.storage for one in graph.code if one.kernel == "host" for x in one.reads]
        plain = self.outputs | set(hosted)
        packed = _best_left_packed(graph)
        self.padded: dict[View, View] = {}
        self._bytes: dict[Storage, int] = {}
        for storage, views in uses.items():
            self._bytes[storage] = math.prod(storage.shape) * storage.dtype.itemsize
            is_matrix = len(storage.shape) > 1 and storage.shape[0] > 1
            if is_matrix and storage not in plain and storage.shape not in packed:
                self._pad(storage, views)
        self.starts: dict[Storage, int] = {}
        self.workspace_bytes = 0
        self._place(graph)

    def _pad(self, storage: Storage, views: set[View]) -> None:
        item, columns = storage.dtype.itemsize, math.prod(storage.shape[1:])
        pitch = row_pitch(columns, item)
        if pitch == columns:
            return
        padded = {view: _with_pitch(view, columns * item, pitch * item) for view in views}
        if None not in padded.values():
            self.padded.update({view: new for view, new in padded.items() if new})
            self._bytes[storage] = storage.shape[0] * pitch * item

    def _place(self, graph: Graph) -> None:
        touched = [{v.storage for v in (*one.reads, *one.writes)} for one in graph.code]
        last_use = {storage: i for i, storages in enumerate(touched) for storage in storages}
        free: defaultdict[int, list[int]] = defaultdict(list)  # starts, by size

        def place(storage: Storage) -> None:
            if self._needs_place(storage):
                size = self._bytes[storage]
                self.starts[storage] = free[size].pop() if free[size] else self._grow(size)

        for storage in graph.inputs:
            place(storage)
        for i, instruction in enumerate(graph.code):
            finished = {storage for storage in touched[i] if last_use[storage] == i}
            finished -= self._overwrite_operands(instruction, finished)
            for view in instruction.writes:
                place(view.storage)
            for storage in finished:
                if storage in self.starts and self._bytes[storage] >= _REUSE_FROM_BYTES:
                    free[self._bytes[storage]].append(self.starts[storage])

    def _needs_place(self, storage: Storage) -> bool:
        return storage in self._bytes and storage not in self.starts and storage not in self.outputs

    def _overwrite_operands(self, instruction: Instruction, finished: set[Storage]) -> set[Storage]:
        """Put new results, element for element, over operands that the statements have used up.

        Those are in L1 already, where a new place would have to be fetched. Returns the operands.
        """
        taken: set[Storage] = set()
        views = Counter(view.storage for view in {*instruction.reads, *instruction.writes})
        others = {x.storage for x in instruction.inputs if isinstance(x, View)}
        products = {view.storage for view in instruction.outputs}
        statements = [*enumerate(instruction.statements)]
        last_use = {x: i for i, one in statements for x in (*one.operands, one.out)}
        spent = [
            x
            for x in last_use
            if isinstance(x, View) and x.storage in finished - others and x.storage in self.starts
            if views[x.storage] == 1 and x.is_whole()
        ]
        first_write = {one.out: i for i, one in reversed(statements)}
        for out, i in reversed(first_write.items()):
            if (
                not self._needs_place(out.storage)
                or views[out.storage] > 1
                or out.storage in products
            ):
                continue
            for old in spent:
                if last_use[old] <= i and self._layout(old) == self._layout(out):
                    self.starts[out.storage] = self.starts[old.storage]
                    spent.remove(old)
                    taken.add(old.storage)
                    break
        return taken

    def _layout(self, view: View) -> tuple[object, ...]:
        return self._bytes[view.storage], *self.padded.get(view, view)[1:]

    def _grow(self, size: int) -> int:
        start = self.workspace_bytes
        self.workspace_bytes += -(-size // CACHE_LINE) * CACHE_LINE
        return start


class Workspace:
    """The memory of one runner. Each output has its own storage, so that it can be given away."""

    def __init__(self, plan: MemoryPlan) -> None:
        self._plan = plan
        self.arena = aligned_zeros(plan.workspace_bytes, np.uint8)
        self._outputs = {b: aligned_zeros(math.prod(b.shape), b.dtype) for b in plan.outputs}

    def array(self, view: View, state: Sequence[Array]) -> Array:
        """Where `view` lies, while the program is bound to `state`."""
        plan, storage = self._plan, view.storage
        if storage.role == "state":
            return view.over(state[plan.state_positions[storage]])
        if 0 in view.shape:
            return np.empty(view.shape, view.dtype)
        if (own := self._outputs.get(storage, storage.values)) is not None:
            return view.over(own)
        _, offset, shape, strides, dtype = plan.padded.get(view, view)
        return np.ndarray(shape, dtype, self.arena, plan.starts[storage] + offset, strides)


def _best_left_packed(graph: Graph) -> set[tuple[int, ...]]:
    """The shapes of short rows that element-wise statements use far more than products do.

    Such statements then take all rows as one. With rows of 20 and 24, that made a physics-informed
    step 15% to 20% faster and a ReLU network's 7% slower: they have 2.7 and 1.5 for each product.
    """
    statements = Counter([x.out.shape for one in graph.code for x in one.statements])
    products = Counter([one.outputs[0].shape for one in graph.code if one.kernel == "matmul"])
    return {
        shape
        for shape, count in statements.items()
        if len(shape) == 2 and shape[1] < 64 and shape[1] % 16 and count >= 2 * products[shape]
    }


def _with_pitch(view: View, row: int, pitch: int) -> View | None:
    """`view` once rows of `row` bytes lie `pitch` apart, or None if it runs across their ends."""
    first_row, low = divmod(view.offset, row)
    high, strides = low, []
    for size, stride in zip(view.shape, view.strides, strict=True):
        if stride % row == 0:
            strides.append(stride // row * pitch)
        else:
            strides.append(stride)
            reach = (size - 1) * stride
            low, high = low + min(reach, 0), high + max(reach, 0)
    if low < 0 or high >= row:
        return None
    return view._replace(offset=first_row * pitch + view.offset % row, strides=tuple(strides))
