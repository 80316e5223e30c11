"""The activations of `Tensor`, beyond `relu` and `tanh`, which `Value` has too."""

from __future__ import annotations

from typing import Any

from ..autograd import array_ops, elementwise
from ..autograd.core import T, TensorCore, apply, wrap
from . import compound
from .axes import takes_axis
from .conversion import as_float, as_tensor
from .logits import remember_logits
from .shapes import swapaxes


def sigmoid(x: T) -> T:
    """1 / (1 + exp(-x))."""
    out = apply(elementwise.sigmoid, x)
    remember_logits(out, "sigmoid", wrap(x.raw))
    return out


@takes_axis
def softmax(x: T, axis: int = -1) -> T:
    """exp(x) / sum(exp(x))."""
    rows = swapaxes(as_float(x), axis, -1)
    out = apply(array_ops.softmax, rows)
    remember_logits(out, "softmax", wrap(rows.raw))
    return swapaxes(out, axis, -1)


@takes_axis
def log_softmax(x: T, axis: int = -1) -> T:
    """x - logsumexp(x)."""
    return swapaxes(apply(array_ops.log_softmax, swapaxes(as_float(x), axis, -1)), axis, -1)


def softplus(x: T) -> T:
    """log(1 + exp(x))."""
    return apply(elementwise.softplus, x)


def leaky_relu(x: T, negative_slope: Any = 0.01) -> T:
    """x if x > 0, else negative_slope * x. The slope may be a Tensor, and be learned."""
    if isinstance(negative_slope, TensorCore) or negative_slope < 0:
        return elementwise.where(x > 0, x, x * negative_slope)
    return apply(compound.leaky_relu, x, as_tensor(float(negative_slope), [x]))


def elu(x: T, alpha: Any = 1.0) -> T:
    """x if x > 0, else alpha * (exp(x) - 1). `alpha` may be a Tensor, and be learned."""
    if isinstance(alpha, TensorCore) or alpha < 0:
        return elementwise.where(x > 0, x, elu(x) * alpha)
    return apply(compound.elu, as_float(x), float(alpha))


def gelu(x: T) -> T:
    """x * P(a standard normal variable < x), in the exact form."""
    return x * apply(elementwise.normal_cdf, x)


def silu(x: T) -> T:
    """x * sigmoid(x)."""
    return x * apply(elementwise.sigmoid, x)
