"""One contender on one table. It runs in that contender's own process."""

import time
import warnings
from statistics import fmean
from typing import Any

import numpy as np
from sklearn.metrics import log_loss, root_mean_squared_error

from .catalog import TABLES
from .contenders import CONTENDERS

_FEW_TEST_ROWS, _SPLITS = 1000, 3  # on fewer test rows, one split's error is mostly luck
_LONG_SECONDS = 8  # a fit that takes longer is not repeated


def measure(contender: str, name: str, seed: int) -> dict[str, Any]:
    """The RMSE or the log loss on rows that were kept out, and the seconds of a fit."""
    warnings.simplefilter("ignore")
    table, errors, seconds = TABLES[name], [], []
    for split in range(_SPLITS):
        X, y, X_test, y_test = table.split(seed + split)
        start = time.perf_counter()
        predict = CONTENDERS[contender](X, y, table.classes)
        seconds.append(time.perf_counter() - start)
        if table.classes:
            errors.append(log_loss(y_test, predict(X_test).astype(float), labels=np.unique(y)))
        else:
            errors.append(root_mean_squared_error(y_test, predict(X_test)))
        if len(y_test) >= _FEW_TEST_ROWS or seconds[0] > _LONG_SECONDS:
            break
    return {"errors": errors, "seconds": fmean(seconds), "rows": len(X), "columns": X.shape[1]}
