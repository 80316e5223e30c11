"""Targets and weights, checked against the loss and the model's output before training starts."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from ..data.sources import as_array, first_where, row_blocks
from ..kernels.storage import Array
from .objective import Objective, Task

# Shares that were rounded to two places still make a distribution.
_SUM_TOLERANCE = 0.02


def checked_target(y: Array, name: str, objective: Objective, shape: tuple[int, ...]) -> Array:
    """`y` as labels, or in the shape of the output. `shape` is that of one row of the output."""
    given = y.shape[1:]
    if (*given, 1) == shape or given == (*shape, 1):
        y = y.reshape(len(y), *shape)
    fits = y.shape[1:] == shape
    could_be_labels = not fits and given in (shape[:-1], (*shape[:-1], 1))
    task = objective.task

    if task is Task.CLASSES and (not shape or shape[-1] < 2):
        raise ValueError(
            "cross_entropy needs an output for each class, but the model has only one: "
            "add outputs, or use binary_cross_entropy_with_logits"
        )
    if task is Task.CLASSES and fits:
        return _distributions(y, name)
    if could_be_labels and (
        task is Task.CLASSES or (task is Task.UNKNOWN and objective.heads[0].class_readers)
    ):
        return _labels(y.reshape(len(y), *shape[:-1]), name, shape[-1])
    if not fits and task is not Task.UNKNOWN:
        raise ValueError(
            f"the model's output has shape {(len(y), *shape)}, but {name} has shape {y.shape}"
        )
    if task in (Task.BINARY_LOGITS, Task.BINARY_PROBABILITIES):
        _check_shares(y, name, "a binary cross-entropy takes targets from 0 to 1")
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


def _distributions(y: Array, name: str) -> Array:
    """Labels if `y` is exactly one-hot, since they are faster to gather and to learn from."""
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
    return labels if one_hot else y


def _check_shares(y: Array, name: str, rule: str) -> None:
    if (index := first_where(y, lambda block: (block < 0) | (block > 1))) is not None:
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


def checked_weights(weights: Any, name: str, dtype: np.dtype) -> Array:
    array = as_array(weights, name, dtype)
    if array.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must be a list of weights, but its shape is {array.shape}")
    array = array.reshape(-1)
    if (index := first_where(array, lambda block: block < 0)) is not None:
        raise ValueError(f"{name}{[*index]} is {array[index]}, but a weight cannot be negative")
    return array


def class_weights(class_weight: Any, labels: Array, classes: int, dtype: np.dtype) -> Array:
    """A weight for each class, from a list, a dict, or "balanced" and the training `labels`."""
    if isinstance(class_weight, str):
        if class_weight != "balanced":
            raise ValueError(
                f'class_weight must be a list, a dict or "balanced", not {class_weight!r}'
            )
        counts = np.bincount(labels, minlength=classes)
        class_weight = len(labels) / (np.count_nonzero(counts) * np.maximum(counts, 1))
    elif isinstance(class_weight, Mapping):
        for label in class_weight:
            if not isinstance(label, Integral) or not 0 <= int(label) < classes:
                raise ValueError(
                    f"class_weight names the class {label!r}, but the classes are "
                    f"0 to {classes - 1}"
                )
        class_weight = [class_weight.get(label, 1.0) for label in range(classes)]
    table = checked_weights(class_weight, "class_weight", dtype)
    if len(table) != classes:
        raise ValueError(f"class_weight has {len(table)} weights, but there are {classes} classes")
    return table.astype(dtype)
