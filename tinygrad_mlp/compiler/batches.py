"""A loop over batches. Once a step is compiled, the loop and the gathering of rows run in C++."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..autograd import Tensor
from ..autograd.tensor import wrap
from ..kernels.sparse import SparseRows
from ..kernels.storage import Array
from .cache import Cache
from .program import Source
from .replay import COLLECT, DISCARD, Replay

Call = tuple[str, Callable[..., Any], tuple[Any, ...], dict[str, Any]]

RowLayout = tuple[tuple[int, ...], np.dtype[Any]]

_REPORT_SECONDS = 0.05


class _Known(NamedTuple):
    """What a Replay's first loop works out, so that later ones start in a few microseconds."""

    blank_batch: list[Any]
    rows: list[RowLayout]  # of each result
    is_tuple: bool


class BatchLoop:
    """Where a loop has got to, and what it has collected."""

    def __init__(
        self,
        sources: Sequence[Source],
        dtypes: Sequence[DTypeLike],
        batch_size: int,
        order: Array | None,
        collect: bool,
        on_progress: Callable[[int], None] | None,
    ) -> None:
        if not isinstance(batch_size, (int, np.integer)) or batch_size < 1:
            raise ValueError(f"batch_size must be a positive integer, not {batch_size!r}")
        lengths = [*map(len, sources)]
        if len(set(lengths)) != 1 or len(dtypes) != len(sources):
            raise ValueError(
                "there must be sources of one length, and a dtype for each, but there are "
                f"{len(dtypes)} dtypes for the lengths {lengths}"
            )
        self.order = None if order is None else _checked_order(order, lengths[0])
        self.rows = lengths[0] if self.order is None else len(self.order)
        if collect and not self.rows:
            raise ValueError("there are no rows to collect results for")
        self.purpose = COLLECT if collect else DISCARD
        self.sources, self.dtypes, self.batch_size = sources, dtypes, int(batch_size)
        self.start = 0  # the first row of the next batch
        self._sinks: tuple[Array, ...] = ()
        self._is_tuple = False
        self._on_progress, self._reported = on_progress, time.monotonic()

    @property
    def size(self) -> int:
        """The rows of the next batch."""
        return min(self.batch_size, self.rows - self.start)

    @property
    def result(self) -> Any:
        if self.purpose == DISCARD:
            return None
        return self._sinks if self._is_tuple else self._sinks[0]

    def repeat(self, cache: Cache, function: Callable[..., Any], args: tuple[Any, ...]) -> bool:
        """Run the batches of the current size as an earlier loop did, if its guard still holds."""
        size = self.size
        remembered = cache.loops.get(self._layout(size))
        replay = remembered() if remembered else None
        if replay is None:
            return False
        blank: Call = self.purpose, function, (*args, *replay.loop.blank_batch), {}
        if type(replay.guard(*blank)) is not tuple:
            return False
        cache.latest = replay
        self._run_compiled(replay, blank, size)
        return True

    def advance(self, cache: Cache, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        """Run the next batch, and as many more as its program can do without Python."""
        if any(dtype is None for dtype in self.dtypes):
            raise ValueError("name a dtype for each source: programs are shared among sources")
        blank_batch = self._blank_batch()
        blank: Call = self.purpose, function, (*args, *blank_batch), {}
        shelf, replay, _ = cache.find(*blank)
        if replay is not None and not replay.needs_python:
            runner = replay.take_runner()
            result = replay.build([wrap(output) for output in runner.outputs])
            replay.give_back(runner)
            rows = self._row_layouts(result) if self.purpose == COLLECT else []
            is_dense = not any(isinstance(source, SparseRows) for source in self.sources)
            replay.loop = _Known(blank_batch if is_dense else [], rows, isinstance(result, tuple))
            if is_dense:  # a sparse batch would keep its data set alive
                cache.remember_loop(self._layout(self.size), replay)
            self._run_compiled(replay, blank, self.size)
            return
        batch = self.batch()
        call: Call = self.purpose, function, (*args, *batch), {}
        if replay is None:
            self.finish_step(cache.run_for_real(shelf, *call, batch))
        else:
            self.finish_step(replay.run(*replay.guard(*call)))

    def _layout(self, size: int) -> tuple[Any, ...]:
        return size, *self.dtypes, *[(type(source), source.shape[1:]) for source in self.sources]

    def _blank_batch(self) -> list[Any]:
        """Enough of the next batch for a guard, which looks at no values."""
        size = self.size
        return [
            source[:size]
            if isinstance(source, SparseRows)
            else wrap(np.empty((size, *source.shape[1:]), dtype))
            for source, dtype in zip(self.sources, self.dtypes, strict=True)
        ]

    def batch(self) -> list[Any]:
        rows: Any = slice(self.start, self.start + self.size)
        rows = rows if self.order is None else self.order[rows]
        return [
            source[rows] if isinstance(source, SparseRows) else Tensor(source[rows], dtype=dtype)
            for source, dtype in zip(self.sources, self.dtypes, strict=True)
        ]

    def finish_step(self, result: Any) -> None:
        """Take the result of a step that Python ran."""
        if self.purpose == COLLECT:
            self._open_sinks(self._row_layouts(result), isinstance(result, tuple))
            for sink, part in zip(self._sinks, _parts(result), strict=True):
                sink[self.start : self.start + self.size] = part._array
        self._advance(self.start + self.size)

    def _run_compiled(self, replay: Replay, blank: Call, size: int) -> None:
        """Run all the batches of this size."""
        start = self.start
        self._open_sinks(replay.loop.rows, replay.loop.is_tuple)

        def should_stop(done: int) -> bool:
            replay.replays += done - (self.start - start) // size
            # The caller hears of progress between two steps, and may change what was guarded.
            return self._advance(start + done * size) and type(replay.guard(*blank)) is not tuple

        runner, steps = replay.take_runner(), (self.rows - start) // size
        runner.run_batches(self.sources, self.order, start, steps, self._sinks, should_stop)
        replay.give_back(runner)

    def _row_layouts(self, result: Any) -> list[RowLayout]:
        parts = _parts(result)
        if not all(isinstance(part, Tensor) for part in parts):
            raise TypeError("to be collected, a result must be a Tensor or a tuple of Tensors")
        if any(part.shape[:1] != (self.size,) for part in parts):
            raise ValueError(
                f"to be collected, the results of a batch of {self.size} rows must have as many, "
                f"but have the shapes {[part.shape for part in parts]}"
            )
        return [(part.shape[1:], part.dtype) for part in parts]

    def _open_sinks(self, rows: list[RowLayout], is_tuple: bool) -> None:
        """At the first step, make room for the results of all. Later ones must agree with it."""
        if self.start == 0:
            self._sinks = tuple([np.empty((self.rows, *shape), dtype) for shape, dtype in rows])
            self._is_tuple = is_tuple
        elif rows != (expected := [(sink.shape[1:], sink.dtype) for sink in self._sinks]):
            raise ValueError(
                f"to be collected, the rows of every batch's results must have the shapes and "
                f"dtypes {expected}, not {rows}"
            )

    def _advance(self, start: int) -> bool:
        """Move on. Return whether the caller was told, and may have acted, with more to come."""
        self.start = start
        if self._on_progress is None:
            return False
        now = time.monotonic()
        # Compiled steps come back a little sooner or later than the period.
        if start < self.rows and now - self._reported < _REPORT_SECONDS / 2:
            return False
        self._reported = now
        self._on_progress(-(-start // self.batch_size))
        return start < self.rows


def _parts(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _checked_order(order: Any, length: int) -> Array:
    order = np.asarray(order)
    if order.ndim != 1 or (order.size and order.dtype.kind not in "iu"):
        raise ValueError(f"order must be a vector of row numbers, not {order.dtype} {order.shape}")
    order = np.ascontiguousarray(order, np.int64)
    # As unsigned numbers the negative ones are huge, so one pass finds both faults.
    if order.size and order.view(np.uint64).max() >= length:
        raise ValueError(f"order must hold row numbers from 0 to {length - 1}")
    return order
