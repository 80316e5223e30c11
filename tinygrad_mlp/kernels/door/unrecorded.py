"""Quick work on arrays that have not entered the engine, or have left it. No recorder hears it."""

import numpy as np

from ..extension import native
from ..storage import Array


def all_finite(x: Array) -> bool:
    """Whether a user's array of numbers is free of NaN and infinity. It is never copied whole."""
    if (answer := native.all_finite(x)) is not None:
        return answer
    if x.dtype.kind == "f" and x.flags.f_contiguous:
        answer = native.all_finite(x.T)
    if answer is None:  # NaN wins both, and an infinity wins one
        return x.dtype.kind != "f" or x.size == 0 or bool(np.isfinite([x.min(), x.max()]).all())
    return answer


def total(x: Array) -> float:
    """The sum, in float64, of an array that has left the engine, such as each row's loss."""
    answer = native.total(x)
    return float(np.add.reduce(x, None, np.float64)) if answer is None else answer


def shuffle(order: Array, seed: int, stream: int) -> None:
    """Shuffle an int64 vector of row numbers in place. Each (seed, stream) gives its own order."""
    native.shuffle(order, seed, stream)
