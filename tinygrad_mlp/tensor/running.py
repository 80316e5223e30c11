"""`cumsum` and `prod`."""

from __future__ import annotations

from functools import partial
from typing import Any

from ..autograd.array_ops import Axes, count, transpose
from ..autograd.core import T, apply
from ..autograd.elementwise import chain
from ..autograd.ops import Op, Pullback
from ..kernels import door
from .axes import Axis, as_axes, takes_axis
from .conversion import as_tensor
from .joining import concatenate
from .shapes import flatten, swapaxes

# Along the last axis. An element is a term of its own sum and of all the later ones.
cumsum_op: Op = Op(
    "cumsum",
    door.cumsum,
    [Pullback("g, summed from the end", lambda g, out, x: cumsum_op(g[..., ::-1])[..., ::-1])],
)


@takes_axis
def cumsum(x: T, axis: int | None = None) -> T:
    """The running sums along `axis`, or through all the elements."""
    if axis is None:
        return apply(cumsum_op, flatten(x))
    return swapaxes(apply(cumsum_op, swapaxes(x, axis, -1)), axis, -1)


def _times_the_others(g: Any, factors: Any) -> Any:
    """For each factor along the first axis, `g` times the product of all the others.

    It pairs the factors off and never divides, so it is right at zeros too, at any order.
    """
    n, width = factors.shape
    if n <= 1:
        return g[:n]
    if n % 2:
        return _times_the_others(g, concatenate([factors, as_tensor(1.0).broadcast_to(1, width)]))[
            :n
        ]
    halves = factors.reshape(2, n // 2, width)
    outer = _times_the_others(g, halves[0] * halves[1])
    return chain(outer, halves[::-1]).reshape(n, width)


def _prod_back(g: Any, out: Any, x: Any, axes: Axes, keepdims: bool) -> Any:
    order = (*axes, *[axis for axis in range(x.ndim) if axis not in axes])
    moved = transpose(x, order).copy()  # so that each half is contiguous
    result = _times_the_others(g.reshape(1, out.size), moved.reshape(count(x, axes), out.size))
    return transpose(result.reshape(moved.shape), tuple(map(order.index, range(x.ndim))))


prod_op = Op("prod", partial(door.reduce, "prod"), [Pullback("g * the other factors", _prod_back)])


@takes_axis
def prod(x: T, axis: Axis = None, *, keepdims: bool = False) -> T:
    return apply(prod_op, x, as_axes(axis, x.ndim), keepdims)
