"""Losses. Each is `f(output, target)`, and takes these keywords:

reduction: "mean", "sum" or "none". A weighted mean divides by the sum of the weights.
sample_weight: one weight for each row.
"""

import math
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

from ..arguments import check_choice, check_number
from ..data import check_weights
from ..tensor import (
    Tensor,
    as_float,
    binary_cross_entropy_rows,
    check_logits,
    check_range,
    cross_entropy_rows,
    log_softmax_rows,
    logits_of,
    maximum,
    one_hot,
    where,
)
from ..tensor import huber as huber_of
from .module import cast

_LOG_FLOOR = -100.0  # stands in for log(0), as in PyTorch

# A Trainer sets this while it steps: `f(total, count)` gives what `count` weights add up to on
# average. Dividing by that, and not by their own total, keeps a rare heavy row's weight whole.
expected_total: ContextVar[Callable[[Tensor, int], Tensor] | None] = ContextVar(
    "expected_total", default=None
)
_NOT_PROBABILITIES = (
    "binary_cross_entropy takes probabilities in [0, 1], but got {value}; end the model with a "
    "Sigmoid, or use binary_cross_entropy_with_logits"
)


def mse(output: Any, target: Any, *, reduction: str = "mean", sample_weight: Any = None) -> Tensor:
    """Squared error: (output - target)^2."""
    error = _error(output, target)
    return _reduce(error * error, reduction, sample_weight)


def mae(output: Any, target: Any, *, reduction: str = "mean", sample_weight: Any = None) -> Tensor:
    """Absolute error: |output - target|."""
    return _reduce(_error(output, target).abs(), reduction, sample_weight)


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
    return _reduce(huber_of(_error(output, target), delta), reduction, sample_weight)


def cross_entropy(
    output: Any,
    target: Any,
    *,
    reduction: str = "mean",
    sample_weight: Any = None,
    class_weight: Any = None,
    label_smoothing: float = 0.0,
    from_logits: bool | None = None,
    axis: int | None = None,
) -> Tensor:
    """-sum(target * log(softmax(output))) for each row of logits, (..., classes).

    `target` holds integer labels, (...), or a distribution for each row, (..., classes).
    `class_weight` has one weight for each class. `label_smoothing` is the share of each target that
    is spread over all classes. `from_logits` says whether `output` is logits or probabilities; see
    `class_logits` for the default. `axis` is that of the classes, by default the last.
    """
    output, target = _classes_last(as_float(output), target, axis)
    logits, via = class_logits(output, from_logits)
    is_plain = class_weight is None and not label_smoothing
    if logits is not None and target.shape != output.shape and is_plain:
        return _reduce(cross_entropy_rows(logits, target, via), reduction, sample_weight)

    classes = output.shape[-1]
    target = _distribution(output, target)
    shares = _smooth(target, label_smoothing, classes)
    row_weights = None
    if class_weight is not None:
        class_weight = _class_weights(class_weight, classes, output)
        shares = shares * class_weight
        row_weights = target @ class_weight
    log_p = _floored_log(output) if logits is None else log_softmax_rows(logits, via)
    log_p = where((log_p == -math.inf) & (shares == 0), 0.0, log_p)  # 0 * log(0) counts as 0
    return _reduce(-(shares * log_p).sum(axis=-1), reduction, sample_weight, row_weights)


def class_logits(
    output: Tensor, from_logits: bool | None = None
) -> tuple[Tensor | None, Tensor | None]:
    """The logits that `output` is or came from, and `output` if it is probabilities.

    With `from_logits` unset, the direct result of a softmax is probabilities, and anything else is
    logits. If such rows are plainly probabilities all the same, they are refused.
    """
    if from_logits not in (None, True, False):
        raise ValueError(f"from_logits must be True, False or None, not {from_logits!r}")
    if from_logits:
        return output, None
    if (logits := logits_of(output, "softmax")) is not None:
        return logits, output
    if from_logits is None:
        check_logits(
            output,
            "cross_entropy takes logits, but these rows are probabilities that did not come "
            "straight from a softmax: pass from_logits=False, or True if they really are logits",
        )
        return output, None
    check_range(output, 0, 1, "from_logits=False takes probabilities in [0, 1], but got {value}")
    return None, output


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
    return _binary(output, target, True, reduction, sample_weight, class_weight, label_smoothing)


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
    return _binary(output, target, False, reduction, sample_weight, class_weight, label_smoothing)


LOSSES: dict[str, Callable[..., Tensor]] = {
    "cross_entropy": cross_entropy,
    "binary_cross_entropy": binary_cross_entropy,
    "binary_cross_entropy_with_logits": binary_cross_entropy_with_logits,
    "mse": mse,
    "mae": mae,
    "huber": huber,
}


def builtin_name(loss: Callable[..., Any]) -> str | None:
    """The name of a built-in loss, with or without options in a `partial`."""
    function = loss.func if isinstance(loss, partial) and not loss.args else loss
    return next((name for name, known in LOSSES.items() if known is function), None)


def terms_of(loss: Callable[..., Tensor], output: Any, target: Any) -> tuple[Tensor, Tensor | None]:
    """A built-in loss as terms and their class weights, which add up over any number of batches.

    The terms are weighted already, so the mean is the sum of the terms over that of the weights.
    """
    values, options = loss(output, target, reduction="none"), getattr(loss, "keywords", {})
    if (class_weight := options.get("class_weight")) is None:
        return values, None
    output = as_float(output)
    if builtin_name(loss) != "cross_entropy":
        return values, _binary_weights(match_target(output, target), class_weight)
    output, target = _classes_last(output, target, options.get("axis"))
    class_weight = _class_weights(class_weight, output.shape[-1], output)
    return values, _distribution(output, target) @ class_weight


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


def _reduce(
    values: Tensor, reduction: str, sample_weight: Any = None, applied: Tensor | None = None
) -> Tensor:
    """Weight each row of `values`, then take the mean or the sum, or leave them as they are.

    `applied` holds the weights that are in `values` already, which a mean must divide by too.
    """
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
    if (expected := expected_total.get()) is not None:
        total = expected(total, weights.size)
    return values.sum() / where(total == 0, 1.0, total)  # a batch with no weight costs nothing


def _binary(
    output: Any,
    target: Any,
    from_logits: bool,
    reduction: str,
    sample_weight: Any,
    class_weight: Any,
    label_smoothing: float,
) -> Tensor:
    target = match_target(output := as_float(output), target)
    smooth = _smooth(target, label_smoothing, 2)
    if (logits := logits_of(output, "sigmoid")) is not None:
        values = binary_cross_entropy_rows(logits, smooth, via=output)
    elif from_logits:
        values = binary_cross_entropy_rows(output, smooth)
    else:
        check_range(output, 0, 1, _NOT_PROBABILITIES)
        log_not_p = maximum((-output).log1p(), _LOG_FLOOR)
        values = -(smooth * _floored_log(output) + (1 - smooth) * log_not_p)
    if class_weight is None:
        return _reduce(values, reduction, sample_weight)
    weights = _binary_weights(target, class_weight)
    return _reduce(values * weights, reduction, sample_weight, weights)


def _floored_log(probabilities: Tensor) -> Tensor:
    return maximum(probabilities.log(), _LOG_FLOOR)


def _error(output: Any, target: Any) -> Tensor:
    output = as_float(output)
    return output - match_target(output, target)


def _classes_last(output: Tensor, target: Any, axis: int | None) -> tuple[Tensor, Tensor]:
    """The output and its checked target, with the classes on the last axis."""
    if axis is not None and output.ndim > 1:
        if axis not in range(-output.ndim, output.ndim):
            raise ValueError(f"an output of shape {output.shape} has no axis {axis!r}")
        order = list(range(output.ndim))
        order.append(order.pop(axis))
        if order != sorted(order):
            if np.shape(target) == output.shape:
                target = cast(target, output.dtype).transpose(order)
            output = output.transpose(order)
    target = _class_target(output, target)
    if axis is None and output.ndim > 2 and logits_of(output, "softmax") is None:
        doubt = (
            f"an output of shape {output.shape} has its classes on the last axis here, and on "
            "axis 1 in PyTorch: pass axis=-1 or axis=1"
        )
        if target.shape == output.shape:
            check_range(target.sum(axis=-1), 0.98, 1.02, doubt)
        elif target.shape == (len(output), *output.shape[2:]):
            raise ValueError(doubt)
    return output, target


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
            f"or distributions of the output's shape, but it has shape {given}. The classes are "
            "on the last axis, unless you pass axis="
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
    try:
        weights = cast(weights, like.dtype)
    except TypeError:
        raise ValueError(f"{name} must be a list of numbers, not {weights!r:.60}") from None
    check_weights(weights, name)
    return weights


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
