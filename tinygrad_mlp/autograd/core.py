"""The heart of `Tensor`: nodes that hold arrays. Its other methods are in ../tensor/tensor.py."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import repeat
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
    """Run `op` on the arrays of its inputs. If one is tracked, the result joins the graph."""
    if (recording := is_recording()) is INTERNAL:
        # A rule is running, and records nothing. Pass on each input's `.raw`, if it has one.
        if len(inputs) != 2:
            return wrap(op.on_arrays(*map(getattr, inputs, repeat("raw"), inputs)))
        a, b = inputs
        return wrap(op.on_arrays(getattr(a, "raw", a), getattr(b, "raw", b)))
    arrays, tracked = [], False
    for x in inputs:
        if isinstance(x, TensorCore):
            arrays.append(x.raw)
            tracked = tracked or x.tracked
        elif type(x) is float or type(op) is not ElementwiseOp or type(x) is int:
            arrays.append(x)
        else:  # a list, a NumPy array or the like
            return apply(op, *[TensorCore.Tensor._as_operand(x, inputs) for x in inputs])
    out = wrap(op.on_arrays(*arrays))
    if tracked and recording and op.rules:
        out.op, out.inputs, out.serial = op, inputs, next(serials)
        out.tracked, out._time = True, clock.now
    if (watcher := current_observer()) is not None:
        watcher.forward(out, op, inputs)
    return out


def wrap(array: Array, out: Any = None) -> Any:
    """An untracked leaf on `array` itself, with no copy. It fills in `out`, if given one."""
    out = _allocate(TensorCore.Tensor) if out is None else out
    out.raw, out.inputs, out.serial = array, (), 0
    out.tracked = out.retains_grad = False
    out.op = out.label = out.raw_grad = out.remembered = out.hooks = out.watched = None
    return out


def unshared(gradient: T, taken: set[int]) -> T:
    """`gradient`, writable and in none of the storages `taken`. Most need no copy for that."""
    if (storage := id(owner(gradient.raw))) in taken or not gradient.raw.flags.writeable:
        return apply(array_ops.cast, gradient, gradient.dtype)
    taken.add(storage)
    return gradient


def _sum_back(gradient: Any, x: TensorCore) -> Any:
    """An element that a broadcast used many times gets the sum of all their gradients."""
    have, want = gradient.raw, x.raw
    if have.shape != want.shape:
        gradient = apply(array_ops.reduce_sum, gradient, _spread(have.ndim, want.shape), False)
        if 1 in want.shape:
            gradient = apply(array_ops.reshape, gradient, want.shape)
    return gradient if have.dtype == want.dtype else apply(array_ops.cast, gradient, want.dtype)


@lru_cache(maxsize=256)
def _spread(ndim: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The axes that a broadcast of `shape` to `ndim` axes adds or may stretch."""
    added = ndim - len(shape)
    return *range(added), *[added + axis for axis, size in enumerate(shape) if size == 1]


class TensorCore(Node):
    """As much of `Tensor` as the rules and the walk need."""

    __slots__ = ("_time", "hooks", "raw_grad", "remembered", "retains_grad", "watched")

    Tensor: ClassVar[Any]  # the finished class, of which every result is an instance
    _as_operand: ClassVar[Any]  # it supplies this: (data, beside) as a Tensor or a number
    _as_gradient: ClassVar[Any]  # and this: (data) as a Tensor of one's own shape and dtype

    raw: Array
    raw_grad: Any  # what `.grad` gives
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
        return (self,) + self.inputs if clock.now == self._time else self._checked_operands()  # noqa: RUF005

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
    listener: Any = current_listener()
    for tensor in tensors:
        listener.on_read(tensor, "grad")
        if tensor.raw_grad is None:
            listener.on_write(tensor, "grad")
