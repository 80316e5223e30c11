"""The element-wise methods of `Tensor` that are neither arithmetic nor activations."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from ..autograd import elementwise
from ..autograd.core import T, apply
from ..autograd.elementwise import expm1
from ..autograd.ops import Local, Op
from ..kernels import door
from .conversion import as_float, as_tensor
from .formulas import on_arrays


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


# Functions that few networks need, each beside its derivative


@on_arrays
def _sinh(x: Any) -> Any:
    """2 sinh(x / 2) cosh(x / 2). expm1 keeps it exact near 0, and halving delays its overflow."""
    up, down = expm1(0.5 * x), expm1(-0.5 * x)
    return 0.5 * (up - down) * (up + down + 2.0)


@on_arrays
def _cosh(x: Any) -> Any:
    root = (0.5 * abs(x)).exp()
    return 0.5 * root * root + 0.5 / (root * root)


def _kernel(name: str, *rules: Local) -> Op:
    return Op(name, partial(door.elementwise, name), rules)


floor_op = _kernel("floor")
tan_op = _kernel("tan", Local("1 + out * out", lambda out, x: 1.0 + out * out))
erf_op = _kernel(
    "erf", Local("2 exp(-x * x) / sqrt(pi)", lambda out, x: (-x * x).exp() * (2 / math.pi**0.5))
)
sinh_op = Op("sinh", _sinh, [Local("cosh(x)", lambda out, x: cosh(x))])
cosh_op = Op("cosh", _cosh, [Local("sinh(x)", lambda out, x: sinh(x))])
atanh_op = Op(
    "atanh",
    on_arrays(lambda x: 0.5 * (x.log1p() - (-x).log1p())),
    [Local("1 / (1 - x * x)", lambda out, x: 1.0 / ((1.0 - x) * (1.0 + x)))],
)


def floor(x: T) -> T:
    """The largest whole number that is not above x. As with `sign`, the graph ends here."""
    return apply(floor_op, x)


def isnan(x: T) -> T:
    return x != x


def tan(x: T) -> T:
    return apply(tan_op, as_float(x))


def erf(x: T) -> T:
    return apply(erf_op, as_float(x))


def sinh(x: T) -> T:
    return apply(sinh_op, as_float(x))


def cosh(x: T) -> T:
    return apply(cosh_op, as_float(x))


def atanh(x: T) -> T:
    return apply(atanh_op, as_float(x))
