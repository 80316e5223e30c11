"""Element-wise ops, each beside its local derivatives. One rule serves floats and tensors.

Rules divide with `div`, since Python's `/` raises on a float 0 where a tensor gives infinity.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from ..kernels.door import elementwise as kernel
from ..kernels.storage import Array
from .graph import ONE, Local, Node, Op, Pullback, Rule


def _op(
    name: str,
    on_floats: Callable[..., Any] | None,
    *rules: Rule,
    on_arrays: Callable[..., Array] | None = None,
) -> Op:
    """An element-wise op. On arrays it runs the kernel of its name, unless told otherwise."""
    return Op(name, on_arrays or partial(kernel, name), rules, on_floats, elementwise=True)


def _fallible_op(name: str, on_floats: Callable[..., float], *rules: Rule) -> Op:
    """An op for which Python may raise. A float then gets what a tensor would: infinity or NaN."""

    def forgiving(*numbers: float) -> float:
        try:
            return on_floats(*numbers)
        except (ArithmeticError, ValueError):
            return float(kernel(name, *numbers, dtype=float))

    return _op(name, forgiving, *rules)


# Arithmetic

add = _op("add", operator.add, ONE, ONE)
sub = _op("sub", operator.sub, ONE, Local("-1", lambda out, a, b: -1.0))
mul = _op("mul", operator.mul, Local("b", lambda out, a, b: b), Local("a", lambda out, a, b: a))
div: Op = _fallible_op(
    "div",
    operator.truediv,
    Local("1 / b", lambda out, a, b: div(1.0, b)),
    Local("-out / b", lambda out, a, b: -div(out, b)),
)
neg = _op("neg", operator.neg, Local("-1", lambda out, x: -1.0))


def _chain_floats(upstream: float, local: float) -> float:
    return upstream * local if upstream and local is not False else 0.0


def _is_mask(x: Any) -> bool:
    return hasattr(x, "dtype") and x.dtype.kind == "b"


def _chain_arrays(upstream: Any, local: Any) -> Array:
    if _is_mask(local) and not _is_mask(upstream):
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
power: Op = _fallible_op(
    "pow",
    math.pow,
    Local("b * a ** (b - 1)", lambda out, a, b: chain(b, _raise(a, b - 1))),
    Local("out * log(a)", lambda out, a, b: chain(out, log(a))),
)


def _raise(base: Any, exponent: Any) -> Any:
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

# The square root in a norm or a standard deviation, whose tip counts as flat, as that of abs does.
root = _op(
    "root",
    None,
    Local("0.5 / out, but 0 at 0", lambda out, x: where(out == 0, 0.0, div(0.5, out))),
    on_arrays=sqrt.on_arrays,
)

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
leaky_relu = _op(
    "leaky_relu",
    None,
    Local("1 if out > 0 else slope", lambda out, x, slope: where(out > 0, 1.0, slope)),
    on_arrays=lambda x, slope: kernel("where", kernel("gt", x, 0), x, kernel("mul", x, slope)),
)
elu = _op(
    "elu",
    None,
    Local("1 if out > 0 else out + alpha", lambda out, x, alpha: where(out > 0, 1.0, out + alpha)),
    on_arrays=lambda x, alpha: kernel(
        "where", kernel("gt", x, 0), x, kernel("mul", kernel("expm1", x), alpha)
    ),
)


def _binary_cross_entropy(z: Array, target: Array) -> Array:
    """softplus(z) - z * target, arranged so that the large terms cancel first."""
    large = kernel("sub", kernel("relu", z), kernel("mul", z, target))
    return kernel("add", large, kernel("softplus", kernel("neg", kernel("abs", z))))


binary_cross_entropy = _op(
    "binary_cross_entropy",
    None,
    Local("sigmoid(z) - target", lambda out, z, target: sigmoid(z) - target),
    Local("-z", lambda out, z, target: -z),
    on_arrays=_binary_cross_entropy,
)


def _huber(error: Array, delta: float) -> Array:
    slope = kernel("minimum", kernel("maximum", error, -delta), delta)
    return kernel("mul", slope, kernel("sub", error, kernel("mul", 0.5, slope)))


huber = _op(
    "huber",
    None,
    Local("x, clipped to delta", lambda out, x, delta: minimum(maximum(x, -delta), delta)),
    on_arrays=_huber,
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
    Local("0", lambda out, condition, a, b: 0.0),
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

N = TypeVar("N", bound="Arithmetic")


class Arithmetic(Node):
    """The operators and methods that `Value` and `Tensor` share."""

    __slots__ = ()

    def __add__(self: N, other: Any) -> N:
        return self._apply(add, self, other)

    def __radd__(self: N, other: Any) -> N:
        return self._apply(add, other, self)

    def __sub__(self: N, other: Any) -> N:
        return self._apply(sub, self, other)

    def __rsub__(self: N, other: Any) -> N:
        return self._apply(sub, other, self)

    def __mul__(self: N, other: Any) -> N:
        return self._apply(mul, self, other)

    def __rmul__(self: N, other: Any) -> N:
        return self._apply(mul, other, self)

    def __truediv__(self: N, other: Any) -> N:
        return self._apply(div, self, other)

    def __rtruediv__(self: N, other: Any) -> N:
        return self._apply(div, other, self)

    def __pow__(self: N, other: Any) -> N:
        return _raise(self, other)

    def __rpow__(self: N, other: Any) -> N:
        return power(other, self)

    def __neg__(self: N) -> N:
        return self._apply(neg, self)

    def abs(self: N) -> N:
        return self._apply(absolute, self)

    def exp(self: N) -> N:
        return self._apply(exp, self)

    def log(self: N) -> N:
        return self._apply(log, self)

    def log1p(self: N) -> N:
        return self._apply(log1p, self)

    def sqrt(self: N) -> N:
        return self._apply(sqrt, self)

    def sin(self: N) -> N:
        return self._apply(sin, self)

    def cos(self: N) -> N:
        return self._apply(cos, self)

    def relu(self: N) -> N:
        return self._apply(relu, self)

    def tanh(self: N) -> N:
        return self._apply(tanh, self)

    def sigmoid(self: N) -> N:
        return self._apply(sigmoid, self)

    __abs__ = abs
