"""Seeded randomness: a stream for tensors, and a NumPy generator for initialisers and shuffles."""

from __future__ import annotations

import functools
import math
import operator
import os
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..kernels import door
from .coercion import FLOAT32, FLOAT64, as_shape
from .constructors import leaf
from .tensor import Tensor

_SEEDS = 2**53  # a float64 holds each of these exactly

# (seed, draws so far). It is only ever written in place.
_stream = np.array([int.from_bytes(os.urandom(8), "little") % _SEEDS, 0], FLOAT64)


@functools.cache
def _generator() -> np.random.Generator:
    made = np.random.default_rng()
    if hasattr(os, "register_at_fork"):  # a child must not inherit the lock of a thread that draws
        lock = made.bit_generator.lock
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return made


def generator() -> np.random.Generator:
    """The NumPy generator that `manual_seed` seeds."""
    door.read(_stream, "it draws from a NumPy generator")
    return _generator()


def manual_seed(seed: int) -> None:
    """Make all that follows repeatable: initial weights, shuffles, dropout and random tensors."""
    if operator.index(seed) < 0:
        raise ValueError(f"the seed must not be negative, but got {seed}")
    bits = np.random.PCG64(operator.index(seed))
    set_state({"stream": [int(bits.jumped().random_raw()) % _SEEDS, 0], "generator": bits.state})


def get_state() -> dict[str, Any]:
    """All random state, in a form that JSON can hold."""
    return {"generator": generator().bit_generator.state, "stream": _stream.tolist()}


def set_state(state: dict[str, Any]) -> None:
    """Go back to what `get_state` returned."""
    stream = np.array(state["stream"], FLOAT64).reshape(2)
    generator().bit_generator.state = state["generator"]
    door.update(_stream, "copy", stream)


def rand(*shape: Any, dtype: DTypeLike = FLOAT32, requires_grad: bool = False) -> Tensor:
    """Uniform numbers in [0, 1)."""
    sizes = as_shape(shape)
    if np.dtype(dtype) not in (FLOAT32, FLOAT64):
        raise TypeError(f"random floats are float32 or float64, not {np.dtype(dtype)}")
    if min(sizes, default=0) < 0:
        raise ValueError(f"a shape has no negative sizes, but got {sizes}")
    return leaf(door.uniform(_stream, sizes, dtype), requires_grad)


def randn(*shape: Any, dtype: DTypeLike = FLOAT32, requires_grad: bool = False) -> Tensor:
    """Standard normal numbers, by the Box-Muller transform."""
    radius = (-2.0 * (1.0 - rand(*shape, dtype=dtype)).log()).sqrt()
    return leaf((radius * (math.tau * rand(*shape, dtype=dtype)).cos())._array, requires_grad)


def randint(low: int, high: int, shape: Any) -> Tensor:
    """Uniform int64 numbers from `low` up to, but not including, `high`."""
    span = operator.index(high) - operator.index(low)
    if not 0 < span <= 2**32:
        raise ValueError(f"high - low must be from 1 to 2**32, but got low={low} and high={high}")
    return (rand(shape, dtype=FLOAT64) * span).astype(np.int64) + low
