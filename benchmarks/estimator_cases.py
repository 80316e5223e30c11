"""Our estimators against scikit-learn's, with the same arguments and the same calls."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import datasets, linear_model, neural_network
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.preprocessing import scale

from tinygrad_mlp import estimators
from tinygrad_mlp.bench.cases import OURS, SKLEARN, Case
from tinygrad_mlp.bench.tasks import Trial
from tinygrad_mlp.bench.workloads import WORKLOADS

_SCORED_ROWS = 2000
_SMALL_BATCH, _SMALL_CALLS = 32, 4


def _text(rows: int, words: int) -> tuple[Any, Any]:
    """TF-IDF of made-up documents of 100 words: Zipf's law, plus words typical of ten topics."""
    rng = np.random.default_rng(0)
    topics = rng.integers(10, size=rows)
    columns = (words ** rng.random((rows, 100))).astype(np.int32) - 1
    columns[:, :10] = (columns[:, :10] + 1000 * topics[:, None]) % words
    row_numbers = np.arange(rows, dtype=np.int32).repeat(100)
    counts = sparse.csr_matrix((np.ones(rows * 100), (row_numbers, columns.ravel())), (rows, words))
    return TfidfTransformer().fit_transform(counts), topics


def _table() -> tuple[Any, Any]:
    return datasets.make_classification(100_000, 30, n_informative=20, random_state=0)


def _bundled(name: str) -> tuple[Any, Any]:
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return scale(X), y


_DATA = {
    "iris": partial(_bundled, "iris"),
    "digits": partial(_bundled, "digits"),
    "table": _table,
    "text": partial(_text, 4000, 2**14),
    "long text": partial(_text, 50_000, 2**14),
    "wide text": partial(_text, 50_000, 2**18),
    "mnist": WORKLOADS["mnist"].data,
}


@dataclass(frozen=True)
class Task:
    estimator: str
    method: str
    data: str
    dtype: str
    max_iter: int | None = None  # None is the default, and so is every other argument
    two_classes: bool = False  # odd against even: "parity"

    def __str__(self) -> str:
        if self.method == "partial_fit":
            return f"one call on {_SMALL_BATCH} rows"
        if self.method == "predict":
            return "every row"
        return "default arguments" if self.max_iter is None else f"max_iter={self.max_iter}"

    def arrays(self) -> tuple[Any, Any]:
        X, y = _DATA[self.data]()
        y = y % 2 if self.two_classes else y
        return X.astype(self.dtype), y.astype(self.dtype) if "Regressor" in self.estimator else y


def _trial(module: ModuleType, task: Task) -> Trial:
    warnings.simplefilter("ignore")
    X, y = task.arrays()
    untrained = getattr(module, task.estimator)(random_state=0)
    if task.max_iter is not None:
        untrained.set_params(max_iter=task.max_iter)
    rows = np.random.default_rng(0).permutation(len(y))[:_SCORED_ROWS]
    batches = [
        (X[part], y[part]) for part in rows[: _SMALL_BATCH * _SMALL_CALLS].reshape(-1, _SMALL_BATCH)
    ]
    classes = {} if "Regressor" in task.estimator else {"classes": np.unique(y)}
    model = clone(untrained).partial_fit(X[rows[:2]], y[rows[:2]], **classes)

    def fit() -> None:
        nonlocal model
        model = clone(untrained).fit(X, y)  # compiling is timed too, unless a small fit borrows

    def partial_fit() -> None:
        for batch in batches:
            model.partial_fit(*batch)

    def loss() -> float:
        if task.estimator == "MLPClassifier":
            return float(log_loss(y[rows], model.predict_proba(X[rows])))
        if task.estimator == "MLPRegressor":
            return float(mean_squared_error(y[rows], model.predict(X[rows])))
        return 1 - model.score(X[rows], y[rows])

    if task.method == "partial_fit":
        rows = rows[: _SMALL_BATCH * _SMALL_CALLS]
        return Trial(partial_fit, loss, _SMALL_CALLS)
    return Trial(fit if task.method == "fit" else lambda: model.predict(X), loss)


def ours(task: Task) -> Trial:
    return _trial(estimators, task)


def theirs(task: Task) -> Trial:
    return _trial(linear_model if task.estimator == "Perceptron" else neural_network, task)


def _case(task: Task, target: float, mean: tuple[str, float] | None = None) -> Case:
    return Case(
        "estimators",
        f"{task.estimator} {task.method} {task.data}{' parity' * task.two_classes} {task.dtype}",
        "ours",
        task,
        [replace(SKLEARN, module=__name__, job="theirs")],
        target,
        mean,
        learns=task.method != "predict",
        same_answer=task.estimator != "Perceptron",  # the two shuffle differently
        ours=replace(OURS, module=__name__),
        rounds=3,
    )


def _mlps() -> list[Case]:
    epochs = {"iris": None, "digits": None, "table": 5, "text": 1, "mnist": 2}
    tasks = [
        Task("MLPClassifier", method, data, dtype, count)
        for data, count in epochs.items()
        for dtype in ("float32", "float64")
        for method in ("fit", "predict", "partial_fit")
    ]
    tasks.append(Task("MLPRegressor", "fit", "table", "float64", 5))
    tasks.sort(key=lambda task: task.method)
    return [_case(task, 1, ("MLPs", 6)) for task in tasks]


def _perceptrons() -> list[Case]:
    fit = partial(Task, "Perceptron", "fit")
    ten_classes = [
        fit("digits", "float64"),
        fit("mnist", "float32", 1),
        fit("mnist", "float64", 1),
        fit("long text", "float64", 3),
    ]
    fewer_classes = [replace(task, two_classes=True) for task in ten_classes]
    fewer_classes += [fit("iris", "float64"), fit("table", "float64", 5)]
    wide = fit("wide text", "float64", 3)  # 16 times the features, and no more non-zeros
    calls = [
        Task("Perceptron", method, data, "float64")
        for method in ("predict", "partial_fit")
        for data in ("digits", "text")
    ]
    return [_case(task, 1) for task in (*ten_classes, wide, *fewer_classes, *calls)]


def cases() -> list[Case]:
    return _mlps() + _perceptrons()
