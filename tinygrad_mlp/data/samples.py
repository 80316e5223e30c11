"""Checked inputs, targets and weights, ready to be split and cut into batches."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..kernels.storage import Array
from .arrays import INT64
from .blocks import Block
from .layout import Layout, count_of
from .splitting import split_rows
from .targets import Goal, Task, classes_of
from .weights import class_weights

# A target's goal, and the shape of a row of the output that it is for, if that is known.
Aim = tuple[Goal, tuple[int, ...] | None]


@dataclass(eq=False)
class Samples:
    """Sources with the same number of rows: the inputs, and then the targets."""

    sources: list[Any]
    dtypes: list[np.dtype]
    layout: Layout
    dtype: np.dtype  # the model's
    weights: Array | None = None
    has_gaps: bool = False  # whether a target is missing
    aims: list[Aim] = field(default_factory=list)  # one for each target

    def __len__(self) -> int:
        return len(self.sources[0])

    @property
    def targets(self) -> list[Array]:
        return self.sources[count_of(self.layout.inputs) :]

    def block(self, batch_size: int, rows: Array | None = None, class_weight: Any = None) -> Block:
        """The `rows`, or all of them, in batches."""
        weights = self.weights if class_weight is None else self._weighted(class_weight, rows)
        if weights is None:
            return Block(self.sources, self.dtypes, self.layout, batch_size, rows)
        layout = replace(self.layout, weighted=True)
        return Block([*self.sources, weights], [*self.dtypes, self.dtype], layout, batch_size, rows)

    def split(self, share: float, seed: int | None) -> tuple[Array, Array]:
        """Training and validation rows. Without a seed, the last rows validate."""
        return split_rows(len(self), share, seed, None if seed is None else self._strata())

    def _weighted(self, class_weight: Any, rows: Array | None) -> Array:
        (goal, shape), weights = self.aims[0], self.weights
        if len(self.aims) > 1:
            raise ValueError(
                "class_weight takes a single target: for one of several, put it in that loss, as "
                "partial(nn.cross_entropy, class_weight=...)"
            )
        if shape is None or (labels := self._classes(0)) is None:
            raise ValueError("class_weight needs one class for each row: use sample_weight")
        if goal.task in (Task.REGRESSION, Task.UNKNOWN):  # nothing has checked these as classes
            target = self.targets[0]
            highest = max((*shape, 2)) - 1 if target.size == len(target) else 1
            if target.min() < 0 or target.max() > highest or (target % 1).any():
                raise ValueError("class_weight needs classes, but y holds other numbers")
        counted = labels if rows is None else labels[rows]
        table = class_weights(class_weight, counted, max((*shape, 2)), self.dtype)
        return table[labels] if weights is None else table[labels] * weights

    def _classes(self, index: int) -> Array | None:
        shape = self.aims[index][1]
        return None if shape is None or self.has_gaps else classes_of(self.targets[index], shape)

    def _strata(self) -> Array | None:
        """The classes of the first target that has any."""
        dtypes = self.dtypes[count_of(self.layout.inputs) :]
        for index, (target, (goal, shape)) in enumerate(zip(self.targets, self.aims, strict=True)):
            if goal.classifies or goal.task not in (Task.REGRESSION, Task.UNKNOWN):
                return self._classes(index)
            if dtypes[index] == INT64 and target.ndim == 1 and _look_like_labels(target, shape):
                return target
        return None


def _look_like_labels(target: Array, shape: tuple[int, ...] | None) -> bool:
    """Whether integers under the user's own loss are classes, rather than counts or prices."""
    if shape and target.min() >= 0 and target.max() < shape[-1]:
        return True
    return len(np.unique(target)) ** 2 <= len(target)
