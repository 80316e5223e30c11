"""One raw row's prediction, and the time and memory of a fit as a table grows."""

import time
import timeit
from contextlib import closing

import numpy as np
import pandas as pd
from figures import watch_memory

from tinygrad_mlp.bench.tables import number, table
from tinygrad_mlp.bench.worker import Worker
from tinygrad_mlp.estimators import TabularClassifier

from .catalog import DEVELOPMENT

_SHAPES = ((30_000, 12), (300_000, 12), (3_000_000, 12), (2_000, 500), (2_000, 5_000))


def _one_row() -> list[dict[str, str]]:
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    X, y, X_test, _ = DEVELOPMENT["credit"].split(0)
    preparation = make_column_transformer(
        (
            make_pipeline(SimpleImputer(), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
    )
    pipeline = make_pipeline(preparation, MLPClassifier(early_stopping=True)).fit(X, y)
    ours, row = TabularClassifier(verbose=False).fit(X, y), X_test[:1]
    records = row.to_dict("records")
    calls = {
        "a Pipeline, from a frame": lambda: pipeline.predict_proba(row),
        "ours, from a frame": lambda: ours.predict_proba(row),
        "ours, from a dict": lambda: ours.predict_proba(records),
    }
    times = {name: np.median(timeit.repeat(f, number=1, repeat=300)) for name, f in calls.items()}
    return [{"one raw row": name, "µs": number(1e6 * seconds)} for name, seconds in times.items()]


def _fit(rows: int, columns: int) -> dict[str, str]:
    """A default fit of noisy numbers and two columns of text, in a process of its own."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((rows, columns - 2), np.float32)).rename(columns=str)
    y = frame["0"] * frame["1"] > rng.standard_normal(rows)
    for name, levels in (("shop", 6), ("town", 500)):
        frame[name] = rng.choice(np.array([f"{name} {n}" for n in range(levels)], object), rows)
    added, start = watch_memory(), time.perf_counter()
    TabularClassifier(verbose=False).fit(frame, y)
    return {
        "rows x columns": f"{rows:,} x {columns:,}",
        "seconds": number(time.perf_counter() - start),
        "MB added": number(added()),
    }


def report() -> None:
    print(table(_one_row()), end="\n\n")
    fits = []
    for shape in _SHAPES:
        with closing(Worker()) as process:
            fits.append(process.call(_fit, *shape))
    print(table(fits))
