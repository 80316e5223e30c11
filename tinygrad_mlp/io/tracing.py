"""The kernel calls of one forward pass, written down for export."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ..autograd import Tensor, indexing
from ..autograd.modes import observer, setting
from ..kernels import door
from ..kernels.storage import Array, owner


def refuse(reason: str) -> NoReturn:
    raise ValueError(f"cannot export the model to ONNX: {reason}")


@dataclass(frozen=True)
class View:
    """Part of a value that the pass computed, which is numbered `storage`. Units are elements."""

    storage: int
    dtype: np.dtype[Any]
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # 0 along an axis that is broadcast, or has size 1


Operand = View | Array | float  # an array is a constant, such as a weight


@dataclass
class Call:
    kernel: str
    operands: list[Operand]
    result: View
    options: dict[str, Any]


class Trace:
    """Runs `function` on `inputs`, and listens at the door.

    The door reports work that NumPy did as an opaque function. So a Trace also observes the ops,
    to learn which of that work was indexing.
    """

    def __init__(self, function: Callable[..., Any], inputs: Sequence[Tensor]) -> None:
        self.calls: list[Call] = []
        self._storages: dict[int, tuple[int, Array]] = {}  # it keeps them alive, so ids are unique
        self.inputs = [self._new(x._array) for x in inputs]
        listener: Any = self
        with setting(door.recorder, listener), setting(observer, listener):
            result = function(*inputs)
        results = result if isinstance(result, tuple | list) else [result]
        if not all(isinstance(x, Tensor) for x in results):
            refuse(f"it must return a Tensor or a tuple of Tensors, not {type(result).__name__}")
        self.outputs = [self._operand(x._array) for x in results]

    def record(
        self, kernel: str, inputs: Sequence[door.Operand], output: Array | None, **options: Any
    ) -> None:
        if output is None:  # a check of the data
            return
        if kernel == "uniform":
            refuse("it draws random numbers in eval mode")
        if kernel == "constant":
            kernel, inputs, options = "elementwise", [output.copy()], {"op": "copy"}
        operands = [self._operand(x) for x in inputs]
        if options.get("in_place"):
            result = self._operand(output)
            if not isinstance(result, View):
                refuse("it changes its own state in eval mode")
        elif kernel == "host" and not any(isinstance(x, View) for x in operands):
            return  # made from constants alone, so a constant too
        else:
            result = self._new(output)
        if door.is_cast(options.get("function")):
            kernel, options = "elementwise", {"op": "copy"}  # a cast of integers
        self.calls.append(Call(kernel, operands, result, options))

    refuse = staticmethod(refuse)

    def forward(self, out: Tensor, op: Any, inputs: Sequence[Any]) -> None:
        call = self.calls[-1] if self.calls else None
        if call is None or call.kernel != "host" or call.result != self._find(out._array):
            return
        call.options.setdefault("name", op.name)
        if op is indexing.index:
            key = ["array" if isinstance(part, Tensor) else part for part in inputs[1:]]
            if [part for part in key if part not in (slice(None), ...)] == ["array"]:
                axis = key.index("array")
                call.kernel = "gather"
                call.options = {"axis": axis - len(key) if ... in key[:axis] else axis}

    def backward(self, step: Any) -> None:
        """A forward pass may hold a derivative. Its kernel calls are recorded like any others."""

    def _new(self, array: Array) -> View:
        self._storages[id(owner(array))] = len(self._storages), array
        view = self._find(array)
        assert view is not None and array.flags.c_contiguous
        return view

    def _find(self, array: Array) -> View | None:
        if id(owner(array)) not in self._storages:
            return None
        number, whole = self._storages[id(owner(array))]
        offset = (array.ctypes.data - whole.ctypes.data) // array.itemsize
        sizes = zip(array.shape, array.strides, strict=True)
        strides = tuple(0 if size == 1 else stride // array.itemsize for size, stride in sizes)
        return View(number, array.dtype, offset, array.shape, strides)

    def _operand(self, x: door.Operand) -> Operand:
        return (self._find(x) or x) if isinstance(x, np.ndarray) else x
