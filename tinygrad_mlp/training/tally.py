"""The running account of a pass over the data."""

from __future__ import annotations

from collections.abc import Sequence, Sized
from typing import Any

import numpy as np

from ..compiler import BatchLoop, Jitted
from ..data import Block, Stream, Task
from ..kernels.door import total
from ..kernels.storage import Array
from .figures import Figures, Piece, Summaries
from .objective import AVERAGED, Objective, Penalty
from .run import Run
from .scalars import scalars_of, spread_rows
from .vetting import vet

_NOTED_ROWS = 256
_UNKNOWN_ROWS = 2**16  # a guess, for an iterable that has no length


class Tally:
    """Runs `step` over blocks of `data`, and keeps what it gives until that is reported.

    `prefix` goes before each figure's name. `loop_options` are those of `Jitted.loop`.
    """

    figures: Figures
    _loop: BatchLoop

    def __init__(
        self,
        run: Run,
        step: Jitted,
        data: Block | Stream,
        prefix: str = "",
        penalty: Penalty | None = None,
        **loop_options: Any,
    ) -> None:
        self.run, self.step, self.data, self.penalty = run, step, data, penalty
        self.prefix, self.loop_options = prefix, loop_options
        self.objective: Objective | None = None  # the one that `figures` were laid out for
        self.pieces: list[Piece] = []
        # The rows of the last `add`, even if it raised an exception, and the sum of their losses.
        self.last_rows, self.last_sum = 0, 0.0
        self._sources: list[Any] | None = None  # those that `_loop` reads
        self._kinds: Any = None

    def prepare(self, block: Block) -> None:
        """Try the model and the objective on some rows. `block` is the first that has come."""
        run, data, trains = self.run, self.data, self.step is not self.run.steps.evaluate
        sample, rows = block, _UNKNOWN_ROWS
        if isinstance(data, Block):
            sample, rows = data, data.rows
        elif isinstance(data.batches, Sized):
            rows = len(data.batches) * block.rows
        self.scalars = AVERAGED
        if run.steps.vetted.get(self.step) is None:
            with run.streams.for_trial():
                vet(run, sample, self.penalty, trains)
        if run.objective.has_own_functions:
            with run.streams.for_trial():
                self.scalars = scalars_of(run.model, run.objective, sample, rows, trains)
        if trains and run.objective.task is Task.UNKNOWN and sample.layout.targets is None:
            target = sample.targets[0][spread_rows(sample, _NOTED_ROWS)]
            run.objective.heads[0].note_targets(target, sample.layout.unpack(sample.dtypes)[1])
        self.figures = Figures(run.objective, self.scalars, block, self.penalty is not None)
        self.objective, self.pieces = run.objective, []
        self._names = [(self.prefix + name, name) for name in run.objective.names]
        self._loss_name = self.prefix + "loss"
        self._others = [(shown, *self.figures[name][:2]) for shown, name in self._names[1:]]
        self._unconfirmed: tuple[Block, bool] | None = sample, trains

    def add(self, block: Block, *extra: Any) -> Array:
        """Run the step over `block`, with `extra` arguments, and return the loss of each row."""
        run, self.last_rows = self.run, 0
        if self.objective is not run.objective:
            self.prepare(block)
        if block.sources is not self._sources:
            self._feed(block)
        args = run.model, self.objective, self.scalars, block.layout, *extra
        self._last_args, self._last_order = args, block.order
        try:
            columns = self._loop.run(args, block.order, not self.pieces)
        except BaseException:
            if rows := self._loop.rows_done:
                self._keep([column[:rows] for column in self._loop.results], block)
            raise
        self._keep(columns, block)
        if self._unconfirmed is not None:
            self._vet_if_changed(*self._unconfirmed)
        return columns[0]

    def _feed(self, block: Block) -> None:
        """An iterable's batches are mostly alike, and then one loop serves them all."""
        kinds = [(type(x), x.shape) for x in block.sources], block.dtypes, block.batch_size
        if kinds == self._kinds and all(kind is np.ndarray for kind, _ in kinds[0]):
            self._loop.sources = tuple(block.sources)
        else:
            self._loop = self.step.loop(
                block.sources, block.dtypes, block.batch_size, **self.loop_options
            )
        self._sources, self._kinds, self._is_weighted = block.sources, kinds, block.layout.weighted

    def repeat(self, logs: dict[str, float]) -> Array:
        """As the last `add` and its `report`, in the time that a one-step epoch can spare.

        That `add` must have been of all the data, and `is_plain`.
        """
        columns = self._loop.run(self._last_args, self._last_order, True)
        self.last_sum = total(columns[0])
        self._report_plainly(logs, (None, *columns))  # the places of the columns allow for weights
        return columns[0]

    def _keep(self, columns: Sequence[Array], block: Block) -> None:
        self.pieces.append(columns if block.layout.weighted else (columns[0], None, *columns[1:]))
        self.last_rows, self.last_sum = len(columns[0]), total(columns[0])

    def _vet_if_changed(self, sample: Block, trains: bool) -> None:
        """A step that was vetted in an earlier call needs it again only if its program is new."""
        vetted, step, self._unconfirmed = self.run.steps.vetted, self.step, None
        if vetted.get(step) not in (None, step.program):
            with self.run.streams.for_trial():
                vet(self.run, sample, self.penalty, trains)
        vetted[step] = step.program

    def evaluate(self, logs: dict[str, float]) -> None:
        """One pass over all the data, whose figures go in `logs`."""
        self.pieces = []
        for block in self.data.converted():
            self.add(block)
        self.report(logs)

    def report(self, logs: dict[str, float], earlier: Summaries | None = None) -> None:
        """Put in `logs` the figures of the pieces, and of the rows that `earlier` summarises."""
        pieces, figures = self.pieces, self.figures
        if len(pieces) == 1 and not earlier and self.is_plain():
            self._report_plainly(logs, pieces[0])
        else:
            values = figures.values_of(figures.summaries(pieces, earlier or {}))
            logs |= {shown: values[name] for shown, name in self._names}

    def is_plain(self) -> bool:
        """Whether the loss of the last `add` is just the mean over its rows."""
        return not (self.figures.is_itemised or self._is_weighted or self.scalars.whole)

    def _report_plainly(self, logs: dict[str, float], piece: Piece) -> None:
        logs[self._loss_name] = self.last_sum / self.last_rows
        for shown, summarise, finish in self._others:
            logs[shown] = finish(summarise(piece))
