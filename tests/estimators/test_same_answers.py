"""The same arguments give what scikit-learn gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model, neural_network

from tinygrad_mlp import estimators

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

DATA = ["iris", "digits", "breast_cancer", "multilabel", "diabetes", "linnerud"]


def mlps(data, **parameters):
    name = "MLPRegressor" if data in ("diabetes", "linnerud") else "MLPClassifier"
    parameters = {"max_iter": 10, "random_state": 0} | parameters
    return [getattr(module, name)(**parameters) for module in (estimators, neural_network)]


def assert_same_mlp(ours, theirs, X):
    assert_allclose(ours.loss_curve_, theirs.loss_curve_, rtol=0, atol=1e-9)
    for name in ("n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_"):
        assert getattr(ours, name) == getattr(theirs, name)
    for name in ("loss_", "best_loss_", "validation_scores_", "best_validation_score_"):
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name), abs=1e-9)
    weights = [mlp.coefs_ + mlp.intercepts_ for mlp in (ours, theirs)]
    for mine, original in zip(*weights, strict=True):
        assert_allclose(mine, original, atol=1e-8)
    for method in ("predict", "predict_proba", "predict_log_proba"):
        if hasattr(theirs, method):
            mine, original = getattr(ours, method)(X), getattr(theirs, method)(X)
            assert (mine.shape, mine.dtype) == (original.shape, original.dtype)
            assert_allclose(mine, original, atol=1e-7)


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("weighted", [False, True])
def test_default_settings(data, solver, weighted, tables):
    X, y = tables[data]
    weights = np.random.default_rng(0).integers(0, 4, len(X)) if weighted else None
    assert_same_mlp(*(m.fit(X, y, sample_weight=weights) for m in mlps(data, solver=solver)), X)


@pytest.mark.parametrize("data", ["iris", "breast_cancer", "diabetes"])
@pytest.mark.parametrize(
    "parameters",
    [
        {"activation": "logistic", "hidden_layer_sizes": (7, 5), "alpha": 0.5},
        {"activation": "tanh", "beta_1": 0.5, "beta_2": 0.9, "epsilon": 1e-3, "batch_size": 37},
        {"activation": "identity", "hidden_layer_sizes": 3, "shuffle": False, "alpha": 0},
        {"hidden_layer_sizes": (), "solver": "sgd", "momentum": 0},
        {"solver": "sgd", "nesterovs_momentum": False, "learning_rate": "invscaling"},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 0.1, "n_iter_no_change": 1}
        | {"max_iter": 100},
        {"tol": 0.02, "n_iter_no_change": 2, "max_iter": 100},
        {"early_stopping": True, "tol": 0.01, "n_iter_no_change": 3, "max_iter": 100},
    ],
    ids=lambda parameters: "-".join(parameters),
)
def test_other_settings(data, parameters, tables):
    X, y = tables[data]
    assert_same_mlp(*(mlp.fit(X, y) for mlp in mlps(data, **parameters)), X)


@pytest.mark.parametrize("data", ["breast_cancer", "multilabel", "diabetes"])
def test_weighted_early_stopping(data, tables):
    X, y = tables[data]
    weights = np.random.default_rng(0).uniform(0, 2, len(X))
    assert_same_mlp(*(m.fit(X, y, weights) for m in mlps(data, early_stopping=True)), X)


def test_poisson_loss(tables):
    X, _ = tables["diabetes"]
    y = np.random.default_rng(0).poisson(np.exp(X[:, :2]))
    pair = mlps("diabetes", loss="poisson", early_stopping=True)
    assert_same_mlp(*(mlp.fit(X, y) for mlp in pair), X)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_input(kind, tables):
    X, y = tables["breast_cancer"]
    X = kind(np.where(X > 1, X, 0))
    assert_same_mlp(*(mlp.fit(X, y) for mlp in mlps("breast_cancer", early_stopping=True)), X)


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_warm_start_and_partial_fit(solver, tables):
    X, y = tables["digits"]
    pair = mlps("digits", solver=solver, max_iter=2, warm_start=True, learning_rate="invscaling")
    for mlp in pair:
        mlp.fit(X, y).fit(X, y).set_params(learning_rate_init=0.002).fit(X, y)
        mlp.set_params(warm_start=False, alpha=0.3)
        for start in (0, 5, 300):
            mlp.partial_fit(X[start : 2 * start + 3], y[start : 2 * start + 3])
    assert_same_mlp(*pair, X)


@pytest.mark.parametrize("data", ["iris", "breast_cancer", "multilabel", "diabetes"])
def test_lbfgs(data, tables):
    X, y = tables[data]
    weights = np.random.default_rng(0).uniform(0, 2, len(X))
    pair = mlps(data, solver="lbfgs", activation="tanh", alpha=0.1, max_iter=8)
    ours, theirs = (mlp.fit(X, y, weights) for mlp in pair)
    assert (ours.n_iter_, ours.loss_) == (theirs.n_iter_, pytest.approx(theirs.loss_, abs=1e-8))
    assert_allclose(ours.coefs_[0], theirs.coefs_[0], atol=1e-7)
    assert not hasattr(ours, "partial_fit")


def perceptrons(**parameters):
    return [m.Perceptron(shuffle=False, **parameters) for m in (estimators, linear_model)]


def assert_same_perceptron(ours, theirs, X):
    assert (ours.n_iter_, ours.t_) == (theirs.n_iter_, theirs.t_)
    arrays = [(each.coef_, each.intercept_, each.decision_function(X)) for each in (ours, theirs)]
    for mine, original in zip(*arrays, strict=True):
        assert (mine.shape, mine.dtype) == (original.shape, original.dtype)
        assert_allclose(mine, original, atol=1e-7)
    assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("data", ["digits", "breast_cancer"])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"eta0": 0.3, "fit_intercept": False, "tol": 0.1, "n_iter_no_change": 2},
        {"class_weight": "balanced"},
        {"class_weight": {0: 0.3, 1: 2.2}, "early_stopping": True},
        {"penalty": "l2", "tol": None, "max_iter": 3},
        {"penalty": "l2", "alpha": 0.1, "tol": None, "max_iter": 2},
    ],
    ids=lambda parameters: "-".join(parameters),
)
def test_perceptron(data, kind, parameters, tables):
    X, y = kind(tables[data][0]), tables[data][1]
    assert_same_perceptron(*(each.fit(X, y) for each in perceptrons(**parameters)), X)


@pytest.mark.parametrize("data", ["iris", "breast_cancer"])
@pytest.mark.parametrize(
    ("penalty", "alpha"), [("l1", 0.003), ("elasticnet", 0.01), ("l2", 0.9), ("l2", 2)]
)
def test_perceptron_penalties_weights_and_starts(data, penalty, alpha, tables):
    X, y = tables[data]
    rng = np.random.default_rng(0)
    weights = rng.uniform(0, 2, len(X))
    start = rng.normal(size=(3 if data == "iris" else 1, X.shape[1] + 1))
    pair = perceptrons(penalty=penalty, alpha=alpha, tol=None, max_iter=2, warm_start=True)
    for each in pair:
        each.fit(X, y, start[:, 1:].copy(), start[:, 0].copy(), weights).fit(X, y)
        each.partial_fit(X[::3], y[::3], sample_weight=weights[::3]).partial_fit(X[1::3], y[1::3])
    assert_same_perceptron(*pair, X)
