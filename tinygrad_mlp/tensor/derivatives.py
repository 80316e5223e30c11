"""Derivatives as results: gradients of any order, Jacobians, Hessians and Jacobian products."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..autograd.core import unshared
from ..autograd.modes import enable_grad, is_recording, setting
from ..autograd.walk import ancestry
from ..autograd.watching import walk
from ..kernels.storage import owner
from .conversion import as_float, as_tensor
from .custom import CustomOp
from .functions import leaf, zeros, zeros_like
from .joining import stack
from .modes import differentiating
from .tensor import Tensor

Function = Callable[[Tensor], Tensor]


def _is_nested() -> bool:
    """Whether an outer `jacobian` or the like will differentiate what is computed here."""
    return differentiating.get() and bool(is_recording())


def grad(
    output: Tensor,
    inputs: Iterable[Tensor] | Tensor,
    create_graph: bool = False,
    *,
    gradient: Any = None,
) -> list[Tensor]:
    """d output / d input for each input, or zeros if it had no effect. No `.grad` changes.

    With `create_graph`, the results can be differentiated in turn. An output of more than one
    element needs a starting `gradient`, as in `backward`.
    """
    inputs = [inputs] if isinstance(inputs, Tensor) else list(inputs)
    if not isinstance(create_graph, (bool, int, np.bool_)):  # PyTorch has grad_outputs there
        raise TypeError("create_graph must be True or False. Pass a starting gradient as gradient=")
    for x in (output, *inputs):
        if not isinstance(x, Tensor):
            raise TypeError(f"grad() takes Tensors, not {type(x).__name__}")
    for place, x in enumerate(inputs):
        x._require_tracked("grad")
        if 0 < output.serial < getattr(x, "_tracked_since", 0):
            raise RuntimeError(
                f"input {place} was given requires_grad=True after the output was computed, so "
                "its uses were not recorded. Set it first."
            )
    create_graph = create_graph or _is_nested()
    found = walk(output, gradient, set(inputs), create_graph) if inputs else {}
    for place, x in enumerate(inputs):
        if x not in found and x.op is not None and _was_bypassed(x, output):
            raise RuntimeError(
                f"the output was not computed from input {place}, which is the result of "
                f"'{x.op.name}'. Differentiate by the tensor that was used, and then take the part "
                "that you want: tm.grad(u, [x])[0][:, :1], not tm.grad(u, [x[:, :1]])."
            )
    taken: set[int] = set()
    with enable_grad():
        results = [unshared(found[x], taken) if x in found else zeros_like(x) for x in inputs]
    if create_graph:  # a constant gradient has a derivative too, which is 0
        return [g if g.tracked else leaf(g.raw, True) for g in results]
    return results


def _was_bypassed(x: Tensor, output: Tensor) -> bool:
    """Whether `x` came too late for `output`, or is a view of elements that it read another way."""
    if 0 < output.serial < x.serial:
        return True
    storage, nodes = owner(x.raw), ancestry(output)
    readers = [node for node in nodes if owner(node.raw) is not storage]  # the rest are views
    read = [used for node in readers for used in node.inputs if isinstance(used, Tensor)]
    return x not in set(nodes) and any(
        used.tracked and np.shares_memory(used.raw, x.raw) for used in read
    )


def _run(f: Function, data: Any, create_graph: bool) -> tuple[Tensor, Tensor]:
    """A new variable x that holds `data`, and f(x) with its graph."""
    x = as_float(data)
    x = x.copy() if create_graph and x.tracked else leaf(x.raw, True)
    x.retains_grad = True
    with setting(differentiating, True):
        y = f(x)
    x.retains_grad = False
    if x.raw_grad is not None:
        raise RuntimeError(
            "the function calls backward(), and a .grad cannot be differentiated: use tm.grad"
        )
    if not isinstance(y, Tensor):
        raise TypeError(f"the function must return one Tensor, not a {type(y).__name__}")
    return x, y


def _pullback(y: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """A variable u, and u @ J. That is linear in u, so a walk back through it multiplies by J."""
    u = zeros_like(y, requires_grad=True)
    return u, grad(y, [x], create_graph=True, gradient=u)[0]


def _rows(y: Tensor, x: Tensor, create_graph: bool) -> Tensor:
    """The Jacobian as a matrix, by one walk for each element of `y`."""
    rows = [grad(element, [x], create_graph)[0] for element in y.flatten()]
    return stack(rows).reshape(y.size, x.size)


def jacobian(f: Function, x: Any, create_graph: bool = False) -> Tensor:
    """Every d f(x)[i] / d x[j], in the shape `f(x).shape + x.shape`.

    It takes one walk for each i or for each j, whichever are fewer.
    """
    create_graph = create_graph or _is_nested()
    with enable_grad():
        x, y = _run(f, x, create_graph)
        if not y.tracked or 0 in (x.size, y.size):
            return zeros(y.shape + x.shape, dtype=x.dtype, requires_grad=create_graph)
        if x.size + 1 < y.size and _has_only_built_in_rules(y):
            u, product = _pullback(y, x)
            matrix = _rows(product, u, create_graph).T.astype(x.dtype)
        else:
            matrix = _rows(y, x, create_graph)
        return matrix.reshape(y.shape + x.shape)


def _has_only_built_in_rules(y: Tensor) -> bool:
    """A user's rule or hook may work for first derivatives only."""
    return not any(node.hooks or isinstance(node.op, CustomOp) for node in ancestry(y))


def hessian(f: Function, x: Any, create_graph: bool = False) -> Tensor:
    """The second derivatives of a function that returns one number: its gradient's Jacobian."""

    def slope(x: Tensor) -> Tensor:
        x, y = _run(f, x, True)
        return grad(y, [x], create_graph=True)[0] if y.tracked else zeros_like(x)

    return jacobian(slope, x, create_graph)


def jvp(f: Function, x: Any, tangent: Any) -> tuple[Tensor, Tensor]:
    """`(f(x), J @ tangent)`: the value, and how fast it changes as `x` moves along `tangent`.

    As with any op, the results can be differentiated by whatever requires gradients.
    """
    x, recording = as_float(x), bool(is_recording())
    tangent = as_tensor(tangent, [x])
    if tangent.shape != x.shape:
        raise ValueError(f"the tangent has shape {tangent.shape}, but x has shape {x.shape}")
    with enable_grad():
        x, y = _run(f, x, recording)
        if not y.tracked:
            return y, zeros_like(y)
        has_leaves = any(node.op is None and node is not x for node in ancestry(y))
        keeps_graph = recording and (has_leaves or tangent.tracked)
        u, product = _pullback(y, x)
    (change,) = grad(product, [u], keeps_graph, gradient=tangent)
    return y if recording and has_leaves else y.detach(), change
