"""Runs a call for real, and notes all that a replay must repeat or may assume.

The door tells it of kernel calls. The engine's events tell it what is done to a Tensor's fields.
The purity check sees to the rest of Python.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from ..kernels import door
from ..kernels.storage import Array, owner
from ..tensor import Listener, Tensor, Walk, current_generator, listener, setting
from .fallback import Refusal
from .ir.capture import Capture
from .purity import Found, PurityCheck, Variable

_NEVER_RAISE = {"constant", "elementwise", "matmul", "reduce", "softmax", "uniform"}


class Tape(Capture, Listener):
    def __init__(self) -> None:
        super().__init__()
        self.passed: set[int] = set()  # the ids of the arguments, and of what is in a batch
        self.check = PurityCheck(self.passed)
        self.finished: set[int] = (
            set()
        )  # the serials of the results that a backward pass is through with
        self.before: dict[
            tuple[Found, str], Any
        ] = {}  # each field that it set on an outside Tensor
        self.depends_on_strides = False  # those of the array arguments
        self._generator: Any = current_generator()
        self._asked: set[tuple[Found, str]] = set()
        self._storages: set[int] = set()  # of the Tensors that the check has found
        self._indexed = 0  # how many of its finds those cover
        self._loose: dict[int, tuple[Array, bytes]] = {}  # other arrays that kernels have read

    def run(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        with self, setting(listener, self):
            result = self.check.run(function, args, kwargs)
        if any(array.tobytes() != contents for array, contents in self._loose.values()):
            self.refuse("it changes a NumPy array after a Tensor op has read it")
        return result

    def changed_fields(self) -> list[tuple[Found, str]]:
        """What a replay must set: each field that was written, unless it is guarded to be so."""
        return [
            (found, field)
            for (found, field), old in self.before.items()
            if old is not getattr(found.value, field)
            or (field == "raw_grad" and (found, "grad") not in self._asked)
        ]

    def field(self, found: Found, name: str) -> Variable:
        """Make the guard read a field of a Tensor."""
        return self.check.guards.field(found.variable, Tensor, name)

    # The door

    def refuse(self, reason: str) -> None:
        super().refuse(reason)
        self.check.refuse(Refusal(reason))

    def record(
        self, kernel: str, inputs: Sequence[door.Operand], output: Array | None, **options: Any
    ) -> None:
        if kernel not in _NEVER_RAISE:
            self.check.note_kernel(calls_back=kernel == "host")
        if self.check.refusal is not None:
            return super().refuse(self.check.refusal.reason)
        for x in inputs:
            if isinstance(x, np.ndarray) and id(x) not in self._loose and not self._is_known(x):
                self._loose[id(x)] = x, x.tobytes()
        if options.get("in_place") and output is not None and not self._is_known(output):
            return self.refuse("it writes to a Tensor that jit cannot reach")
        super().record(kernel, inputs, output, **options)

    def _is_known(self, array: Array) -> bool:
        """Whether only the door can write to `array`: the call made it, or it is a Tensor's."""
        if id(owner(array)) in self._storages or self.made(array) or not array.size:
            return True
        found = self.check.found.values()
        for each in islice(reversed(found), len(found) - self._indexed):
            if isinstance(each.value, Tensor):
                self._storages.add(id(owner(each.value.raw)))
        self._indexed = len(found)
        return id(owner(array)) in self._storages

    # The engine

    def on_walk(self, walk: Walk) -> None:
        self.check.attempt(self._note_walk, walk)

    def on_read(self, tensor: Any, field: str) -> None:
        self.check.attempt(self._note_read, tensor, field)

    def on_write(self, tensor: Any, field: str) -> None:
        self.check.attempt(self._note_write, tensor, field)

    def on_default_generator(self, generator: Any) -> None:
        if generator is self._generator:
            self._generator = None
            guards = self.check.guards
            state = guards.compute("attribute", guards.compute("call", current_generator), "state")
            self.check.attempt(self.check.guard, generator.state, state, "the random stream")

    def _entry_of(self, tensor: Any) -> Found | None:
        """The check's entry for a Tensor that is older than the call."""
        found = self.check.found.get(id(tensor))
        if found is None and isinstance(tensor, Tensor) and not self._is_known(tensor.raw):
            raise Refusal("it uses the gradient of a Tensor that jit cannot reach")
        return found

    def _note_walk(self, walk: Walk) -> None:
        for node in reversed(walk.nodes):
            if (found := self._entry_of(node)) is None:
                continue
            if node.op is not None:
                reason = f"its backward pass goes through {found.path}, into an earlier graph"
                raise Refusal(reason, found.path)
            self._note_read(node, "is_leaf")
            self._note_read(node, "hooks")
        skips_a_leaf = walk.targets and any(
            x.op is None and x not in walk.targets for x in walk.nodes
        )
        if not (walk.create_graph or skips_a_leaf):
            self.finished.update(node.serial for node in walk.nodes)

    def _note_read(self, tensor: Any, field: str) -> None:
        found, guards = self._entry_of(tensor), self.check.guards
        if field == "logits" and not self.made(tensor.raw):
            storage = owner(tensor.raw)
            for each in self.check.found.values():  # it may be a view of one of these
                if isinstance(each.value, Tensor) and owner(each.value.raw) is storage:
                    if each.value.remembered is not None:
                        reason = (
                            f"it needs the logits that {each.path} came from: pass those instead"
                        )
                        raise Refusal(reason, each.path)
                    guards.require(self.field(each, "remembered"), None, each.path)
        elif found is not None and (found, field) not in self._asked:
            if field == "is_leaf":
                op = self.field(found, "op")
                if tensor.op is None:
                    guards.require(op, None, found.path)
                else:
                    guards.require_that(found.path, "distinct", op, None)
            elif field in ("grad", "hooks"):
                name = "raw_grad" if field == "grad" else field
                if (found, name) in self.before:  # the call itself has set it
                    return
                self.check.guard(getattr(tensor, name), self.field(found, name), found.path)
            self._asked.add((found, field))

    def _note_write(self, tensor: Any, field: str) -> None:
        if (found := self._entry_of(tensor)) is None:
            return
        if field not in ("grad", "requires_grad"):
            raise Refusal(f"it changes {found.path}.{field}", found.path)
        if field == "requires_grad":  # only a leaf's may be cleared
            self._note_read(tensor, "is_leaf")
        name = "raw_grad" if field == "grad" else "tracked"
        self.before.setdefault((found, name), getattr(tensor, name))
