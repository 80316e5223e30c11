"""TabularClassifier and TabularRegressor."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import r2_score

from ...arguments import check_number
from ...data import as_array, check_length, unmasked
from ...kernels.storage import Array
from ...nn import cross_entropy, mse
from ...pickling import Picklable
from ...tensor import Tensor, maximum, stack
from .. import labels
from .base import TabularEstimator, Targets
from .cells import is_gap

_FLOAT64 = np.dtype(np.float64)
_MOST_CLASSES = 10_000


class TabularClassifier(ClassifierMixin, TabularEstimator):
    """A bag of MLPs that predicts a class from a raw table: numbers, text, dates and gaps.

    columns: how to read some of them, such as {"zip": "category", "day": "%d/%m/%Y"}. After a fit,
        `columns_` shows how each was read.
    n_members, hidden_layer_sizes, epochs, batch_size, learning_rate, dropout: those that are None
        follow from the table's size.
    class_weight: a dict by label, or "balanced".
    cv: a scikit-learn splitter, in place of random folds.
    time_limit: the seconds after which members stop, and no more begin.
    n_jobs: how many members train at once; by default, one on each core.
    """

    def __init__(
        self,
        *,
        columns: Mapping[str | int, str] | None = None,
        n_members: int | None = None,
        hidden_layer_sizes: Sequence[int] | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        dropout: float | None = None,
        class_weight: Any = None,
        cv: Any = None,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = True,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    class_weight: Any

    def predict_proba(self, X: Any) -> Array:
        """A probability for each of `classes_`."""
        return self._predicted(X)

    def predict(self, X: Any) -> Array:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _checked_y(self, y: Any, name: str, rows: int, reset: bool) -> Array:
        y = np.asarray(unmasked(y))
        if y.shape[1:] == (1,):
            words = "A column-vector y was passed when a 1d array was expected."
            warnings.warn(words, DataConversionWarning, stacklevel=3)
            y = y[:, 0]
        if y.ndim != 1:
            raise ValueError(f"{name} must have one label for each row, but its shape is {y.shape}")
        check_length(y, name, rows, "X")
        for row, label in enumerate(y.tolist() if y.dtype.kind in "fO" else ()):
            if is_gap(label):
                raise ValueError(f"{name}[{row}] is a gap ({label}): drop the rows with no label")
        if y.dtype == object and not isinstance(y[0], str):
            y = np.array(y.tolist())
        if reset:
            self.classes_ = labels.classes_in(y)
            labels.check_several(self.classes_)
            if len(self.classes_) > _MOST_CLASSES:
                raise ValueError(
                    f"y has {len(self.classes_):,} classes, but the limit is {_MOST_CLASSES:,}"
                )
        return labels.encode(y, self.classes_, name).astype(np.int64)

    def _targets(self, y: Array, weights: Array | None) -> Targets:
        self._class_weights = labels.weights_by_class(self.class_weight, self.classes_, y, _FLOAT64)
        return Targets(y, self._weighted(y, weights), len(self.classes_), cross_entropy, None)

    def _like(
        self, targets: Targets, y: Array, weights: Array | None
    ) -> tuple[Array, Array | None]:
        return y, self._weighted(y, weights)

    def _weighted(self, y: Array, weights: Array | None) -> Array | None:
        if self.class_weight is None:
            return weights
        return self._class_weights[y] * (1 if weights is None else weights)

    def _named(self, outputs: Tensor) -> dict[str, Tensor]:
        return {"probabilities": outputs}

    def _score(self, outputs: Array, y: Array, weights: Array | None) -> float:
        return float(np.average(outputs.argmax(axis=1) == y, weights=weights))


class _MeanAndQuantiles(Picklable):
    """The squared error of the first outputs, and the pinball loss of each later run of them."""

    def __init__(self, quantiles: Sequence[float]) -> None:
        self.quantiles = Tensor(np.array(quantiles, np.float32)[:, None])

    def __call__(self, output: Tensor, target: Tensor) -> Tensor:
        errors = target[:, None] - output.reshape(len(target), -1, target.shape[1])
        pinball = maximum(self.quantiles * errors[:, 1:], (self.quantiles - 1) * errors[:, 1:])
        return (errors[:, 0] ** 2).mean(axis=1) + 4 * pinball.mean(axis=(1, 2))


class TabularRegressor(RegressorMixin, TabularEstimator):
    """A bag of MLPs that predicts one or several numbers from a raw table.

    quantiles: such as (0.05, 0.95), for `predict_quantiles`. `predict` still gives the mean.
    The other arguments are those of `TabularClassifier`.
    """

    def __init__(
        self,
        *,
        columns: Mapping[str | int, str] | None = None,
        n_members: int | None = None,
        hidden_layer_sizes: Sequence[int] | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        dropout: float | None = None,
        quantiles: Sequence[float] | None = None,
        cv: Any = None,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = True,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    quantiles: Sequence[float] | None

    def predict(self, X: Any) -> Array:
        """The mean of each target, within the range that it had in training."""
        return self._shaped(self._predicted(X))

    def predict_quantiles(self, X: Any) -> Array:
        """The shape of `predict`, with a last axis for `quantiles_`. They never cross."""
        outputs = self._predicted(X)
        if not self.quantiles_:
            raise ValueError("the model was fitted with no quantiles: set them, and fit it again")
        return self._named(Tensor(outputs))["quantiles"].numpy()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _checked_y(self, y: Any, name: str, rows: int, reset: bool) -> Array:
        y = as_array(y, name, _FLOAT64).astype(_FLOAT64)
        check_length(y, name, rows, "X")
        if reset:
            self._target_shape = y.shape[1:]
        if y.ndim > 2 or y.size != rows * np.prod(self._target_shape) or y.size == 0:
            raise ValueError(f"{name} must have a column for each target, not the shape {y.shape}")
        return y.reshape(rows, -1)

    def _targets(self, y: Array, weights: Array | None) -> Targets:
        wanted = () if self.quantiles is None else np.ravel(self.quantiles)
        self.quantiles_ = [check_number("each of quantiles", q, 0, 1, "()") for q in wanted]
        if self.quantiles_ != sorted(set(self.quantiles_)):
            raise ValueError(f"quantiles must rise, but they are {self.quantiles}")
        counted = y if weights is None else y[weights > 0]
        mean = np.average(y, axis=0, weights=weights)
        deviation = np.sqrt(np.average((y - mean) ** 2, axis=0, weights=weights))
        scaling = [mean, np.where(deviation > 0, deviation, 1), counted.min(0), counted.max(0)]
        runs = 1 + len(self.quantiles_)
        loss = _MeanAndQuantiles(self.quantiles_) if self.quantiles_ else mse
        targets = Targets(y, weights, runs * y.shape[1], loss, np.tile(scaling, runs))
        return targets._replace(values=self._like(targets, y, weights)[0])

    def _like(
        self, targets: Targets, y: Array, weights: Array | None
    ) -> tuple[Array, Array | None]:
        assert targets.scaling is not None
        mean, deviation = targets.scaling[:2, : y.shape[1]]
        return ((y - mean) / deviation).astype(np.float32), weights

    def _shaped(self, outputs: Any) -> Any:
        return outputs.reshape(len(outputs), -1, *self._target_shape)[:, 0]

    def _named(self, outputs: Tensor) -> dict[str, Tensor]:
        mean, *quantiles = outputs.reshape(len(outputs), -1, *self._target_shape).swapaxes(0, 1)
        rising = [*accumulate(quantiles, maximum)]
        return {"prediction": mean} | ({"quantiles": stack(rising, axis=-1)} if rising else {})

    def _score(self, outputs: Array, y: Array, weights: Array | None) -> float:
        return float(r2_score(y, outputs[:, : y.shape[1]], sample_weight=weights))
