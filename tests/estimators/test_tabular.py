import copy
import json
import pickle
import threading

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import norm, rankdata
from sklearn.base import clone
from sklearn.metrics import accuracy_score, log_loss, r2_score
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.utils.estimator_checks import parametrize_with_checks

import tinygrad_mlp as tm
from tinygrad_mlp.estimators import TabularClassifier, TabularRegressor
from tinygrad_mlp.estimators.tabular import members
from tinygrad_mlp.estimators.tabular.columns import Column
from tinygrad_mlp.estimators.tabular.features import Features

pytestmark = pytest.mark.filterwarnings("error::tinygrad_mlp.EagerWarning")

SMALL = {
    "n_members": 4,
    "hidden_layer_sizes": (32,),
    "epochs": 20,
    "random_state": 0,
    "verbose": False,
}


def orders(rows, seed):
    """A table in which each kind of column matters, its true mean, and that with noise of 0.3."""
    rng = np.random.default_rng(seed)
    amount, shop = rng.lognormal(3, 2, rows), rng.integers(20, size=rows)
    day = pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(365, size=rows), "D")
    channel, age = rng.choice(["web", "phone", None], rows), rng.choice([20, 40, np.nan], rows)
    frame = pd.DataFrame(
        {
            "customer": [f"secret-{seed}-{row}" for row in range(rows)],
            "amount": amount,
            "shop": [f"shop {i}" for i in shop],
            "day": day,
            "channel": channel,
            "age": age,
            "country": "PE",
        }
    )
    mean = (
        np.log(amount) / 2 + shop % 2 + (day.day_of_week > 4) + (channel == "web") + np.isnan(age)
    )
    return frame, mean, mean + rng.normal(0, 0.3, rows)


X, _, Y = orders(1200, 0)
NEW, NEW_MEAN, NEW_Y = orders(600, 1)
LABELS, NEW_LABELS = (np.where(y > 3, "big", "small") for y in (Y, NEW_Y))


@pytest.fixture(scope="module")
def classifier():
    return TabularClassifier(**SMALL).fit(X, LABELS)


@pytest.fixture(scope="module")
def regressor():
    return TabularRegressor(**SMALL, quantiles=(0.1, 0.9)).fit(X, Y)


@parametrize_with_checks(
    [kind(**SMALL | {"n_members": 3}) for kind in (TabularClassifier, TabularRegressor)]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_every_kind_of_column_is_learned_from(regressor, classifier):
    # Missing any one of the effects would cost at least 0.45.
    assert np.sqrt(np.mean((regressor.predict(NEW) - NEW_MEAN) ** 2)) < 0.25
    best = log_loss(NEW_LABELS, norm.cdf((3 - NEW_MEAN) / 0.3))
    assert log_loss(NEW_LABELS, classifier.predict_proba(NEW)) < best + 0.1
    assert classifier.classes_.tolist() == ["big", "small"]


def test_the_features_are_ranks_and_robust_distances():
    values = np.random.default_rng(0).lognormal(size=(2001, 1))
    features = Features([Column("x", "number")], values, None)
    ranks, distances = features(tm.Tensor(values))[0].numpy().T
    np.testing.assert_allclose(ranks, 0.75 * norm.ppf((rankdata(values) - 0.5) / 2001), atol=0.1)
    lower, median, upper = np.quantile(values, [0.25, 0.5, 0.75])
    z = (values[:, 0] - median) / (upper - lower)
    np.testing.assert_allclose(distances, z / np.sqrt(1 + (z / 3) ** 2), atol=1e-6)


def test_quantiles_cover_their_share_and_never_cross(regressor):
    low, high = regressor.predict_quantiles(NEW).T
    assert (low <= high).all()
    assert [np.mean(low > NEW_Y), np.mean(high > NEW_Y)] == pytest.approx([0.1, 0.9], abs=0.06)


def test_several_targets_of_different_sizes():
    targets = pd.DataFrame({"small": Y / 1000, "large": 1e6 - 1000 * Y})
    model = TabularRegressor(**SMALL, quantiles=[0.5]).fit(X, targets)
    expected = np.c_[NEW_MEAN / 1000, 1e6 - 1000 * NEW_MEAN]
    assert r2_score(expected, model.predict(NEW), multioutput="raw_values").min() > 0.95
    assert model.predict_quantiles(NEW).shape == (600, 2, 1)


def test_a_row_is_predicted_the_same_alone_and_from_any_holder(classifier):
    expected = classifier.predict_proba(NEW)
    records = NEW.to_dict("records")
    for row in range(12):  # the later ones are compiled
        for one in (NEW[row : row + 1], [records[row]], pl.from_pandas(NEW[row : row + 1])):
            np.testing.assert_allclose(classifier.predict_proba(one)[0], expected[row], atol=1e-6)
    np.testing.assert_array_equal(classifier.predict_proba(NEW[NEW.columns[::-1]]), expected)


def test_outliers_and_new_levels_give_sane_predictions(regressor):
    strange = NEW[:4].assign(amount=[np.inf, -1e308, 1e308, np.nan], shop="new", channel="post")
    assert (np.abs(regressor.predict(strange) - Y.mean()) < np.ptp(Y)).all()
    wild = X.assign(amount=X["amount"].mask(X.index < 3, [np.inf, -1e300, 1e300] * 400))
    assert TabularRegressor(**SMALL).fit(wild, Y).score(NEW, NEW_MEAN) > 0.9


@pytest.mark.parametrize("column", ["shop", "channel", "day", "age"])
def test_a_table_of_one_column(column):
    assert TabularRegressor(**SMALL).fit(X[[column]], Y).oof_score_ > 0.03


def test_out_of_fold_predictions_are_of_unseen_rows(classifier, regressor):
    guesses = classifier.classes_[classifier.oof_predictions_.argmax(axis=1)]
    assert classifier.oof_score_ == accuracy_score(LABELS, guesses)
    assert regressor.oof_score_ == pytest.approx(r2_score(Y, regressor.oof_predictions_))
    noise = np.random.default_rng(0).normal(size=(300, 21))
    assert TabularRegressor(**SMALL).fit(noise[:, 1:], noise[:, 0]).oof_score_ < 0.05


def test_groups_stay_in_one_fold():
    rng = np.random.default_rng(0)
    people = np.arange(60).repeat(10)
    features, y = rng.normal(size=(60, 30))[people], rng.normal(size=60)[people]
    model = TabularRegressor(**SMALL)
    assert model.fit(features, y).oof_score_ > 0.9
    assert model.fit(features, y, groups=[f"person {i}" for i in people]).oof_score_ < 0.4


def test_a_splitter_of_ones_own():
    model = TabularRegressor(**SMALL | {"n_members": None}, cv=TimeSeriesSplit(3)).fit(X, Y)
    assert len(model.model_.members) == 3
    assert np.isnan(model.oof_predictions_).tolist() == [True] * 300 + [False] * 900


def test_a_validation_set_stops_the_members_and_gives_no_statistics(regressor):
    model = TabularRegressor(**SMALL).fit(X, Y, X_val=NEW.assign(shop="other"), y_val=NEW_Y)
    assert model.validation_score_ == pytest.approx(model.score(NEW.assign(shop="other"), NEW_Y))
    assert model.columns_ == regressor.columns_
    np.testing.assert_equal(*(m.model_.features.state_dict() for m in (model, regressor)))
    assert not hasattr(model, "oof_score_")


def test_weights_move_the_probabilities_as_they_should():
    rng = np.random.default_rng(0)
    noise, y = rng.normal(size=(2000, 1)), rng.random(2000) < 0.1

    def share(weights=None, **options):
        model = TabularClassifier(**SMALL, **options).fit(noise, y, weights)
        return model.predict_proba(noise)[:, 1].mean()

    shares = share(), share(class_weight="balanced"), share(np.where(y, 3, 1))
    assert shares == pytest.approx((0.1, 0.5, 0.25), abs=0.05)


def test_the_bits_are_the_same_in_threads_and_on_a_cluster(classifier):
    distributed = pytest.importorskip("dask.distributed")
    expected = classifier.predict_proba(NEW)
    for n_jobs in (1, 3):
        found = clone(classifier).set_params(n_jobs=n_jobs).fit(X, LABELS).predict_proba(NEW)
        np.testing.assert_array_equal(found, expected)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.Client(host="127.0.0.1", **options) as client:
        with joblib.parallel_config(backend="dask"):
            spread = clone(classifier).fit(X, LABELS)
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    np.testing.assert_array_equal(spread.predict_proba(NEW), expected)


def test_a_time_limit_leaves_a_model_that_predicts():
    model = TabularRegressor(**SMALL | {"epochs": 5000}, time_limit=1e-3).fit(X, Y)
    assert [len(history.step) for history in model.histories_] == [1]
    assert np.isfinite(model.predict(NEW)).all()


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_or_a_refusal_leaves_the_last_model_whole(classifier, monkeypatch, n_jobs):
    model = copy.deepcopy(classifier).set_params(epochs=5000, n_jobs=n_jobs)
    with pytest.raises(ValueError, match="one class"):
        model.fit(X[["age"]], ["same"] * len(X))
    calls, interrupted = [], threading.Lock()

    def interrupt(self, trainer, losses):
        calls.append(trainer)
        if len(calls) > 3 and interrupted.acquire(blocking=False):
            raise KeyboardInterrupt

    monkeypatch.setattr(members._Watch, "on_row_losses", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[["age"]], Y > 2)
    np.testing.assert_array_equal(model.predict(NEW), classifier.predict(NEW))
    assert model.oof_score_ == classifier.oof_score_


def test_one_bar_and_a_curve_for_each_member(capsys):
    model = TabularRegressor(**SMALL | {"verbose": True}).fit(X, Y)
    printed = capsys.readouterr().err
    assert printed.count("\n") == 1
    assert "4.0 of 4 members" in printed
    curves = [line.get_ydata().tolist() for line in model.plot().lines]
    assert curves == [history["val_loss"] for history in model.histories_]


def test_a_search_over_a_frame():
    search = GridSearchCV(TabularClassifier(**SMALL), {"learning_rate": [1e-7, 0.04]}, cv=2)
    assert search.fit(X, LABELS).best_params_ == {"learning_rate": 0.04}


@pytest.mark.parametrize("fitted", ["classifier", "regressor"])
def test_a_file_holds_the_whole_estimator_and_no_rows(fitted, request, tmp_path):
    model = request.getfixturevalue(fitted)
    tm.save(model, path := tmp_path / "model.safetensors")
    for loaded in (tm.load(path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(loaded.predict(NEW), model.predict(NEW))
        assert (loaded.columns_, loaded.oof_score_) == (model.columns_, model.oof_score_)
        assert loaded.get_params() == model.get_params()
        assert len(loaded.plot().lines) == 4
    content = path.read_bytes()
    assert b"secret" not in content
    assert sum(amount.tobytes() in content for amount in X["amount"].to_numpy()) < 30
    assert not hasattr(tm.load(path), "oof_predictions_")


def test_onnx_takes_the_raw_columns(classifier, regressor, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    new = NEW.assign(shop=NEW["shop"].mask(NEW.index < 5, "new"))
    feed = {
        **{name: new[name].to_numpy(float) for name in ("amount", "age")},
        **{name: new[name].fillna("").to_numpy(object) for name in ("shop", "channel")},
        "day": (new["day"] - pd.Timestamp(0)).dt.total_seconds().to_numpy(),
    }
    for model, expected in [
        (regressor, [regressor.predict(new), regressor.predict_quantiles(new)]),
        (classifier, [classifier.predict_proba(new)]),
    ]:
        tm.export_onnx(model, tmp_path / "model.onnx")
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
        for found, right in zip(session.run(None, feed), expected, strict=True):
            np.testing.assert_allclose(found, right, atol=1e-4)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["big", "small"]


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"y": [None, *LABELS[1:]]}, r"y\[0\] is a gap"),
        ({}, {"y": LABELS[1:]}, "X has 1200 rows, but y has 1199"),
        ({}, {"X": X[["customer", "country"]]}, "no column of X"),
        ({}, {"groups": [0] * 1200}, "only 1 group"),
        ({}, {"X_val": NEW}, "go together"),
        ({}, {"X_val": NEW, "y_val": ["huge"] * 600}, "'huge', which is not among the classes"),
        ({}, {"X_val": NEW, "y_val": NEW_LABELS, "groups": LABELS}, "would do nothing"),
        ({"cv": 5}, {}, "cv has 5 splits, but n_members is only 4"),
        ({"dropout": 1}, {}, "dropout must be"),
        ({"time_limit": 0}, {}, "time_limit must be"),
    ],
)
def test_bad_arguments_are_named(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        TabularClassifier(**SMALL | options).fit(**{"X": X, "y": LABELS} | arguments)
