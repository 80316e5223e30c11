"""Operations that are functions and not methods: choices, joins, and checks of values."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..autograd import array_ops, elementwise
from ..autograd.core import apply, wrap
from ..autograd.ops import Op, Pullback
from ..kernels import door
from . import compound
from .axes import as_axis, takes_axis
from .conversion import FLOAT32, as_tensor, float_dtype
from .indexing import index
from .tensor import Tensor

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
    edges = accumulate((part.shape[axis] for part in parts), initial=0)
    keys = [(slice(None),) * axis + (slice(*ends),) for ends in pairwise(edges)]
    rules = [Pullback("its part of g", partial(_part_of, key)) for key in keys]
    return apply(Op("concatenate", lambda *x: door.concatenate(x, axis, dtype), rules), *parts)


def _part_of(key: tuple[slice, ...], g: Tensor, *operands: Any) -> Tensor:
    return apply(index, g, *key)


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
    door.check_labels(labels.flatten().raw, classes)
    exact = np.float32 if classes <= 2**24 and np.dtype(dtype) != np.float64 else np.float64
    return apply(array_ops.one_hot, labels, classes, exact).astype(dtype)


def _as_integers(data: Any, name: str) -> Tensor:
    tensor = as_tensor(data)
    if tensor.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers, not {tensor.dtype}")
    return tensor


def standardize(x: Tensor, axes: tuple[int, ...], eps: float) -> Tensor:
    """(x - mean) / sqrt(variance + eps) over `axes`, which are sorted and not negative."""
    return apply(compound.standardize, x, axes, eps)


def huber(error: Tensor, delta: float) -> Tensor:
    """Half the square of `error` up to `delta`, and a straight line of that slope beyond it."""
    return apply(compound.huber, error, delta)


def check_values(function: Callable[..., None], *tensors: Tensor) -> None:
    """Let `function` see the arrays, and raise if they are bad. A replay calls it again."""
    door.host_check(function, *[x.raw for x in tensors])


def check_range(
    x: Tensor, low: float, high: float, message: str, error: type[Exception] = ValueError
) -> None:
    """Raise unless low <= x <= high, in a replay too. `message` may hold {value} and {row}."""
    door.check(x.raw, low, high, message, error)


def check_logits(x: Tensor, message: str) -> None:
    """Raise a ValueError if every row of `x` is plainly probabilities, in a replay too."""
    door.check_logits(x.raw, message)
