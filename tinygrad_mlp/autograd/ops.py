"""An operation is a forward function, and a rule for each input that says how a gradient goes back.

Throughout, `out` is an op's result. The *upstream* gradient `g` is d loss / d out, and a rule turns
it into a *contribution* to the gradient of one input.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

Function = Callable[..., Any]


@dataclass(frozen=True, slots=True)
class Local:
    """An element-wise op's local derivative, `function(out, *inputs)`: d out / d input."""

    formula: str
    function: Function


@dataclass(frozen=True, slots=True)
class Pullback:
    """Any other op's rule, `function(g, out, *inputs)`: the input's gradient, if out's is `g`."""

    formula: str
    function: Function


# The rule of a sum. The walk passes the gradient on as it is, with no product.
ONE = Local("1", lambda out, *inputs: 1.0)

Rule = Local | Pullback
# A rule for each of an op's first inputs, or None for one that gets no gradient.
Rules = Sequence[Rule | None]


@dataclass(frozen=True, slots=True, eq=False)
class Op:
    """An operation. The inputs beyond those that have rules are settings, such as an axis.

    Rules are written in ops, so they can be differentiated in turn. That is all there is to
    second and higher derivatives.
    """

    name: str
    on_arrays: Function
    rules: Rules
    # If the gradient has two routes, this picks the rules for one walk: see ../tensor/logits.py.
    choose_rules: Callable[..., Rules] | None = None

    def __call__(self, *inputs: Any) -> Any:
        """Apply the op. Its first input is a Tensor."""
        return inputs[0]._apply(self, *inputs)


@dataclass(frozen=True, slots=True, eq=False)
class ElementwiseOp(Op):
    """An op on single numbers. On arrays, it is applied to each element."""

    on_floats: Any = None  # only if a `Value` has the op too

    def __call__(self, *inputs: Any) -> Any:
        """Apply the op to Tensors, to Values or to plain floats."""
        for x in inputs:
            if hasattr(x, "_apply"):
                return x._apply(self, *inputs)
        return self.on_floats(*inputs)
