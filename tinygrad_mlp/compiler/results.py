"""What a call leaves behind, as the outputs of a program and a builder for rebuilding it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from ..kernels.storage import Array
from ..tensor import Node, Tensor, remember_logits, remembered_logits, wrap
from .arrays import is_record
from .fallback import Refusal
from .purity import is_value
from .tape import Tape

# It makes a value from the list that has one item for each output.
Builder = Callable[[Sequence[Any]], Any]


class Outputs:
    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.logits: list[tuple[int, Any, int]] = []  # output i is a function of output j

    def add(self, array: Array) -> int:
        self.arrays.append(array)
        return len(self.arrays) - 1

    def builder(self, value: Any, on_tensor: Callable[[Tensor], int]) -> Builder:
        """How to rebuild `value`. `on_tensor` says which output holds each Tensor in it."""
        cls = type(value)
        if isinstance(value, Tensor):
            return itemgetter(on_tensor(value))
        if is_value(value):
            return lambda _: value
        if cls is dict and all(map(is_value, value)):
            named = {key: self.builder(item, on_tensor) for key, item in value.items()}
            return lambda made: {key: part(made) for key, part in named.items()}
        if cls in (list, tuple) or (isinstance(value, tuple) and hasattr(cls, "_make")):
            parts = [self.builder(item, on_tensor) for item in value]
            build = getattr(cls, "_make", cls)
            return lambda made: build([part(made) for part in parts])
        if is_record(value) and hasattr(value, "__dict__"):
            return partial(_record_from, cls, self.builder(vars(value), on_tensor))
        raise Refusal(
            f"it returns a {value.__class__.__name__}, and a replay can only make Tensors"
        )

    def for_caller(self, result: Any, tape: Tape) -> Builder:
        """The builder for a result that the caller may go on computing with."""
        places: dict[int, int] = {}

        def on_tensor(tensor: Tensor) -> int:
            if id(tensor) not in places:
                if _needs_backward(tensor, tape.finished):
                    raise Refusal(
                        "its result still needs a backward pass: call backward() inside, use "
                        "tm.no_grad(), or return .detach()"
                    )
                places[id(tensor)] = self.add(tensor.raw)
                self._add_logits(tensor, tape)
            return places[id(tensor)]

        return self.builder(result, on_tensor)

    def _add_logits(self, tensor: Tensor, tape: Tape) -> None:
        tape.on_read(tensor, "logits")
        if (remembered := remembered_logits(tensor)) is None:
            return
        kind, logits = remembered
        self.logits.append((len(self.arrays) - 1, kind, self.add(logits.raw)))


def _record_from(cls: Any, attributes: Builder, made: Sequence[Any]) -> Any:
    record = cls.__new__(cls)
    vars(record).update(attributes(made))
    return record


def as_tensors(arrays: Sequence[Array], logits: Sequence[tuple[int, Any, int]]) -> list[Tensor]:
    made = [*map(wrap, arrays)]
    for probabilities, kind, source in logits:
        remember_logits(made[probabilities], kind, made[source])
    return made


def _needs_backward(tensor: Tensor, finished: set[int]) -> bool:
    """Whether a gradient could flow from `tensor` to a leaf, where no backward pass went."""
    pending: list[Node] = [tensor] if tensor.tracked else []
    seen = set()
    while pending:
        node = pending.pop()
        if node.op is None or node.retains_grad:
            return True
        if node.serial not in finished and node not in seen:
            seen.add(node)
            pending += [x for x in node.inputs if isinstance(x, Node) and x.tracked]
    return tensor.raw_grad is not None
