"""What MLPClassifier and MLPRegressor share: their parameters, attributes and checks."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .. import nn
from ..arguments import check_choice, check_count, check_number
from ..kernels.storage import Array
from ..training import DivergenceError, predict
from . import formulas
from .base import Dataset, EngineEstimator, float_dtype, row_weights
from .network import ACTIVATIONS, Architecture, Network
from .solvers import SOLVERS, descend, search

_CHOICES = {
    "activation": tuple(ACTIVATIONS),
    "solver": tuple(SOLVERS),
    "learning_rate": ("constant", "invscaling", "adaptive"),
    "stop_on": ("score", "loss"),
}
_RANGES = {
    "alpha": (0, math.inf, "[)"),
    "learning_rate_init": (0, math.inf, "()"),
    "power_t": (0, math.inf, "[)"),
    "tol": (0, math.inf, "[)"),
    "momentum": (0, 1, "[]"),
    "validation_fraction": (0, 1, "[)"),
    "beta_1": (0, 1, "[)"),
    "beta_2": (0, 1, "[)"),
    "epsilon": (0, math.inf, "()"),
}
_FLAGS = (
    "shuffle",
    "warm_start",
    "nesterovs_momentum",
    "early_stopping",
    "batch_norm",
    "progress_bar",
)

# What a fresh fit must not find from the last one. It overwrites the other attributes.
_LAST_FIT = (
    *("_network", "loss_curve_", "best_loss_"),
    *("validation_scores_", "validation_loss_curve_", "best_validation_score_"),
)
_CURVES = ("loss_curve_", "validation_scores_", "validation_loss_curve_")


def _weight_list(name: str, doc: str) -> Any:
    def read(mlp: BaseMLP) -> list[Array]:
        network = mlp._fitted_network()
        if network.has_new_layers():
            network.apply_edits()
        return network.weights[name]

    def write(mlp: BaseMLP, arrays: Any) -> None:
        mlp._fitted_network().weights[name] = list(arrays)

    return property(read, write, doc=doc)


def has_epochs(mlp: BaseMLP) -> bool:
    if mlp.solver == "lbfgs":
        raise AttributeError('partial_fit needs solver="adam" or "sgd", not "lbfgs"')
    return True


@dataclass(repr=False, eq=False, kw_only=True)
class BaseMLP(EngineEstimator):
    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: Any = None
    tol: float = 1e-4
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    dropout: Any = 0.0
    batch_norm: bool = False
    stop_on: str = "score"
    progress_bar: bool = False

    coefs_ = _weight_list("coefs_", "The (inputs, outputs) weight matrix of each layer.")
    intercepts_ = _weight_list("intercepts_", "The bias vector of each layer.")

    @property
    def model_(self) -> nn.Sequential:
        """The fitted engine model, in eval mode. It shares its weights with the estimator."""
        network = self._fitted_network()
        if (self.activation, self.out_activation_) != network.activations:
            network.activate(self.activation, self.out_activation_)
        network.apply_edits()
        coefs = network.weights["coefs_"]
        if (self.n_layers_, self.n_outputs_) != (len(coefs) + 1, coefs[-1].shape[1]):
            raise ValueError(
                f"n_layers_ and n_outputs_ are {self.n_layers_} and {self.n_outputs_}, but the "
                f"model has {len(coefs) + 1} and {coefs[-1].shape[1]}: only a new fit changes them"
            )
        return network.model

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
        """Train on `X` and `y`, and return the estimator.

        `X_val` and `y_val` are a validation set of your own. It is scored after each epoch, and
        with `early_stopping` it takes the place of a split.
        """
        with self._all_or_nothing(() if self.warm_start else _LAST_FIT):
            data, generator = self._prepare(X, y, sample_weight, incremental=False)
            validation = self._validation_set(X_val, y_val, sample_weight_val, self._network.dtype)
            if validation is not None:
                if self.solver == "lbfgs":
                    raise ValueError('X_val is scored after each epoch, and "lbfgs" has none')
                validation = self._class_weighted(validation, data)
            self._network.optimizer, self._weight_seen = None, (0.0, 0)
            if self.solver == "lbfgs":
                complaint = search(self, data)
            else:
                complaint = descend(self, data, validation, generator, self.max_iter)
        if complaint is not None:
            warnings.warn(complaint, stacklevel=2)
        return self

    def hidden_features(self, X: Any, layer: int = -1) -> Array:
        """The activations of one hidden layer, by default the last, for each row of `X`."""
        self.model_  # noqa: B018 (it applies the user's edits)
        return predict(self._network.hidden(layer), self._checked_X(X))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_network")

    # What a classifier and a regressor each supply

    def _learn_outputs(self, y: Any, incremental: bool) -> None:
        """Set `n_outputs_` and `out_activation_` if they are new, or check `y` against them."""
        raise NotImplementedError

    def _loss(self) -> formulas.Loss:
        raise NotImplementedError

    def _score(self, output: Array, data: Dataset) -> float:
        """What `score` would give, from the values before the output activation."""
        raise NotImplementedError

    def _class_weighted(self, data: Dataset, training: Dataset) -> Dataset:
        """`data` with any weights that follow from the classes of `training`."""
        return data

    def _strata(self, target: Array) -> Array | None:
        return None

    # Setting up

    def _fitted_network(self) -> Network:
        self._check_fitted()
        return self._network

    @contextmanager
    def _all_or_nothing(self, forget: tuple[str, ...] = ()) -> Iterator[None]:
        """As `_fitting`. A fit that goes on from the last also puts back its weights and curves."""
        network: Any = getattr(self, "_network", None)
        goes_on = network is not None and "_network" not in forget
        if goes_on:
            network.apply_edits()
            state = network.snapshot()
        curves = [(curve, len(curve)) for name in _CURVES if (curve := getattr(self, name, None))]
        try:
            with self._fitting("learning_rate_init", forget):
                yield
        except BaseException as error:
            if network is not None and self.activation != network.architecture.activation:
                # It was meant for this fit, so it must not reach the model of the last one.
                network.activations = self.activation, network.activations[1]
            if goes_on and isinstance(
                error.__cause__ or error, DivergenceError | KeyboardInterrupt
            ):
                network.restore(state)
                network.optimizer = None
                for curve, length in curves:
                    del curve[length:]
            raise

    def _architecture(self) -> Architecture:
        """Check every parameter, and return those that shape the network."""
        for name, choices in _CHOICES.items():
            check_choice(name, getattr(self, name), choices)
        for name, limits in _RANGES.items():
            check_number(name, getattr(self, name), *limits)
        self._check_flags(*_FLAGS)
        check_count("max_iter", self.max_iter)
        check_count("max_fun", self.max_fun)
        if self.batch_size != "auto":
            check_count('batch_size, unless "auto",', self.batch_size)
        if self.n_iter_no_change != math.inf:
            check_count("n_iter_no_change", self.n_iter_no_change)

        sizes, shares = self.hidden_layer_sizes, self.dropout
        sizes = sizes if np.iterable(sizes) else [sizes]
        sizes = tuple([check_count("each of hidden_layer_sizes", size) for size in sizes])
        shares = shares if np.iterable(shares) else [shares] * len(sizes)
        shares = tuple([check_number("dropout", share, 0, 1) for share in shares])
        if len(shares) != len(sizes):
            raise ValueError(f"dropout lists {len(shares)} shares for {len(sizes)} hidden layers")
        if self.solver == "lbfgs" and any(shares):
            raise ValueError('dropout makes the loss random, which solver="lbfgs" cannot minimise')
        return Architecture(sizes, self.activation, shares, bool(self.batch_norm))

    def _prepare(
        self, X: Any, y: Any, sample_weight: Any, incremental: bool
    ) -> tuple[Dataset, np.random.RandomState]:
        """Check the parameters and the data, and build the network if there is none."""
        architecture, is_new = self._architecture(), not self.__sklearn_is_fitted__()
        X, y = self._checked_data(X, y, is_new)
        self._learn_outputs(y, incremental)
        dtype = float_dtype(X) if is_new else self._network.dtype
        weights = row_weights(sample_weight, "sample_weight", X, dtype)
        data = Dataset(X, self._target(y, "y", dtype), weights)
        generator = self._generator()
        if is_new:
            ends = self.n_features_in_, self.n_outputs_, self.out_activation_
            self._network: Network = Network(architecture, *ends, dtype, generator)
            if hasattr(self, "feature_names_in_"):
                self._network.model.feature_names = self.feature_names_in_.tolist()
            self.n_layers_, self.t_ = len(architecture.hidden_layer_sizes) + 2, 0
            self._weight_seen = 0.0, 0  # the sum of the rows' weights so far, and their number
            self._stalled = 0  # the epochs in a row that gained less than `tol`
        elif architecture != self._network.architecture:
            raise ValueError(
                f"training can only go on with the same layers, {self._network.architecture}, "
                f"but the parameters now ask for {architecture}"
            )
        elif self.out_activation_ != self._network.out_activation:
            raise ValueError(
                f"training can only go on with out_activation_={self._network.out_activation!r}, "
                f"which the loss is made for, not {self.out_activation_!r}"
            )
        self.model_  # noqa: B018 (it applies the user's edits)
        return self._class_weighted(data, data), generator

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any) -> None:
        if self.early_stopping:
            raise ValueError("partial_fit runs one epoch, so it needs early_stopping=False")
        data, generator = self._prepare(X, y, sample_weight, incremental=True)
        complaint = descend(self, data, None, generator, 1)
        if complaint is not None and not isinstance(complaint, ConvergenceWarning):
            warnings.warn(complaint, stacklevel=3)
