"""Losses and metrics of the user's own that return a scalar for a batch.

Averaging such scalars is right only if each is a mean over the rows. A root, a ratio or a maximum
needs all the rows at once. Trying the function on a few rows shows which treatment it gets.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..compiler import take_batch
from ..data import Block
from ..kernels.storage import Array
from ..nn import Module
from ..tensor import Tensor, enable_grad, evaluating, history, no_grad, setting
from .heads import Function, Head
from .objective import AVERAGED, Objective, Scalars, are_rows, behind, flatten, mapped
from .prediction import forward_rows

_TRIAL_ROWS = 29
# Up to this many outputs and targets are kept, even for a function that looks like a mean.
_AFFORDABLE_VALUES = 2**22


class Treatment(NamedTuple):
    scalars: Scalars = AVERAGED
    # The outputs and targets in outline: for each Tensor, the op that makes it from what is kept.
    outline: Any = None

    def arguments(self, kept: Sequence[Array]) -> tuple[Any, Any]:
        """The outputs and the targets, from the columns that `Objective.measure` kept."""
        tensors = iter([Tensor(column, dtype=column.dtype) for column in kept])
        return mapped(lambda op: getattr(next(tensors), op or "detach")(), self.outline)


def treatment_of(
    model: Module, objective: Objective, block: Block, rows: int, trains: bool, by_row: set[str]
) -> Treatment:
    """How to add up the figures of about `rows` rows like those of `block`.

    `by_row` holds the functions that are known to return a value for each row, and is extended.
    """
    functions = [
        (name, head, function)
        for head in objective.heads
        for name, function in ({head.loss_name: head.loss} | head.own_metrics).items()
        if name not in by_row and not (head.has_terms and name == head.loss_name)
    ]
    if not functions:
        return Treatment()
    trial = _Trial(model, block)
    ways = {
        name: trial.way(head, function, name == head.loss_name, rows, trains)
        for name, head, function in functions
    }
    by_row.update(name for name, way in ways.items() if way == "by row")
    summed, whole = (tuple(n for n in ways if ways[n] == way) for way in ("sum", "whole"))
    outline = mapped(lambda tensor: behind(tensor)[0], trial.arguments) if whole else ()
    return Treatment(Scalars(summed, whole, len(flatten(outline))), outline)


def spread_rows(block: Block, count: int) -> Array:
    """The numbers of `count` rows from all over `block`. Some repeat if it has fewer."""
    places = np.arange(count) * block.rows // count
    return places if block.order is None else block.order[places]


def trial_batch(model: Module, block: Block, rows: Array) -> tuple[Any, Any]:
    """The outputs for `rows`, in eval mode but with their graph, and the targets."""
    inputs, target, _ = block.layout.unpack(take_batch(block.sources, block.dtypes, rows))
    with setting(evaluating, True), enable_grad():
        return forward_rows(model, inputs), target


class _Trial:
    """A model's outputs for some rows that span the block and its targets' range."""

    def __init__(self, model: Module, block: Block) -> None:
        self.model, self.block = model, block
        extremes = [
            np.unravel_index([target.argmin(), target.argmax()], target.shape)[0]
            for target in block.targets
        ]
        self.rows = np.concatenate([spread_rows(block, _TRIAL_ROWS), *extremes])

    def forward(self, rows: Array) -> tuple[Any, Any]:
        return trial_batch(self.model, self.block, rows)

    def way(self, head: Head, function: Function, is_loss: bool, rows: int, trains: bool) -> str:
        """Either "by row", or what a scalar needs: its "mean", its "sum", or the "whole" set."""

        def call(output: Any, target: Any) -> Tensor:
            with enable_grad() if is_loss else no_grad():
                value = function(head.pick(output), head.pick(target))
            return value if isinstance(value, Tensor) else Tensor(value, dtype=np.float64)

        arguments = self.arguments = self.forward(self.rows)
        parts = flatten(arguments)
        can_keep = are_rows(parts, len(self.rows))
        try:
            value = call(*arguments)
        except Exception:  # if it fails on every set of rows, the user will soon see that
            return "whole" if can_keep and not is_loss else "mean"
        if value.ndim:
            return "by row"
        if not can_keep:
            return "mean"
        first, rest = np.split(self.rows, [max(len(self.rows) // 3, 2)])
        shares = [_number(call, self.forward(some)) for some in (first, rest)]
        # By now the model has seen other rows, so this shows if the function reads its attributes.
        if not _agree(_number(call, mapped(_detached, arguments)), value.item()):
            return "mean"
        if rows**2 > _AFFORDABLE_VALUES and _compares_all_pairs(value, len(self.rows)):
            return "mean"
        is_affordable = rows * sum(part.size // len(part) for part in parts) <= _AFFORDABLE_VALUES
        if self.block.rows < 2 or (is_affordable and not (is_loss and trains)):
            return "whole"
        if _agree(np.average(shares, weights=[len(first), len(rest)]), value.item()):
            return "mean"
        return "sum" if _agree(sum(shares), value.item()) else "whole"


def _number(call: Callable[..., Tensor], arguments: Any) -> float:
    try:
        return float(call(*arguments).item())
    except Exception:
        return math.inf


def _agree(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-5) or (math.isnan(a) and math.isnan(b))


def _detached(tensor: Tensor) -> Tensor:
    op, values = behind(tensor)
    return getattr(values.detach(), op or "detach")()


def _compares_all_pairs(value: Tensor, rows: int) -> bool:
    """Such a loss, a contrastive one for instance, would not fit in memory for the whole set."""
    return any(node.shape.count(rows) > 1 for node in history(value) if isinstance(node, Tensor))
