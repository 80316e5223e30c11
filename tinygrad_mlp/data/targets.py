"""Targets, checked against the loss and the model's output before training starts."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from ..kernels.storage import Array
from .arrays import first_where, row_blocks

# Shares that were rounded to two places still make a distribution.
_SUM_TOLERANCE = 0.02


class Task(Enum):
    CLASSES = auto()
    BINARY_LOGITS = auto()
    BINARY_PROBABILITIES = auto()
    REGRESSION = auto()
    UNKNOWN = auto()  # the loss is the user's own


@dataclass(frozen=True)
class Goal:
    """What a target must be, as far as the loss and the metrics tell."""

    task: Task
    loss: Callable[[Any, Any], Any] | None = None  # if it is the user's own, it is tried on y
    classifies: bool = False  # whether a metric reads the target as classes
    allows_gaps: bool = False  # whether NaN may mark a missing target, if the loss can take it
    keeps_form: bool = False  # whether one-hot rows must stay rows, for a metric of the user's own


def checked_target(y: Array, name: str, goal: Goal, shape: tuple[int, ...]) -> Array:
    """`y` as labels, or in the shape of the output. `shape` is that of one row of the output."""
    given = y.shape[1:]
    if (*given, 1) == shape or given == (*shape, 1):
        y = y.reshape(len(y), *shape)
    fits = y.shape[1:] == shape
    could_be_labels = not fits and given in (shape[:-1], (*shape[:-1], 1))
    task = goal.task

    if task is Task.CLASSES and (not shape or shape[-1] < 2):
        raise ValueError(
            "cross_entropy needs an output for each class, but the model has only one: "
            "add outputs, or use binary_cross_entropy_with_logits"
        )
    if task is Task.CLASSES and fits:
        labels = _one_hot_labels(y, name)
        return y if labels is None or goal.keeps_form else labels
    if could_be_labels and (task is Task.CLASSES or (task is Task.UNKNOWN and goal.classifies)):
        return _labels(y.reshape(len(y), *shape[:-1]), name, shape[-1])
    if not fits and task is not Task.UNKNOWN:
        raise ValueError(
            f"the model's output has shape {(len(y), *shape)}, but {name} has shape {y.shape}"
        )
    if task in (Task.BINARY_LOGITS, Task.BINARY_PROBABILITIES):
        _check_shares(y, name, "a binary cross-entropy takes targets from 0 to 1")
    elif fits and goal.classifies:
        rule = (
            "accuracy, precision, recall, f1 and auc need classes: targets from 0 to 1. "
            "For a regression use mae, mse, rmse or r2"
        )
        _check_shares(y, name, rule, lowest=-1 if task is Task.UNKNOWN else 0)  # for a hinge loss
    return y


def _labels(y: Array, name: str, classes: int) -> Array:
    fractions = y.dtype.kind == "f"
    if fractions or y.min() < 0 or y.max() >= classes:
        index = first_where(y, lambda b: (b < 0) | (b >= classes) | (fractions and b % 1 != 0))
        if index is not None:
            raise ValueError(
                f"{name}{[*index]} is the label {y[index]}, but the model has {classes} outputs, "
                f"so labels must be whole numbers from 0 to {classes - 1}"
            )
    return y.astype(np.int64, copy=False)


def _one_hot_labels(y: Array, name: str) -> Array | None:
    """Check that the rows are distributions. If all are one-hot, labels are faster to use."""
    _check_shares(y, name, "cross_entropy takes labels, or shares from 0 to 1")
    labels = np.empty(y.shape[:-1], np.int64)
    one_hot = True
    for rows in row_blocks(y.shape):
        block = y[rows]
        sums = np.einsum("...k->...", block, dtype=np.float64)
        if (index := first_where(sums, lambda b: abs(b - 1) > _SUM_TOLERANCE)) is not None:
            raise ValueError(
                f"{name}{[rows.start + index[0], *index[1:]]} sums to {sums[index]:g}, but "
                "cross_entropy needs rows that sum to 1. For several labels a row, use "
                "binary_cross_entropy_with_logits."
            )
        one_hot = one_hot and (sums == 1).all() and np.count_nonzero(block) == sums.size
        if one_hot:
            labels[rows] = block.argmax(axis=-1)
    return labels if one_hot else None


def _check_shares(y: Array, name: str, rule: str, lowest: int = 0) -> None:
    if (index := first_where(y, lambda block: (block < lowest) | (block > 1))) is not None:
        raise ValueError(f"{name}{[*index]} is {y[index]}, but {rule}")


def classes_of(target: Array, shape: tuple[int, ...]) -> Array | None:
    """The one class of each row, or None if the rows of a checked target do not each have one."""
    if shape in ((), (1,)):
        return (target.reshape(-1) > 0.5).astype(np.int8) if target.size == len(target) else None
    if len(shape) == 1 and target.ndim == 1:
        return target
    if len(shape) == 1 and target.shape[1:] == shape:
        several = first_where(target, lambda block: abs(block.sum(axis=1) - 1) > _SUM_TOLERANCE)
        return target.argmax(axis=1) if several is None else None
    return None
