"""Perceptron: a linear classifier that learns from its mistakes, one row at a time."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils.extmath import safe_sparse_dot
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import assert_all_finite

from .. import nn
from ..arguments import check_choice, check_count, check_number
from ..kernels.storage import Array, expose
from ..training import Trainer, predict
from . import labels
from .base import Dataset, EngineEstimator, assign, dense, float_dtype, row_weights
from .perceptron_epochs import PerceptronEpochs
from .perceptron_rule import Criterion, Rule, Scaled, Settings

# A sparse feature is in few rows, and the intercept in all. scikit-learn slows it by this much.
_SPARSE_INTERCEPT_RATE = 0.01
# L1 goes over all the weights. It waits until the rows have held this many non-zeros a feature,
# and for enough rows to pay for a return to Python.
_L1_VISITS, _L1_LEAST_ROWS = 1, 256


@dataclass(repr=False, eq=False, kw_only=True)
class Perceptron(ClassifierMixin, EngineEstimator):
    """scikit-learn's Perceptron. All the classes learn in one pass, so `n_jobs` has no effect.

    Fitting also sets `model_`, an `nn.Linear` that gives the scores of `decision_function`.
    """

    penalty: str | None = None
    alpha: float = 0.0001
    l1_ratio: float = 0.15
    fit_intercept: bool = True
    max_iter: int = 1000
    tol: float | None = 1e-3
    shuffle: bool = True
    verbose: int = 0
    eta0: float = 1.0
    n_jobs: int | None = None
    random_state: Any = 0
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 5
    class_weight: Any = None
    warm_start: bool = False

    if TYPE_CHECKING:  # at run time these would become fields
        coef_: Any = field(init=False)
        intercept_: Any = field(init=False)
        _linear: Any = field(init=False)
        _views: Any = field(init=False)
        _trainer: Any = field(init=False)

    def fit(
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
    ) -> Perceptron:
        """Train from zeros, from the weights given, or with `warm_start` from the last fit's."""
        if self.warm_start and self.__sklearn_is_fitted__():
            coef_init = self.coef_ if coef_init is None else coef_init
            intercept_init = self.intercept_ if intercept_init is None else intercept_init
        with self._fitting("eta0"):
            self._check_parameters()
            X, y = self._checked_data(X, y, True)
            check_classification_targets(y)
            self.classes_ = unique_labels(y)
            self._start(X, coef_init, intercept_init)
            self._train(X, y, sample_weight, self.max_iter)
        if self.tol is not None and not self._trainer.stop_training:
            message = f"the loss was still improving after max_iter={self.max_iter} epochs"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> Perceptron:
        """Train for one epoch more. The first call needs `classes`: every label to come."""
        with self._fitting("eta0"):
            self._check_parameters()
            if self.early_stopping:
                raise ValueError("partial_fit runs one epoch, so it needs early_stopping=False")
            is_new = not self.__sklearn_is_fitted__()
            self.classes_ = labels.declared_classes(self, classes)
            X, y = self._checked_data(X, y, is_new)
            if is_new:
                self._start(X, None, None)
            self._train(X, y, sample_weight, 1)
        return self

    def decision_function(self, X: Any) -> Array:
        """A score for each class, or with two classes one score, positive for the second."""
        self._check_fitted()
        X = self._checked_X(X)
        if sparse.issparse(self.coef_):
            assert_all_finite(X, input_name="X")
            scores = safe_sparse_dot(X, self.coef_.T, dense_output=True) + self.intercept_
        else:
            scores = predict(self.model_, X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Array:
        """The class with the highest score."""
        scores = self.decision_function(X)
        return self.classes_.take(scores > 0 if scores.ndim == 1 else scores.argmax(axis=1))

    def sparsify(self) -> Perceptron:
        """Keep `coef_` as a sparse matrix, which saves memory after an L1 penalty."""
        self._check_fitted()
        self.coef_ = sparse.csr_matrix(self.coef_)
        self._linear = self._views = self._trainer = None
        return self

    def densify(self) -> Perceptron:
        """Keep `coef_` as an array again."""
        self.model_  # noqa: B018 (it takes up the weights)
        return self

    @property
    def model_(self) -> nn.Linear:
        """The fitted engine model. `coef_` and `intercept_` are views of its weights."""
        self._check_fitted()
        if self._linear is None:  # it was sparsified
            self._build(float_dtype(self.coef_))
        linear, (coef, intercept) = self._linear, self._views
        if self.coef_ is not coef:
            assign(linear.weight, dense(self.coef_), "coef_", transposed=True)
        if self.intercept_ is not intercept:
            assign(linear.bias, np.atleast_1d(self.intercept_), "intercept_")
        self.coef_, self.intercept_ = self._views
        return linear

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "t_")

    def __getstate__(self) -> dict[str, Any]:
        """`coef_` and `intercept_` say it all, and the rest is built again from them."""
        return {**super().__getstate__(), "_linear": None, "_views": None, "_trainer": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if isinstance(
            vars(self).get("coef_"), np.ndarray
        ):  # now, or threads that predict would race
            self._build(float_dtype(self.coef_))

    def _check_parameters(self) -> None:
        if self.penalty is not None:
            check_choice("penalty, unless None,", self.penalty, ("l2", "l1", "elasticnet"))
        if self.tol is not None:
            check_number("tol, unless None,", self.tol)
        check_number("alpha", self.alpha)
        check_number("l1_ratio", self.l1_ratio, 0, 1, "[]")
        check_number("eta0", self.eta0, ends="()")
        check_number("validation_fraction", self.validation_fraction, 0, 1, "()")
        check_count("max_iter", self.max_iter)
        check_count("n_iter_no_change", self.n_iter_no_change)
        self._check_flags("fit_intercept", "shuffle", "early_stopping", "warm_start")

    def _build(self, dtype: np.dtype) -> None:
        columns = len(self.classes_) if len(self.classes_) > 2 else 1
        linear = nn.Linear(self.n_features_in_, columns, dtype=dtype, init="zeros")
        if hasattr(self, "feature_names_in_"):
            linear.feature_names = self.feature_names_in_.tolist()
        weight, bias = linear.parameters()
        self._linear, self._trainer = linear, None
        self._views = expose(weight.raw.T), expose(bias.raw)

    def _start(self, X: Any, coef: Any, intercept: Any) -> None:
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {self.classes_}: it needs at least two")
        self._build(float_dtype(X))
        self.coef_, self.intercept_ = self._views
        self.t_ = 1.0
        if coef is not None:
            assign(self._linear.weight, np.atleast_2d(dense(coef)), "coef_init", transposed=True)
        if intercept is not None:
            assign(self._linear.bias, np.atleast_1d(intercept), "intercept_init")

    def _settings(self, X: Any) -> Settings:
        alpha = 0.0 if self.penalty is None else float(self.alpha)
        l1_share = {"l1": 1.0, "elasticnet": float(self.l1_ratio)}.get(str(self.penalty), 0.0)
        rate = float(self.eta0)
        bias_rate, l1_period = rate * bool(self.fit_intercept), 1
        if sparse.issparse(X):
            bias_rate *= _SPARSE_INTERCEPT_RATE
            if alpha * l1_share:
                rows = _L1_VISITS * X.shape[0] * X.shape[1] // max(X.nnz, 1)
                # A power of two, so that similar batches share one compiled step.
                l1_period = max(1 << rows.bit_length(), _L1_LEAST_ROWS)
        return Settings(rate, bias_rate, alpha * l1_share, alpha * (1 - l1_share), l1_period)

    def _train(self, X: Any, y: Array, sample_weight: Any, epochs: int) -> None:
        linear, settings = self.model_, self._settings(X)
        codes = labels.encode(y, self.classes_)
        weights = row_weights(sample_weight, "sample_weight", X, linear.dtype)
        by_class = labels.weights_by_class(self.class_weight, self.classes_, codes, linear.dtype)
        target = codes[:, None] if weights is None else np.column_stack([codes, weights])
        data = Dataset(X, target.astype(linear.dtype), weights)

        is_binary = linear.n_out == 1
        if self._trainer is None or self._trainer.optimizer.settings != settings:
            model = Scaled(linear, settings.decay < 1)
            criterion = Criterion(np.arange(is_binary, len(self.classes_)), linear.dtype)
            self._trainer = Trainer(model, criterion, Rule(model, settings), seed=0)

        rows, validation = np.arange(len(codes)), None
        if self.early_stopping:
            rows, held = train_test_split(
                rows,
                test_size=self.validation_fraction,
                random_state=self.random_state,
                stratify=labels.strata(codes, self.classes_),
            )
            rows.sort()
            validation = data.held_out(held)
        seed = self._generator().randint(2**31 - 1)
        trainer = self._trainer
        trainer.loss.weigh(by_class[int(is_binary) :], by_class[0] if is_binary else 1)
        each = PerceptronEpochs(self, trainer, rows, validation, seed)
        trainer.fit(
            X,
            data.target,
            epochs=epochs * each.stretches,
            batch_size=1,
            row_order=each.row_order,
            callbacks=[each],
            verbose=False,
        )
        self.n_iter_ = each.epochs
        self.t_ += each.epochs * len(codes)
