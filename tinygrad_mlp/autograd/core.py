"""The heart of `Tensor`: nodes that hold arrays. Its other methods are in ../tensor/tensor.py."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, ClassVar, TypeVar

import numpy as np

from ..kernels import door
from ..kernels.storage import Array, clock, owner, written_since
from . import array_ops, elementwise
from .events import current_listener, current_observer
from .modes import INTERNAL, is_recording
from .node import Node, serials
from .ops import ElementwiseOp, Op
from .watching import walk

T = TypeVar("T", bound="TensorCore")

_allocate = object.__new__


def apply(op: Op, *inputs: Any) -> Any:
    """Run `op` on the `.raw` arrays of its inputs. If one is tracked, the result is too."""
    if (recording := is_recording()) is INTERNAL:  # inside a rule, there is nothing to record
        if len(inputs) == 2:  # as most ops have, and a loop over them would cost more than the op
            a, b = inputs
            return wrap(op.on_arrays(getattr(a, "raw", a), getattr(b, "raw", b)))
        return wrap(op.on_arrays(*[getattr(x, "raw", x) for x in inputs]))
    arrays, tracked = [], False
    for x in inputs:
        if isinstance(x, TensorCore):
            arrays.append(x.raw)
            tracked = tracked or x.tracked
        elif type(x) is float or type(op) is not ElementwiseOp or type(x) is int:
            arrays.append(x)  # a number, or a setting such as an axis
        else:  # a list or a NumPy array: make it a Tensor, and start again
            return apply(op, *[TensorCore.result_class._as_operand(x, inputs) for x in inputs])
    out = wrap(op.on_arrays(*arrays))
    if tracked and recording and op.rules:
        out.op, out.inputs, out.serial = op, inputs, next(serials)
        out.tracked, out._time = True, clock.now
    if (watcher := current_observer()) is not None:
        watcher.forward(out, op, inputs)
    return out


def wrap(array: Array, out: Any = None) -> Any:
    """A Tensor that holds `array` itself, and is in no graph. `out` is a blank one to fill in."""
    out = _allocate(TensorCore.result_class) if out is None else out
    out.raw, out.inputs, out.serial = array, (), 0
    out.tracked = out.retains_grad = False
    out.op = out.label = out.raw_grad = out.remembered = out.hooks = None
    return out


def unshared(gradient: T, taken: set[int]) -> T:
    """`gradient`, or a copy if it is read-only or shares a storage that is already `taken`.

    The rule of `a + b` gives both inputs the same array, but each needs a `.grad` of its own.
    """
    if (storage := id(owner(gradient.raw))) in taken or not gradient.raw.flags.writeable:
        return apply(array_ops.cast, gradient, gradient.dtype)
    taken.add(storage)
    return gradient


def _sum_back(gradient: Any, x: TensorCore) -> Any:
    """An element that a broadcast used many times gets the sum of all their gradients."""
    have, want = gradient.raw, x.raw
    if have.shape != want.shape:
        axes = _broadcast_axes(have.ndim, want.shape)
        gradient = apply(array_ops.reduce_sum, gradient, axes, False)
        if 1 in want.shape:
            gradient = apply(array_ops.reshape, gradient, want.shape)
    return gradient if have.dtype == want.dtype else apply(array_ops.cast, gradient, want.dtype)


@lru_cache(maxsize=256)
def _broadcast_axes(ndim: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The axes that a broadcast of `shape` to `ndim` axes adds or may stretch."""
    added = ndim - len(shape)
    return *range(added), *[added + axis for axis, size in enumerate(shape) if size == 1]


class TensorCore(Node):
    """As much of `Tensor` as the rules and the walk need."""

    __slots__ = ("_time", "hooks", "raw_grad", "remembered", "retains_grad")

    result_class: ClassVar[Any]  # `Tensor`, the subclass of which every result is an instance
    _as_operand: ClassVar[Any]  # its function that makes data a Tensor or a number
    _as_gradient: ClassVar[Any]  # its method that makes data a Tensor of this shape and dtype

    raw: Array
    raw_grad: Any  # the Tensor that `.grad` gives, or None
    remembered: Any  # the logits, if it holds probabilities: see ../tensor/logits.py
    _time: int  # `clock.now` when the op ran. The clock advances at each write in place.

    shape: Any = property(attrgetter("raw.shape"), doc="The length of each axis.")
    ndim: Any = property(attrgetter("raw.ndim"), doc="The number of axes.")
    size: Any = property(attrgetter("raw.size"), doc="The number of elements.")
    dtype: Any = property(attrgetter("raw.dtype"), doc="The NumPy type of the elements.")

    def backward(self, gradient: Any = None) -> None:
        """Add to the `.grad` of each leaf. Only a single number needs no starting `gradient`."""
        gradients = walk(self, gradient)
        if current_listener() is not None:
            _announce(gradients)
        taken: set[int] = set()
        for node, new in gradients.items():
            if node.raw_grad is None:
                node.raw_grad = unshared(new, taken)
            else:
                door.update(node.raw_grad.raw, "add", node.raw_grad.raw, new.raw)

    # What the walk asks of a node

    _apply = staticmethod(apply)
    _unbroadcast = staticmethod(_sum_back)

    @staticmethod
    def _multiply(upstream: TensorCore, local: Any) -> Any:
        if is_recording():
            return apply(elementwise.chain, upstream, local)
        return wrap(elementwise.chain.on_arrays(upstream.raw, getattr(local, "raw", local)))

    def _seed(self: Any, gradient: Any) -> Any:
        if gradient is not None:
            return self._as_gradient(gradient).copy()
        if self.raw.size != 1:
            raise ValueError(
                f"a gradient is that of one number, but this tensor has shape {self.shape}. "
                "Reduce it with .sum() or .mean(), or pass gradient=."
            )
        return wrap(door.constant(np.array(1, self.raw.dtype, ndmin=self.raw.ndim)))

    def _operands(self) -> Sequence[Any]:
        return (self, *self.inputs) if clock.now == self._time else self._checked_operands()

    def _checked_operands(self) -> Sequence[Any]:
        """Some tensor has been written since the op ran. It must not be one of the op's own."""
        for x in (*self.inputs[::-1], self):
            if isinstance(x, TensorCore) and written_since(x.raw, self._time):
                name = "a tensor" if x.label is None else repr(x.label)
                raise self._changed(f"{name} of shape {x.shape}")
        return self, *self.inputs

    # Beside the arithmetic of `Node`, rules use these. A comparison carries no gradient.

    @property
    def mT(self: Any) -> Any:
        """Each matrix of a batch transposed."""
        if is_recording() is INTERNAL:
            return wrap(self.raw.swapaxes(-1, -2))
        return self.swapaxes(-1, -2)

    __hash__ = object.__hash__

    def __eq__(self, other: Any) -> Any:
        return self._apply(elementwise.equal, self, other) if _is_data(other) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return (
            self._apply(elementwise.not_equal, self, other) if _is_data(other) else NotImplemented
        )

    def __lt__(self: T, other: Any) -> T:
        return self._apply(elementwise.less, self, other)

    def __le__(self: T, other: Any) -> T:
        return self._apply(elementwise.less_equal, self, other)

    def __gt__(self: T, other: Any) -> T:
        return self._apply(elementwise.greater, self, other)

    def __ge__(self: T, other: Any) -> T:
        return self._apply(elementwise.greater_equal, self, other)


def _is_data(x: object) -> bool:
    return isinstance(x, (TensorCore, float, int, np.ndarray, np.generic, list, tuple))


def _announce(tensors: Any) -> None:
    """Tell the listener that `backward` is about to add to, or set, the `.grad` of each."""
    listener: Any = current_listener()
    for tensor in tensors:
        listener.on_read(tensor, "grad")
        if tensor.raw_grad is None:
            listener.on_write(tensor, "grad")
