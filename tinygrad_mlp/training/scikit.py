"""scikit-learn's metrics, which take NumPy arrays: `f(y_true, predictions)`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..data import Task
from ..kernels.storage import Array
from ..tensor import Tensor, remembered_logits


def is_scikit_learns(metric: Callable[..., Any]) -> bool:
    function = metric.func if isinstance(metric, partial) else metric
    return str(getattr(function, "__module__", "")).startswith("sklearn.")


class ScikitMetric:
    """Gives `metric` what its second argument asks for: values, labels, probabilities or scores."""

    def __init__(self, metric: Callable[..., Any], task: Task, are_probabilities: bool) -> None:
        self.metric, self.task, self.are_probabilities = metric, task, are_probabilities
        function = metric.func if isinstance(metric, partial) else metric
        names = inspect.signature(function).parameters
        self.needs_labels = "labels" in names and "labels" not in getattr(metric, "keywords", {})
        first, second, *_ = [*names, "", ""]
        if first not in ("y_true", "labels_true", "y1"):
            raise ValueError(
                f"{metric!r} is no function of y_true and a prediction: pass one such as "
                "sklearn.metrics.f1_score, with its options in a functools.partial"
            )
        self.wants = "labels"
        if function.__module__.endswith("_regression"):
            self.wants = "values"
        elif second.startswith("y_prob") or "log_loss" in function.__name__:
            self.wants = "probabilities"
        elif second in ("y_score", "pred_decision"):
            self.wants = second

    def __call__(self, output: Tensor, target: Tensor) -> float:
        actual, values = target.raw, output.raw.astype(np.float64)
        if self.wants == "values" and self.task in (Task.REGRESSION, Task.UNKNOWN):
            return float(self.metric(*(x.reshape(len(x), -1) for x in (actual, values))))
        has_classes = self.task is Task.CLASSES or actual.ndim < values.ndim
        if has_classes and actual.ndim == values.ndim:
            actual = actual.argmax(axis=-1)
        scores, probabilities = self._scores(output, values, has_classes)
        if self.wants == "labels":
            predicted = scores.argmax(axis=-1) if has_classes else (scores > 0).astype(int)
        elif has_classes and values.shape[-1] == 2:  # scikit-learn takes those of class 1 alone
            is_score = self.wants in ("y_score", "pred_decision")
            predicted = scores[..., 1] - scores[..., 0] if is_score else probabilities[..., 1]
        elif self.wants == "pred_decision" or (self.wants == "y_score" and not has_classes):
            predicted = scores
        else:
            predicted = probabilities
        # One output, or a class for each item of a sequence, becomes a plain vector.
        if has_classes or actual.size == len(actual):
            actual, predicted = actual.reshape(-1), predicted.reshape(actual.size, -1)
            predicted = predicted[:, 0] if predicted.shape[1] == 1 else predicted
        if self.needs_labels and self.wants != "labels" and actual.ndim == 1:
            # A rare class may be missing from these rows, but it still has its probability.
            classes = values.shape[-1] if has_classes else 2
            return float(self.metric(actual, predicted, labels=np.arange(classes)))
        return float(self.metric(actual, predicted))

    def _scores(self, output: Tensor, values: Array, has_classes: bool) -> tuple[Array, Array]:
        """Scores that say yes where they are over 0, and probabilities, both in float64."""
        kind, logits = remembered_logits(output) or (None, output)
        if kind is None and self.are_probabilities:
            return values - 0.5, values
        scores = Tensor(logits.raw, dtype=np.float64).reshape(values.shape)
        is_softmax = kind == "softmax" or (kind is None and has_classes)
        return scores.raw, (scores.softmax() if is_softmax else scores.sigmoid()).raw
