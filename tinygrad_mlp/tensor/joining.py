"""Joining tensors along an axis, and splitting them again."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ..arguments import check_count
from ..autograd.core import T, TensorCore, apply
from ..autograd.ops import Op, Pullback
from ..kernels import door
from .axes import as_axis, takes_axis
from .conversion import as_tensor, float_dtype
from .indexing import index

_MOST_PARTS = 64  # each rule of an op is passed all its inputs, so long lists are joined in groups


def _as_tensors(items: Iterable[Any]) -> list[Any]:
    items = list(items)
    if not items:
        raise ValueError("there must be at least one tensor to join")
    tensors = [item for item in items if isinstance(item, TensorCore)]
    return [as_tensor(item, tensors) for item in items]


@takes_axis
def concatenate(tensors: Iterable[Any], axis: int = 0) -> Any:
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
    rules = [Pullback("its part of g", partial(_slice_of, key)) for key in keys]
    return apply(Op("concatenate", lambda *x: door.concatenate(x, axis, dtype), rules), *parts)


def _slice_of(key: tuple[slice, ...], g: Any, *operands: Any) -> Any:
    return apply(index, g, *key)


@takes_axis
def stack(tensors: Iterable[Any], axis: int = 0) -> Any:
    """Join tensors of one shape along a new axis."""
    parts = _as_tensors(tensors)
    if len(shapes := {part.shape for part in parts}) > 1:
        raise ValueError(f"stack needs tensors of one shape, but got {sorted(shapes)}")
    axis = as_axis(axis, parts[0].ndim + 1)
    return concatenate([part[(slice(None),) * axis + (None,)] for part in parts], axis)


@takes_axis
def split(x: T, size: int | Sequence[int], axis: int = 0) -> tuple[T, ...]:
    """Views of `x` along `axis`: each of this `size` but the last, or one of each listed size."""
    axis = as_axis(axis, x.ndim)
    length = x.shape[axis]
    if isinstance(size, Sequence):
        sizes = [*map(operator.index, size)]
    else:
        whole, rest = divmod(length, check_count("size", size))
        sizes = [size] * whole + [rest] * (rest > 0 or length == 0)
    if not sizes or min(sizes) < 0 or sum(sizes) != length:
        raise ValueError(f"the sizes must add up to {length}, the length of the axis, not {size}")
    return tuple(_cut(x, sizes, (slice(None),) * axis))


def _cut(x: Any, sizes: list[int], before: tuple[slice, ...]) -> list[Any]:
    """The gradient of a view is as large as what it views, so many parts are cut in stages."""
    step = -(-len(sizes) // 4)
    groups = [sizes[at : at + step] for at in range(0, len(sizes), step)]
    edges = pairwise(accumulate(map(sum, groups), initial=0))
    views = [x[(*before, slice(*ends))] for ends in edges]
    if step == 1:
        return views
    return [
        part
        for view, group in zip(views, groups, strict=True)
        for part in _cut(view, group, before)
    ]
