"""Gradient clipping. Call it between `backward()` and `step()`."""

from collections.abc import Iterable

from ..arguments import check_number
from ..tensor import Tensor, minimum, no_grad


def clip_grad_norm_(params: Tensor | Iterable[Tensor], max_norm: float) -> Tensor:
    """Scale the gradients so that, as one vector, their length is at most `max_norm`.

    Returns the length that they had.
    """
    max_norm = check_number("max_norm", max_norm, ends="(]")
    gradients = _gradients(params)
    if not gradients:
        return Tensor(0.0)
    with no_grad():
        first, *others = [(gradient * gradient).sum() for gradient in gradients]
        norm = sum(others, first).sqrt()
        scale = minimum(max_norm / (norm + 1e-6), 1.0)
        for gradient in gradients:
            gradient *= scale
    return norm


def clip_grad_value_(params: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Limit each element of each gradient to [-clip_value, clip_value]."""
    limit = check_number("clip_value", clip_value, ends="(]")
    with no_grad():
        for gradient in _gradients(params):
            gradient[...] = gradient.clip(-limit, limit)


def _gradients(params: Tensor | Iterable[Tensor]) -> list[Tensor]:
    params = [params] if isinstance(params, Tensor) else params
    return list({id(p): p.grad for p in params if p.grad is not None}.values())
