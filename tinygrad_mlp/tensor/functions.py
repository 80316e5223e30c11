"""Operations that are functions and not methods: choices, and checks of values."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..autograd import array_ops, elementwise
from ..autograd.core import apply
from ..kernels import door
from . import compound
from .conversion import FLOAT32, as_tensor
from .indexing import as_integers
from .tensor import Tensor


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


def one_hot(labels: Any, num_classes: int, dtype: DTypeLike = FLOAT32) -> Tensor:
    """A new last axis that is 1 at each label, and 0 elsewhere."""
    labels, classes = as_integers(labels, "labels").astype(np.int64), operator.index(num_classes)
    door.check_labels(labels.flatten().raw, classes)
    exact = np.float32 if classes <= 2**24 and np.dtype(dtype) != np.float64 else np.float64
    return apply(array_ops.one_hot, labels, classes, exact).astype(dtype)


def standardize(x: Tensor, axes: tuple[int, ...], eps: float) -> Tensor:
    """(x - mean) / sqrt(variance + eps) over `axes`, which are sorted and not negative."""
    return apply(compound.standardize, x, axes, eps)


def huber(error: Tensor, delta: float) -> Tensor:
    """Half the square of `error` up to `delta`, and a straight line of that slope beyond it."""
    return apply(compound.huber, error, delta)


def check_range(
    x: Tensor, low: float, high: float, message: str, error: type[Exception] = ValueError
) -> None:
    """Raise unless low <= x <= high, in a replay too. `message` may hold {value} and {row}."""
    door.check(x.raw, low, high, message, error)


def check_logits(x: Tensor, message: str) -> None:
    """Raise a ValueError if every row of `x` is plainly probabilities, in a replay too."""
    door.check_logits(x.raw, message)
