"""MLPRegressor: the outputs are numbers."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if

from ..arguments import check_choice, check_number
from ..kernels.storage import Array
from ..training import predict
from . import formulas
from .base import Dataset, number_targets
from .mlp import BaseMLP, has_epochs


@dataclass(repr=False, eq=False)
class MLPRegressor(RegressorMixin, BaseMLP):
    """A multilayer perceptron regressor. It takes all that scikit-learn's takes, and also:

    loss: "absolute_error" and "huber", besides "squared_error" and "poisson".
    huber_delta: the error at which the Huber loss turns from a parabola into a line.
    activation, dropout, batch_norm, stop_on, progress_bar: as for `MLPClassifier`.

    Fitting also sets `model_` and `validation_loss_curve_`.
    """

    loss: str = "squared_error"
    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    _: KW_ONLY
    huber_delta: float = 1.0

    @available_if(has_epochs)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> MLPRegressor:
        """Train for one epoch more."""
        with self._all_or_nothing():
            self._partial_fit(X, y, sample_weight)
        return self

    def predict(self, X: Any) -> Array:
        """A value for each row, or a row of values if there are several outputs."""
        output = predict(self.model_, self._checked_X(X))
        return output[:, 0] if self.n_outputs_ == 1 else output

    def _learn_outputs(self, y: Array, incremental: bool) -> None:
        activation = "exp" if self.loss == "poisson" else "identity"
        if not self.__sklearn_is_fitted__():
            self.n_outputs_, self.out_activation_ = y.size // len(y), activation
        elif activation != self._network.out_activation:
            raise ValueError('training cannot go on after a change to or from loss="poisson"')

    def _target(self, y: Array, name: str, dtype: np.dtype) -> Array:
        target = number_targets(y, self.n_outputs_, name, dtype)
        if self.loss == "poisson" and target.min() < 0:
            raise ValueError(f'{name} holds {target.min()}, but loss="poisson" takes no negatives')
        return target

    def _loss(self) -> formulas.Loss:
        losses: dict[str, formulas.Loss] = {
            "squared_error": formulas.squared_error,
            "poisson": formulas.poisson,
            "absolute_error": formulas.absolute_error,
            "huber": formulas.Huber(check_number("huber_delta", self.huber_delta, ends="()")),
        }
        return losses[check_choice("loss", self.loss, losses)]

    def _score(self, output: Array, data: Dataset) -> float:
        output = np.exp(output) if self.out_activation_ == "exp" else output
        return float(r2_score(data.target, output, sample_weight=data.weights))
