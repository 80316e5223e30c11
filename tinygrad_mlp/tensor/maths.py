"""The element-wise methods of `Tensor` that are neither arithmetic nor activations."""

from __future__ import annotations

from typing import Any

from ..autograd import elementwise
from ..autograd.core import T, apply
from .conversion import as_float, as_tensor


def sign(x: T) -> T:
    return apply(elementwise.sign, x)


def clip(x: T, min: Any = None, max: Any = None) -> T:
    """Limit the values. The gradient passes where min <= x <= max."""
    x = x if min is None else elementwise.where(x < min, min, x)
    return x if max is None else elementwise.where(x > max, max, x)


def logical_and(x: T, other: Any) -> T:
    return apply(elementwise.logical_and, _as_mask(x), _as_mask(other))


def logical_or(x: T, other: Any) -> T:
    return apply(elementwise.logical_or, _as_mask(x), _as_mask(other))


def logical_not(x: T) -> T:
    return as_float(_as_mask(x)) == 0


def _as_mask(data: Any) -> Any:
    mask = as_tensor(data)
    if mask.dtype != bool:
        raise TypeError(f"&, | and ~ take boolean tensors, not {mask.dtype}")
    return mask
