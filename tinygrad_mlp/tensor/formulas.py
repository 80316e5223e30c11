"""Lets an op's forward function be written in other ops, at the speed of bare kernel calls."""

from __future__ import annotations

from collections.abc import Callable
from operator import itemgetter
from typing import Any

from ..autograd.core import TensorCore
from ..autograd.ops import Op
from ..kernels.storage import Array


class _Placeholder(TensorCore):
    """Stands for a value in a formula. An op on it is written down, and not run."""

    def __init__(self, values: list[Any], op: Op | None = None, *inputs: Any) -> None:
        self.values, self.op, self.inputs = values, op, inputs
        self.serial = len(values)  # its place among them
        values.append(self)

    def _apply(self, op: Op, *inputs: Any) -> _Placeholder:
        places = [x.serial if isinstance(x, _Placeholder) else self._constant(x) for x in inputs]
        return _Placeholder(self.values, op, *places)

    def _constant(self, value: Any) -> int:
        self.values.append(value)
        return len(self.values) - 1


def _picker(places: tuple[int, ...]) -> Callable[[list[Any]], Any]:
    """`itemgetter`, but it gives a sequence even for one place."""
    return itemgetter(*places) if len(places) > 1 else itemgetter(slice(places[0], places[0] + 1))


def on_arrays(formula: Callable[..., Any]) -> Callable[..., Array]:
    """`formula` as a function of arrays. It is read once, here, so it must not branch."""
    values: list[Any] = []
    count = formula.__code__.co_argcount
    formula(*[_Placeholder(values) for _ in range(count)])
    results = [x for x in values[count:] if isinstance(x, _Placeholder)]
    last_use = {place: x for x in results for place in x.inputs}
    steps = [
        (x.serial, x.op.on_arrays, _picker(x.inputs), [i for i in x.inputs if last_use[i] is x])
        for x in results
    ]
    rest = values[count:]

    def run(*inputs: Any) -> Array:
        known = [*inputs, *rest]
        for place, function, operands, finished in steps:
            known[place] = function(*operands(known))
            for done in finished:  # so that a large array is freed as early as it can be
                known[done] = None
        return known[-1]

    return run
