"""Derivatives as results: gradients of any order, Jacobians, Hessians, and a numerical check."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..kernels.storage import Array
from .coercion import FLOAT64
from .constructors import leaf, zeros, zeros_like
from .functions import stack
from .graph import walk
from .modes import enable_grad
from .tensor import Tensor, as_tensor, unshared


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
    for x in (output, *inputs):
        if not isinstance(x, Tensor):
            raise TypeError(f"grad() takes Tensors, not {type(x).__name__}")
    for x in inputs:
        x._require_tracked("grad")
    found = walk(output, gradient, set(inputs), create_graph)
    with enable_grad():
        results = unshared([found[x] if x in found else zeros_like(x) for x in inputs])
    if create_graph:  # a constant gradient has a derivative too, which is 0
        return [g if g._tracked else leaf(g._array, True) for g in results]
    return results


def jacobian(f: Callable[[Tensor], Tensor], x: Any, create_graph: bool = False) -> Tensor:
    """Every d f(x)[i] / d x[j], in the shape `f(x).shape + x.shape`: one walk for each i."""
    with enable_grad():
        x = as_tensor(x)._as_float()
        x = x.copy() if create_graph and x._tracked else leaf(x._array, True)
        y = f(x)
        if not y._tracked or y.size == 0:
            return zeros(y.shape + x.shape, dtype=x.dtype)
        rows = [grad(element, [x], create_graph)[0] for element in y.flatten()]
        return stack(rows).reshape(y.shape + x.shape)


def hessian(f: Callable[[Tensor], Tensor], x: Any, create_graph: bool = False) -> Tensor:
    """The second derivatives of a function that returns one number: its gradient's Jacobian."""
    return jacobian(lambda x: grad(f(x), [x], create_graph=True)[0], x, create_graph)


def gradcheck(
    f: Callable[..., Tensor],
    *inputs: Any,
    eps: float = 1e-6,
    rtol: float = 1e-4,
    atol: float = 1e-6,
) -> bool:
    """Compare the derivatives of `f` with central differences, in float64, for each float input.

    It returns True, or raises an AssertionError that names the first derivative that is wrong.
    """
    tensors = [x.detach() if isinstance(x, Tensor) else x for x in inputs]
    tensors = [as_tensor(x, [zeros(dtype=FLOAT64)]) for x in tensors]
    tensors = [x.astype(FLOAT64) if x.dtype.kind == "f" else x for x in tensors]
    places = [place for place, x in enumerate(tensors) if x.dtype.kind == "f"]
    if not places:
        raise ValueError("gradcheck needs at least one float input")
    for place in places:

        def vary(x: Tensor, place: int = place) -> Tensor:
            return f(*tensors[:place], x, *tensors[place + 1 :])

        by_rules = jacobian(vary, tensors[place]).numpy()
        measured = _central_differences(vary, tensors[place].numpy(), by_rules.shape, eps)
        for wrong in np.argwhere(~np.isclose(by_rules, measured, rtol, atol)).tolist():
            split = by_rules.ndim - tensors[place].ndim
            raise AssertionError(
                f"d output{wrong[:split]} / d input {place}{wrong[split:]} is "
                f"{by_rules[tuple(wrong)]:.8g} by the rules, but {measured[tuple(wrong)]:.8g} by "
                "finite differences"
            )
    return True


def _central_differences(
    f: Callable[[Tensor], Tensor], x: Array, shape: tuple[int, ...], eps: float
) -> Array:
    result = np.empty(shape)
    for element in np.ndindex(x.shape):
        step = np.zeros_like(x)
        step[element] = eps
        with enable_grad():  # `f` may take derivatives itself
            above, below = (f(Tensor(at, True)).numpy() for at in (x + step, x - step))
        result[(..., *element)] = np.subtract(above, below, dtype=FLOAT64) / (2 * eps)
    return result
