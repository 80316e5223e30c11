"""NetClassifier and NetRegressor: any Module as a scikit-learn estimator."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin

from .. import nn, optim
from ..arguments import check_choice, check_count, check_number
from ..data import dense_rows
from ..kernels.storage import Array
from ..tensor import Generator
from ..training import EarlyStopping, Trainer, predict
from . import labels
from .base import Dataset, EngineEstimator, number_targets, row_weights, unfinished

_FLOAT64 = np.dtype(np.float64)


@dataclass(repr=False, eq=False)
class BaseNet(EngineEstimator):
    """Checks the data, has a subclass turn `y` into targets, and trains a new model on them."""

    make_model: Callable[[int, int], nn.Module]
    _: KW_ONLY
    loss: Any = None
    optimizer: Any = "adam"
    learning_rate_init: float = 0.003
    weight_decay: float = 0.0
    batch_size: int = 64
    max_iter: int = 200
    shuffle: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    tol: float | None = 1e-4
    n_iter_no_change: int = 10
    random_state: Any = None
    verbose: bool | int = False

    @property
    def model_(self) -> nn.Module:
        """The fitted Module, in eval mode."""
        self._check_fitted()
        return self.trainer_.model

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Any:
        """Train a new model on `X` and `y`, and return the estimator.

        `X_val` and `y_val` are a validation set of your own. It is scored after each epoch, and
        with `early_stopping` it takes the place of a split.
        """
        with self._fitting("learning_rate_init"):
            self._check_parameters()
            X, y = self._checked_data(X, y, True)
            self._learn_outputs(y)
            weights = row_weights(sample_weight, "sample_weight", X, _FLOAT64)
            data = Dataset(X, self._target(y, "y", _FLOAT64), weights)
            validation = self._validation_set(X_val, y_val, sample_weight_val, _FLOAT64)
            with Generator(self._seed()).as_default():
                has_stopped = self._train(data, validation)
        if self.tol is not None and not has_stopped:
            warnings.warn(unfinished(self.max_iter), stacklevel=2)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "trainer_")

    def _learn_outputs(self, y: Array) -> None:
        """Set `n_outputs_`, and whatever else follows from the targets."""
        raise NotImplementedError

    def _default_loss(self) -> str:
        raise NotImplementedError

    def _class_weights(self, data: Dataset) -> Array | None:
        return None

    def _check_parameters(self) -> None:
        if isinstance(self.make_model, nn.Module) or not callable(self.make_model):
            raise ValueError(
                "make_model must be a function of (n_features, n_outputs) that returns a Module, "
                f"not {self.make_model!r:.60}"
            )
        if self.tol is not None:
            check_number("tol, unless None,", self.tol)
        elif self.early_stopping:
            raise ValueError("early_stopping needs a tol, which may be 0")
        check_number("learning_rate_init", self.learning_rate_init, ends="()")
        check_number("validation_fraction", self.validation_fraction, 0, 1, "()")
        check_count("max_iter", self.max_iter)
        check_count("n_iter_no_change", self.n_iter_no_change)
        self._check_flags("shuffle", "early_stopping")

    def _new_model(self, X: Any) -> nn.Module:
        model = self.make_model(self.n_features_in_, self.n_outputs_)
        if not isinstance(model, nn.Module):
            raise ValueError(f"make_model must return an nn.Module, not {model!r:.60}")
        # It may hold trained layers, which one fold of a search must not train for the next.
        model = copy.deepcopy(model)
        if X.dtype == _FLOAT64:
            model.astype(_FLOAT64)
        names = getattr(self, "feature_names_in_", None)
        model.feature_names = None if names is None else names.tolist()
        shape = predict(model, _readable(X[:2], model)).shape[1:]
        if (shape or (1,)) != (self.n_outputs_,):
            raise ValueError(f"the model must give {self.n_outputs_} outputs a row, not {shape}")
        return model

    def _train(self, data: Dataset, validation: Dataset | None) -> bool:
        """Set `trainer_` and the curves. Returns whether training stopped before `max_iter`."""
        model, make = self._new_model(data.X), self.optimizer
        if not callable(make):
            make = optim.OPTIMIZERS[check_choice("optimizer", make, optim.OPTIMIZERS)]
        decay = {"weight_decay": self.weight_decay} if self.weight_decay else {}
        optimizer = make(model.parameters(), lr=self.learning_rate_init, **decay)
        trainer = Trainer(model, self.loss or self._default_loss(), optimizer)
        monitor = "val_loss" if self.early_stopping else "loss"
        stopping = EarlyStopping(
            monitor,
            patience=self.n_iter_no_change,
            min_delta=self.tol or 0,
            restore_best_weights=self.early_stopping,
        )
        history = trainer.fit(
            _readable(data.X, model),
            data.target,
            epochs=self.max_iter,
            batch_size=self.batch_size,
            shuffle=self.shuffle,
            validation_split=self.validation_fraction * (self.early_stopping and not validation),
            validation_data=validation and validation._replace(X=_readable(validation.X, model)),
            sample_weight=data.weights,
            class_weight=self._class_weights(data),
            callbacks=[] if self.tol is None else [stopping],
            verbose=bool(self.verbose),
        )
        model.eval()
        self.trainer_, self.n_iter_ = trainer, trainer.epochs_done
        self.loss_curve_, self.validation_loss_curve_ = history["loss"], history.get("val_loss")
        return trainer.stop_training

    def _rows(self, X: Any) -> Any:
        model = self.model_
        return _readable(self._checked_X(X), model)


def _readable(X: Any, model: nn.Module) -> Any:
    """A Linear multiplies a sparse matrix as it is. Any other layer gets dense batches."""
    while isinstance(model, nn.Sequential) and type(model).forward is nn.Sequential.forward:
        model = model[0]
    return (
        dense_rows(X, "X", _FLOAT64) if sparse.issparse(X) and type(model) is not nn.Linear else X
    )


@dataclass(repr=False, eq=False, kw_only=True)
class NetClassifier(ClassifierMixin, BaseNet):
    """The Module that `make_model(n_features, n_outputs)` returns, trained as a classifier.

    It gives a logit for each class, or for each label if `y` has several columns.

    loss, optimizer: as for a Trainer. A function is called as `optimizer(parameters, lr=...)`.
    class_weight: "balanced", or a dict by label. It multiplies `sample_weight`.
    tol: None trains for `max_iter` epochs. The other parameters are those of `MLPClassifier`.

    Fitting sets `model_`, `trainer_`, `classes_`, `n_iter_` and the loss curves.
    """

    class_weight: Any = None

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row, or a 0 or 1 for each of several labels."""
        shares = self.predict_proba(X)
        return (
            (shares > 0.5).astype(int) if self._is_multilabel else self.classes_[shares.argmax(1)]
        )

    def predict_proba(self, X: Any) -> Array:
        """A column for each of `classes_`."""
        rows = self._rows(X)
        return self.trainer_.predict_proba(rows)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _learn_outputs(self, y: Array) -> None:
        self.classes_, self._is_multilabel = labels.classes_in(y), y.ndim == 2
        self.n_outputs_ = len(self.classes_)
        labels.check_several(self.classes_)

    def _target(self, y: Array, name: str, dtype: np.dtype) -> Array:
        return labels.class_targets(y, self.classes_, self._is_multilabel, name)

    def _default_loss(self) -> str:
        return "binary_cross_entropy_with_logits" if self._is_multilabel else "cross_entropy"

    def _class_weights(self, data: Dataset) -> Array | None:
        if self.class_weight is None:
            return None
        return labels.weights_by_class(self.class_weight, self.classes_, data.target, _FLOAT64)


@dataclass(repr=False, eq=False)
class NetRegressor(RegressorMixin, BaseNet):
    """The Module that `make_model(n_features, n_outputs)` returns, trained as a regressor.

    The default loss is "mse". The parameters and attributes are those of `NetClassifier`.
    """

    def predict(self, X: Any) -> Array:
        """A value for each row, or a row of values if there are several outputs."""
        output = predict(self.model_, self._rows(X))
        return output[:, 0] if output.shape[1:] == (1,) else output

    def _learn_outputs(self, y: Array) -> None:
        self.n_outputs_ = y.size // len(y)

    def _target(self, y: Array, name: str, dtype: np.dtype) -> Array:
        return number_targets(y, self.n_outputs_, name, dtype)

    def _default_loss(self) -> str:
        return "mse"
