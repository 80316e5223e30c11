"""Ops that users define: a NumPy function, and rules like those of the built-in ops."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from ..autograd.core import apply
from ..autograd.modes import is_recording
from ..autograd.ops import ElementwiseOp, Local, Op, Pullback, Rule
from ..autograd.value import Value
from ..kernels import door
from ..kernels.storage import Array
from .conversion import FLOAT64, as_tensor, float_dtype
from .modes import as_users_code
from .tensor import Tensor


class CustomOp(Op):
    """An op on Tensors whose rules a user wrote."""


def custom_op(name: str, forward: Callable[..., Any], *rules: Rule) -> Callable[..., Any]:
    """A differentiable function of tensors, from a pure function of arrays and a rule per input.

        cube = custom_op("cube", lambda x: x**3, Local("3 x^2", lambda out, x: 3 * x * x))

    Rules are given tensors. An op with one or two `Local` rules takes Values too, as floats.
    """
    if not rules or not all(isinstance(rule, Rule) for rule in rules):
        raise TypeError("give one tm.Local(formula, f) or tm.Pullback(formula, f) for each input")
    is_local = all(isinstance(rule, Local) for rule in rules)

    def on_arrays(dtype: np.dtype[Any], *arrays: Array) -> Array:
        read_only = [np.broadcast_to(x, x.shape) for x in arrays]
        return np.asarray(forward(*read_only), dtype)

    def on_floats(*numbers: float) -> float:
        return float(on_arrays(FLOAT64, *map(np.array, numbers)))

    def run(*inputs: Any) -> Any:
        if len(inputs) != len(rules):
            raise TypeError(f"'{name}' has rules for {len(rules)} inputs, but got {len(inputs)}")
        if is_local and len(inputs) <= 2 and any(isinstance(x, Value) for x in inputs):
            return ElementwiseOp(name, forward, rules, on_floats=on_floats)(*inputs)
        tensors = [as_tensor(x, inputs) for x in inputs]
        on_host = partial(door.host, partial(on_arrays, float_dtype(*tensors)))
        checked = [_checked(name, rule, x) for rule, x in zip(rules, tensors, strict=True)]
        out = apply(CustomOp(name, on_host, checked), *tensors)
        if is_local and out.shape != np.broadcast_shapes(*[x.shape for x in tensors]):
            raise ValueError(f"'{name}' is not element-wise, so its rules must be Pullbacks")
        return out

    return run


def _checked(name: str, rule: Rule, x: Tensor) -> Rule:
    """`rule`, with its result checked, and copied so that no `.grad` shares the user's tensor."""
    first_order_only = (
        f"the rule of '{name}' computes in NumPy or outside the graph, so it cannot be "
        "differentiated again. Write it in Tensor ops."
    )

    @wraps(rule.function)
    def function(*operands: Any) -> Any:
        with as_users_code():
            result = rule.function(*operands)
        if isinstance(result, (np.ndarray, np.generic)) and is_recording():
            raise RuntimeError(first_order_only)
        result = as_tensor(result, [x])
        if isinstance(rule, Local):
            return result.broadcast_to(operands[0].shape)
        if result.shape != x.shape:
            raise ValueError(
                f"the rule of '{name}' gave shape {result.shape} for an input of shape {x.shape}"
            )
        if is_recording() and operands[0].tracked and not result.tracked:
            # A pullback is linear in g. One that has lost the graph of g is right only if it is 0.
            door.check(result.raw, 0, 0, first_order_only, RuntimeError)
        return result.copy()

    return (Local if isinstance(rule, Local) else Pullback)(rule.formula, function)
