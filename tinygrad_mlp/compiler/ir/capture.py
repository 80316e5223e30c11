"""Listens at the door to the kernels while code runs for real, and writes down what it hears."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from functools import partial
from types import TracebackType
from typing import Any, Literal

import numpy as np

from ...kernels import door
from ...kernels.storage import Array, address, owner
from .graph import Buffer, Graph, Instruction, Operand, Step, View

# A training step makes a few hundred. Past this, compiling takes longer than replay could save.
MAX_CALLS = 20_000


class Capture:
    """Records the kernel calls of a `with` block.

    It holds temporaries weakly, so a captured step needs no more memory than an eager one.
    """

    def __init__(self) -> None:
        self.obstacle: str | None = None  # why the recording cannot be replayed
        self._code: list[Instruction] = []
        self._buffers: dict[int, Buffer] = {}  # by the id of the storage's owner
        self._watches: list[weakref.ref[Array]] = []
        self._ones: dict[np.dtype[Any], Buffer] = {}  # shared, so that equal sums look equal
        self._touched: set[Buffer] = set()
        self._written: set[Buffer] = set()

    def __enter__(self) -> Capture:
        self._token = door.recorder.set(self)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        door.recorder.reset(self._token)

    def made(self, array: Array) -> bool:
        """Whether a recorded call created the storage of `array`."""
        buffer = self._buffers.get(id(owner(array)))
        return buffer is not None and buffer.role == "temporary"

    def touched(self, array: Array) -> bool:
        """Whether a recorded call used the storage of `array`."""
        return self._buffers.get(id(owner(array))) in self._touched

    def wrote(self, array: Array) -> bool:
        """Whether a recorded call changed the storage of `array` in place."""
        return self._buffers.get(id(owner(array))) in self._written

    def refuse(self, reason: str) -> None:
        self.obstacle = self.obstacle or reason

    def record(
        self, kernel: str, inputs: Sequence[door.Operand], output: Array | None, **options: Any
    ) -> None:
        if len(self._code) >= MAX_CALLS:
            return self.refuse(f"it makes more than {MAX_CALLS:,} kernel calls")
        operands = tuple([self._view(x) if isinstance(x, np.ndarray) else x for x in inputs])
        if output is not None and not options.get("in_place"):
            self._declare("temporary", output)
        outputs: tuple[View, ...] = () if output is None else (self._view(output),)
        if options.get("in_place"):
            self._written.add(outputs[0].buffer)

        if kernel == "elementwise":
            instruction = _chain(options["op"], outputs[0], operands)
        elif kernel == "constant":
            frozen = Buffer.constant(np.array(output, order="C"))
            instruction = _copy(View.whole(frozen), outputs[0])
        elif (
            kernel == "reduce" and (ones := door.ones_for_sum(options["op"], inputs[0])) is not None
        ):
            left = View(
                self._ones.setdefault(ones.dtype, Buffer.constant(owner(ones))),
                0,
                ones.shape,
                ones.strides,
                ones.dtype,
            )
            right, product = self._view(np.transpose(inputs[0])), outputs[0]
            product = product._replace(shape=(1, *product.shape), strides=(0, *product.strides))
            instruction = Instruction("matmul", (left, right), (product,))
        else:
            instruction = Instruction(kernel, operands, outputs, options)
        self._code.append(instruction)

    def _graph(self, inputs: tuple[Buffer, ...], outputs: Sequence[Array]) -> Graph:
        """What was recorded, with `outputs` as its results."""
        code, results = list(self._code), list[View]()
        for view in map(self._view, outputs):
            taken = any(view.buffer is result.buffer for result in results)
            if taken or view.buffer.role == "state" or not view.is_whole():
                own = View.whole(Buffer("temporary", view.shape, view.dtype, 0))
                code.append(_copy(view, own))
                view = own
            results.append(view)
        return Graph(inputs, tuple(code), tuple(results))

    def _declare(self, role: Literal["state", "temporary"], array: Array) -> Buffer:
        storage = owner(array)
        key = id(storage)
        if role != "state" and not array.flags.c_contiguous:
            self.refuse("it makes an array that is not in C order")
        buffer = self._buffers[key] = Buffer(role, array.shape, array.dtype, address(array))
        if role == "state":
            buffer.array = storage
        else:  # once the storage is freed, another may get its id
            self._watches.append(weakref.ref(storage, partial(self._buffers.pop, key)))
        return buffer

    def _view(self, array: Array) -> View:
        buffer = self._buffers.get(id(owner(array))) or self._declare("state", array)
        self._touched.add(buffer)
        shape, strides = array.shape, array.strides
        if 1 in shape or 0 in shape:
            strides = tuple([s * (size > 1) for s, size in zip(strides, shape, strict=True)])
        offset = address(array) - buffer.address if array.size else 0
        return View(buffer, offset, shape, strides, array.dtype)


def _chain(op: str, out: View, operands: Sequence[Operand]) -> Instruction:
    dtype = out.dtype
    if dtype.kind == "b":  # a test computes in the widest float that it is given, else in float64
        floats = [x.dtype.itemsize for x in operands if isinstance(x, View) and x.dtype.kind == "f"]
        dtype = np.dtype(np.float32 if floats and max(floats) < 8 else np.float64)
    spread = tuple([x.spread(out.shape) if isinstance(x, View) else float(x) for x in operands])
    return Instruction("chain", steps=(Step(op, out.spread(out.shape), spread),), dtype=dtype)


def _copy(source: View, out: View) -> Instruction:
    if out.dtype in (np.float32, np.float64):
        return _chain("copy", out, [source])
    if out.dtype.kind == "b":
        return _chain("ne", out, [source, 0.0])
    return Instruction("host", (source,), (out,), {"function": np.asarray})
