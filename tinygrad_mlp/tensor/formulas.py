"""Lets an op's forward function be written in other ops, at the speed of bare kernel calls.

A forward function is given arrays, whose own operators are NumPy's and not our kernels. To wrap
each array in a Tensor and unwrap it again would double the time of a small op. So the formula is
run once, on placeholders that note each op, and those calls are written out as a function.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..autograd.core import TensorCore
from ..autograd.ops import Op
from ..kernels.storage import Array


def on_arrays(formula: Callable[..., Any]) -> Callable[..., Array]:
    """`formula`, which must not branch, as a function of arrays.

    For `lambda x: x.exp() + 1`, the body is `v0 = k0(x); v1 = k1(v0, k2); del v0; return v1`.
    """
    known: dict[str, Any] = {"__name__": __name__}  # the kernels and the constants
    calls: list[tuple[str, list[str]]] = []

    def name_of(value: Any) -> str:
        if isinstance(value, Placeholder):
            return value.name
        known[name := f"k{len(known) - 1}"] = value
        return name

    class Placeholder(TensorCore):
        def __init__(self, name: str) -> None:
            self.name = name

        def _apply(self, op: Op, *inputs: Any) -> Placeholder:
            calls.append((name_of(op.on_arrays), [*map(name_of, inputs)]))
            return Placeholder(f"v{len(calls) - 1}")

    parameters = formula.__code__.co_varnames[: formula.__code__.co_argcount]
    result = formula(*map(Placeholder, parameters))
    last_use = {name: i for i, (_, operands) in enumerate(calls) for name in operands}
    lines = []
    for i, (kernel, operands) in enumerate(calls):
        lines.append(f"v{i} = {kernel}({', '.join(operands)})")
        lines += [f"del v{j}" for j in range(i) if last_use[f"v{j}"] == i]  # frees a large array
    exec(f"def forward({', '.join(parameters)}): {'; '.join(lines)}; return {result.name}", known)
    return known["forward"]
