"""Several runs from different random weights, since descent finds only a local minimum."""

import math
from collections.abc import Callable
from typing import Any

from ..arguments import check_count
from ..optim.patience import sign_of
from .divergence import DivergenceError
from .trainer import Trainer


def best_of_restarts(
    make_trainer: Callable[[], Trainer],
    X: Any,
    y: Any = None,
    *,
    restarts: int = 5,
    monitor: str | None = None,
    mode: str | None = None,
    **fit_options: Any,
) -> Trainer:
    """Run `make_trainer().fit(X, y, **fit_options)` `restarts` times, and return the best Trainer.

    `monitor` is "val_loss" if there is validation data, else "loss". Every run has the same
    validation split. A run that diverges is passed over, unless they all do.
    """
    if monitor is None:
        validates = fit_options.get("validation_data") is not None
        monitor = "val_loss" if validates or fit_options.get("validation_split") else "loss"
    sign = sign_of(monitor, mode)
    best, best_score, seed = None, math.inf, None
    for run in range(1, check_count("restarts", restarts) + 1):
        trainer = make_trainer()
        if best is not None and trainer.model is best.model:
            raise ValueError("make_trainer must build a new model each time that it is called")
        trainer.seed = seed = trainer.seed if seed is None else seed
        try:
            trainer.fit(X, y, **fit_options)
        except DivergenceError:
            if best is None and run == restarts:
                raise
            continue
        if monitor not in trainer.logs:
            raise ValueError(f"monitor must be one of {[*trainer.logs]}, not {monitor!r}")
        score = sign * trainer.logs[monitor]
        if best is None or score < best_score or math.isnan(best_score):
            best, best_score = trainer, score
    assert best is not None
    return best
