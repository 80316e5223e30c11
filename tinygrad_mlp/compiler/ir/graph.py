"""The flat program that capture records and the passes rewrite. Nothing here is ever mutated."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

import numpy as np

from ...kernels.storage import Array, address
from ...lazy import lazy


@dataclass(eq=False)
class Buffer:
    """One storage.

    An input is filled before each step, and a temporary by the step itself; both are C-ordered.
    State, such as a weight, lives outside the program and is used where it lies. A constant is
    state that nothing can change.
    """

    role: Literal["input", "temporary", "state", "constant"]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    address: int  # of the first element seen, which the offsets of views count from
    array: Array | None = None  # state: the owner of its memory. A constant: its values

    @classmethod
    def constant(cls, values: Array) -> Buffer:
        return cls("constant", values.shape, values.dtype, address(values), values)


class View(NamedTuple):
    """Part of a buffer, in bytes. A transpose or a broadcast is nothing but strides."""

    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # 0 along an axis of size 1
    dtype: np.dtype[Any]

    @classmethod
    def whole(cls, buffer: Buffer) -> View:
        shape, item = buffer.shape, buffer.dtype.itemsize
        strides = [item * math.prod(shape[i + 1 :]) * (size > 1) for i, size in enumerate(shape)]
        return cls(buffer, 0, shape, tuple(strides), buffer.dtype)

    def spread(self, shape: tuple[int, ...]) -> View:
        """This view broadcast to `shape`, less the axes of size 1, which only hide likeness."""
        strides = (0,) * (len(shape) - len(self.shape)) + self.strides
        if 1 in shape:
            strides = tuple([s for s, size in zip(strides, shape, strict=True) if size != 1])
            shape = tuple([size for size in shape if size != 1])
        return View(self.buffer, self.offset, shape, strides, self.dtype)

    def over(self, memory: Array, start: int) -> Array:
        """This view as an array, given memory in which its buffer begins `start` bytes in."""
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        start += self.offset
        if memory.flags.forc:
            return np.ndarray(self.shape, self.dtype, memory, start, self.strides)
        # A user's array over foreign memory, such as a strided view of a file, has no plain buffer.
        interface = memory.__array_interface__
        fields: dict[str, Any] = {
            "data": (interface["data"][0] + start, True),
            "typestr": self.dtype.str,
        }
        fields |= {"shape": self.shape, "strides": self.strides, "version": 3}
        return np.asarray(SimpleNamespace(__array_interface__=fields, memory=memory))

    def outside_array(self) -> Array:
        """This view of state or of a constant, as an array."""
        memory = self.buffer.array
        assert memory is not None
        return self.over(memory, self.buffer.address - address(memory))

    def is_whole(self) -> bool:
        """Whether this is all of its buffer, in order."""
        if self.offset or math.prod(self.shape) != math.prod(self.buffer.shape):
            return False
        step = self.dtype.itemsize
        for size, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if size > 1 and stride != step:
                return False
            step *= size
        return self.dtype == self.buffer.dtype


Operand = View | float


def is_scalar(operand: Operand) -> bool:
    """Whether `operand` is one value, however far it is broadcast."""
    return not isinstance(operand, View) or not any(operand.strides)


# The one step that is not element-wise: row c of `out` is the sum of chunk c of its operand's rows.
SUM_CHUNKS = "sum_chunks"


class Step(NamedTuple):
    """`out = op(*operands)`, element by element. Its views are spread to one shape."""

    op: str
    out: View
    operands: tuple[Operand, ...]


def steps_to_add(total: View, first: Operand, *rest: Operand) -> list[Step]:
    """`total = first + ...`, from left to right, as a matmul adds up its chunks."""
    return [Step("add", total, (total if i else first, term)) for i, term in enumerate(rest)]


@dataclass(frozen=True, eq=False)
class Instruction:
    """One kernel call, and then its `steps`. The kernel "chain" is its steps alone."""

    kernel: str
    inputs: tuple[Operand, ...] = ()
    outputs: tuple[View, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    steps: tuple[Step, ...] = ()
    dtype: np.dtype[Any] | None = None  # that the steps compute in

    @lazy
    def reads(self) -> list[View]:
        operands = [*self.inputs, *[x for step in self.steps for x in step.operands]]
        return [x for x in operands if isinstance(x, View)]

    @lazy
    def writes(self) -> list[View]:
        return [*self.outputs, *[step.out for step in self.steps]]

    def with_views(self, change: Callable[[View], View]) -> Instruction:
        def changed(operands: tuple[Operand, ...]) -> tuple[Any, ...]:
            return tuple([change(x) if isinstance(x, View) else x for x in operands])

        steps = tuple([Step(s.op, change(s.out), changed(s.operands)) for s in self.steps])
        return replace(
            self, inputs=changed(self.inputs), outputs=changed(self.outputs), steps=steps
        )


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Buffer, ...]
    code: tuple[Instruction, ...]
    outputs: tuple[View, ...]  # each is the whole of a buffer of its own
    label_limits: Mapping[Buffer, int] = field(default_factory=dict)  # inputs checked on entry
    registers: frozenset[Buffer] = frozenset()  # temporaries that never reach memory

    def views(self) -> Iterator[View]:
        for instruction in self.code:
            yield from instruction.reads
            yield from instruction.writes

    def write_counts(self) -> Counter[Buffer]:
        return Counter(view.buffer for instruction in self.code for view in instruction.writes)

    def written_once(self) -> set[Buffer]:
        counts = self.write_counts().items()
        return {buffer for buffer, count in counts if count == 1 and buffer.role == "temporary"}

    def output_buffers(self) -> set[Buffer]:
        return {view.buffer for view in self.outputs}
