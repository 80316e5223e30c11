"""Random choices: a permutation, and draws from given weights."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ..arguments import check_count
from ..autograd.core import wrap
from ..kernels import door
from ..kernels.storage import Array
from .constructors import zeros
from .conversion import FLOAT64, as_tensor
from .functions import check_range, maximum, minimum, where
from .indexing import take_along_axis
from .random import Generator, rand
from .tensor import Tensor


def randperm(n: int, *, generator: Generator | None = None) -> Tensor:
    """The int64 numbers from 0 to n - 1, in a random order."""
    n = check_count("n", n, 0)
    return wrap(door.host(_shuffled, rand(1, dtype=FLOAT64, generator=generator).raw, n))


def _shuffled(draw: Array, n: int) -> Array:
    order = np.arange(n, dtype=np.int64)
    door.shuffle(order, int(draw[0] * 2**53), 0)
    return order


def multinomial(
    weights: Any, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Draw int64 indices along the last axis, each as likely as its weight: (..., num_samples).

    The weights need not add up to 1. Without `replacement`, a row gives no index twice.
    """
    count = check_count("num_samples", num_samples)
    weights = as_tensor(weights).detach().astype(FLOAT64)
    if weights.ndim == 0 or weights.shape[-1] == 0:
        raise ValueError(f"weights need a last axis of choices, but have shape {weights.shape}")
    message = "weights must be finite and not negative, but one is {value}: are they logits?"
    check_range(weights, 0, sys.float_info.max, message)
    largest = weights.max(axis=-1, keepdims=True)
    check_range(largest > 0, 1, 1, "each row of weights needs one that is above 0")
    weights = weights / largest  # so that no sum or ratio overflows
    if replacement or count == 1:
        totals = weights.cumsum(-1)
        draws = rand(*weights.shape[:-1], count, dtype=FLOAT64, generator=generator)
        return _first_above(totals, draws * totals[..., -1:])
    message = f"{count} draws without replacement need as many weights above 0, not {{value}}"
    check_range((weights > 0).sum(-1), count, weights.shape[-1] + count, message)
    # Each choice waits for an exponential time, at the rate of its weight. The first ones win.
    times = -(1.0 - rand(weights.shape, dtype=FLOAT64, generator=generator)).log()
    return (weights / maximum(times, 1e-300)).topk(count).indices


def _first_above(totals: Tensor, draws: Tensor) -> Tensor:
    """For each draw, the place of the first running total in its row that is above it."""
    if draws.shape[-1] == 1:
        return (totals > draws).argmax(-1, keepdims=True)
    last, places = totals.shape[-1] - 1, zeros(draws.shape, dtype=np.int64)
    for bit in reversed(range(last.bit_length())):  # a binary search, for all draws at once
        probes = minimum(places + (2**bit - 1), last)
        places = where(take_along_axis(totals, probes) <= draws, probes + 1, places)
    return places
