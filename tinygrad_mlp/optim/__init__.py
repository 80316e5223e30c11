"""Optimizers, learning-rate schedules and gradient clipping."""

from collections.abc import Callable

from ..tensor import spelling
from .clipping import clip_grad_norm_, clip_grad_value_
from .lbfgs import LBFGS
from .methods import SGD, Adam, AdamW, RMSprop, zeros_for
from .optimizer import Optimizer
from .schedules import (
    CosineAnnealingLR,
    ExponentialLR,
    InverseTimeLR,
    OneCycleLR,
    ProgressSchedule,
    ReduceLROnPlateau,
    Schedule,
    StepLR,
)

OPTIMIZERS: dict[str, Callable[..., Optimizer | LBFGS]] = {
    "sgd": SGD,
    "adam": Adam,
    "adamw": AdamW,
    "rmsprop": RMSprop,
    "lbfgs": LBFGS,
}

SCHEDULES: dict[str, type[Schedule]] = {
    schedule.__name__: schedule
    for schedule in (
        *(StepLR, ExponentialLR, InverseTimeLR, CosineAnnealingLR, ReduceLROnPlateau),
        *(OneCycleLR, ProgressSchedule),
    )
}

__getattr__ = spelling.refusal_in("optim")

__all__ = [
    "LBFGS",
    "SGD",
    "Adam",
    "AdamW",
    "CosineAnnealingLR",
    "ExponentialLR",
    "InverseTimeLR",
    "OneCycleLR",
    "Optimizer",
    "ProgressSchedule",
    "RMSprop",
    "ReduceLROnPlateau",
    "Schedule",
    "StepLR",
    "clip_grad_norm_",
    "clip_grad_value_",
    "zeros_for",
]
