"""Who listens at the door, and the calls that only tell the listener what Python or NumPy did."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np

from ..extension import native
from ..storage import Array

Operand = Array | float
Shape = tuple[int, ...]
F = TypeVar("F", bound=Callable[..., Any])


class Recorder(Protocol):
    def record(
        self, kernel: str, inputs: Sequence[Operand], output: Array | None, **options: Any
    ) -> None:
        """A kernel read `inputs` and wrote `output`: a new array, unless `in_place=True`."""

    def refuse(self, reason: str) -> None:
        """Something happened that a replay could not repeat."""


recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


def straight_to(kernel: Callable[..., Array | None]) -> Callable[[F], F]:
    """While nobody records, a call goes to `kernel` with no Python between.

    The decorated function gets the rest: calls with keywords, and those that the kernel declines.
    """
    return partial(native.unless_recorded, recorder, kernel)


def constant(values: Array) -> Array:
    """Declare a new array that was made from Python values alone, such as `np.ones(3)`.

    One that is read-only may be declared again and again.
    """
    if (listener := recorder.get()) is not None:
        listener.record("constant", (), values)
    return values


def host(function: Callable[..., Any], *operands: Operand) -> Array:
    """Cold, irregular work in NumPy: a copy of `function(*operands)`. A replay calls it again.

    The function must be pure, and the shape of its result must follow from its operands' shapes.
    """
    result = np.array(function(*operands), order="C")
    if (listener := recorder.get()) is not None:
        listener.record("host", operands, result, function=function)
    return result


def read(x: Array, reason: str) -> Array:
    """Let Python look at the values of `x`. What it does with them cannot be replayed."""
    if (listener := recorder.get()) is not None:
        listener.refuse(reason)
    return x
