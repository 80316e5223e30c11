"""Ops that move or combine the elements of tensors, each beside its rule.

In a rule, `g` is the gradient of the result `out`. A rule may return the shape that its input was
broadcast to: the walk sums it back.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from ..kernels import door
from ..kernels.storage import Array
from .elementwise import chain, equal, exp
from .ops import Op, Pullback

Axes = tuple[int, ...]

# Moving elements: the gradient moves back the same way.

cast = Op("cast", door.astype, [Pullback("g", lambda g, out, x, dtype: g)])
broadcast_to = Op("broadcast_to", door.broadcast_to, [Pullback("g", lambda g, out, x, shape: g)])
reshape: Op = Op(
    "reshape",
    door.reshape,
    [Pullback("g.reshape(x.shape)", lambda g, out, x, shape: reshape(g, x.shape))],
)
transpose: Op = Op(
    "transpose",
    np.ndarray.transpose,
    [Pullback("g, transposed back", lambda g, out, x, axes: transpose(g, _inverse(axes)))],
)


def _inverse(order: Axes) -> Axes:
    return tuple(map(order.index, range(len(order))))


# Matrix products

matmul: Op = Op(
    "matmul",
    door.matmul,
    [
        Pullback("g @ b.T", lambda g, out, a, b: matmul(g, b.mT)),
        Pullback("a.T @ g", lambda g, out, a, b: matmul(a.mT, g)),
    ],
)
# a @ b or a.T @ b, for a constant sparse matrix a.
sparse_matmul: Op = Op(
    "sparse_matmul",
    lambda b, a, transposed: door.sparse_matmul(a, b, transpose=transposed),
    [Pullback("a.T @ g", lambda g, out, b, a, transposed: sparse_matmul(g, a, not transposed))],
)

# Reductions


def with_axes(reduced: Any, x: Any, axes: Axes) -> Any:
    """Put back the axes that a reduction of `x` removed, with length 1."""
    return reshape(reduced, [1 if axis in axes else size for axis, size in enumerate(x.shape)])


def _spread(g: Any, out: Any, x: Any, axes: Axes, keepdims: bool) -> Any:
    return broadcast_to(with_axes(g, x, axes) if g.ndim else g, x.shape)


def count(x: Any, axes: Axes) -> int:
    """How many elements of `x` go into each result."""
    return x.size if len(axes) == x.ndim else math.prod([x.shape[axis] for axis in axes])


def _mean(x: Array, axes: Axes, keepdims: bool) -> Array:
    total = door.reduce("sum", x, axes, keepdims)
    return door.elementwise("div", total, count(x, axes))


def _spread_evenly(g: Any, out: Any, x: Any, axes: Axes, keepdims: bool) -> Any:
    return _spread(g / count(x, axes), out, x, axes, keepdims)


def _share_among_winners(g: Any, out: Any, x: Any, axes: Axes, keepdims: bool) -> Any:
    winners = equal(x, with_axes(out, x, axes)).astype(x.dtype)
    return chain(winners, with_axes(g, x, axes) / reduce_sum(winners, axes, True))


_to_the_winners = Pullback("g, shared by the elements equal to out", _share_among_winners)

reduce_sum = Op("sum", partial(door.reduce, "sum"), [Pullback("g, for every term", _spread)])
mean = Op("mean", _mean, [Pullback("g / n, for each of the n terms", _spread_evenly)])
reduce_max = Op("max", partial(door.reduce, "max"), [_to_the_winners])
reduce_min = Op("min", partial(door.reduce, "min"), [_to_the_winners])
argmax = Op("argmax", partial(door.reduce, "argmax"), [])


# Softmax and its relatives, along the last axis


def _row_sums(x: Any) -> Any:
    return reduce_sum(x, (x.ndim - 1,), True)


softmax = Op(
    "softmax",
    door.softmax,
    [Pullback("out * (g - sum(g * out))", lambda g, out, x: out * (g - _row_sums(chain(g, out))))],
)
log_softmax = Op(
    "log_softmax",
    partial(door.softmax, log=True),
    [Pullback("g - exp(out) * sum(g)", lambda g, out, x: g - exp(out) * _row_sums(g))],
)


def _one_hot(labels: Array, count: int, dtype: np.dtype[Any]) -> Array:
    """A boolean mask. The classes are counted in floats, which the kernels compare fastest."""
    classes = door.constant(np.arange(count, dtype=dtype))
    return door.elementwise("eq", labels[..., None], classes)


one_hot = Op("one_hot", _one_hot, [])


def _cross_entropy_back(g: Any, out: Any, z: Any, y: Any) -> Any:
    """Each logit is pulled down by its probability, and the label's own is pushed up by 1."""
    error = softmax(z) - one_hot(y, z.shape[-1], z.dtype)
    return chain(reshape(g, (*g.shape, 1)), error)


# -log(softmax(z)[y]), for each row of logits z and its label y.
cross_entropy = Op(
    "cross_entropy",
    door.cross_entropy,
    [Pullback("g * (softmax(z) - one_hot(y))", _cross_entropy_back)],
)
