"""Any Module as an estimator."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import tinygrad_mlp as tm
from tinygrad_mlp import nn
from tinygrad_mlp.estimators import NetClassifier, NetRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


class Gated(nn.Module):
    def __init__(self, n_features, n_outputs, width=8):
        self.body, self.gate = nn.MLP([n_features, width, n_outputs]), nn.Parameter(np.ones(1, "f"))

    def forward(self, x):
        return self.body(x * self.gate)


def noisy(n_features, n_outputs):
    return nn.MLP([n_features, 8, n_outputs], dropout=0.2)


@parametrize_with_checks([NetClassifier(Gated), NetRegressor(Gated)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_search_over_models_in_a_pipeline(tables):
    pipeline = make_pipeline(StandardScaler(), NetClassifier(Gated, max_iter=60, random_state=0))
    models = [partial(Gated, width=1), partial(Gated, width=32)]
    search = GridSearchCV(pipeline, {"netclassifier__make_model": models}, cv=2)
    assert search.fit(*tables["iris"]).best_index_ == 1
    assert search.best_score_ > 0.9


def test_random_state_alone_decides_the_fit(tables):
    X, y = tables["iris"]
    state = tm.tensor.current_generator().get_state()
    first, again, other = (
        NetClassifier(noisy, max_iter=3, random_state=seed).fit(X, y) for seed in (0, 0, 1)
    )
    assert first.loss_curve_ == again.loss_curve_ != other.loss_curve_
    assert tm.tensor.current_generator().get_state() == state
    assert_array_equal(pickle.loads(pickle.dumps(first)).predict_proba(X), again.predict_proba(X))


def test_a_trained_model_is_the_start_of_each_fit_and_is_left_alone(tables):
    start = nn.MLP([4, 3])
    before = start.state_dict()
    net = NetClassifier(lambda *_: start, max_iter=3, random_state=0)
    assert net.fit(*tables["iris"]).loss_curve_ == clone(net).fit(*tables["iris"]).loss_curve_
    np.testing.assert_equal(start.state_dict(), before)


def test_early_stopping_ends_at_the_best_validation_loss(tables):
    X, y = tables["breast_cancer"]
    net = NetClassifier(Gated, early_stopping=True, learning_rate_init=0.05, tol=0, random_state=0)
    net.fit(X[:60], y[:60], X_val=X[60:], y_val=y[60:])
    assert net.n_iter_ == len(net.validation_loss_curve_) < 200
    found = log_loss(y[60:], net.predict_proba(X[60:]))
    assert found == pytest.approx(min(net.validation_loss_curve_))


def test_codes_in_a_frame_reach_an_embedding():
    def make(n_features, n_outputs):
        return nn.Sequential(nn.Embedding(4, 3), nn.Flatten(), nn.Linear(3 * n_features, n_outputs))

    X = pd.DataFrame({"code": np.arange(80) % 4})
    y = np.array(["even", "odd"])[X["code"] % 2]
    assert NetClassifier(make, random_state=0).fit(X, y).score(X, y) == 1


def test_balanced_classes(tables):
    y = np.arange(640) % 32 == 0
    net = NetClassifier(nn.Linear, class_weight="balanced", batch_size=16, random_state=0)
    shares = net.set_params(max_iter=20).fit(np.zeros((640, 1)), y).predict_proba([[0.0]])
    assert_allclose(shares, 0.5, atol=0.06)


@pytest.mark.parametrize("make", [Gated, nn.Linear])
def test_sparse_data_gives_what_dense_data_gives(make, tables):
    X, y = tables["linnerud"]
    net = NetRegressor(make, loss="mae", optimizer="sgd", max_iter=3, random_state=0)
    rows = sparse.csr_array(X)
    assert_allclose(clone(net).fit(rows, y).predict(rows), net.fit(X, y).predict(X))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"make_model": nn.Linear(4, 3)}, "must be a function"),
        ({"make_model": max}, "must return an nn.Module"),
        ({"make_model": lambda n, k: nn.Linear(n, k + 1)}, "must give 3 outputs"),
        ({"optimizer": "lion"}, "optimizer must be one of"),
        ({"optimizer": "sgd", "learning_rate_init": 1e30}, "lower learning_rate_init"),
    ],
)
def test_a_refused_fit_leaves_the_last_model(parameters, message, tables):
    X, y = tables["iris"]
    net = NetClassifier(Gated, max_iter=2).fit(X, y)
    expected = net.predict_proba(X)
    with pytest.raises(ValueError, match=message):
        net.set_params(**parameters).fit(X, y)
    assert_array_equal(net.predict_proba(X), expected)
