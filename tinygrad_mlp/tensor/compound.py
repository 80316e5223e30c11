"""The ops beyond those of ../autograd, each beside its rule.

Most are made of other ops, but have a rule of their own, which is shorter or more exact.
"""

from __future__ import annotations

import math
import sys
from functools import partial
from typing import Any

import numpy as np

from ..autograd.array_ops import (
    Axes,
    cast,
    count,
    mean,
    reduce_max,
    reduce_sum,
    transpose,
    with_axes,
)
from ..autograd.elementwise import (
    chain,
    expm1,
    maximum,
    minimum,
    sigmoid,
    softplus,
    where,
)
from ..autograd.ops import Function, Local, Op, Pullback, Rule
from ..kernels import door
from ..kernels.storage import Array
from .conversion import as_tensor
from .formulas import on_arrays
from .joining import concatenate


def _op(name: str, forward: Function, *rules: Rule) -> Op:
    return Op(name, on_arrays(forward), rules)


def _clip(x: Any, low: float, high: float) -> Any:
    return minimum(maximum(x, low), high)


# Functions of one number


def _sinh(x: Any) -> Any:
    """2 sinh(x / 2) cosh(x / 2). expm1 keeps it exact near 0, and halving delays its overflow."""
    up, down = expm1(0.5 * x), expm1(-0.5 * x)
    return 0.5 * (up - down) * (up + down + 2.0)


def _cosh(x: Any) -> Any:
    root = (0.5 * abs(x)).exp()
    return 0.5 * root * root + 0.5 / (root * root)


sinh: Op = _op("sinh", _sinh, Local("cosh(x)", lambda out, x: cosh(x)))
cosh: Op = _op("cosh", _cosh, Local("sinh(x)", lambda out, x: sinh(x)))
atanh = _op(
    "atanh",
    lambda x: 0.5 * (x.log1p() - (-x).log1p()),
    Local("1 / (1 - x * x)", lambda out, x: 1.0 / ((1.0 - x) * (1.0 + x))),
)
floor = Op("floor", partial(door.elementwise, "floor"), [])
tan = Op(
    "tan",
    partial(door.elementwise, "tan"),
    [Local("1 + out * out", lambda out, x: 1.0 + out * out)],
)
erf = Op(
    "erf",
    partial(door.elementwise, "erf"),
    [Local("2 exp(-x * x) / sqrt(pi)", lambda out, x: (-x * x).exp() * (2 / math.pi**0.5))],
)

# Activations. Their rules read the sign of x from `out`, so neither takes a negative setting.

leaky_relu = _op(
    "leaky_relu",
    lambda x, slope: where(x > 0, x, x * slope),
    Local("1 if out > 0 else slope", lambda out, x, slope: where(out > 0, 1.0, slope)),
)
elu = _op(
    "elu",
    lambda x, alpha: where(x > 0, x, expm1(x) * alpha),
    Local("1 if out > 0 else out + alpha", lambda out, x, alpha: where(out > 0, 1.0, out + alpha)),
)

# Losses

# softplus(z) - z * target. Its two large terms are cancelled first, so that z may even be infinite.
binary_cross_entropy = _op(
    "binary_cross_entropy",
    lambda z, target: chain((z > 0) - target, z) + softplus(-abs(z)),
    Local("sigmoid(z) - target", lambda out, z, target: sigmoid(z) - target),
    Local("-z", lambda out, z, target: -z),
)


def _huber(x: Any, delta: float) -> Any:
    """x * x / 2 up to `delta`, and a straight line of that slope beyond it."""
    size = abs(x)
    slope = minimum(size, delta)
    return slope * (size - 0.5 * slope)


huber = _op(
    "huber", _huber, Local("x, clipped to delta", lambda out, x, delta: _clip(x, -delta, delta))
)

# Statistics


def _centred_and_scale(x: Any, axes: Axes, eps: float) -> tuple[Any, Any]:
    centred = x - mean(x, axes, True)
    return centred, 1.0 / (mean(centred * centred, axes, True) + eps).sqrt()


def _standardize(x: Any, axes: Axes, eps: float) -> Any:
    """(x - mean) / sqrt(variance + eps)."""
    centred, scale = _centred_and_scale(x, axes, eps)
    return centred * scale


def _standardize_back(g: Any, out: Any, x: Any, axes: Axes, eps: float) -> Any:
    """Shifting or stretching x leaves `out` as it is, so those two parts of `g` drop out."""
    _, scale = _centred_and_scale(x, axes, eps)
    return (g - mean(g, axes, True) - out * mean(g * out, axes, True)) * scale


standardize = _op(
    "standardize",
    _standardize,
    Pullback("(g - mean(g) - out * mean(g * out)) / std", _standardize_back),
)


def _root_mean_square(x: Any, axes: Axes, n: int) -> Any:
    return (reduce_sum(x * x, axes, True) / n).sqrt()


@on_arrays
def _norm_in_float64(x: Any, axes: Axes, n: int, dtype: Any) -> Any:
    return cast(_root_mean_square(cast(x, np.float64), axes, n), dtype)


@on_arrays
def _rescaled_norm(x: Any, axes: Axes, n: int) -> Any:
    largest = _clip(reduce_max(abs(x), axes, True), sys.float_info.min, sys.float_info.max)
    unit = largest / _clip(largest, 1e-100, 1e100)  # exactly 1 for ordinary numbers
    return _root_mean_square(x / unit, axes, n) * unit


def _norm(x: Array, axes: Axes, keepdims: bool, n: int) -> Array:
    """sqrt(sum(x * x) / n), even where x * x is too large or too small for the dtype."""
    squares_fit = x.dtype == np.float32 or x.size == 0
    out = _norm_in_float64(x, axes, n, x.dtype) if squares_fit else _rescaled_norm(x, axes, n)
    return out if keepdims else out.squeeze(axes)


def _norm_back(g: Any, out: Any, x: Any, axes: Axes, keepdims: bool, n: int) -> Any:
    """The tip of the cone, where out is 0, counts as flat, as that of abs does."""
    length = with_axes(where(out == 0, math.inf, out), x, axes)
    return chain(with_axes(g / n, x, axes), x / length)


norm = Op("norm", _norm, [Pullback("g * x / (n * out)", _norm_back)])


# Running sums, and products

# Along the last axis. An element is a term of its own sum and of all the later ones.
cumsum: Op = Op(
    "cumsum",
    door.cumsum,
    [Pullback("g, summed from the end", lambda g, out, x: cumsum(g[..., ::-1])[..., ::-1])],
)


def _times_the_others(g: Any, factors: Any) -> Any:
    """For each factor along the first axis, `g` times the product of all the others.

    It pairs the factors off and never divides, so it is right at zeros too, at any order.
    """
    n, width = factors.shape
    if n <= 1:
        return g[:n]
    if n % 2:
        ones = as_tensor(1.0).broadcast_to(1, width)
        return _times_the_others(g, concatenate([factors, ones]))[:n]
    halves = factors.reshape(2, n // 2, width)
    outer = _times_the_others(g, halves[0] * halves[1])
    return chain(outer, halves[::-1]).reshape(n, width)


def _prod_back(g: Any, out: Any, x: Any, axes: Axes, keepdims: bool) -> Any:
    order = (*axes, *[axis for axis in range(x.ndim) if axis not in axes])
    moved = transpose(x, order).copy()  # so that each half is contiguous
    result = _times_the_others(g.reshape(1, out.size), moved.reshape(count(x, axes), out.size))
    return transpose(result.reshape(moved.shape), tuple(map(order.index, range(x.ndim))))


prod = Op("prod", partial(door.reduce, "prod"), [Pullback("g * the other factors", _prod_back)])
