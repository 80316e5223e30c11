"""A loop over batches. Once a step is compiled, the loop and the gathering of rows run in C++."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..autograd.tensor import wrap
from ..kernels import door
from ..kernels.sparse import SparseRows
from ..kernels.storage import Array
from ..tensor import Tensor
from .backend.program import Feed
from .cache import Cache
from .replay import COLLECT, DISCARD, Replay

RowLayout = tuple[tuple[int, ...], np.dtype[Any]]

_REPORT_SECONDS = 0.05


class _Known(NamedTuple):
    """What a Replay's first loop works out, so that later ones start in a few microseconds."""

    blank_batch: list[Any]
    rows: list[RowLayout]  # of each result
    is_tuple: bool


class BatchLoop:
    """Passes of one function over the batches of some sources. It runs one pass at a time.

    `checked` holds the replays whose guards have held since any Python code last ran that could
    break one, and those run with no further check. Loops may share it. Whoever runs such code
    between two passes, or changes the arguments, must clear it.
    """

    always_checks = False

    def __init__(
        self,
        cache: Cache,
        function: Callable[..., Any],
        sources: Sequence[Feed],
        dtypes: Sequence[DTypeLike],
        batch_size: int,
        collect: bool,
        on_progress: Callable[[int], None] | None,
        checked: set[Replay],
    ) -> None:
        if not isinstance(batch_size, (int, np.integer)) or batch_size < 1:
            raise ValueError(f"batch_size must be a positive integer, not {batch_size!r}")
        lengths = [*map(len, sources)]
        if len(set(lengths)) != 1 or len(dtypes) != len(sources):
            raise ValueError(
                "there must be sources of one length, and a dtype for each, but there are "
                f"{len(dtypes)} dtypes for the lengths {lengths}"
            )
        self.sources, self.dtypes, self.batch_size = tuple(sources), dtypes, int(batch_size)
        self.length = lengths[0]
        self._cache, self._function, self._checked = cache, function, checked
        self._purpose = COLLECT if collect else DISCARD
        self._on_progress, self._reported = on_progress, time.monotonic()
        self._replays: dict[int, Replay] = {}  # the last that ran, for each size of batch
        self._sinks: tuple[Array, ...] = ()
        self._sink_rows: list[RowLayout] = []
        self._is_tuple = False

        # The present pass.
        self._args: tuple[Any, ...] = ()
        self._order: Array | None = None
        self._rows = 0
        self._start = self._size = 0  # the first row of the next batch, and how many it has

    def run(self, args: tuple[Any, ...], order: Array | None, overwrite: bool = False) -> Any:
        """One pass, in an `order` that `checked_order` would accept. It returns what it collects.

        With `overwrite`, that may be in the very arrays that the last pass returned.
        """
        if self.always_checks:
            self._checked.clear()
        rows = self.length if order is None else len(order)
        if rows != self._rows or not overwrite:
            self._sinks = ()
        self._args, self._order, self._rows, self._start = args, order, rows, 0
        start, size = 0, self.batch_size
        while start < rows:
            self._size = size = size if size < rows - start else rows - start
            replay = self._replays.get(size)
            if replay not in self._checked or not self._sinks:
                replay = self._find_replay(replay)
            if replay is None:
                start += size
            else:
                runner, steps = replay.take_runner(), (rows - start) // size
                done = runner.run_batches(
                    self.sources, order, start, steps, self._sinks, self._should_stop
                )
                replay.give_back(runner)
                replay.replays += done
                start += done * size
            self._start = start
            if start < rows:
                self._report(start)
        self._order = None
        if self._purpose == DISCARD:
            return None
        if not rows:
            raise ValueError("there are no rows to collect results for")
        return self._sinks if self._is_tuple else self._sinks[0]

    @property
    def rows_done(self) -> int:
        return self._start

    @property
    def results(self) -> tuple[Array, ...]:
        return self._sinks

    def _find_replay(self, last: Replay | None) -> Replay | None:
        """A Replay for all the batches of this size. If there is none, Python runs the next one."""
        replay = last or self._cache.recall_loop(self._layout())
        if replay is None or not self._holds(replay):
            self._checked.clear()
            if (replay := self._search()) is None:
                return None
        self._cache.latest = self._replays[self._size] = replay
        self._checked.add(replay)
        self._open_sinks(replay.loop.rows, replay.loop.is_tuple)
        return replay

    def _holds(self, replay: Replay) -> bool:
        args = *self._args, *(replay.loop.blank_batch or self._blank_batch())
        return type(replay.guard(self._purpose, self._function, args, {})) is tuple

    def _search(self) -> Replay | None:
        """As `_find_replay`, among all the function's replays."""
        cache, purpose, function = self._cache, self._purpose, self._function
        door.read(np.empty(0), "it runs a loop over batches")
        if cache.must_run_eagerly():
            self._collect(function(*self._args, *self._batch()))
            return None
        if any(dtype is None for dtype in self.dtypes):
            raise ValueError("name a dtype for each source: programs are shared among sources")
        blank_batch = self._blank_batch()
        shelf, replay, _ = cache.find(purpose, function, (*self._args, *blank_batch), {})
        if replay is not None and not replay.needs_python:
            runner = replay.take_runner()
            result = replay.build([wrap(output) for output in runner.outputs])
            replay.give_back(runner)
            rows = self._row_layouts(result) if purpose == COLLECT else []
            is_dense = not any(isinstance(source, SparseRows) for source in self.sources)
            replay.loop = _Known(blank_batch if is_dense else [], rows, isinstance(result, tuple))
            if is_dense:  # a sparse batch would keep its data set alive
                cache.remember_loop(self._layout(), replay)
            return replay
        batch = self._batch()
        args = *self._args, *batch
        if replay is None:
            self._collect(cache.run_for_real(shelf, purpose, function, args, {}, batch))
        else:
            self._collect(replay.run(*replay.guard(purpose, function, args, {})))
        return None

    def _layout(self) -> tuple[Any, ...]:
        kinds = [(type(source), source.shape[1:]) for source in self.sources]
        return self._size, *self.dtypes, *kinds

    def _blank_batch(self) -> list[Any]:
        """Enough of the next batch for a guard, which looks at no values."""
        return [
            source[: self._size]
            if isinstance(source, SparseRows)
            else wrap(np.empty((self._size, *source.shape[1:]), dtype))
            for source, dtype in zip(self.sources, self.dtypes, strict=True)
        ]

    def _batch(self) -> list[Any]:
        rows: Any = slice(self._start, self._start + self._size)
        return take_batch(
            self.sources, self.dtypes, rows if self._order is None else self._order[rows]
        )

    def _collect(self, result: Any) -> None:
        """Take the result of a step that Python ran."""
        if self._purpose == COLLECT:
            self._open_sinks(self._row_layouts(result), isinstance(result, tuple))
            for sink, part in zip(self._sinks, _parts(result), strict=True):
                sink[self._start : self._start + self._size] = part._array

    def _row_layouts(self, result: Any) -> list[RowLayout]:
        parts = _parts(result)
        if not all(isinstance(part, Tensor) for part in parts):
            raise TypeError("to be collected, a result must be a Tensor or a tuple of Tensors")
        if any(part.shape[:1] != (self._size,) for part in parts):
            raise ValueError(
                f"to be collected, the results of a batch of {self._size} rows must have as many, "
                f"but have the shapes {[part.shape for part in parts]}"
            )
        return [(part.shape[1:], part.dtype) for part in parts]

    def _open_sinks(self, rows: list[RowLayout], is_tuple: bool) -> None:
        """At the first step, make room for the results of all. Later ones must agree with it."""
        if self._start == 0:
            if rows != self._sink_rows or not self._sinks:
                self._sinks = tuple([np.empty((self._rows, *row), dtype) for row, dtype in rows])
            self._sink_rows, self._is_tuple = rows, is_tuple
        elif rows != self._sink_rows:
            raise ValueError(
                f"to be collected, the rows of every batch's results must have the shapes and "
                f"dtypes {self._sink_rows}, not {rows}"
            )

    def _should_stop(self, done: int) -> bool:
        """Between two compiled steps: whether the caller, told of them, has broken the guard."""
        told = self._report(self._start + done * self._size)
        return told and not self._holds(self._replays[self._size])

    def _report(self, rows_done: int) -> bool:
        """Tell the caller of the progress in mid-pass, if it is time. Return whether it was."""
        # Compiled steps come back a little sooner or later than the period.
        if self._on_progress is None or time.monotonic() - self._reported < _REPORT_SECONDS / 2:
            return False
        self._reported = time.monotonic()
        self._checked.clear()
        self._on_progress(rows_done // self.batch_size)
        return True


def take_batch(sources: Sequence[Feed], dtypes: Sequence[DTypeLike], rows: Any) -> list[Any]:
    """These rows of each source, as a step is given them: a Tensor, or SparseRows."""
    return [
        source[rows] if isinstance(source, SparseRows) else Tensor(source[rows], dtype=dtype)
        for source, dtype in zip(sources, dtypes, strict=True)
    ]


def _parts(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def checked_order(order: Any, rows: int, name: str) -> Array:
    """`order` as a contiguous int64 vector of numbers in `range(rows)`."""
    order = np.asarray(order)
    if order.ndim != 1 or (order.size and order.dtype.kind not in "iu"):
        raise ValueError(f"{name} must give a list of row numbers, not {order!r:.60}")
    order = np.ascontiguousarray(order, np.int64)
    # As unsigned numbers the negative ones are huge, so one pass finds both faults.
    if order.size and order.view(np.uint64).max() >= rows:
        raise ValueError(
            f"{name} gave rows from {order.min()} to {order.max()}, "
            f"but the rows are 0 to {rows - 1}"
        )
    return order
