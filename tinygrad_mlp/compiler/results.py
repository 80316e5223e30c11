"""What a call leaves behind, as the outputs of a program and a recipe for rebuilding it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from ..autograd.graph import Node, Op
from ..autograd.tensor import wrap
from ..kernels.storage import Array, clock
from ..tensor import Tensor, logits_of
from .purity import known
from .purity.reach import Refusal
from .tape import Tape

# It makes a value from the list that has one item for each output.
Recipe = Callable[[Sequence[Any]], Any]


class Outputs:
    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.logits: list[tuple[int, Op, int]] = []  # output i is op(output j)

    def add(self, array: Array) -> int:
        self.arrays.append(array)
        return len(self.arrays) - 1

    def recipe(self, value: Any, on_tensor: Callable[[Tensor], int]) -> Recipe:
        """How to rebuild `value`. `on_tensor` says which output holds each Tensor in it."""
        cls = type(value)
        if isinstance(value, Tensor):
            return itemgetter(on_tensor(value))
        if known.is_value(value):
            return lambda _: value
        if cls is dict and all(map(known.is_value, value)):
            named = {key: self.recipe(item, on_tensor) for key, item in value.items()}
            return lambda made: {key: part(made) for key, part in named.items()}
        if cls in (list, tuple) or (isinstance(value, tuple) and hasattr(cls, "_make")):
            parts = [self.recipe(item, on_tensor) for item in value]
            build = getattr(cls, "_make", cls)
            return lambda made: build([part(made) for part in parts])
        raise Refusal(f"it returns a {cls.__name__}, and a replay can only make Tensors")

    def for_caller(self, result: Any, tape: Tape) -> Recipe:
        """The recipe for a result that the caller may go on computing with."""
        places: dict[int, int] = {}

        def on_tensor(tensor: Tensor) -> int:
            if id(tensor) not in places:
                if _needs_backward(tensor, tape.finished):
                    raise Refusal(
                        "its result still needs a backward pass: call backward() inside, use "
                        "tm.no_grad(), or return .detach()"
                    )
                places[id(tensor)] = self.add(tensor._array)
                self._add_logits(tensor, tape)
            return places[id(tensor)]

        return self.recipe(result, on_tensor)

    def _add_logits(self, tensor: Tensor, tape: Tape) -> None:
        if tensor._logits is None:
            return
        if not tape.made(tensor._array):
            raise Refusal("it returns probabilities that were made before the call")
        op = tensor._logits[0]
        if (logits := logits_of(tensor.detach(), op.name)) is not None:  # type: ignore[arg-type]
            self.logits.append((len(self.arrays) - 1, op, self.add(logits._array)))


def as_tensors(arrays: Sequence[Array], logits: Sequence[tuple[int, Op, int]]) -> list[Tensor]:
    made = [*map(wrap, arrays)]
    for probabilities, op, source in logits:
        made[probabilities]._logits = op, made[source], clock.now
    return made


def _needs_backward(tensor: Tensor, finished: set[int]) -> bool:
    """Whether a gradient could flow from `tensor` to a leaf, where no backward pass went."""
    pending: list[Node] = [tensor] if tensor._tracked else []
    seen = set()
    while pending:
        node = pending.pop()
        if node._op is None or node._retains_grad:
            return True
        if node._serial not in finished and node not in seen:
            seen.add(node)
            pending += [x for x in node._inputs if isinstance(x, Node) and x._tracked]
    return tensor._grad is not None
