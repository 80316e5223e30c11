"""Ops that move or combine the elements of tensors, each beside its rule.

In a rule, `g` is the gradient of the result `out`. A rule may return the shape that its input was
broadcast to: the walk sums it back.
"""

from __future__ import annotations

from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ..kernels import door
from ..kernels.storage import Array
from .elementwise import chain, equal, exp
from .graph import Op, Pullback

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


def concatenation(shapes: list[tuple[int, ...]], axis: int, dtype: np.dtype[Any]) -> Op:
    """The op that joins inputs of these shapes. Each input's gradient is its own part of `g`."""
    edges = list(accumulate((shape[axis] for shape in shapes), initial=0))
    parts = [(slice(None),) * axis + (slice(*ends),) for ends in pairwise(edges)]

    def join(*arrays: Array) -> Array:
        out = zeros((*shapes[0][:axis], edges[-1], *shapes[0][axis + 1 :]), dtype)
        for part, array in zip(parts, arrays, strict=True):
            door.update(out[part], "copy", array)
        return out

    def part_of(part: tuple[slice, ...], g: Any, *operands: Any) -> Any:
        return g[part]

    return Op("concatenate", join, [Pullback("its part of g", partial(part_of, p)) for p in parts])


def zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """A new array to write into."""
    return door.astype(door.broadcast_to(door.constant(np.zeros((), dtype)), shape), dtype)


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


def _with_axes(reduced: Any, x: Any, axes: Axes) -> Any:
    """Put back the axes that a reduction of `x` removed, with length 1."""
    return reshape(reduced, [1 if axis in axes else size for axis, size in enumerate(x.shape)])


def _spread(g: Any, out: Any, x: Any, axes: Axes, keepdims: bool) -> Any:
    return broadcast_to(_with_axes(g, x, axes) if g.ndim else g, x.shape)


def count(x: Any, axes: Axes) -> int:
    """How many elements of `x` go into each result."""
    shape, elements = x.shape, 1
    for axis in axes:
        elements *= shape[axis]
    return elements


def _mean(x: Array, axes: Axes, keepdims: bool) -> Array:
    return door.elementwise("div", door.reduce("sum", x, axes, keepdims), count(x, axes))


def _spread_evenly(g: Any, out: Any, x: Any, axes: Axes, keepdims: bool) -> Any:
    return _spread(g / count(x, axes), out, x, axes, keepdims)


def _share_among_winners(g: Any, out: Any, x: Any, axes: Axes, keepdims: bool) -> Any:
    winners = equal(x, _with_axes(out, x, axes)).astype(x.dtype)
    return chain(winners, _with_axes(g, x, axes) / reduce_sum(winners, axes, True))


_to_the_winners = Pullback("g, shared by the elements equal to out", _share_among_winners)

reduce_sum = Op("sum", partial(door.reduce, "sum"), [Pullback("g, for every term", _spread)])
mean = Op("mean", _mean, [Pullback("g / n, for each of the n terms", _spread_evenly)])
reduce_max = Op("max", partial(door.reduce, "max"), [_to_the_winners])
reduce_min = Op("min", partial(door.reduce, "min"), [_to_the_winners])
argmax = Op("argmax", partial(door.reduce, "argmax"), [])


def _standardize(x: Array, axes: Axes, eps: float) -> Array:
    kernel = door.elementwise
    centred = kernel("sub", x, _mean(x, axes, True))
    variance = _mean(kernel("mul", centred, centred), axes, True)
    return kernel("mul", centred, kernel("div", 1.0, kernel("sqrt", kernel("add", variance, eps))))


def _standardize_back(g: Any, out: Any, x: Any, axes: Axes, eps: float) -> Any:
    """Shifting or stretching x leaves `out` as it is, so those two parts of `g` drop out."""
    centred = x - mean(x, axes, True)
    scale = 1.0 / (mean(centred * centred, axes, True) + eps).sqrt()
    return (g - mean(g, axes, True) - out * mean(g * out, axes, True)) * scale


# (x - mean) / sqrt(variance + eps). Its parts have rules too, but this one takes fewer passes.
standardize = Op(
    "standardize",
    _standardize,
    [Pullback("(g - mean(g) - out * mean(g * out)) / std", _standardize_back)],
)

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
# A boolean mask. The classes are counted in floats, which the kernels compare fastest.
one_hot = Op(
    "one_hot",
    lambda labels, classes, dtype: door.elementwise(
        "eq", labels[..., None], door.constant(np.arange(classes, dtype=dtype))
    ),
    [],
)
cross_entropy = Op(
    "cross_entropy",
    door.cross_entropy,
    [
        Pullback(
            "g * (softmax(z) - one_hot(y))",
            lambda g, out, z, y: chain(g[..., None], softmax(z) - one_hot(y, z.shape[-1], z.dtype)),
        )
    ],
)
