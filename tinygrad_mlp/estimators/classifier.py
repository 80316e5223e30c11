"""MLPClassifier: the outputs are classes, or several yes-or-no labels."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from ..arguments import check_choice
from ..kernels.storage import Array
from ..training import predict
from . import formulas, labels
from .base import Dataset
from .mlp import BaseMLP, has_epochs


@dataclass(repr=False, eq=False)
class MLPClassifier(ClassifierMixin, BaseMLP):
    """A multilayer perceptron classifier. It takes all that scikit-learn's takes, and also:

    activation: any name in `nn.activations.ACTIVATIONS`, such as "gelu".
    dropout: the share of hidden units to drop, or a list with a share for each hidden layer.
    batch_norm: whether to normalise each hidden layer before its activation.
    class_weight: "balanced", or a dict by label. It multiplies `sample_weight`.
    stop_on: what `early_stopping` watches, the validation "score" or the validation "loss".
    progress_bar: whether to show one during `fit`.

    Fitting also sets `model_` and `validation_loss_curve_`.
    """

    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    _: KW_ONLY
    class_weight: Any = None

    loss = "log_loss"

    @available_if(has_epochs)
    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None
    ) -> MLPClassifier:
        """Train for one epoch more. The first call needs `classes`: every label to come."""
        with self._all_or_nothing():
            self.classes_ = labels.declared_classes(self, classes)
            self._partial_fit(X, y, sample_weight)
        return self

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row, or a 0 or 1 for each of several labels."""
        codes = self._codes(predict(self.model_, self._checked_X(X)), threshold=0.5)
        return codes if codes.ndim == 2 else self.classes_.take(codes, mode="clip")

    def predict_proba(self, X: Any) -> Array:
        """A column for each of `classes_`."""
        shares = predict(self.model_, self._checked_X(X))
        return np.concatenate([1 - shares, shares], axis=1) if self.n_outputs_ == 1 else shares

    def predict_log_proba(self, X: Any) -> Array:
        return np.log(self.predict_proba(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _is_multilabel(self) -> bool:
        return self._out_activation == "logistic" and self.n_outputs_ > 1

    @property
    def _out_activation(self) -> str:
        """The one that the model was made for. A user may change `out_activation_` after a fit."""
        is_fitted = self.__sklearn_is_fitted__()
        return self._network.out_activation if is_fitted else self.out_activation_

    def _codes(self, output: Array, threshold: float) -> Array:
        if self._out_activation == "softmax":
            return output.argmax(axis=1)
        return (output > threshold).astype(int).reshape(output.shape if self._is_multilabel else -1)

    def _learn_outputs(self, y: Array, incremental: bool) -> None:
        if self.__sklearn_is_fitted__():
            if not incremental and not np.array_equal(found := labels.classes_in(y), self.classes_):
                raise ValueError(
                    f"warm_start needs the classes of the last fit, {self.classes_}, not {found}"
                )
            return
        found = labels.classes_in(y)
        if not incremental:
            self.classes_ = found
        count = len(self.classes_)
        self.n_outputs_ = count if count > 2 or y.ndim == 2 else 1
        self.out_activation_ = "softmax" if count > 2 and y.ndim == 1 else "logistic"

    def _target(self, y: Array, name: str, dtype: np.dtype) -> Array:
        codes = labels.class_targets(y, self.classes_, self._is_multilabel, name)
        return codes if self.n_outputs_ > 1 else codes.astype(dtype)[:, None]

    def _loss(self) -> formulas.Loss:
        check_choice("loss", self.loss, ["log_loss"])
        is_softmax = self._out_activation == "softmax"
        return formulas.softmax_log_loss if is_softmax else formulas.logistic_log_loss

    def _score(self, output: Array, data: Dataset) -> float:
        right = self._codes(output, threshold=0).reshape(data.target.shape) == data.target
        return float(np.average(right.reshape(len(right), -1).all(axis=1), weights=data.weights))

    def _class_weighted(self, data: Dataset, training: Dataset) -> Dataset:
        if self.class_weight is None:
            return data
        counted, codes = (_as_codes(part.target) for part in (training, data))
        dtype = self._network.dtype
        weights = labels.weights_by_class(self.class_weight, self.classes_, counted, dtype)[codes]
        return data._replace(weights=weights if data.weights is None else weights * data.weights)

    def _strata(self, target: Array) -> Array | None:
        if self.n_outputs_ > 1:
            return None
        return labels.strata(_as_codes(target), self.classes_)


def _as_codes(target: Array) -> Array:
    """A target of two classes is a column of floats. Any other is left as it is."""
    return target[:, 0].astype(int) if target.shape[1:] == (1,) else target
