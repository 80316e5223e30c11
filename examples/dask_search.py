"""A hyperparameter search on Dask, through joblib, checked against the same search run serially.

    python examples/dask_search.py                      two worker processes on this machine
    python examples/dask_search.py tcp://HOST:8786      the workers of a running scheduler

It needs `pip install "dask[distributed]"`, and tinygrad_mlp on every worker.
"""

import argparse
import os
import time
from contextlib import ExitStack
from typing import Any

import joblib
import numpy as np
from distributed import Client, LocalCluster
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tinygrad_mlp.estimators import MLPClassifier

GRID = {
    "mlpclassifier__hidden_layer_sizes": [(32,), (64, 32)],
    "mlpclassifier__activation": ["relu", "gelu"],
    "mlpclassifier__dropout": [0.0, 0.2],
}


def local_cluster() -> LocalCluster:
    """Two workers that only this machine can reach."""
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        # The scheduler opens an HTTP port even with no dashboard, so keep that on loopback too.
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )


def scores(model: Any, X: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """The accuracy, and the process that measured it."""
    return {"accuracy": model.score(X, y), "process": os.getpid()}


def search(name: str) -> GridSearchCV:
    mlp = MLPClassifier(learning_rate_init=0.005, early_stopping=True, random_state=0)
    model = make_pipeline(StandardScaler(), mlp)
    started = time.perf_counter()
    result = GridSearchCV(model, GRID, scoring=scores, refit="accuracy", cv=3, error_score="raise")
    result.fit(*load_digits(return_X_y=True))
    processes = len(np.unique(by_fold(result, "process")))
    print(
        f"{name}: accuracy {result.best_score_:.4f} in {time.perf_counter() - started:.1f} s, "
        f"processes used: {processes}"
    )
    return result


def by_fold(result: GridSearchCV, score: str) -> np.ndarray:
    return np.array([result.cv_results_[f"split{i}_test_{score}"] for i in range(result.n_splits_)])


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a hyperparameter search on Dask.")
    parser.add_argument("scheduler", nargs="?", help="its address (default: a local cluster)")
    address = parser.parse_args().scheduler
    with ExitStack() as stack:
        stack.enter_context(Client(address or stack.enter_context(local_cluster())))
        with joblib.parallel_config(backend="dask", n_jobs=-1):
            distributed = search("Dask")
    serial = search("serial")
    print("best:", distributed.best_params_)

    # Threads never change a bit. Workers with another instruction set may round differently.
    gap = np.abs(by_fold(distributed, "accuracy") - by_fold(serial, "accuracy")).max()
    print(f"the scores differ by up to {gap:.2g}" if gap else "every score equals the serial one")


if __name__ == "__main__":
    main()
