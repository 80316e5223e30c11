"""Element-wise ops, each beside its local derivatives. One rule serves floats and tensors.

Rules divide with `div`, since Python's `/` raises on a float 0 where a tensor gives infinity.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..kernels.door import elementwise as kernel
from ..kernels.storage import Array
from .ops import ONE, ElementwiseOp, Local, Op, Pullback, Rule


def _op(
    name: str,
    on_floats: Callable[..., Any] | None,
    *rules: Rule | None,
    on_arrays: Callable[..., Array] | None = None,
) -> ElementwiseOp:
    """An element-wise op. On arrays it runs the kernel of its name, unless told otherwise."""
    return ElementwiseOp(name, on_arrays or partial(kernel, name), rules, on_floats=on_floats)


def _fallible_op(name: str, on_floats: Callable[..., float], *rules: Rule) -> ElementwiseOp:
    """An op for which Python may raise. A float then gets what a tensor would: infinity or NaN."""

    def forgiving(*numbers: float) -> float:
        try:
            return on_floats(*numbers)
        except (ArithmeticError, ValueError):
            return float(kernel(name, *numbers, dtype=float))

    return _op(name, forgiving, *rules)


def _like(out: Any, x: Any) -> Any:
    """`x` in the dtype of `out`, so that a narrow input does not blunt a float64 derivative."""
    return x.astype(out.dtype) if hasattr(x, "astype") else x


# Arithmetic

add = _op("add", operator.add, ONE, ONE)
sub = _op("sub", operator.sub, ONE, Local("-1", lambda out, a, b: -1.0))
mul = _op("mul", operator.mul, Local("b", lambda out, a, b: b), Local("a", lambda out, a, b: a))
div: Op = _fallible_op(
    "div",
    operator.truediv,
    Local("1 / b", lambda out, a, b: div(1.0, _like(out, b))),
    Local("-out / b", lambda out, a, b: -div(out, b)),
)
neg = _op("neg", operator.neg, Local("-1", lambda out, x: -1.0))


def _chain_floats(upstream: float, local: float) -> float:
    return upstream * local if upstream and local is not False else 0.0


def _chain_arrays(upstream: Any, local: Any) -> Array:
    if isinstance(local, np.ndarray) and local.dtype.kind == "b":
        return kernel("where", local, upstream, 0.0)
    return kernel("chain", upstream, local)


# The product of the chain rule. A gradient of exactly 0 stays 0, even if the local derivative is
# infinite or NaN, as it may be on the side of a `where` that was not taken. A local derivative that
# is a truth value, as relu's is, is a gate: where it is false, even an infinite gradient stops.
chain = _op("chain", _chain_floats, *mul.rules, on_arrays=_chain_arrays)

square = _op(
    "square",
    lambda x: x * x,
    Local("2 * x", lambda out, x: 2.0 * x),
    on_arrays=lambda x: kernel("mul", x, x),
)


def _power_by_base(out: Any, a: Any, b: Any) -> Any:
    """b * a ** (b - 1). It is 0 for b = 0, even at a = 0."""
    a, b = _like(out, a), _like(out, b)
    return chain(b, raise_to(a, b - 1))


def _power_by_exponent(out: Any, a: Any, b: Any) -> Any:
    """a ** b * log(a). Every power of 0 is flat, so a base of 0 counts as 1, whose log is 0."""
    return chain(out, log(_like(out, a) + (a == 0)))


power: Op = _fallible_op(
    "pow",
    math.pow,
    Local("b * a ** (b - 1)", _power_by_base),
    Local("out * log(a)", _power_by_exponent),
)


def raise_to(base: Any, exponent: Any) -> Any:
    is_square = type(exponent) is int and exponent == 2
    return square(base) if is_square else power(base, exponent)


# Functions of one number

exp = _fallible_op("exp", math.exp, Local("out", lambda out, x: out))
expm1 = _op("expm1", None, Local("exp(x)", lambda out, x: exp(x)))
log: Op = _fallible_op("log", math.log, Local("1 / x", lambda out, x: div(1.0, x)))
log1p = _fallible_op("log1p", math.log1p, Local("1 / (1 + x)", lambda out, x: div(1.0, 1.0 + x)))
sqrt = _fallible_op("sqrt", math.sqrt, Local("0.5 / out", lambda out, x: div(0.5, out)))
sin: Op = _fallible_op("sin", math.sin, Local("cos(x)", lambda out, x: cos(x)))
cos: Op = _fallible_op("cos", math.cos, Local("-sin(x)", lambda out, x: -sin(x)))
absolute = _op("abs", abs, Local("sign(x)", lambda out, x: sign(x)))

# Activations. A rule in terms of `out`, which the next layer keeps anyway, spares storing x.

relu = _op("relu", lambda x: 0.0 if x <= 0 else x, Local("out > 0", lambda out, x: out > 0))
tanh = _op("tanh", math.tanh, Local("1 - out * out", lambda out, x: 1.0 - out * out))
sigmoid = _fallible_op(
    "sigmoid",
    lambda x: 1.0 / (1.0 + math.exp(-x)),
    Local("out * (1 - out)", lambda out, x: out * (1.0 - out)),
)
softplus = _op("softplus", None, Local("1 - exp(-out)", lambda out, x: -expm1(-out)))
normal_cdf = _op(
    "normal_cdf",
    None,
    Local("exp(-x * x / 2) / sqrt(2 pi)", lambda out, x: exp(-0.5 * x * x) * math.tau**-0.5),
)

# Choices

maximum: Op = _op(
    "maximum",
    None,
    Local("a > b, or 0.5 if equal", lambda out, a, b: where(a == b, 0.5, a > b)),
    Local("b > a, or 0.5 if equal", lambda out, a, b: where(a == b, 0.5, b > a)),
)
minimum: Op = _op(
    "minimum",
    None,
    Local("a < b, or 0.5 if equal", lambda out, a, b: where(a == b, 0.5, a < b)),
    Local("b < a, or 0.5 if equal", lambda out, a, b: where(a == b, 0.5, b < a)),
)
# It routes the gradient with no product, so the other side gets 0 even from an infinite gradient.
where: Op = _op(
    "where",
    None,
    None,  # the condition has no gradient
    Pullback("where(condition, g, 0)", lambda g, out, condition, a, b: where(condition, g, 0.0)),
    Pullback("where(condition, 0, g)", lambda g, out, condition, a, b: where(condition, 0.0, g)),
)

# Steps. They are flat wherever they have a derivative, so they need no rule and end the graph.

sign: Op = _op("sign", lambda x: x if math.isnan(x) else float((x > 0) - (x < 0)))
less = _op("lt", None)
less_equal = _op("le", None)
greater = _op("gt", None)
greater_equal = _op("ge", None)
equal = _op("eq", None)
not_equal = _op("ne", None)
logical_and = _op("and", None)
logical_or = _op("or", None)
