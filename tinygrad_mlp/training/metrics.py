"""Metrics over a whole epoch.

Each has two halves. The first runs inside the compiled step and gives a few numbers for each row.
The second turns those of all the rows into one figure, so the batch size never changes it. It goes
by way of a summary, which is all that a run keeps of an unfinished epoch: it holds nobody's data.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import zip_longest
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from ..kernels.door import total
from ..kernels.storage import Array
from ..nn.losses import match_target
from ..tensor import Tensor, float_dtype, logits_of, where

Rows = tuple[Tensor, ...]
Summary = list[float]


def _added(first: Summary, second: Summary) -> Summary:
    return [a + b for a, b in zip_longest(first, second, fillvalue=0.0)]


class Figure(NamedTuple):
    """`summarise` takes columns. `merge` joins the summaries of earlier and of later rows."""

    summarise: Callable[..., Summary]
    finish: Callable[[Summary], float] = lambda summary: summary[0] / (summary[1] or 1)
    merge: Callable[[Summary, Summary], Summary] = _added


MEAN = Figure(lambda values: [total(values), values.size])
SUM = Figure(lambda values: [total(values)], itemgetter(0))


class Metric(NamedTuple):
    rows: Callable[..., Rows]
    figure: Figure
    width: int = 1  # how many Tensors `rows` returns
    # `rows` takes (output, target). If this is set, it takes (scores, target, threshold): scores
    # say yes where they are over the threshold, and the target is labels or has their shape.
    classifies: bool = False


def mean_by_row(values: Tensor) -> Tensor:
    if values.ndim == 1:
        return values
    values = values.reshape(len(values), -1)
    return values[:, 0] if values.shape[1] == 1 else values.mean(axis=1)


def mean(values: Array) -> float:
    return total(values) / values.size


def as_numbers(values: Tensor, scores: Tensor) -> Tensor:
    """Only floats have kernels, and only those of one width share a pass over the batch."""
    return values.astype(float_dtype(scores))


def _hits(scores: Tensor, target: Tensor, threshold: float) -> Rows:
    if target.ndim < scores.ndim:
        return (as_numbers(scores.argmax(axis=-1), scores) == target,)
    right = as_numbers(scores > threshold, scores) == (target > 0.5)
    return (mean_by_row(as_numbers(right, scores)),)


def _decisions(scores: Tensor, target: Tensor, threshold: float) -> Rows:
    """(predicted, actual): a boolean for each label that counts, or else class numbers."""
    if target.ndim == scores.ndim:
        return scores > threshold, target > 0.5
    best, actual = scores.argmax(axis=-1).astype(np.float32), target.astype(np.float32)
    return (
        (best[..., None] == 1, actual[..., None] == 1) if scores.shape[-1] == 2 else (best, actual)
    )


def _counts(predicted: Array, actual: Array) -> Summary:
    """For each class in turn: its true positives, and how often it was predicted and actual."""
    if actual.dtype == bool:
        rows = tuple(range(actual.ndim - 1))
        counts = [(predicted & actual).sum(rows), predicted.sum(rows), actual.sum(rows)]
    else:
        classes = int(max(predicted.max(), actual.max())) + 1
        groups = actual[predicted == actual], predicted.ravel(), actual.ravel()
        counts = [np.bincount(group.astype(int), minlength=classes) for group in groups]
    # The first number says if every class counts, even one that never occurs.
    return [float(actual.dtype == bool), *np.array(counts, np.float64).T.ravel().tolist()]


def _f_score(recall_weight: float, summary: Summary) -> float:
    """The weighted harmonic mean of precision and recall, averaged over classes. 0 / 0 is 0."""
    counts = np.reshape(summary[1:], (-1, 3))
    right, predicted, actual = (counts if summary[0] else counts[counts.any(axis=1)]).T
    tried = (1 - recall_weight) * predicted + recall_weight * actual
    return mean(right / np.where(tried > 0, tried, 1))


def _ranking(scores: Tensor, target: Tensor, threshold: float) -> Rows:
    if target.ndim == scores.ndim:
        return scores, target > 0.5
    logits = logits_of(scores, "softmax")
    return scores if logits is None else logits, target


def _odds(scores: Array) -> Array:
    """Numbers in the order of each class's probability, even where that rounds to 0 or 1."""
    if scores.min() >= 0 and abs(scores.sum(axis=1) - 1).max() < 1e-3:  # probabilities already
        return scores
    logits = scores.astype(np.float64)
    if logits.shape[1] == 2:  # both classes have the same area, so that of class 0 will do
        return logits[:, :1] - logits[:, 1:]
    nothing = np.full((len(logits), 1), -np.inf)
    before = np.logaddexp.accumulate(np.hstack([nothing, logits[:, :-1]]), axis=1)
    after = np.logaddexp.accumulate(np.hstack([nothing, logits[:, :0:-1]]), axis=1)[:, ::-1]
    return logits - np.logaddexp(before, after)  # log(p / (1 - p))


def _auc(scores: Array, actual: Array) -> Summary:
    """The chance that a positive outscores a negative, for each class against the rest.

    It needs all the rows at once, so the summaries of two parts can only give their average.
    """
    if np.isnan(scores).any():
        return [math.nan, len(scores)]
    scores = scores.reshape(-1, scores.shape[-1])
    actual = actual.reshape(len(scores), -1)
    if actual.dtype != bool:
        scores = _odds(scores)
    areas = []
    for label, column in enumerate(scores.T):
        positive = actual[:, label] if actual.dtype == bool else actual[:, 0] == label
        positives, negatives = np.sort(column[positive]), np.sort(column[~positive])
        if len(positives) and len(negatives):
            below = negatives.searchsorted(positives) + negatives.searchsorted(positives, "right")
            areas.append(mean(below) / (2 * len(negatives)))
    return [len(scores) * float(np.mean(areas)), len(scores)] if areas else [0, 0]


def _mean_area(summary: Summary) -> float:
    return summary[0] / summary[1] if summary[1] else math.nan


def _errors(power: int, has_gaps: bool, output: Tensor, target: Tensor) -> Rows:
    """If it `has_gaps`, NaN marks a missing target, and the share that is known comes second."""
    target = match_target(output, target)
    error, known = output - target, []
    if has_gaps:
        error, known = where(target == target, error, 0.0), [as_numbers(target == target, output)]
    return tuple(map(mean_by_row, [error.abs() if power == 1 else error * error, *known]))


def _pairs(output: Tensor, target: Tensor) -> Rows:
    return output, match_target(output, target)


def _moments(output: Array, target: Array) -> Summary:
    """For each output in turn: the rows, the target's mean and variance, and the squared error."""
    summary: Summary = []
    for predicted, actual in zip(*(a.reshape(len(a), -1).T for a in (output, target)), strict=True):
        if (gaps := np.isnan(actual)).all():
            summary += 0, 0, 0, 0
            continue
        predicted, actual = predicted[~gaps], actual[~gaps]
        error = mean(np.square(predicted - actual, dtype=np.float64))
        summary += len(actual), mean(actual), float(actual.var(dtype=np.float64)), error
    return summary


def _pooled(first: Summary, second: Summary) -> Summary:
    a, b = np.reshape(first, (-1, 4)).T, np.reshape(second, (-1, 4)).T
    share = b[0] / np.maximum(a[0] + b[0], 1)
    pooled = a + share * (b - a)
    pooled[0] = a[0] + b[0]
    pooled[2] += share * (1 - share) * (b[1] - a[1]) ** 2
    return [*pooled.T.ravel().tolist()]


def _r2(summary: Summary) -> float:
    """The mean over the outputs. A constant target scores 1 if it is met exactly, else 0."""
    pairs = [summary[i + 2 : i + 4] for i in range(0, len(summary), 4) if summary[i]]
    scores = [1 - error / variance if variance else float(error == 0) for variance, error in pairs]
    return sum(scores) / len(scores) if scores else math.nan


def _error_metrics(has_gaps: bool) -> dict[str, Metric]:
    figure = Figure(lambda errors, known: [total(errors), total(known)]) if has_gaps else MEAN
    root = figure._replace(finish=lambda summary: math.sqrt(MEAN.finish(summary)))
    squares, width = partial(_errors, 2, has_gaps), 1 + has_gaps
    return {
        "mae": Metric(partial(_errors, 1, has_gaps), figure, width),
        "mse": Metric(squares, figure, width),
        "rmse": Metric(squares, root, width),
    }


METRICS = {
    "accuracy": Metric(_hits, MEAN, classifies=True),
    "precision": Metric(_decisions, Figure(_counts, partial(_f_score, 0.0)), 2, classifies=True),
    "recall": Metric(_decisions, Figure(_counts, partial(_f_score, 1.0)), 2, classifies=True),
    "f1": Metric(_decisions, Figure(_counts, partial(_f_score, 0.5)), 2, classifies=True),
    "auc": Metric(_ranking, Figure(_auc, _mean_area), 2, classifies=True),
    **_error_metrics(has_gaps=False),
    "r2": Metric(_pairs, Figure(_moments, _r2, _pooled), 2),
}

WITH_GAPS = METRICS | _error_metrics(has_gaps=True)  # for a loss of the user's own
