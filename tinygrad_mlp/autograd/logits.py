"""Cross-entropies, and the shortcut that they take past a sigmoid or a softmax.

In floats, p = sigmoid(40) is exactly 1, so log(1 - p) is lost. Probabilities therefore remember
their logits z, and a loss of p is computed from z. Its node has both p and z as inputs, and each
backward walk uses one of them. It goes straight to z, which is fast and exact, unless somebody
wants the gradient of p. Then it takes the long way, by rules that stay exact where p saturates.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from ..kernels import door
from ..kernels.storage import clock, written_since
from . import array_ops, elementwise
from .elementwise import chain
from .graph import ONE, Local, Op, Pullback, is_watched
from .modes import current_listener
from .tensor import Tensor, apply, as_float, as_tensor

Kind = Literal["softmax", "sigmoid"]


def remembered_logits(probabilities: Tensor) -> tuple[Kind, Tensor] | None:
    """The kind of op that gave these probabilities, and its input outside the graph."""
    if probabilities.remembered is None:
        return None
    op, logits, time = probabilities.remembered
    if (
        (op.name == "softmax" and logits.shape[-1:] != probabilities.shape[-1:])
        or written_since(probabilities.raw, time)
        or written_since(logits.raw, time)
    ):
        return None
    return op.name, logits


def remember_logits(probabilities: Tensor, kind: Kind, logits: Tensor) -> None:
    """Let a copy of some probabilities know its logits, as the original did."""
    probabilities.remembered = _EXACT[kind], logits, clock.now


def logits_of(probabilities: Tensor, kind: Kind) -> Tensor | None:
    """The input of the softmax over the last axis, or sigmoid, that gave this tensor, or None."""
    if (listener := current_listener()) is not None:
        listener.on_read(probabilities, "logits")
    found = remembered_logits(probabilities)
    if found is None or found[0] != kind:
        return None
    logits = found[1]
    if probabilities.tracked:
        source = _reshapes(probabilities)[-1]
        if source.op is None:  # the graph was cut, and begun again at a new leaf
            return None
        logits = source.inputs[0]
    return logits if logits.shape == probabilities.shape else logits.reshape(probabilities.shape)


def _reshapes(probabilities: Tensor) -> list[Tensor]:
    """These probabilities and each earlier shape of them, back to the sigmoid or softmax."""
    path = [probabilities]
    while path[-1].op is array_ops.reshape:
        path.append(path[-1].inputs[0])
    return path


# The long way divides by p or 1 - p, and then multiplies by it again. Both steps take it from the
# two ops below, which never give 0, so the product is right however large the logits are.


def _above_zero(p: Any) -> Any:
    room = 2.0**20  # for the upstream gradient, so that g / p does not overflow
    return door.elementwise("maximum", p, float(np.finfo(p.dtype).tiny) * room)


_p = Op("probability", _above_zero, [ONE])
_one_minus_p = Op(
    "complement",
    lambda p, z: _above_zero(door.elementwise("sigmoid", door.elementwise("neg", z))),
    [Local("-1", lambda out, p, z: -1.0)],
)


def _sigmoid_slope(out: Tensor, x: Tensor) -> Tensor:
    return _p(out) * _one_minus_p(out, x)


def _softmax_back(g: Tensor, out: Tensor, x: Tensor) -> Tensor:
    weighted = chain(g, _p(out))
    return weighted - out * weighted.sum(-1, keepdims=True)


_EXACT = {
    "sigmoid": replace(elementwise.sigmoid, rules=[Local("out * (1 - out)", _sigmoid_slope)]),
    "softmax": replace(
        array_ops.softmax, rules=[Pullback("out * (g - sum(g * out))", _softmax_back)]
    ),
}


def _with_two_ways(op: Op, formula: str, to_p: Callable[..., Tensor]) -> Op:
    """From `op(z, *rest)`, the same op as `op(p, *rest, z)`. `to_p` is the long way's rule."""

    def long_way(g: Tensor, out: Tensor, p: Tensor, *rest: Tensor) -> Tensor | None:
        return to_p(g, p, *rest) if any(map(is_watched, _reshapes(p))) else None

    def by_rule(place: int, g: Tensor, out: Tensor, p: Tensor, *rest: Tensor) -> Tensor | None:
        if place == 0 and any(map(is_watched, _reshapes(p))):
            return None
        rule, operands = op.rules[place], (out, rest[-1], *rest[:-1])
        if isinstance(rule, Local):
            return chain(g, rule.function(*operands))
        return rule.function(g, *operands)

    to_z, *others = [Pullback(rule.formula, partial(by_rule, i)) for i, rule in enumerate(op.rules)]
    if op is array_ops.cross_entropy:
        others = [Pullback("0", lambda *operands: None)]  # labels are integers
    rules = [Pullback(formula, long_way), *others, to_z]
    return Op(op.name, lambda p, *rest: op.on_arrays(rest[-1], *rest[:-1]), rules)


_TWO_WAYS = {
    op: _with_two_ways(op, formula, to_p)
    for op, formula, to_p in [
        (
            elementwise.binary_cross_entropy,
            "g * ((1 - target) / (1 - p) - target / p)",
            lambda g, p, t, z: chain(g, (1.0 - t) / _one_minus_p(p, z) - t / _p(p)),
        ),
        (
            array_ops.cross_entropy,
            "-g * one_hot(labels) / p",
            lambda g, p, y, z: (
                chain(array_ops.one_hot(y, p.shape[-1], p.dtype).astype(p.dtype), -g[..., None])
                / _p(p)
            ),
        ),
        (array_ops.log_softmax, "g / p", lambda g, p, z: g / _p(p)),
    ]
}


def _apply_to_logits(op: Op, logits: Tensor, via: Tensor | None, *rest: Any) -> Tensor:
    if via is None or via.op is None:
        return apply(op, as_float(logits), *rest)
    source = _reshapes(via)[-1]
    source.op = _EXACT[source.op.name]
    return apply(_TWO_WAYS[op], via, *rest, logits)


# In each of these, `via` is the probabilities that `logits_of` took the logits from, if it did.


def cross_entropy_rows(logits: Tensor, labels: Any, via: Tensor | None = None) -> Tensor:
    """-log(softmax(logits))[label] for each row: (..., classes) and integer (...) give (...)."""
    return _apply_to_logits(array_ops.cross_entropy, logits, via, as_tensor(labels))


def binary_cross_entropy_rows(logits: Tensor, targets: Any, via: Tensor | None = None) -> Tensor:
    """-t log(p) - (1 - t) log(1 - p) for each element, where p = sigmoid(logits)."""
    targets = as_tensor(targets, [logits])
    return _apply_to_logits(elementwise.binary_cross_entropy, logits, via, targets)


def log_softmax_rows(logits: Tensor, via: Tensor | None = None) -> Tensor:
    """log(softmax(logits)) along the last axis."""
    return _apply_to_logits(array_ops.log_softmax, logits, via)
