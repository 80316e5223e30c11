"""A pass over the data, cut into blocks. A block is the work of one call of a compiled step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..compiler import Jitted
from ..compiler.batches import BatchLoop
from ..compiler.replay import Replay
from ..data.sources import Deferred, rows_per_block
from ..kernels.storage import Array


@dataclass(eq=False)
class Block:
    """Consecutive batches of `sources`, whose rows are taken in `order`."""

    sources: list[Any]  # arrays, SparseRows or, until `converted`, Deferred
    dtypes: list[np.dtype]
    order: Array | None  # None is every row, as it comes
    batch_size: int
    weighted: bool = False  # whether the last source holds a weight for each row

    def __post_init__(self) -> None:
        self.rows = len(self.sources[0] if self.order is None else self.order)
        self.steps = -(-self.rows // self.batch_size)
        self.is_deferred = Deferred in map(type, self.sources)

    def total_weight(self) -> float:
        if not self.weighted:
            return self.rows
        weights = np.asarray(self.sources[-1])
        return float((weights if self.order is None else weights[self.order]).sum(dtype=np.float64))

    def in_order(self, order: Array) -> Block:
        return Block(self.sources, self.dtypes, order, self.batch_size, self.weighted)

    def cut(self, rows: int) -> tuple[Block, Block | None]:
        """The first `rows` rows, and the rest if there are any."""
        if rows >= self.rows:
            return self, None
        order = np.arange(self.rows) if self.order is None else self.order
        return self.in_order(order[:rows]), self.in_order(order[rows:])

    def loop(
        self, step: Jitted, checked: set[Replay], on_progress: Callable[[int], None] | None = None
    ) -> BatchLoop:
        """The loop that calls `step(*args, *batch)` on each batch, and joins its results by row."""
        return step._loop(self.sources, self.dtypes, self.batch_size, True, on_progress, checked)

    def converted(self) -> Iterable[Block]:
        """The same batches with no `Deferred` source, in blocks that are small enough to copy."""
        return self._in_pieces() if self.is_deferred else (self,)

    def _in_pieces(self) -> Iterator[Block]:
        limits = [rows_per_block(s.shape) for s in self.sources if isinstance(s, Deferred)]
        rows = max(min(limits) // self.batch_size, 1) * self.batch_size
        order = np.arange(self.rows) if self.order is None else self.order
        for start in range(0, len(order), rows):
            sources = [s[order[start : start + rows]] for s in self.sources]
            yield Block(sources, self.dtypes, None, self.batch_size, self.weighted)


def join(pieces: list[tuple[Array, ...]]) -> tuple[Array, ...]:
    """The results of several blocks, as if they had been one."""
    return pieces[0] if len(pieces) == 1 else tuple(map(np.concatenate, zip(*pieces, strict=True)))
