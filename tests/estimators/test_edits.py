"""What a user sets is applied or refused, and a fit that goes wrong loses nothing."""

import datetime
import pickle
import pickletools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

from tinygrad_mlp import estimators, nn
from tinygrad_mlp.estimators import MLPClassifier, MLPRegressor, Perceptron

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SMALL = {"hidden_layer_sizes": (8, 6), "max_iter": 3, "random_state": 0}
every_estimator = pytest.mark.parametrize(
    "make", [lambda: MLPClassifier(**SMALL), lambda: MLPRegressor(**SMALL), Perceptron]
)


@pytest.mark.parametrize("data", ["iris", "breast_cancer", "multilabel", "diabetes"])
@pytest.mark.parametrize(
    ("name", "value"),
    [("out_activation_", "identity"), ("out_activation_", "logistic"), ("activation", "tanh")],
)
def test_an_activation_set_after_the_fit_applies_as_in_scikit_learn(data, name, value, tables):
    X, y = tables[data]
    kind = "MLPRegressor" if data == "diabetes" else "MLPClassifier"
    ours, theirs = (getattr(m, kind)(**SMALL).fit(X, y) for m in (estimators, neural_network))
    for each in (ours, theirs):
        setattr(each, name, value)
    for mine in (pickle.loads(pickle.dumps(ours)), ours):
        assert_allclose(mine.predict(X), theirs.predict(X), atol=1e-9)
        if data != "diabetes":
            assert_allclose(mine.predict_proba(X), theirs.predict_proba(X), atol=1e-9)


def test_edits_that_cannot_apply_are_refused(tables):
    X, y = tables["iris"]
    for name, value, use, message in [
        ("out_activation_", "identity", "partial_fit", "only go on with out_activation_"),
        ("out_activation_", "step", "score", "out_activation_ must be one of"),
        ("n_layers_", 3, "score", "n_layers_"),
        ("n_outputs_", 1, "score", "n_outputs_"),
        ("loss", "hinge", "fit", "loss must be one of 'log_loss'"),
    ]:
        mlp = MLPClassifier(**SMALL).fit(X, y)
        expected, usual = mlp.predict_proba(X), getattr(mlp, name)
        setattr(mlp, name, value)
        with pytest.raises(ValueError, match=message):
            getattr(mlp, use)(X, y)
        setattr(mlp, name, usual)
        assert_array_equal(mlp.predict_proba(X), expected)


def test_a_layer_put_into_the_model_is_the_one_that_learns(tables):
    X, y = tables["iris"]
    mlp = MLPClassifier(**SMALL).fit(X, y)
    mlp.model_[-2] = layer = nn.Linear(6, 3, dtype=np.float64, init="zeros")
    assert not mlp.coefs_[-1].any()
    mlp.partial_fit(X, y)
    assert layer.weight.numpy().any()
    assert_array_equal(mlp.coefs_[-1], layer.weight.numpy())


def test_a_new_rate_applies_to_the_next_partial_fit(tables):
    mlp = MLPRegressor(**SMALL).partial_fit(*tables["diabetes"])
    before = mlp.coefs_[0].copy()
    mlp.set_params(learning_rate_init=1e-12).partial_fit(*tables["diabetes"])
    assert_allclose(mlp.coefs_[0], before, atol=1e-10)


def rare_class():
    y = np.zeros(4000, int)
    y[100::200] = 1
    return np.zeros((4000, 1)), y


SLOW_SGD = {"solver": "sgd", "momentum": 0, "learning_rate_init": 0.02, "random_state": 0}


def test_balanced_classes_are_balanced_in_small_batches():
    mlp = MLPClassifier((), class_weight="balanced", batch_size=32, max_iter=40, **SLOW_SGD)
    mlp.set_params(n_iter_no_change=np.inf).fit(*rare_class())
    assert mlp.predict_proba([[0.0]])[0, 1] == pytest.approx(0.5, abs=0.06)


def test_class_weights_hold_across_small_partial_fits():
    X, y = rare_class()
    mlp = MLPClassifier((), class_weight={0: 1, 1: 199}, **SLOW_SGD)
    for start in np.tile(np.arange(0, 4000, 40), 8):
        mlp.partial_fit(X[start : start + 40], y[start : start + 40], classes=[0, 1])
    assert mlp.predict_proba([[0.0]])[0, 1] == pytest.approx(0.5, abs=0.06)


def test_lbfgs_normalises_by_all_the_rows_in_any_order(tables):
    X, y = tables["breast_cancer"]
    order = np.argsort(y)
    mlp = MLPClassifier(solver="lbfgs", batch_norm=True, **SMALL)
    assert mlp.fit(X, y).loss_ == pytest.approx(mlp.fit(X[order], y[order]).loss_)


@pytest.mark.parametrize("cls", [MLPClassifier, Perceptron])
def test_a_class_of_one_row_is_named_by_its_label(cls):
    with pytest.raises(ValueError, match=r"\['rare'\] have only 1 member"):
        cls(early_stopping=True).fit(np.ones((40, 1)), ["common"] * 39 + ["rare"])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_overflow_under_early_stopping_ends_with_the_best_weights(tables):
    X, y = 3 * tables["iris"][0] + 5, tables["iris"][1]
    options = {"activation": "identity", "solver": "sgd", "early_stopping": True, "random_state": 0}
    with pytest.warns(ConvergenceWarning, match="diverged.*keeps its best weights"):
        ours = MLPRegressor(learning_rate_init=1, **options).fit(X, y)
    theirs = neural_network.MLPRegressor(learning_rate_init=1, **options).fit(X, y)
    assert np.isnan(ours.validation_scores_[-1])
    assert len(ours.validation_scores_) == len(ours.loss_curve_) == ours.n_iter_
    assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-6)
    grid = {"learning_rate_init": [1, 1e-4]}
    search = GridSearchCV(MLPRegressor(max_iter=20, **options), grid, cv=2, error_score="raise")
    assert search.fit(X, y).best_params_ == {"learning_rate_init": 1e-4}


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_training_on_that_diverges_leaves_the_last_model(method, tables):
    X, y = tables["diabetes"]
    mlp = MLPRegressor(solver="sgd", warm_start=True, batch_size=20, **SMALL).fit(X, y)
    before = mlp.predict(X), list(mlp.loss_curve_)
    with pytest.raises(ValueError, match="diverged"):
        getattr(mlp, method)(X * 1e100, y)
    np.testing.assert_equal((mlp.predict(X), mlp.loss_curve_), before)
    assert np.isfinite(getattr(mlp, method)(X, y).loss_)


@every_estimator
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_every_library_of_frames(make, frame, tables):
    X, y = tables["iris"]
    columns = dict(zip("abcd", X.T, strict=True))
    fitted = make().fit(frame(columns), frame({"y": y})["y"])
    assert_array_equal(fitted.predict(frame(columns)), make().fit(X, y).predict(X))
    assert fitted.model_.feature_names == [*fitted.feature_names_in_] == [*"abcd"]
    with pytest.raises(ValueError, match="same order"):
        fitted.predict(frame(dict(reversed(columns.items()))))
    for values, kind in (([datetime.datetime(2020, 1, 1)], "dates"), (["1"], "text")):
        with pytest.raises(ValueError, match=f"column 'd' of X holds {kind}"):
            make().fit(frame(columns | {"d": values * len(X)}), y)


@every_estimator
def test_masks_and_dates_are_not_read_as_numbers(make):
    X, y = np.arange(12.0).reshape(6, 2), np.arange(6) % 2
    for data in (np.ma.masked_equal(X, 3), [*np.ma.masked_equal(X, 3)]):
        with pytest.raises(ValueError, match="NaN"):
            make().fit(data, y)
    with pytest.raises(ValueError, match="NaN"):
        make().fit(X, np.ma.masked_equal(y, 1))
    with pytest.raises(ValueError, match="dates"):
        make().fit(X.astype(int).astype("datetime64[D]"), y)


@every_estimator
def test_a_pickle_names_no_internal_module(make, tables):
    texts = [text for _, text, _ in pickletools.genops(pickle.dumps(make().fit(*tables["iris"])))]
    assert {t for t in texts if isinstance(t, str) and "tinygrad_mlp" in t} == {"tinygrad_mlp"}
