"""What MLPClassifier and MLPRegressor share: their parameters, and how those set up a Trainer."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import column_or_1d

from .. import nn, optim
from ..arguments import check_choice, check_count, check_number
from ..data.sources import input_sources
from ..kernels.storage import Array
from ..training import Trainer, predict
from ..training.prediction import BATCH_SIZE
from . import formulas
from .base import Data, EngineEstimator, dense, float_dtype, row_weights
from .epochs import Epochs
from .network import Architecture, Network
from .spares import compiled_twin, wait_before_compiling

# The parameters that each solver's optimizer is built with, apart from the rate.
_SOLVERS = {
    "adam": ("beta_1", "beta_2", "epsilon"),
    "sgd": ("momentum", "nesterovs_momentum"),
    "lbfgs": ("max_iter", "max_fun", "tol"),
}
_CHOICES = {
    "activation": ("logistic", *nn.activations.ACTIVATIONS),
    "solver": tuple(_SOLVERS),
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
    *("n_layers_", "loss_curve_", "best_loss_"),
    *("validation_scores_", "validation_loss_curve_", "best_validation_score_"),
)

_AUTO_BATCH_SIZE = 200
_LBFGS_TOLERANCE_CHANGE = 1e7 * float(np.finfo(np.float64).eps)  # SciPy's default


def _weight_list(name: str, doc: str) -> Any:
    def read(mlp: BaseMLP) -> list[Array]:
        return mlp._fitted_network().weights[name]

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

    _y_rules: ClassVar[dict[str, bool]] = {"multi_output": True}

    coefs_ = _weight_list("coefs_", "The (inputs, outputs) weight matrix of each layer.")
    intercepts_ = _weight_list("intercepts_", "The bias vector of each layer.")

    @property
    def model_(self) -> nn.Sequential:
        """The fitted engine model, in eval mode. It shares its weights with the estimator."""
        network = self._fitted_network()
        network.take_up()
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
        with self._fitting("learning_rate_init", () if self.warm_start else _LAST_FIT):
            data, generator = self._prepare(X, y, sample_weight, incremental=False)
            validation = self._validation(X_val, y_val, sample_weight_val, data)
            self._set_up_trainer(restart=True)
            if self.solver == "lbfgs":
                complaint = self._search(data)
            else:
                complaint = self._descend(data, validation, generator, self.max_iter)
        if complaint is not None:
            warnings.warn(complaint, stacklevel=2)
        return self

    def hidden_features(self, X: Any, layer: int = -1) -> Array:
        """The activations of one hidden layer, by default the last, for each row of `X`."""
        network = self._fitted_network()
        network.take_up()
        if layer not in range(-(count := len(network.hidden)), count):
            raise ValueError(f"layer is {layer!r}, but the network has {count} hidden layers")
        return predict(network.hidden[layer], self._checked_X(X))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_layers_")

    # What a classifier and a regressor each supply

    def _learn_outputs(self, y: Any, incremental: bool) -> None:
        """Set `n_outputs_` and `out_activation_` if they are new, or check `y` against them."""
        raise NotImplementedError

    def _target(self, y: Any, name: str, dtype: np.dtype) -> Array:
        """`y` as the loss takes it."""
        raise NotImplementedError

    def _loss(self) -> formulas.Loss:
        raise NotImplementedError

    def _score(self, output: Array, data: Data) -> float:
        """What `score` would give, from the values before the output activation."""
        raise NotImplementedError

    def _weighted(self, data: Data, training: Data) -> Data:
        """`data` with any weights that follow from the targets of `training`."""
        return data

    def _strata(self, target: Array) -> Array | None:
        return None

    # Setting up

    def _fitted_network(self) -> Network:
        self._check_fitted()
        return self._network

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
    ) -> tuple[Data, np.random.RandomState]:
        """Check the parameters and the data, and build the network if there is none."""
        architecture, is_new = self._architecture(), not self.__sklearn_is_fitted__()
        X, y = self._checked_data(X, y, is_new, **self._y_rules)
        self._learn_outputs(y := _dense_targets(y), incremental)
        dtype = float_dtype(X) if is_new else self._network.dtype
        weights = row_weights(sample_weight, "sample_weight", X, dtype)
        data = Data(X, self._target(y, "y", dtype), weights)
        generator = self._generator()
        if is_new:
            ends = self.n_features_in_, self.n_outputs_, self.out_activation_
            self._network: Network = Network(architecture, *ends, dtype, generator)
            if hasattr(self, "feature_names_in_"):
                self._network.model.feature_names = self.feature_names_in_.tolist()
            self.n_layers_, self.t_ = len(architecture.hidden_layer_sizes) + 2, 0
            self._trainer: Any = None
        elif architecture != self._network.architecture:
            raise ValueError(
                f"training can only go on with the same layers, {self._network.architecture}, "
                f"but the parameters now ask for {architecture}"
            )
        self._network.take_up()
        return self._weighted(data, data), generator

    def _validation(self, X: Any, y: Any, weights: Any, training: Data) -> Data | None:
        if X is None and y is None and weights is None:
            return None
        if X is None or y is None:
            raise ValueError("a validation set needs both X_val and y_val")
        if self.solver == "lbfgs":
            raise ValueError('X_val is scored after each epoch, and solver="lbfgs" has none')
        dtype = self._network.dtype
        X, y = self._checked_data(X, y, False, **self._y_rules)
        input_sources(X, "X_val", dtype)  # a NaN must be found before any weight changes
        weights = row_weights(weights, "sample_weight_val", X, dtype)
        return self._weighted(
            Data(X, self._target(_dense_targets(y), "y_val", dtype), weights), training
        )

    def _optimizer(self) -> optim.Optimizer | optim.LBFGS:
        parameters, rate = self._network.body.parameters(), self.learning_rate_init
        if self.solver == "adam":
            return formulas.Adam(parameters, rate, (self.beta_1, self.beta_2), self.epsilon)
        if self.solver == "sgd":
            nesterov = self.nesterovs_momentum and self.momentum > 0
            return formulas.Momentum(parameters, rate, self.momentum, nesterov)
        return optim.LBFGS(
            parameters,
            max_iter=self.max_iter,
            max_eval=self.max_fun,
            tolerance_grad=self.tol,
            tolerance_change=_LBFGS_TOLERANCE_CHANGE,
        )

    def _set_up_trainer(self, restart: bool) -> None:
        """Keep the last Trainer, with its compiled steps, if it still does the right thing."""
        loss, settings = self._loss(), [getattr(self, name) for name in _SOLVERS[self.solver]]
        recipe = loss, self._network.architecture, self.solver, *settings
        if self._trainer is None or recipe != self._recipe:
            self._trainer = Trainer(self._network.body, loss, self._optimizer(), seed=0)
            self._recipe: tuple[Any, ...] = recipe
        elif restart:
            self._trainer.optimizer.load_state_dict(self._optimizer().state_dict())
        self._trainer.rows_done = 0  # an epoch that was interrupted is not taken up again
        self._network.body.alpha[...] = float(self.alpha)

    # Training

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any) -> None:
        if self.early_stopping:
            raise ValueError("partial_fit runs one epoch, so it needs early_stopping=False")
        data, generator = self._prepare(X, y, sample_weight, incremental=True)
        self._set_up_trainer(restart=False)
        complaint = self._descend(data, None, generator, 1)
        if complaint is not None and not isinstance(complaint, ConvergenceWarning):
            warnings.warn(complaint, stacklevel=3)

    def _train(self, data: Data, epochs: int, batch_size: int, **options: Any) -> None:
        with compiled_twin(self._trainer, self._recipe, data.X, batch_size) as trainer:
            wait_before_compiling(trainer, epochs)
            trainer.fit(
                data.X,
                data.target,
                epochs=epochs,
                batch_size=batch_size,
                sample_weight=data.weights,
                penalty=formulas.l2_penalty if self.alpha else None,
                verbose=self.progress_bar,
                **options,
            )

    def _descend(
        self, data: Data, validation: Data | None, generator: np.random.RandomState, epochs: int
    ) -> Warning | None:
        """Run SGD or Adam. Returns a warning if it did not end by its own rule."""
        rows = np.arange(len(data.target))
        if self.early_stopping and validation is None:
            rows, held = train_test_split(
                rows,
                test_size=self.validation_fraction,
                random_state=generator,
                stratify=self._strata(data.target),
            )
            validation = data.held_out(held)
        if validation is not None and len(validation.target) < 2:
            raise ValueError(
                "the validation set has only 1 sample, too few to score: give it more rows, "
                "or raise validation_fraction"
            )
        batch_size = _AUTO_BATCH_SIZE if self.batch_size == "auto" else int(self.batch_size)
        if self.batch_size != "auto" and batch_size > len(rows):
            message = f"batch_size is {batch_size}, so it is clipped to the {len(rows)} rows"
            warnings.warn(message, stacklevel=3)
        batch_size = min(batch_size, len(rows))

        each = Epochs(self, rows, batch_size, data.weights, validation, generator)
        try:
            self._train(data, epochs, batch_size, row_order=each.row_order, callbacks=[each])
        except KeyboardInterrupt:
            return UserWarning("training was interrupted: the estimator keeps what it has learned")
        if self._trainer.stop_training:
            return None
        return ConvergenceWarning(f"the loss was still improving after max_iter={epochs} epochs")

    def _search(self, data: Data) -> Warning | None:
        """Run L-BFGS. Returns a warning if it did not converge."""
        self._train(data, 1, BATCH_SIZE)
        result = self._trainer.optimizer.result
        self.n_iter_, self.loss_ = min(result.nit, self.max_iter), float(result.fun)
        outcome = f"after {self.n_iter_} iterations, with the loss {self.loss_:.8f}"
        if self.verbose:
            print(f"lbfgs ended {outcome}")
        if result.success:
            return None
        return ConvergenceWarning(
            f"lbfgs had not converged {outcome} ({result.message}): scale the data, "
            "or raise max_iter"
        )


def _dense_targets(y: Any) -> Array:
    """`y` as a dense array. A single column becomes a vector, with scikit-learn's warning."""
    y = dense(y)
    return column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y
