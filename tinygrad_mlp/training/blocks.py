"""A pass over the data, cut into blocks. A block is the work of one call of a compiled step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..compiler import Jitted
from ..kernels.storage import Array
from .sources import Deferred, rows_per_block


class Block(NamedTuple):
    """Consecutive batches of `sources`, whose rows are taken in `order`."""

    sources: list[Any]  # arrays, SparseRows or, until `converted`, Deferred
    dtypes: list[np.dtype]
    order: Array | None  # None is every row, as it comes
    batch_size: int
    weighted: bool = False  # whether the last source holds a weight for each row

    @property
    def rows(self) -> int:
        return len(self.sources[0] if self.order is None else self.order)

    @property
    def steps(self) -> int:
        return -(-self.rows // self.batch_size)

    def total_weight(self) -> float:
        if not self.weighted:
            return self.rows
        weights = np.asarray(self.sources[-1])
        return float((weights if self.order is None else weights[self.order]).sum(dtype=np.float64))

    def cut(self, rows: int) -> tuple[Block, Block | None]:
        """The first `rows` rows, and the rest if there are any."""
        if rows >= self.rows:
            return self, None
        order = np.arange(self.rows) if self.order is None else self.order
        return self._replace(order=order[:rows]), self._replace(order=order[rows:])

    def run(
        self, step: Jitted, args: tuple[Any, ...], on_progress: Callable[[int], None] | None = None
    ) -> Any:
        """Call `step(*args, *batch)` on each batch, and join its results, which go by row."""
        return step.over_batches(
            self.sources,
            self.dtypes,
            self.batch_size,
            order=self.order,
            args=args,
            collect=True,
            on_progress=on_progress,
        )

    def converted(self) -> Iterable[Block]:
        """The same batches with no `Deferred` source, in blocks that are small enough to copy."""
        return self._in_pieces() if Deferred in map(type, self.sources) else (self,)

    def _in_pieces(self) -> Iterator[Block]:
        limits = [rows_per_block(s.shape) for s in self.sources if isinstance(s, Deferred)]
        rows = max(min(limits) // self.batch_size, 1) * self.batch_size
        order = np.arange(self.rows) if self.order is None else self.order
        for start in range(0, len(order), rows):
            sources = [s[order[start : start + rows]] for s in self.sources]
            yield self._replace(sources=sources, order=None)


def join(pieces: list[tuple[Array, ...]]) -> tuple[Array, ...]:
    """The results of several blocks, as if they had been one."""
    return pieces[0] if len(pieces) == 1 else tuple(map(np.concatenate, zip(*pieces, strict=True)))
