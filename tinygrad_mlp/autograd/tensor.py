"""`Tensor`: the engine on arrays."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..kernels import door
from ..kernels.sparse import SparseRows, is_sparse
from ..kernels.storage import Array, are_alike, clock, owner, padded_zeros, written_since
from . import array_ops, elementwise, indexing
from .coercion import FLOAT32, new_array
from .graph import Op, serials, walk
from .interop import Exportable
from .methods import ArrayMethods
from .modes import current_listener, current_observer, is_recording

_allocate = object.__new__


def apply(op: Op, *inputs: Any) -> Tensor:
    """Run `op` on the arrays of its inputs. If one is tracked, the result joins the graph."""
    arrays: tuple[Any, ...] = ()
    tracked = False
    for x in inputs:
        if isinstance(x, Tensor):
            arrays += (x._array,)
            tracked = tracked or x._tracked
        elif not op.elementwise or type(x) is float or type(x) is int:
            arrays += (x,)
        else:
            return apply(op, *[_as_operand(x, inputs) for x in inputs])
    out = wrap(op.on_arrays(*arrays))
    if tracked and op.rules and is_recording():
        out._op, out._inputs, out._serial = op, inputs, next(serials)
        out._tracked, out._time = True, clock.now
    if (watcher := current_observer()) is not None:
        watcher.forward(out, op, inputs)
    return out


def wrap(array: Array, tensor: Tensor | None = None) -> Tensor:
    """An untracked leaf on `array` itself, with no copy. It fills in `tensor`, if given one."""
    if tensor is None:
        tensor = _allocate(Tensor)
    tensor._array = array
    tensor._op = tensor._grad = tensor._logits = tensor.label = None
    tensor._tracked = tensor._retains_grad = False
    tensor._inputs = tensor._hooks = ()
    tensor._serial = 0
    return tensor


def as_tensor(data: Any, beside: Sequence[Any] = ()) -> Tensor:
    """`data` as a Tensor. Python floats take the width of the tensors `beside` them."""
    if isinstance(data, Tensor):
        return data
    return wrap(new_array(data, None, float_dtype(*beside)))


def as_float(data: Any) -> Tensor:
    """`data` as a float Tensor. Integers and booleans become float32."""
    return as_tensor(data)._as_float()


def long_lived_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Tensor:
    """Zeros for state such as weights, in the layout that the kernels run fastest on."""
    return wrap(door.constant(padded_zeros(shape, dtype)))


def retype(x: Tensor, dtype: DTypeLike) -> None:
    """Move a long-lived leaf, and its gradient, to a new storage of another float dtype."""
    if x.dtype != dtype:
        values, x.raw = x.numpy(), long_lived_zeros(x.shape, dtype).raw
        door.update(x.raw, "copy", values)
        x.raw_grad = None if x.raw_grad is None else x.raw_grad.astype(dtype)


def _as_operand(x: Any, beside: Sequence[Any]) -> Tensor | float:
    """Scalars become Python numbers, which never widen a result."""
    if isinstance(x, (int, np.integer)):
        return int(x) if type(x) is not bool else as_tensor(x)
    return float(x) if isinstance(x, (float, np.floating)) else as_tensor(x, beside)


def float_dtype(*operands: Any) -> np.dtype[Any]:
    """The widest float dtype among the tensors given, or float32."""
    for x in operands:
        if isinstance(x, Tensor) and x._array.dtype.char == "d":
            return x._array.dtype
    return FLOAT32


def unshared(gradients: Iterable[Tensor]) -> list[Tensor]:
    """The gradients, each writable and in a storage of its own. Most need no copy for that."""
    taken, results = set(), []
    for gradient in gradients:
        storage = id(owner(gradient._array))
        is_free = storage not in taken and gradient._array.flags.writeable
        taken.add(storage)
        results.append(gradient if is_free else gradient.copy())
    return results


class Tensor(ArrayMethods, Exportable):
    """An array that remembers how it was computed.

    It copies `data`. Arrays keep their dtype, and Python floats become float32. After
    `loss.backward()`, the `.grad` of each leaf with `requires_grad=True` holds d loss / d leaf.
    """

    __slots__ = ("__weakref__", "_array", "_grad", "_hooks", "_logits", "_retains_grad", "_time")

    long_lived = False  # whether the constructor uses the layout of `long_lived_zeros`

    raw: Array
    raw_grad: Tensor | None
    remembered: Any
    _grad: Tensor | None
    _time: int  # `clock.now` when the op ran

    _apply = staticmethod(apply)
    _leaf = staticmethod(wrap)
    _chain = staticmethod(partial(apply, elementwise.chain))

    def __init__(
        self,
        data: Any,
        requires_grad: bool = False,
        dtype: DTypeLike | None = None,
        *,
        label: str | None = None,
    ) -> None:
        if isinstance(data, Tensor):
            data = data._untracked_array()
        array = new_array(data, dtype)
        if self.long_lived:
            values, array = array, long_lived_zeros(array.shape, array.dtype).raw
            door.update(array, "copy", values)
        wrap(array, self)
        self.label = label
        if requires_grad is not False:
            self.requires_grad = requires_grad

    @classmethod
    def _wrap(cls, array: Array) -> Any:
        return wrap(array, object.__new__(cls))

    # Gradients

    @property
    def requires_grad(self) -> bool:
        return self._tracked

    @requires_grad.setter
    def requires_grad(self, tracked: bool) -> None:
        if tracked not in (True, False):
            raise TypeError(f"requires_grad must be True or False, not {tracked!r}")
        if tracked and self.dtype.kind != "f":
            raise TypeError(f"only float32 and float64 tensors carry gradients, not {self.dtype}")
        if not tracked and self._op is not None:
            raise RuntimeError("only a leaf can stop requiring gradients: use .detach()")
        _tell_write(self, "requires_grad")
        self._tracked = bool(tracked)

    @property
    def is_leaf(self) -> bool:
        if (listener := current_listener()) is not None:
            listener.on_read(self, "is_leaf")
        return self._op is None

    @property
    def grad(self) -> Tensor | None:
        if (listener := current_listener()) is not None:
            listener.on_read(self, "grad")
        return self._grad

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        _tell_write(self, "grad")
        self._grad = None if gradient is None else self._as_gradient(gradient)

    def backward(self, gradient: Any = None) -> None:
        """Add to the `.grad` of each leaf. Only a single number needs no starting `gradient`."""
        gradients = walk(self, gradient)
        if (listener := current_listener()) is not None:
            for node in gradients:
                listener.on_read(node, "grad")
                if node._grad is None:
                    listener.on_write(node, "grad")
        for node, new in zip(gradients, unshared(gradients.values())):  # noqa: B905 (`strict` is slow)
            if node._grad is None:
                node._grad = new
            else:
                door.update(node._grad._array, "add", node._grad._array, new._array)

    def retain_grad(self) -> None:
        """Let `backward` fill in the `.grad` of this result, as it does for a leaf."""
        self._require_tracked("retain_grad")
        _tell_write(self, "retains_grad")
        self._retains_grad = True

    def register_hook(self, hook: Callable[[Tensor], Any]) -> SimpleNamespace:
        """Call `hook(gradient)` once this tensor's gradient is complete, until `.remove()`.

        If the hook returns a gradient, the walk goes on with that one.
        """
        self._require_tracked("register_hook")
        _tell_write(self, "hooks")
        like = self.detach()  # `self` would make a reference cycle

        def run(gradient: Tensor) -> Tensor:
            result = hook(gradient.copy())
            return gradient if result is None else like._as_gradient(result).copy()

        hooks = self._hooks = self._hooks if isinstance(self._hooks, list) else []
        hooks.append(run)
        return SimpleNamespace(remove=lambda: hooks.remove(run) if run in hooks else None)

    def _require_tracked(self, caller: str) -> None:
        if not self._tracked:
            raise RuntimeError(f"{caller}() needs a tensor with requires_grad=True")

    def _as_gradient(self, data: Any) -> Tensor:
        gradient = as_tensor(data, [self])
        if gradient.shape != self.shape:
            raise ValueError(f"a gradient of shape {gradient.shape} does not fit {self.shape}")
        return gradient.astype(self.dtype)

    # What the walk asks of a node

    def _seed(self, gradient: Any) -> Tensor:
        if gradient is not None:
            return self._as_gradient(gradient).copy()
        if self._array.size != 1:
            raise ValueError(
                f"a gradient is that of one number, but this tensor has shape {self.shape}. "
                "Reduce it with .sum() or .mean(), or pass gradient=."
            )
        return wrap(door.constant(np.array(1, self._array.dtype, ndmin=self._array.ndim)))

    def _operands(self) -> Sequence[Any]:
        operands = (self,) + self._inputs  # noqa: RUF005 (no list is built)
        if clock.now != self._time:
            for x in reversed(operands):
                if isinstance(x, Tensor) and written_since(x._array, self._time):
                    name = "a tensor" if x.label is None else repr(x.label)
                    raise self._changed(f"{name} of shape {x.shape}")
        if self._op is elementwise.div or self._op is elementwise.power:
            # Their rules compute with one input alone, which may be narrower than the result.
            return [x.astype(self.dtype) if isinstance(x, Tensor) else x for x in operands]
        return operands

    @staticmethod
    def _unbroadcast(gradient: Tensor, x: Tensor) -> Tensor:
        """An element that a broadcast used many times gets the sum of all their gradients."""
        if are_alike(gradient._array, x._array):
            return gradient
        have, want = gradient._array, x._array
        if have.shape != want.shape:
            gradient = apply(
                array_ops.reduce_sum, gradient, _spread_axes(have.ndim, want.shape), False
            )
            if 1 in want.shape:
                gradient = apply(array_ops.reshape, gradient, want.shape)
        return gradient if have.dtype == want.dtype else gradient.astype(want.dtype)

    # Writing in place

    def _update(self, op: Op, other: Any) -> Tensor:
        if type(other) is not float and not isinstance(other, Tensor):
            other = _as_operand(other, [self])
        if is_recording() and (self._tracked or getattr(other, "_tracked", False)):
            if self._tracked and self._op is None:
                raise RuntimeError(
                    "a leaf with requires_grad=True can be changed in place only under tm.no_grad()"
                )
            return apply(op, self, other)  # the graph needs the old value, so `a += b` is `a + b`
        operand = other._array if isinstance(other, Tensor) else other
        is_integer = self._array.dtype.kind != "f"
        if is_integer and (op is elementwise.div or np.result_type(operand).kind == "f"):
            raise TypeError(f"the float result of '{op.name}' does not fit a {self.dtype} tensor")
        door.update(self._array, op.name, self._array, operand)
        return self

    def __iadd__(self, other: Any) -> Tensor:
        return self._update(elementwise.add, other)

    def __isub__(self, other: Any) -> Tensor:
        return self._update(elementwise.sub, other)

    def __imul__(self, other: Any) -> Tensor:
        return self._update(elementwise.mul, other)

    def __itruediv__(self, other: Any) -> Tensor:
        return self._update(elementwise.div, other)

    def __ipow__(self, other: Any) -> Tensor:
        return self._update(elementwise.power, other)

    def __setitem__(self, key: Any, values: Any) -> None:
        values = as_tensor(values, [self])
        if is_recording() and (self._tracked or values._tracked):
            raise RuntimeError(
                "x[...] = v would lose the gradient of a tracked tensor. Write under tm.no_grad(), "
                "or build the result with tm.where, tm.stack or tm.concatenate."
            )
        parts = tuple(part._array if isinstance(part, Tensor) else part for part in _as_key(key))
        indexing.write(self._array, parts, values._array)

    @property
    def data(self) -> Tensor:
        """As `detach()`, so that `p.data -= step` writes into `p`."""
        return self.detach()

    @data.setter
    def data(self, data: Tensor) -> None:
        if getattr(data, "_array", None) is not self._array:
            raise AttributeError(
                "a tensor keeps its storage for life: write `p.data[...] = values`, with values "
                "that are not tracked"
            )

    # Comparisons give boolean tensors, which carry no gradient.

    __hash__ = object.__hash__

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return apply(elementwise.equal, self, other) if _is_data(other) else NotImplemented

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return apply(elementwise.not_equal, self, other) if _is_data(other) else NotImplemented

    def __lt__(self, other: Any) -> Tensor:
        return apply(elementwise.less, self, other)

    def __le__(self, other: Any) -> Tensor:
        return apply(elementwise.less_equal, self, other)

    def __gt__(self, other: Any) -> Tensor:
        return apply(elementwise.greater, self, other)

    def __ge__(self, other: Any) -> Tensor:
        return apply(elementwise.greater_equal, self, other)

    def __and__(self, other: Any) -> Tensor:
        return apply(elementwise.logical_and, _as_mask(self), _as_mask(other))

    def __or__(self, other: Any) -> Tensor:
        return apply(elementwise.logical_or, _as_mask(self), _as_mask(other))

    def __invert__(self) -> Tensor:
        return _as_mask(self)._as_float() == 0

    __rand__, __ror__ = __and__, __or__

    # Matrix products

    def __matmul__(self, other: Any) -> Tensor:
        a, b = self, other if isinstance(other, Tensor) else as_tensor(other, [self])
        left, right = a._array, b._array
        if door.can_multiply(left, right):  # the usual case, which needs none of the rest
            return apply(array_ops.matmul, a, b)
        if not (left.ndim and right.ndim) or left.shape[-1] != right.shape[-2:][0]:
            raise ValueError(f"cannot multiply shapes {a.shape} @ {b.shape}: inner sizes differ")
        if left.dtype.kind != "f" and right.dtype.kind != "f":
            return wrap(door.host(np.matmul, left, right))
        if left.dtype != right.dtype:
            a, b = a.astype(float_dtype(a, b)), b.astype(float_dtype(a, b))
        if right.ndim == 1:
            return (a @ b[:, None]).squeeze(-1)
        if right.ndim == 2 and left.ndim != 2:  # one product for all rows, in both passes
            rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
            return (rows @ b).reshape(*a.shape[:-1], b.shape[1])
        if left.ndim == 1:
            return (a[None] @ b).squeeze(-2)
        return apply(array_ops.matmul, a, b)

    def __rmatmul__(self, other: Any) -> Tensor:
        if is_sparse(other):
            other = SparseRows.of(other)
        if not isinstance(other, SparseRows):
            return as_tensor(other, [self]) @ self
        if self.ndim not in (1, 2) or other.shape[1] != len(self):
            raise ValueError(f"cannot multiply shapes {other.shape} (sparse) @ {self.shape}")
        if self.ndim == 1:
            return self[:, None].__rmatmul__(other).squeeze(-1)
        return apply(array_ops.sparse_matmul, self._as_float(), other, False)

    # Indexing

    def __getitem__(self, key: Any) -> Tensor:
        return apply(indexing.index, self, *_as_key(key))

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))


for _new, _old in {
    "raw": "_array",
    "raw_grad": "_grad",
    "remembered": "_logits",
    "hooks": "_hooks",
    "retains_grad": "_retains_grad",
}.items():
    setattr(Tensor, _new, getattr(Tensor, _old))


def _tell_write(tensor: Tensor, field: Any) -> None:
    if (listener := current_listener()) is not None:
        listener.on_write(tensor, field)


@lru_cache(maxsize=256)
def _spread_axes(ndim: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The axes that a broadcast of `shape` to `ndim` axes adds or may stretch."""
    added = ndim - len(shape)
    return *range(added), *[added + axis for axis, size in enumerate(shape) if size == 1]


def _as_key(key: Any) -> list[Any]:
    """The parts of an index, with lists and arrays as tensors, which no one else can change."""
    parts = []
    for part in key if isinstance(key, tuple) else (key,):
        if part is None or part is ... or type(part) is int or isinstance(part, np.integer):
            pass
        elif isinstance(part, slice):
            ends = part.start, part.stop, part.step
            part = slice(*[None if end is None else operator.index(end) for end in ends])
        else:
            part = as_tensor(part)
            part = part.astype(np.int64) if part.size == 0 and part.dtype.kind == "f" else part
        parts.append(part)
    return parts


def _as_mask(data: Any) -> Tensor:
    mask = as_tensor(data)
    if mask.dtype != bool:
        raise TypeError(f"&, | and ~ take boolean tensors, not {mask.dtype}")
    return mask


def _is_data(x: object) -> bool:
    return isinstance(x, (Tensor, float, int, np.ndarray, np.generic, list, tuple))
