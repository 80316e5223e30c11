"""`gradcheck`: the rules' derivatives against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from ..autograd.modes import enable_grad, setting
from ..autograd.node import Node
from ..autograd.value import Value
from ..autograd.watching import walk
from ..kernels import door
from ..kernels.storage import Array
from .conversion import FLOAT64, new_array
from .modes import differentiating, keeping_float64
from .tensor import Tensor


@enable_grad()
@setting(differentiating, True)
@setting(keeping_float64, True)
def gradcheck(
    f: Callable[..., Any], *inputs: Any, eps: float = 1e-6, rtol: float = 1e-4, atol: float = 1e-6
) -> bool:
    """Compare the derivatives of `f` with central differences, in float64, for each float input.

    Tensors and Values are nudged in place and then put back, so `f` may reach them by any route,
    as a model reaches its parameters. It returns True, or raises an AssertionError that names the
    first derivative that is wrong.
    """
    given: list[Any] = [
        x if isinstance(x, Node) else Tensor(new_array(x, None, FLOAT64)) for x in inputs
    ]
    variables = {
        place: x for place, x in enumerate(given) if isinstance(x, Value) or x.dtype.kind == "f"
    }
    if not variables:
        raise ValueError("gradcheck needs at least one float input")
    with ExitStack() as stack:
        for x in variables.values():
            stack.enter_context(_as_float64_leaf(x))
        output = f(*given)
        values, elements = _in_float64(output), _elements_of(output)
        by_rules = [walk(y, None, {*variables.values()}) if y.tracked else {} for y in elements]
        if not np.array_equal(values, _in_float64(f(*given)), equal_nan=True):
            raise ValueError(
                "gradcheck needs a function that gives the same result at each call: put a model "
                "with Dropout in eval mode, or call tm.manual_seed inside the function"
            )
        for place, x in variables.items():
            shape = values.shape + np.shape(x.raw)
            slopes = [_in_float64(found.get(x, np.zeros_like(x.raw))) for found in by_rules]
            claimed = np.reshape(slopes, shape)
            measured = _central_differences(lambda: _in_float64(f(*given)), x, shape, eps)
            for wrong in np.argwhere(~np.isclose(claimed, measured, rtol, atol)).tolist():
                raise AssertionError(
                    f"d output{wrong[: values.ndim]} / d input {place}{wrong[values.ndim :]} is "
                    f"{claimed[tuple(wrong)]:.8g} by the rules, but {measured[tuple(wrong)]:.8g} "
                    "by finite differences"
                )
    return True


@contextmanager
def _as_float64_leaf(x: Any) -> Iterator[None]:
    """Lend `x` a float64 copy of its values, as a tracked leaf. Its own storage is not touched."""
    fields = ["raw", "op", "inputs", "serial", "tracked"]
    fields += ["raw_grad"] if isinstance(x, Tensor) else ["grad"]
    saved = {field: getattr(x, field) for field in fields}
    try:
        x.op, x.inputs, x.serial, x.tracked = None, (), 0, True
        if isinstance(x, Tensor):
            x.raw, x.raw_grad = _in_float64(x), None
        yield
    finally:
        for field, value in saved.items():
            setattr(x, field, value)


def _in_float64(x: Any) -> Array:
    if isinstance(x, (list, tuple)):
        return np.concatenate([_in_float64(item).ravel() for item in x])
    return door.read(np.array(x.raw if isinstance(x, Node) else x, FLOAT64), "it calls gradcheck")


def _elements_of(output: Any) -> list[Any]:
    if isinstance(output, (list, tuple)):
        return [element for item in output for element in _elements_of(item)]
    if not isinstance(output, Node):
        raise TypeError(f"the function must return Tensors or Values, not {type(output).__name__}")
    return list(output.flatten()) if isinstance(output, Tensor) else [output]


def _central_differences(
    evaluate: Callable[[], Array], x: Any, shape: tuple[int, ...], eps: float
) -> Array:
    result, centre = np.empty(shape), x.raw
    for element in np.ndindex(np.shape(centre)):
        sides = []
        for step in (eps, -eps):
            nudged = np.array(centre)
            nudged[element] += step
            x.raw = nudged if isinstance(x, Tensor) else float(nudged)
            sides.append(evaluate())
        result[(..., *element)] = (sides[0] - sides[1]) / (2 * eps)
    x.raw = centre
    return result
