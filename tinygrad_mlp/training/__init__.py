"""Fitting, evaluating and predicting, as Keras users know them."""

from .callbacks import Callback, EarlyStopping, StopOnSmallChange, StopOnSmallStep
from .divergence import DivergenceError
from .history import History
from .prediction import predict
from .restarts import best_of_restarts
from .trainer import Trainer

__all__ = [
    "Callback",
    "DivergenceError",
    "EarlyStopping",
    "History",
    "StopOnSmallChange",
    "StopOnSmallStep",
    "Trainer",
    "best_of_restarts",
    "predict",
]
