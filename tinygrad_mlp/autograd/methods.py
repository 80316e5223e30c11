"""The mathematical methods of `Tensor`. One that is built from other ops needs no rule."""

from __future__ import annotations

import math
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ..kernels.storage import Array, clock
from . import array_ops, elementwise
from .coercion import FLOAT32, Axis, as_axes, as_axis, as_dtype, as_shape, new_array, takes_axis
from .graph import Op
from .modes import current_observer, is_recording

M = TypeVar("M", bound="ArrayMethods")


class ArrayMethods(elementwise.Arithmetic):
    __slots__ = ()

    _array: Array
    _logits: tuple[Op, Any, int] | None  # the softmax or sigmoid that made it, of what, and when
    _leaf: ClassVar[Any]  # a plain, untracked Tensor on an array

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def ndim(self) -> int:
        return self._array.ndim

    @property
    def size(self) -> int:
        return self._array.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._array.dtype

    # Element-wise functions, beyond those that `Value` has too

    def sign(self: M) -> M:
        return self._apply(elementwise.sign, self)

    def clip(self: M, min: Any = None, max: Any = None) -> M:
        """Limit the values. The gradient passes where min <= x <= max."""
        x = (
            self
            if min is None
            else self._apply(elementwise.where, elementwise.less(self, min), min, self)
        )
        return (
            x
            if max is None
            else self._apply(elementwise.where, elementwise.greater(x, max), max, x)
        )

    def sigmoid(self: M) -> M:
        return self._remembered(elementwise.sigmoid)

    def softplus(self: M) -> M:
        """log(1 + exp(x))."""
        return self._apply(elementwise.softplus, self)

    def leaky_relu(self: M, negative_slope: float = 0.01) -> M:
        """x if x > 0, else negative_slope * x."""
        if negative_slope < 0:  # the op's rule needs the result to have the sign of x
            return elementwise.where(elementwise.greater(self, 0), self, self * negative_slope)
        slope = self._leaf(new_array(float(negative_slope), self._as_float().dtype))
        return self._apply(elementwise.leaky_relu, self, slope)

    def elu(self: M, alpha: float = 1.0) -> M:
        """x if x > 0, else alpha * (exp(x) - 1)."""
        if alpha < 0:  # likewise
            return elementwise.where(elementwise.greater(self, 0), self, self.elu() * alpha)
        return self._apply(elementwise.elu, self._as_float(), float(alpha))

    def gelu(self: M) -> M:
        """x * P(a standard normal variable < x), in the exact form."""
        return self * self._apply(elementwise.normal_cdf, self)

    def silu(self: M) -> M:
        """x * sigmoid(x)."""
        return self * self._apply(elementwise.sigmoid, self)

    # Softmax

    @takes_axis
    def softmax(self: M, axis: int = -1) -> M:
        """exp(x) / sum(exp(x))."""
        moved = self._as_float().swapaxes(axis, -1)
        return moved._remembered(array_ops.softmax).swapaxes(axis, -1)

    @takes_axis
    def log_softmax(self: M, axis: int = -1) -> M:
        """x - logsumexp(x)."""
        return self._apply(array_ops.log_softmax, self._as_float().swapaxes(axis, -1)).swapaxes(
            axis, -1
        )

    @takes_axis
    def logsumexp(self: M, axis: Axis = None, *, keepdims: bool = False) -> M:
        """log(sum(exp(x))). The largest x is taken out first, so that exp cannot overflow."""
        top = self.detach()._as_float().max(axis=axis, keepdims=True)
        top = self._apply(elementwise.where, elementwise.equal(top.abs(), math.inf), 0.0, top)
        total = (self - top).exp().sum(axis, keepdims=keepdims)
        return total.log() + top.reshape(total.shape)

    def _remembered(self: M, op: Op) -> M:
        """Probabilities that know their logits, from which a cross-entropy is more exact."""
        out = self._apply(op, self)
        out._logits = op, self._leaf(self._array), clock.now  # a leaf, which keeps no graph alive
        return out

    # Reductions

    @takes_axis
    def sum(self: M, axis: Axis = None, *, keepdims: bool = False) -> M:
        return self._apply(array_ops.reduce_sum, self, as_axes(axis, self.ndim), keepdims)

    @takes_axis
    def mean(self: M, axis: Axis = None, *, keepdims: bool = False) -> M:
        return self._apply(array_ops.mean, self._as_float(), as_axes(axis, self.ndim), keepdims)

    @takes_axis
    def var(self: M, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> M:
        """sum((x - mean) ** 2) / (n - ddof)."""
        squares = (self - self.mean(axis, keepdims=True)) ** 2
        count = array_ops.count(self, as_axes(axis, self.ndim))
        return squares.sum(axis, keepdims=keepdims) / max(count - ddof, 0)

    @takes_axis
    def std(self: M, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> M:
        return self._apply(elementwise.root, self.var(axis, ddof=ddof, keepdims=keepdims))

    @takes_axis
    def norm(self: M, ord: float = 2, *, axis: Axis = None, keepdims: bool = False) -> M:
        """The 1-, 2- or infinity-norm of the elements, taken as one vector."""
        x = self._as_float()
        if ord == 2:
            return self._apply(elementwise.root, (x**2).sum(axis, keepdims=keepdims))
        if ord == 1:
            return x.abs().sum(axis, keepdims=keepdims)
        if ord == math.inf:
            return x.abs().max(axis=axis, keepdims=keepdims)
        raise ValueError(f"ord must be 1, 2 or math.inf, not {ord!r}")

    @takes_axis
    def max(self: M, *, axis: Axis = None, keepdims: bool = False) -> M:
        return self._apply(array_ops.reduce_max, self, as_axes(axis, self.ndim), keepdims)

    @takes_axis
    def min(self: M, *, axis: Axis = None, keepdims: bool = False) -> M:
        return self._apply(array_ops.reduce_min, self, as_axes(axis, self.ndim), keepdims)

    @takes_axis
    def argmax(self: M, axis: Axis = None, *, keepdims: bool = False) -> M:
        return self._apply(array_ops.argmax, self, as_axes(axis, self.ndim), keepdims)

    @takes_axis
    def argmin(self: M, axis: Axis = None, *, keepdims: bool = False) -> M:
        return (-self.detach().astype(np.float64)).argmax(axis, keepdims=keepdims)

    @takes_axis
    def any(self: M, axis: Axis = None, *, keepdims: bool = False) -> M:
        return (
            elementwise.not_equal(self._as_float(), 0)._as_float().sum(axis, keepdims=keepdims) > 0
        )

    @takes_axis
    def all(self: M, axis: Axis = None, *, keepdims: bool = False) -> M:
        return elementwise.equal(self._as_float(), 0)._as_float().sum(axis, keepdims=keepdims) == 0

    # Types and shapes

    def astype(self: M, dtype: DTypeLike) -> M:
        """The values in another dtype, or the tensor itself if it has that dtype."""
        if self._array.dtype == dtype:
            return self
        dtype = as_dtype(dtype)
        return self._apply(array_ops.cast, self if dtype.kind == "f" else self.detach(), dtype)

    def _as_float(self: M) -> M:
        return self if self._array.dtype.kind == "f" else self.astype(FLOAT32)

    def detach(self: M) -> M:
        """The same storage, outside the graph."""
        out = self._leaf(self._array)
        out._logits = self._logits
        return out

    def copy(self: M) -> M:
        """The same values in a new storage. The gradient flows through."""
        return self._apply(array_ops.cast, self, self.dtype)

    def reshape(self: M, *shape: Any) -> M:
        out = self._apply(array_ops.reshape, self, as_shape(shape))
        out._logits = self._logits
        return out

    def flatten(self: M, start_axis: int = 0) -> M:
        """Merge the axes from `start_axis` on into one."""
        start = as_axis(start_axis, self.ndim or 1)
        return self.reshape(*self.shape[:start], math.prod(self.shape[start:]))

    @takes_axis
    def squeeze(self: M, axis: Axis = None) -> M:
        """Remove axes of length 1."""
        axes = None if axis is None else as_axes(axis, self.ndim)
        return self.reshape(self._array.squeeze(axes).shape)

    def broadcast_to(self: M, *shape: Any) -> M:
        return self._apply(array_ops.broadcast_to, self, as_shape(shape))

    def transpose(self: M, *axes: Any) -> M:
        """Put all the axes in the order given, as NumPy does. With none given, reverse them."""
        if not axes:
            return self.T
        order = tuple(as_axis(axis, self.ndim) for axis in as_shape(axes))
        if sorted(order) != list(range(self.ndim)) or order == (0, 1):
            raise ValueError(
                f"transpose takes a new order for all {self.ndim} axes, not {as_shape(axes)}. "
                "Use .T for a matrix, or .swapaxes(i, j) to exchange two axes."
            )
        return self._apply(array_ops.transpose, self, order)

    def swapaxes(self: M, first: int, second: int) -> M:
        order = list(range(self.ndim))
        first, second = as_axis(first, len(order)), as_axis(second, len(order))
        order[first], order[second] = second, first
        return self if first == second else self._apply(array_ops.transpose, self, tuple(order))

    @property
    def T(self: M) -> M:
        """All the axes reversed."""
        return self._apply(array_ops.transpose, self, tuple(range(self.ndim))[::-1])

    @property
    def mT(self: M) -> M:
        """Each matrix of a batch transposed."""
        if self._array.ndim == 2 and not is_recording() and current_observer() is None:
            return self._leaf(self._array.T)  # as in every backward pass, nobody needs the op
        return self.swapaxes(-1, -2)
