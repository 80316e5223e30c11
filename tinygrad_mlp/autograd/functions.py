"""Operations that take several tensors, and the cross-entropies that the losses are built on."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from ..kernels import door
from ..kernels.storage import written_since
from . import array_ops, elementwise
from .coercion import FLOAT32, as_axis, takes_axis
from .tensor import Tensor, apply, as_tensor, float_dtype, wrap

_MOST_PARTS = 64  # each rule of an op is passed all its inputs, so long lists are joined in groups


def where(condition: Any, a: Any, b: Any) -> Tensor:
    """`a` where `condition` holds, else `b`. Only the chosen side gets a gradient."""
    condition = as_tensor(condition)
    return apply(elementwise.where, condition if condition.dtype == bool else condition != 0, a, b)


def maximum(a: Any, b: Any) -> Tensor:
    """The larger of each pair. A tie shares the gradient."""
    return apply(elementwise.maximum, a, b)


def minimum(a: Any, b: Any) -> Tensor:
    """The smaller of each pair. A tie shares the gradient."""
    return apply(elementwise.minimum, a, b)


def _as_tensors(items: Iterable[Any]) -> list[Tensor]:
    items = list(items)
    if not items:
        raise ValueError("there must be at least one tensor to join")
    tensors = [item for item in items if isinstance(item, Tensor)]
    return [as_tensor(item, tensors) for item in items]


@takes_axis
def concatenate(tensors: Iterable[Any], axis: int = 0) -> Tensor:
    """Join tensors along an axis that they have."""
    parts = _as_tensors(tensors)
    first = parts[0].shape
    axis = as_axis(axis, len(first))
    for shape in (part.shape for part in parts):
        if len(shape) != len(first) or shape != (*first[:axis], shape[axis], *first[axis + 1 :]):
            raise ValueError(f"cannot concatenate shapes {first} and {shape} along axis {axis}")
    if len(parts) > _MOST_PARTS:
        groups = [parts[at : at + _MOST_PARTS] for at in range(0, len(parts), _MOST_PARTS)]
        return concatenate([concatenate(group, axis) for group in groups], axis)
    dtype = np.result_type(*[part.dtype for part in parts])
    dtype = float_dtype(*parts) if dtype.kind == "f" else dtype
    return apply(array_ops.concatenation([part.shape for part in parts], axis, dtype), *parts)


@takes_axis
def stack(tensors: Iterable[Any], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    parts = _as_tensors(tensors)
    if len(shapes := {part.shape for part in parts}) > 1:
        raise ValueError(f"stack needs tensors of one shape, but got {sorted(shapes)}")
    axis = as_axis(axis, parts[0].ndim + 1)
    return concatenate([part[(slice(None),) * axis + (None,)] for part in parts], axis)


@takes_axis
def take_along_axis(x: Any, indices: Any, axis: int = -1) -> Tensor:
    """Pick from each line of `x` along `axis` the elements that its line of `indices` names."""
    x, indices = as_tensor(x), _as_integers(indices, "indices")
    if indices.ndim != x.ndim:
        raise ValueError(f"indices of shape {indices.shape} need as many axes as x, {x.shape}")
    key = [wrap(door.constant(grid.copy())) for grid in np.indices(x.shape, sparse=True)]
    key[as_axis(axis, x.ndim)] = indices
    return x[tuple(key)]


def one_hot(labels: Any, num_classes: int, dtype: DTypeLike = FLOAT32) -> Tensor:
    """A new last axis that is 1 at each label, and 0 elsewhere."""
    labels, classes = _as_integers(labels, "labels").astype(np.int64), operator.index(num_classes)
    door.check_labels(labels.flatten()._array, classes)
    exact = np.float32 if classes <= 2**24 and np.dtype(dtype) != np.float64 else np.float64
    return apply(array_ops.one_hot, labels, classes, exact).astype(dtype)


def _as_integers(data: Any, name: str) -> Tensor:
    tensor = as_tensor(data)
    if tensor.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers, not {tensor.dtype}")
    return tensor


def cross_entropy_rows(logits: Tensor, labels: Any) -> Tensor:
    """-log(softmax(logits))[label] for each row: (..., classes) and integer (...) give (...)."""
    return apply(array_ops.cross_entropy, logits._as_float(), as_tensor(labels))


def binary_cross_entropy_rows(logits: Tensor, targets: Any) -> Tensor:
    """-t log(p) - (1 - t) log(1 - p) for each element, where p = sigmoid(logits)."""
    return apply(elementwise.binary_cross_entropy, logits._as_float(), targets)


def logits_of(probabilities: Tensor, kind: Literal["softmax", "sigmoid"]) -> Tensor | None:
    """The input of the softmax over the last axis, or sigmoid, that gave this tensor, or None."""
    if probabilities._logits is None:
        return None
    op, logits, time = probabilities._logits
    if (
        op.name != kind
        or (kind == "softmax" and logits.shape[-1:] != probabilities.shape[-1:])
        or written_since(probabilities._array, time)
        or written_since(logits._array, time)
    ):
        return None
    if probabilities._tracked:
        source = probabilities
        while source._op is array_ops.reshape:
            source = source._inputs[0]
        if source._op is not op:  # the graph was cut, and begun again at a new leaf
            return None
        logits = source._inputs[0]
    return logits if logits.shape == probabilities.shape else logits.reshape(probabilities.shape)
