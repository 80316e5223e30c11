"""`Tensor`: each of its methods, and where to find it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from numpy.typing import DTypeLike

from ..autograd import elementwise
from ..autograd.core import TensorCore, wrap
from . import (
    activations,
    conversion,
    gradients,
    indexing,
    interop,
    joining,
    maths,
    products,
    reductions,
    running,
    shapes,
    sorting,
    spelling,
    writing,
)


class Tensor(TensorCore):
    """An array that remembers how it was computed.

    It copies `data`. Arrays keep their dtype, and Python floats become float32. After
    `loss.backward()`, the `.grad` of each leaf with `requires_grad=True` holds d loss / d leaf.
    """

    # Inherited from autograd/node.py, and shared with `Value`:
    #     + - * / **  abs  exp  log  log1p  sqrt  sin  cos  relu  tanh  label
    # Inherited from autograd/core.py:
    #     backward  shape  ndim  size  dtype  mT  == != < <= > >=

    __slots__ = ("_tracked_since",)  # the serial at which `requires_grad` was switched on

    long_lived = False  # a subclass says True to get the layout of `long_lived_zeros`

    def __init__(
        self,
        data: Any,
        requires_grad: bool = False,
        dtype: DTypeLike | None = None,
        *,
        label: str | None = None,
    ) -> None:
        array = conversion.new_array(data, dtype)
        wrap(conversion.long_lived_copy(array, array.dtype) if self.long_lived else array, self)
        self.label = label
        if requires_grad is not False:
            gradients.start_tracking(self, requires_grad)

    # Gradients
    requires_grad: Any = property(gradients.requires_grad, gradients.set_requires_grad)
    grad: Any = property(gradients.get_grad, gradients.set_grad)
    is_leaf: Any = property(gradients.is_leaf)
    retain_grad = gradients.retain_grad
    register_hook = gradients.register_hook

    # Element-wise functions
    sign = maths.sign
    clip = maths.clip
    floor = maths.floor
    isnan = maths.isnan
    tan = maths.tan
    erf = maths.erf
    sinh = maths.sinh
    cosh = maths.cosh
    atanh = maths.atanh
    __and__ = __rand__ = maths.logical_and
    __or__ = __ror__ = maths.logical_or
    __invert__ = maths.logical_not

    # Activations
    sigmoid = activations.sigmoid
    softmax = activations.softmax
    log_softmax = activations.log_softmax
    softplus = activations.softplus
    leaky_relu = activations.leaky_relu
    elu = activations.elu
    gelu = activations.gelu
    silu = activations.silu

    # Reductions
    sum = reductions.sum
    mean = reductions.mean
    var = reductions.var
    std = reductions.std
    norm = reductions.norm
    logsumexp = reductions.logsumexp
    max = reductions.max
    min = reductions.min
    argmax = reductions.argmax
    argmin = reductions.argmin
    any = reductions.any
    all = reductions.all
    prod = running.prod
    cumsum = running.cumsum

    # Order
    sort = sorting.sort
    topk = sorting.topk

    # Matrix products
    __matmul__ = products.matmul
    __rmatmul__ = products.reflected_matmul

    # Shapes
    reshape = shapes.reshape
    flatten = shapes.flatten
    squeeze = shapes.squeeze
    broadcast_to = shapes.broadcast_to
    transpose = shapes.transpose
    swapaxes = shapes.swapaxes
    split = joining.split
    T: Any = property(shapes.transpose, doc="All the axes reversed.")

    # Indexing
    __getitem__ = indexing.get_item

    def __len__(self) -> int:
        return len(self.raw)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    # Types and copies
    astype = conversion.astype
    copy = conversion.copy
    detach = conversion.detach

    # Writing in place
    data: Any = property(conversion.detach, writing.set_data)
    __setitem__ = writing.set_item
    __iadd__ = writing.in_place(elementwise.add)
    __isub__ = writing.in_place(elementwise.sub)
    __imul__ = writing.in_place(elementwise.mul)
    __itruediv__ = writing.in_place(elementwise.div)
    __ipow__ = writing.in_place(elementwise.power)

    # To Python, NumPy and pickle
    numpy = interop.numpy
    tolist = interop.tolist
    item = interop.item
    __float__ = interop.to_float
    __int__ = interop.to_int
    __index__ = interop.to_index
    __bool__ = interop.to_bool
    __format__ = interop.formatted
    __repr__ = interop.described
    __array__ = interop.to_array
    __array_ufunc__ = interop.call_ufunc
    __array_function__ = interop.call_numpy_function
    __getstate__ = interop.get_state
    __setstate__ = interop.set_state

    # How the core takes in what users give it
    _as_operand = staticmethod(conversion.as_operand)
    _as_gradient = gradients.as_gradient

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name not in spelling.METHODS]


TensorCore.Tensor = Tensor
spelling.explain_foreign_methods(Tensor)
