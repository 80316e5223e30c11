"""The figures of a model's present weights, over a whole set."""

from __future__ import annotations

from collections.abc import Sized

from ..data import Block, Stream
from .run import Run
from .scalars import treatment_of
from .tally import Tally
from .vetting import vet_logits

_UNKNOWN_ROWS = 2**16  # a guess, for an iterable that has no length


class Evaluation:
    """It can be repeated. `undisturbed` is as for `Jitted.loop`."""

    def __init__(
        self, run: Run, data: Block | Stream, prefix: str = "", undisturbed: bool = False
    ) -> None:
        self.run, self.data, self.prefix, self.undisturbed = run, data, prefix, undisturbed
        self.tally: Tally | None = None

    def report(self, logs: dict[str, float]) -> None:
        run, tally = self.run, self.tally
        is_first = tally is None or tally.objective is not run.objective
        tally = None if is_first else tally
        for block in self.data.converted():
            if tally is None:
                tally = self.tally = self._tally_for(block)
            tally.add(block, (run.model, run.objective, tally.scalars, block.layout))
        assert tally is not None
        if is_first and run.steps.has_changed(run.steps.evaluate):
            with run.streams.for_trial():
                vet_logits(run, self.data if isinstance(self.data, Block) else block)
        pieces, tally.pieces = tally.pieces, []
        tally.report(logs, pieces)

    def _tally_for(self, block: Block) -> Tally:
        run, step, rows = self.run, self.run.steps.evaluate, rows_of(self.data, block)
        sample = self.data if isinstance(self.data, Block) else block
        with run.streams.for_trial():
            if run.steps.vetted.get(step) is None:
                vet_logits(run, sample)
            treatment = treatment_of(run.model, run.objective, sample, rows, False, run.by_row)
        return Tally(
            step, run.objective, treatment, block, self.prefix, undisturbed=self.undisturbed
        )


def rows_of(data: Block | Stream, first: Block) -> int:
    """About how many rows `data` has, to judge by its `first` block."""
    if isinstance(data, Block):
        return data.rows
    return len(data.batches) * first.rows if isinstance(data.batches, Sized) else _UNKNOWN_ROWS
