"""Fitting, evaluating and predicting, as Keras users know them."""

from .batches import batches
from .callbacks import Callback, Checkpoint, EarlyStopping, StopOnSmallChange, StopOnSmallStep
from .divergence import DivergenceError
from .history import History
from .prediction import predict
from .restarts import best_of_restarts
from .trainer import Trainer

__all__ = [
    "Callback",
    "Checkpoint",
    "DivergenceError",
    "EarlyStopping",
    "History",
    "StopOnSmallChange",
    "StopOnSmallStep",
    "Trainer",
    "batches",
    "best_of_restarts",
    "predict",
]
