"""How an MLP estimator's parameters become a Trainer and a call of its `fit`."""

import warnings
from typing import Any, cast

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split

from .. import optim
from ..kernels.storage import Array
from ..training import DivergenceError, Trainer
from . import formulas
from .base import Dataset, first_sentence
from .epochs import Epochs

# The parameters that each solver's optimizer is built with, apart from the rate.
SOLVERS = {
    "adam": ("beta_1", "beta_2", "epsilon"),
    "sgd": ("momentum", "nesterovs_momentum"),
    "lbfgs": ("max_iter", "max_fun", "tol"),
}

_AUTO_BATCH_SIZE = 200
# A step of a model this small runs eagerly in a small part of the time that compiling takes. So a
# short fit compiles only for a size of batch that recurs: those of a stream may never.
_MAX_EAGER_WEIGHTS, _EAGER_STEPS = 2**17, 8
_LBFGS_TOLERANCE_CHANGE = 1e7 * float(np.finfo(np.float64).eps)  # SciPy's default


def descend(
    mlp: Any,
    data: Dataset,
    validation: Dataset | None,
    generator: np.random.RandomState,
    epochs: int,
) -> Warning | None:
    """Run SGD or Adam. Returns a warning if it did not end by its own rule."""
    rows = np.arange(len(data.target))
    if mlp.early_stopping and validation is None:
        rows, held = train_test_split(
            rows,
            test_size=mlp.validation_fraction,
            random_state=generator,
            stratify=mlp._strata(data.target),
        )
        validation = data.held_out(held)
    if validation is not None and len(validation.target) < 2:
        raise ValueError(
            "the validation set has only 1 sample, too few to score: give it more rows, "
            "or raise validation_fraction"
        )
    batch_size = _AUTO_BATCH_SIZE if mlp.batch_size == "auto" else int(mlp.batch_size)
    if mlp.batch_size != "auto" and batch_size > len(rows):
        message = f"batch_size is {batch_size}, so it is clipped to the {len(rows)} rows"
        warnings.warn(message, stacklevel=3)
    batch_size = min(batch_size, len(rows))

    weights = data.weights if getattr(mlp, "class_weight", None) is None else None
    each = Epochs(mlp, rows, batch_size, weights, validation, generator)
    try:
        options = {"row_order": each.row_order, "callbacks": [each]}
        trainer = _train(mlp, data, rows, epochs, batch_size, **options)
    except KeyboardInterrupt:
        return UserWarning("training was interrupted: the estimator keeps what it has learned")
    except DivergenceError as error:
        if not mlp.early_stopping:
            raise
        each.record_divergence()
        mlp._network.optimizer = None
        return ConvergenceWarning(
            f"{first_sentence(error)}. The estimator keeps its best weights from "
            "before that: scale the data, or lower learning_rate_init"
        )
    if trainer.stop_training:
        return None
    return ConvergenceWarning(f"the loss was still improving after max_iter={epochs} epochs")


def search(mlp: Any, data: Dataset) -> Warning | None:
    """Run L-BFGS. Returns a warning if it did not converge."""
    # The Trainer chooses batches that only bound the memory, but batch norm would feel them.
    batch_size = len(data.target) if mlp.batch_norm else 1
    _train(mlp, data, slice(None), 1, batch_size)
    result = mlp._network.optimizer.result
    mlp._network.optimizer = mlp._network.trainer = None  # its memory is many times the model
    mlp.n_iter_, mlp.loss_ = min(result.nit, mlp.max_iter), float(result.fun)
    outcome = f"after {mlp.n_iter_} iterations, with the loss {mlp.loss_:.8f}"
    if mlp.verbose:
        print(f"lbfgs ended {outcome}")
    if result.success:
        return None
    return ConvergenceWarning(
        f"lbfgs had not converged {outcome} ({result.message}): scale the data, or raise max_iter"
    )


def _train(
    mlp: Any, data: Dataset, rows: Array | slice, epochs: int, batch_size: int, **options: Any
) -> Trainer:
    """Fit the training `rows` of `data`, which `row_order` must give if they are not all."""
    loss, alpha = mlp._loss(), float(mlp.alpha)
    y, weights = cast(tuple[Any, Any], data[1:])
    if getattr(mlp, "class_weight", None) is not None:
        # Dividing by each batch's own weight, as for sample_weight, would undo class weights.
        total, count = mlp._weight_seen
        total, count = total + float(weights[rows].sum()), count + len(weights[rows])
        if not total:
            raise ValueError("class_weight gives every training row a weight of zero")
        mlp._weight_seen, mean = (total, count), total / count
        loss, alpha = formulas.Weighted(loss), alpha / mean
        y, weights = (y, weights / mean), None
    trainer = _trainer(mlp, loss)
    mlp._network.body.alpha[...] = alpha
    size = sum(parameter.size for parameter in trainer.optimizer.parameters)
    waits = epochs < _EAGER_STEPS and size <= _MAX_EAGER_WEIGHTS
    trainer.steps.train.patience = _EAGER_STEPS * waits
    trainer.fit(
        data.X,
        y,
        epochs=epochs,
        batch_size=batch_size,
        sample_weight=weights,
        penalty=formulas.l2_penalty if mlp.alpha else None,
        verbose=mlp.progress_bar,
        **options,
    )
    return trainer


def _trainer(mlp: Any, loss: formulas.Loss) -> Trainer:
    """The last Trainer, with its optimizer, as far as they still do the right thing."""
    network = mlp._network
    recipe = mlp.solver, *[getattr(mlp, name) for name in SOLVERS[mlp.solver]]
    if network.optimizer is None or recipe != network.recipe[1:]:
        network.optimizer = _new_optimizer(mlp)
    elif mlp.learning_rate_init != network.recipe[0]:
        network.optimizer.lr = mlp.learning_rate_init
    network.recipe = mlp.learning_rate_init, *recipe
    trainer = network.trainer
    if trainer is None or trainer.optimizer is not network.optimizer or trainer.loss != loss:
        trainer = network.trainer = Trainer(network.body, loss, network.optimizer, seed=0)
        trainer.divides_by_batch_weight = mlp.solver != "lbfgs"  # its batch is all the rows
    trainer.skip_rest_of_epoch()  # if the last call was interrupted
    return trainer


def _new_optimizer(mlp: Any) -> optim.Optimizer | optim.LBFGS:
    parameters, rate = mlp._network.body.parameters(), mlp.learning_rate_init
    if mlp.solver == "adam":
        return formulas.Adam(parameters, rate, (mlp.beta_1, mlp.beta_2), mlp.epsilon)
    if mlp.solver == "sgd":
        nesterov = mlp.nesterovs_momentum and mlp.momentum > 0
        return formulas.Momentum(parameters, rate, mlp.momentum, nesterov)
    return optim.LBFGS(
        parameters,
        max_iter=mlp.max_iter,
        max_eval=mlp.max_fun,
        tolerance_grad=mlp.tol,
        tolerance_change=_LBFGS_TOLERANCE_CHANGE,
    )
