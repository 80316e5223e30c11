"""Spares small fits most of their compiling.

Cross-validation fits one new estimator after another, and compiling for each would take longer than
training it. A program is tied to its weights' addresses, so the weights go to the program instead.
"""

import copy
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..optim import LBFGS
from ..training import Trainer

# Together these bound the memory that is kept. A larger fit hardly notices its compilation.
MAX_SPARES = 8
MAX_WEIGHTS = 2**15
MAX_ACTIVATIONS = 2**17

# A step of a model this small runs eagerly in a small part of the time that compiling takes.
MAX_EAGER_WEIGHTS = 2**17
PATIENCE = 8

_idle: dict[Hashable, Trainer] = {}  # the least recently used first


@contextmanager
def compiled_twin(trainer: Trainer, recipe: Hashable, X: Any, batch_size: int) -> Iterator[Trainer]:
    """A Trainer to fit in the place of `trainer`, which gets its state afterwards.

    Trainers with an equal `recipe` must differ only in their model's and optimizer's state.
    """
    parameters = trainer.optimizer.parameters
    if (
        trainer.steps_done  # it has programs of its own to gain from
        or not isinstance(X, np.ndarray)  # a program keeps its sparse matrix alive
        or sum(parameter.size for parameter in parameters) > MAX_WEIGHTS
        or sum(parameter.shape[0] for parameter in parameters) * batch_size > MAX_ACTIVATIONS
    ):
        yield trainer
        return
    key = recipe, *[(parameter.shape, parameter.dtype) for parameter in parameters]
    twin = _idle.pop(key, None) or copy.deepcopy(trainer)  # no other thread can have it now
    _hand_over(trainer, twin)
    try:
        yield twin
    finally:
        _hand_over(twin, trainer)
    _idle[key] = twin
    for oldest in [*_idle][:-MAX_SPARES]:
        _idle.pop(oldest, None)


def wait_before_compiling(trainer: Trainer, epochs: int) -> None:
    """In a short fit, compile only for sizes of batch that recur. A stream's sizes may never."""
    weights = sum(parameter.size for parameter in trainer.optimizer.parameters)
    waits = epochs < PATIENCE and weights <= MAX_EAGER_WEIGHTS
    trainer._compiled.train._cache.patience = PATIENCE * waits


def _hand_over(source: Trainer, target: Trainer) -> None:
    target.model.load_state_dict(source.model.state_dict())
    target.optimizer.load_state_dict(source.optimizer.state_dict())
    if isinstance(source.optimizer, LBFGS) and isinstance(target.optimizer, LBFGS):
        target.optimizer.result = source.optimizer.result
    for name in ("history", "epochs_done", "steps_done", "stop_training"):
        setattr(target, name, copy.copy(getattr(source, name)))
