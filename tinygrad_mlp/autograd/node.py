"""The graph. Each result is a node that remembers the op and the inputs that made it."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from ..pickling import Picklable
from . import elementwise

N = TypeVar("N", bound="Node")

# Results are numbered as they are made, so each comes after its inputs. Leaves are number 0.
serials = itertools.count(1)


class Node(Picklable):
    """What `Value` and `Tensor` share. A leaf is a node that no op made."""

    __slots__ = ("__weakref__", "inputs", "label", "op", "origin", "raw", "serial", "tracked")

    raw: Any  # its float, or its NumPy array
    op: Any  # the Op that made it, or None
    inputs: tuple[Any, ...]  # that op's inputs: nodes, numbers and settings
    serial: int
    tracked: bool  # whether a gradient flows into it
    label: str | None
    origin: str  # the user's line that made it, under `detect_anomaly`
    hooks: list[Callable[[Any], Any]] | None  # functions that see its gradient, and may replace it
    retains_grad: bool  # whether it keeps a `.grad` although it is no leaf

    # Each kind of node supplies these five.

    _apply: ClassVar[Any]  # (op, *inputs): run an op, and return its result as a node
    _seed: ClassVar[Any]  # (gradient): what a walk from this node starts with. None stands for 1.
    _operands: ClassVar[Any]  # (): `(out, *inputs)` for the rules, if none of them has changed
    _multiply: ClassVar[Any]  # (upstream, local): the product of the chain rule
    _unbroadcast: ClassVar[Any]  # (contribution, node): the contribution in the node's shape

    def _changed(self, what: str) -> RuntimeError:
        return RuntimeError(
            f"{what}, which the derivative of '{self.op.name}' depends on, was changed in place "
            "between the forward and the backward pass. Call backward() before the update, or "
            "run the forward pass again."
        )

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.op is not None:
            raise TypeError(
                f"the result of '{self.op.name}' is part of a graph, which cannot be pickled or "
                "copied. Keep its .data instead."
            )
        return super().__reduce_ex__(protocol)

    # Each operator and method applies one op.

    def __add__(self: N, other: Any) -> N:
        return self._apply(elementwise.add, self, other)

    def __radd__(self: N, other: Any) -> N:
        return self._apply(elementwise.add, other, self)

    def __sub__(self: N, other: Any) -> N:
        return self._apply(elementwise.sub, self, other)

    def __rsub__(self: N, other: Any) -> N:
        return self._apply(elementwise.sub, other, self)

    def __mul__(self: N, other: Any) -> N:
        return self._apply(elementwise.mul, self, other)

    def __rmul__(self: N, other: Any) -> N:
        return self._apply(elementwise.mul, other, self)

    def __truediv__(self: N, other: Any) -> N:
        return self._apply(elementwise.div, self, other)

    def __rtruediv__(self: N, other: Any) -> N:
        return self._apply(elementwise.div, other, self)

    def __pow__(self: N, other: Any) -> N:
        return elementwise.raise_to(self, other)

    def __rpow__(self: N, other: Any) -> N:
        return self._apply(elementwise.power, other, self)

    def __neg__(self: N) -> N:
        return self._apply(elementwise.neg, self)

    def abs(self: N) -> N:
        return self._apply(elementwise.absolute, self)

    def exp(self: N) -> N:
        return self._apply(elementwise.exp, self)

    def log(self: N) -> N:
        return self._apply(elementwise.log, self)

    def log1p(self: N) -> N:
        return self._apply(elementwise.log1p, self)

    def sqrt(self: N) -> N:
        return self._apply(elementwise.sqrt, self)

    def sin(self: N) -> N:
        return self._apply(elementwise.sin, self)

    def cos(self: N) -> N:
        return self._apply(elementwise.cos, self)

    def relu(self: N) -> N:
        return self._apply(elementwise.relu, self)

    def tanh(self: N) -> N:
        return self._apply(elementwise.tanh, self)

    def sigmoid(self: N) -> N:
        return self._apply(elementwise.sigmoid, self)

    __abs__ = abs
