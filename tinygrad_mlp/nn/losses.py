"""Losses. Each is `f(output, target)`, and takes these keywords:

reduction: "mean", "sum" or "none". A weighted mean divides by the sum of the weights.
sample_weight: one weight for each row.
"""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ..arguments import check_choice, check_number
from ..autograd import (
    Tensor,
    as_tensor,
    binary_cross_entropy_rows,
    cross_entropy_rows,
    elementwise,
    logits_of,
    maximum,
    one_hot,
    where,
)
from ..kernels import door
from ..kernels.storage import Array
from .module import cast

_LOG_FLOOR = -100.0  # stands in for log(0), as in PyTorch


def mse(output: Any, target: Any, *, reduction: str = "mean", sample_weight: Any = None) -> Tensor:
    """Squared error: (output - target)^2."""
    error = _error(output, target)
    return reduce_loss(error * error, reduction, sample_weight)


def mae(output: Any, target: Any, *, reduction: str = "mean", sample_weight: Any = None) -> Tensor:
    """Absolute error: |output - target|."""
    return reduce_loss(_error(output, target).abs(), reduction, sample_weight)


def huber(
    output: Any,
    target: Any,
    *,
    delta: float = 1.0,
    reduction: str = "mean",
    sample_weight: Any = None,
) -> Tensor:
    """Half the squared error up to `delta`, and a straight line of that slope beyond it."""
    delta = check_number("delta", delta, ends="()")
    return reduce_loss(elementwise.huber(_error(output, target), delta), reduction, sample_weight)


def cross_entropy(
    output: Any,
    target: Any,
    *,
    reduction: str = "mean",
    sample_weight: Any = None,
    class_weight: Any = None,
    label_smoothing: float = 0.0,
) -> Tensor:
    """-sum(target * log(softmax(output))) for each row of logits, (..., classes).

    `target` holds integer labels, (...), or a distribution for each row, (..., classes). If
    `output` came from a softmax, the logits behind it are used. `class_weight` has one weight for
    each class. `label_smoothing` is the share of each target that is spread over all classes.
    """
    logits = _logits(output, "softmax")
    target = _class_target(logits, target)
    if target.shape != logits.shape and class_weight is None and not label_smoothing:
        return _reduce(cross_entropy_rows(logits, target), reduction, sample_weight, None)

    classes = logits.shape[-1]
    target = _distribution(logits, target)
    shares = _smooth(target, label_smoothing, classes)
    row_weights = None
    if class_weight is not None:
        class_weight = _class_weights(class_weight, classes, logits)
        shares = shares * class_weight
        row_weights = target @ class_weight
    values = -(shares * logits.log_softmax(axis=-1)).sum(axis=-1)
    return _reduce(values, reduction, sample_weight, row_weights)


def binary_cross_entropy_with_logits(
    output: Any,
    target: Any,
    *,
    reduction: str = "mean",
    sample_weight: Any = None,
    class_weight: Any = None,
    label_smoothing: float = 0.0,
) -> Tensor:
    """-t log(p) - (1 - t) log(1 - p) for each element, where p = sigmoid(output).

    Targets may be soft, and several outputs make a multi-label loss. If `output` came from a
    sigmoid, the logits behind it are used. `class_weight` is (weight of 0, weight of 1).
    """
    logits = _logits(output, "sigmoid")
    target = match_target(logits, target)
    values = binary_cross_entropy_rows(logits, _smooth(target, label_smoothing, 2))
    return _reduce_binary(values, target, reduction, sample_weight, class_weight)


def binary_cross_entropy(
    output: Any,
    target: Any,
    *,
    reduction: str = "mean",
    sample_weight: Any = None,
    class_weight: Any = None,
    label_smoothing: float = 0.0,
) -> Tensor:
    """As `binary_cross_entropy_with_logits`, for an `output` that holds probabilities."""
    output = _floats(output)
    target = match_target(output, target)
    smooth = _smooth(target, label_smoothing, 2)
    if (logits := logits_of(output, "sigmoid")) is not None:
        values = binary_cross_entropy_rows(logits, smooth)
    else:
        door.host_check(_check_probabilities, output._array)
        log_p = maximum(output.log(), _LOG_FLOOR)
        log_not_p = maximum((-output).log1p(), _LOG_FLOOR)
        values = -(smooth * log_p + (1 - smooth) * log_not_p)
    return _reduce_binary(values, target, reduction, sample_weight, class_weight)


LOSSES: dict[str, Callable[..., Tensor]] = {
    "cross_entropy": cross_entropy,
    "binary_cross_entropy": binary_cross_entropy,
    "binary_cross_entropy_with_logits": binary_cross_entropy_with_logits,
    "mse": mse,
    "mae": mae,
    "huber": huber,
}


def match_target(output: Tensor, target: Any) -> Tensor:
    """`target` in the dtype and shape of `output`. Only a last axis of size 1 may differ."""
    target = cast(target, output.dtype)
    if target.shape == output.shape:
        return target
    if (*target.shape, 1) == output.shape or target.shape == (*output.shape, 1):
        return target.reshape(output.shape)
    raise ValueError(
        f"the output has shape {output.shape}, but the target has shape {target.shape}"
    )


def reduce_loss(values: Tensor, reduction: str, weights: Any = None) -> Tensor:
    """Weight each row of `values`, then take the mean or the sum, or leave them as they are."""
    return _reduce(values, reduction, weights, None)


def class_weight_rows(output: Tensor, target: Any, class_weight: Any) -> Tensor:
    """The weight of each row's class, (n,), for labels, distributions or one binary output."""
    if output.shape[1:] in ((), (1,)):
        return _binary_weights(match_target(output, target), class_weight).reshape(-1)
    target = _distribution(output, _class_target(output, target))
    return target @ _class_weights(class_weight, output.shape[-1], output)


def _reduce(values: Tensor, reduction: str, sample_weight: Any, applied: Tensor | None) -> Tensor:
    """`applied` holds the weights that are in `values` already, which a mean must divide by too."""
    weights = applied
    if sample_weight is not None:
        by_row = _weights("sample_weight", sample_weight, values)
        if by_row.shape not in (values.shape[:1], (*values.shape[:1], 1)):
            raise ValueError(
                f"sample_weight must have one weight for each row, the shape {values.shape[:1]}, "
                f"not {by_row.shape}"
            )
        by_row = by_row.reshape(values.shape[:1] + (1,) * (values.ndim - 1))
        values = values * by_row
        weights = by_row.broadcast_to(values.shape) if applied is None else applied * by_row
    if reduction != "mean":
        check_choice("reduction", reduction, ("mean", "sum", "none"))
        return values.sum() if reduction == "sum" else values
    if weights is None:
        return values.mean()
    total = weights.sum()
    return values.sum() / where(total == 0, 1.0, total)  # a batch with no weight costs nothing


def _reduce_binary(
    values: Tensor, target: Tensor, reduction: str, sample_weight: Any, class_weight: Any
) -> Tensor:
    if class_weight is None:
        return _reduce(values, reduction, sample_weight, None)
    weights = _binary_weights(target, class_weight)
    return _reduce(values * weights, reduction, sample_weight, weights)


def _floats(output: Any) -> Tensor:
    return as_tensor(output)._as_float()


def _logits(output: Any, kind: Literal["softmax", "sigmoid"]) -> Tensor:
    output = _floats(output)
    logits = logits_of(output, kind)
    return output if logits is None else logits


def _error(output: Any, target: Any) -> Tensor:
    output = _floats(output)
    return output - match_target(output, target)


def _class_target(logits: Tensor, target: Any) -> Tensor:
    """Integer labels with one axis fewer than `logits`, or distributions of the same shape."""
    shape = logits.shape
    if not shape or shape[-1] < 2:
        raise ValueError(
            f"cross_entropy needs a logit for each of at least 2 classes, but the output has shape "
            f"{shape}; for a single output, use binary_cross_entropy_with_logits"
        )
    if not isinstance(target, Tensor):
        target = Tensor(target, dtype=logits.dtype if np.shape(target) == shape else None)
    given, rows = target.shape, shape[:-1]
    if given == shape:
        return cast(target, logits.dtype)
    if given != rows and given != (*rows, 1):
        raise ValueError(
            f"the output has shape {shape}, so the target must be labels of shape {rows} "
            f"or distributions of the output's shape, but it has shape {given}"
        )
    if target.dtype.kind == "f":
        raise ValueError(f"class labels must be integers, not {target.dtype}: use .astype(int)")
    return target if given == rows else target.reshape(rows)


def _distribution(logits: Tensor, target: Tensor) -> Tensor:
    if target.shape == logits.shape:
        return target
    return one_hot(target, logits.shape[-1], dtype=logits.dtype)


def _smooth(target: Tensor, label_smoothing: float, classes: int) -> Tensor:
    if not label_smoothing:
        return target
    share = check_number("label_smoothing", label_smoothing, 0, 1, "[]")
    return (1 - share) * target + share / classes


def _weights(name: str, weights: Any, like: Tensor) -> Tensor:
    # The values of a Tensor go unchecked: reading them would keep a step from being compiled.
    if not isinstance(weights, Tensor):
        given = np.asarray(weights)
        if given.dtype.kind not in "fiub" or not np.all(np.isfinite(given) & (given >= 0)):
            raise ValueError(f"{name} must list finite numbers, none negative, not {weights!r}")
    return cast(weights, like.dtype)


def _class_weights(class_weight: Any, classes: int, like: Tensor) -> Tensor:
    weights = _weights("class_weight", class_weight, like)
    if weights.shape != (classes,):
        raise ValueError(
            f"class_weight must have one weight for each of {classes} classes, "
            f"not the shape {weights.shape}"
        )
    return weights


def _binary_weights(target: Tensor, class_weight: Any) -> Tensor:
    weights = _class_weights(class_weight, 2, target)
    return (1 - target) * weights[0] + target * weights[1]


def _check_probabilities(output: Array) -> None:
    outside = output[(output < 0) | (output > 1)]
    if outside.size:
        raise ValueError(
            f"binary_cross_entropy takes probabilities in [0, 1], but got {outside[0]:g}; end the "
            "model with a Sigmoid, or use binary_cross_entropy_with_logits"
        )
