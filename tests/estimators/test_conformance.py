"""The estimators against scikit-learn's own checks, signatures and tools."""

import inspect
import pickle

import joblib
import numpy as np
import pytest
from sklearn import config_context, linear_model, neural_network
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import tinygrad_mlp as tm
from tinygrad_mlp.estimators import MLPClassifier, MLPRegressor, Perceptron

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ORIGINALS = {
    MLPClassifier: neural_network.MLPClassifier,
    MLPRegressor: neural_network.MLPRegressor,
    Perceptron: linear_model.Perceptron,
}


def expected_failures(estimator):
    """scikit-learn's Perceptron fails these too: a weight of 2 is one step, not two."""
    kinds = ("dense", "sparse") if isinstance(estimator, Perceptron) else ()
    return {f"check_sample_weight_equivalence_on_{kind}_data": "online rule" for kind in kinds}


@parametrize_with_checks([cls() for cls in ORIGINALS], expected_failed_checks=expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("cls", ORIGINALS)
def test_column_names_are_checked(cls):
    check_dataframe_column_names_consistency(cls.__name__, cls(max_iter=3))


@pytest.mark.parametrize("cls", ORIGINALS)
@pytest.mark.parametrize("method", ["__init__", "fit", "partial_fit"])
def test_signatures_extend_the_originals(cls, method):
    ours, theirs = (inspect.signature(getattr(c, method)).parameters for c in (cls, ORIGINALS[cls]))
    for name, parameter in theirs.items():
        assert (ours[name].default, ours[name].kind) == (parameter.default, parameter.kind)
    positional = [name for name, p in theirs.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert [name for name in ours if name in positional] == positional


@pytest.mark.parametrize("cls", ORIGINALS)
def test_every_public_method_and_fitted_attribute_exists(cls, tables):
    ours, theirs = (c(max_iter=2).fit(*tables["iris"]) for c in (cls, ORIGINALS[cls]))
    # Its Perceptron inherits these from the other SGD models, and they do nothing there.
    inherited = {"C", "average", "epsilon", "learning_rate", "loss", "loss_functions", "power_t"}
    public = {name for name in dir(theirs) if name[0] != "_"}
    public -= inherited if cls is Perceptron else set()
    assert [name for name in public if not hasattr(ours, name)] == []


@pytest.mark.parametrize("cls", ORIGINALS)
def test_an_unfitted_estimator_has_no_model(cls):
    with pytest.raises(NotFittedError):
        cls().model_  # noqa: B018
    assert not hasattr(cls(), "coefs_")


@pytest.mark.parametrize(
    "estimator",
    [
        MLPClassifier(random_state=0, dropout=0.2, batch_norm=True, batch_size=32),
        MLPClassifier(
            random_state=np.random.RandomState(0), solver="sgd", learning_rate="invscaling"
        ),
        MLPRegressor(random_state=0, loss="huber"),
        Perceptron(penalty="elasticnet"),
    ],
)
def test_training_resumes_after_unpickling(estimator, tables):
    X, y = tables["iris"]
    classes = {} if isinstance(estimator, MLPRegressor) else {"classes": [0, 1, 2]}
    for _ in range(3):
        estimator.partial_fit(X, y, **classes)
    copy = pickle.loads(pickle.dumps(estimator))
    before = tm.predict(estimator.model_, X)
    for each in (estimator, copy) * 3:
        each.partial_fit(X, y)
    assert np.array_equal(tm.predict(copy.model_, X), tm.predict(estimator.model_, X))
    assert not np.array_equal(tm.predict(copy.model_, X), before)


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_a_parallel_search_equals_the_serial_one(backend, tables):
    pipeline = make_pipeline(StandardScaler(), MLPClassifier(max_iter=20, random_state=0))
    grid = {"mlpclassifier__dropout": [0, 0.3], "mlpclassifier__hidden_layer_sizes": [8, (8, 8)]}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=2)
    serial = search.fit(*tables["iris"]).cv_results_["mean_test_score"]
    with joblib.parallel_config(backend, n_jobs=2):
        parallel = search.fit(*tables["iris"]).cv_results_["mean_test_score"]
    assert np.array_equal(parallel, serial)
    assert len(set(serial)) == 4


def test_a_pipeline_routes_and_transforms_the_validation_set(tables):
    X, y = tables["iris"]
    X = 10 * X + 5
    with config_context(enable_metadata_routing=True):
        mlp = MLPClassifier(max_iter=20, random_state=0).set_fit_request(X_val=True, y_val=True)
        pipeline = make_pipeline(StandardScaler(), mlp, transform_input=["X_val"])
        pipeline.fit(X[::2], y[::2], X_val=X[1::2], y_val=y[1::2])
    expected = log_loss(y[1::2], pipeline.predict_proba(X[1::2]))
    assert mlp.validation_loss_curve_[-1] == pytest.approx(expected)


def test_joblib_limits_the_threads_of_its_workers():
    with joblib.parallel_config("loky", n_jobs=2, inner_max_num_threads=1):
        assert joblib.Parallel()(joblib.delayed(tm.get_num_threads)() for _ in "ab") == [1, 1]


@pytest.mark.parametrize("estimator", [MLPClassifier(max_iter=30, random_state=0), Perceptron()])
def test_calibration_and_cross_validation(estimator, tables):
    X, y = tables["breast_cancer"]
    calibrated = CalibratedClassifierCV(estimator, cv=2)
    assert cross_val_score(calibrated, X, y, cv=2, scoring="roc_auc").min() > 0.97
