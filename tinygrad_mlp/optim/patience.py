"""Which way a monitored figure should move, and for how long it has failed to."""

import math
from dataclasses import dataclass

from ..arguments import check_choice, check_text
from ..pickling import Picklable

_LOWER_IS_BETTER = {"loss", "mae", "mse", "rmse", "error", "deviance"}
_HIGHER_IS_BETTER = {"accuracy", "precision", "recall", "f1", "fbeta", "auc", "r2"}
_HIGHER_IS_BETTER |= {"corrcoef", "kappa", "jaccard"}
_REVERSALS = {"neg", "negative", "minus", "inverse"}  # as in "neg_mean_squared_error"


def sign_of(monitor: str, mode: str | None = None) -> int:
    """1 if lower values of `monitor` are better, and -1 if higher ones are.

    With no `mode` the name's last word decides, as in "val_price_mae" or "roc_auc_score".
    """
    words = check_text("monitor", monitor).removesuffix("_score").split("_")
    if mode is not None:
        return 1 if check_choice("mode", mode, ("min", "max")) == "min" else -1
    if not _REVERSALS & {*words}:
        if words[-1] in _HIGHER_IS_BETTER or "d2" in words:  # the share of a loss that is explained
            return -1
        if words[-1] in _LOWER_IS_BETTER and not monitor.endswith("_score"):
            return 1
    raise ValueError(f'{monitor!r} is not a built-in figure, so pass mode="min" or mode="max"')


@dataclass
class Patience(Picklable):
    """The best value so far, and how many values since have `stalled`: failed to beat it.

    A value must beat the best by more than `min_delta`, which is a share of the best if `relative`.
    `creeping` is scikit-learn's rule: a smaller gain makes a new best too, though it has stalled.
    """

    sign: int
    min_delta: float = 0.0
    relative: bool = False
    creeping: bool = False
    best: float = math.nan
    stalled: int = 0

    def offer(self, value: float) -> bool:
        """Count `value`, and say whether it is the new best. NaN never is."""
        best = self.sign * math.inf if math.isnan(self.best) else self.best
        gain = self.sign * (best - value)
        margin = self.min_delta * (abs(best) if self.relative and math.isfinite(best) else 1)
        is_best = gain > (0 if self.creeping else margin)
        is_progress = gain >= margin if self.creeping else is_best
        self.stalled = 0 if is_progress else self.stalled + 1
        if is_best:
            self.best = value
        return is_best
