"""Gradient clipping. Call it between `backward()` and `step()`."""

import math
from collections.abc import Iterable

import numpy as np

from ..arguments import check_number
from ..tensor import Tensor, minimum, no_grad, where
from .optimizer import replayed


def clip_grad_norm_(params: Tensor | Iterable[Tensor], max_norm: float) -> Tensor:
    """Scale the gradients so that, as one vector, their length is at most `max_norm`.

    Returns the length that they had.
    """
    max_norm = check_number("max_norm", max_norm, ends="(]")
    return _replayed_clip([params] if isinstance(params, Tensor) else list(params), max_norm)


@replayed
def _replayed_clip(params: list[Tensor], max_norm: float) -> Tensor:
    gradients = _gradients(params)
    if not gradients:
        return Tensor(0.0)
    with no_grad():
        # Squares overflow long before the length does. If they do, count in a larger unit.
        large_unit = 2.0 ** (80 if any(g.dtype == np.float32 for g in gradients) else 600)
        length = _length(gradients)
        fits = length < math.inf
        length = where(fits, length, _length([g * (1 / large_unit) for g in gradients]))
        unit = where(fits, 1.0, Tensor(large_unit, dtype=length.dtype))
        scale = minimum(max_norm / (length + 1e-6 / unit), unit)
        for gradient in gradients:
            gradient[...] = gradient * (1 / unit) * scale
        return length * unit


def _length(gradients: list[Tensor]) -> Tensor:
    first, *others = [(gradient * gradient).sum() for gradient in gradients]
    return sum(others, first).sqrt()


def clip_grad_value_(params: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Limit each element of each gradient to [-clip_value, clip_value]."""
    limit = check_number("clip_value", clip_value, ends="(]")
    with no_grad():
        for gradient in _gradients(params):
            gradient[...] = gradient.clip(-limit, limit)


def _gradients(params: Tensor | Iterable[Tensor]) -> list[Tensor]:
    params = [params] if isinstance(params, Tensor) else params
    return list({id(p): p.grad for p in params if p.grad is not None}.values())
