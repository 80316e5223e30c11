import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.neural_network import MLPClassifier, MLPRegressor

import tinygrad_mlp as tm
from tinygrad_mlp import estimators

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 4)), columns=[*"abcd"])
SQUARE = {"hidden_layer_sizes": (4, 4), "max_iter": 3, "random_state": 0}  # a transpose would fit


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (MLPClassifier(**SQUARE), np.arange(30) % 3),
        (MLPClassifier(activation="logistic", **SQUARE), np.arange(30) % 2),
        (MLPClassifier(activation="tanh", **SQUARE), X.to_numpy() > 0),
        (MLPRegressor(activation="identity", **SQUARE), X.to_numpy()),
        (MLPRegressor(loss="poisson", **SQUARE), np.arange(30)),
    ],
)
def test_it_predicts_as_the_original_does(estimator, y, dtype):
    rows = X.astype(dtype)
    model = tm.from_sklearn(estimator.fit(rows, y))
    expected = getattr(estimator, "predict_proba", estimator.predict)(rows).reshape(30, -1)
    found = tm.predict(model, rows)
    assert (found.dtype, model.feature_names) == (dtype, [*"abcd"])
    assert_allclose(found, expected[:, -estimator.n_outputs_ :], atol=50 * np.finfo(dtype).eps)


def test_anything_else_is_refused():
    with pytest.raises(ValueError, match="takes a fitted MLPClassifier"):
        tm.from_sklearn(MLPRegressor())
    with pytest.raises(ValueError, match=r"estimator\.model_"):
        tm.from_sklearn(estimators.MLPRegressor(batch_norm=True, **SQUARE).fit(X, X["a"]))
