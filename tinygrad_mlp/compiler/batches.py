"""A loop over batches. Once a step is compiled, the loop and the gathering of rows run in C++."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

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

_REPORT_SECONDS = 0.05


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
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise ValueError(f"batch_size must be a positive integer, not {batch_size!r}")
        lengths = [len(source) for source in sources]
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
        self._sinks: list[Array] = []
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
        return tuple(self._sinks) if self._is_tuple else self._sinks[0]

    def advance(self, cache: Cache, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        """Run the next batch, and as many more as its program can do without Python."""
        blank: Call = self.purpose, function, (*args, *self._blank_batch()), {}
        shelf, replay, _ = cache.find(*blank)
        if replay is not None and not replay.needs_python:
            self._run_compiled(replay, lambda: type(replay.guard(*blank)) is tuple)
            return
        batch = self.batch()
        call: Call = self.purpose, function, (*args, *batch), {}
        if replay is None:
            self.finish_step(cache.run_for_real(shelf, *call, batch))
        else:
            self.finish_step(replay.run(*replay.guard(*call)))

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
            arrays = [part._array for part in self._open_sinks(result)]
            for sink, array in zip(self._sinks, arrays, strict=True):
                sink[self.start : self.start + self.size] = array
        self._advance(self.start + self.size)

    def _run_compiled(self, replay: Replay, still_holds: Callable[[], bool]) -> None:
        """Run all the batches of the current size."""
        start, size = self.start, self.size
        runner = replay.take_runner()
        if self.purpose == COLLECT:
            self._open_sinks(replay.build([wrap(output) for output in runner.outputs]))
        steps = (self.rows - start) // size
        slices = runner.run_batches(self.sources, self.order, start, steps, self._sinks)
        with closing(slices):  # type: ignore[type-var]
            for done in slices:
                replay.replays += done - (self.start - start) // size
                # The caller hears of progress between two steps, and may change what was guarded.
                if self._advance(start + done * size) and not still_holds():
                    break
        replay.give_back(runner)

    def _open_sinks(self, result: Any) -> Sequence[Tensor]:
        """Check a step's result, and make room for all the steps' if it is the first."""
        is_tuple = isinstance(result, tuple)
        parts = result if is_tuple else (result,)
        if not all(isinstance(part, Tensor) for part in parts):
            raise TypeError("to be collected, a result must be a Tensor or a tuple of Tensors")
        if self.start == 0:
            self._sinks = [np.empty((self.rows, *x.shape[1:]), x.dtype) for x in parts]
            self._is_tuple = is_tuple
        expected = [((self.size, *sink.shape[1:]), sink.dtype) for sink in self._sinks]
        if (given := [(part.shape, part.dtype) for part in parts]) != expected:
            raise ValueError(
                f"to be collected, the results of a batch of {self.size} rows must have the "
                f"shapes and dtypes {expected}, not {given}"
            )
        return parts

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


def _checked_order(order: Any, length: int) -> Array:
    order = np.asarray(order)
    if order.ndim != 1 or (order.size and order.dtype.kind not in "iu"):
        raise ValueError(f"order must be a vector of row numbers, not {order.dtype} {order.shape}")
    order = np.ascontiguousarray(order, np.int64)
    # As unsigned numbers the negative ones are huge, so one pass finds both faults.
    if order.size and order.view(np.uint64).max() >= length:
        raise ValueError(f"order must hold row numbers from 0 to {length - 1}")
    return order
