"""What `test_same_answers` cannot compare: shuffling, L1 on sparse data, and the weights' forms."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

from tinygrad_mlp.estimators import Perceptron


def test_shuffling_follows_random_state_and_learns_as_well(tables):
    X, y = tables["digits"]
    first, again, other = (Perceptron(random_state=seed).fit(X, y) for seed in (0, 0, 1))
    assert_array_equal(first.coef_, again.coef_)
    assert not np.array_equal(first.coef_, other.coef_)
    assert first.score(X, y) > linear_model.Perceptron().fit(X, y).score(X, y) - 0.02


def test_l1_on_sparse_data_prunes_and_learns_as_well():
    rng = np.random.default_rng(0)
    X = sparse.csr_matrix(rng.random((3000, 500)) < 0.02, dtype=float)
    y = X[:, :40] @ np.tile([1, -1], 20) > 0
    parameters = {"penalty": "l1", "alpha": 3e-4, "tol": None, "max_iter": 10}
    ours, theirs = (cls(**parameters).fit(X, y) for cls in (Perceptron, linear_model.Perceptron))
    assert ours.score(X, y) > theirs.score(X, y) - 0.02
    assert np.count_nonzero(ours.coef_) == pytest.approx(np.count_nonzero(theirs.coef_), rel=0.2)
    assert np.count_nonzero(ours.coef_) < np.count_nonzero(Perceptron().fit(X, y).coef_) / 5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_decay_of_a_long_epoch_stays_in_range(dtype):
    X = np.tile([[1.0], [-1.0]], (5000, 1)).astype(dtype)
    parameters = {"penalty": "l2", "alpha": 0.1, "tol": None, "max_iter": 1, "shuffle": False}
    y = np.random.default_rng(0).random(len(X)) < 0.5
    ours, theirs = (cls(**parameters).fit(X, y) for cls in (Perceptron, linear_model.Perceptron))
    assert_allclose(ours.coef_, theirs.coef_, rtol=1e-4)


def test_weights_can_be_written_sparsified_and_pickled(tables):
    X, y = tables["iris"]
    perceptron = Perceptron().fit(X, y)
    perceptron.coef_ = np.eye(3, 4)
    perceptron.intercept_[:] = 1
    assert_allclose(perceptron.decision_function(X), X[:, :3] + 1)
    perceptron.coef_[0] *= 2
    expected = X[:, :3] * [2, 1, 1] + 1
    sparsified = pickle.loads(pickle.dumps(perceptron)).sparsify()
    for each in (perceptron, sparsified):
        assert_allclose(each.decision_function(X), expected)
    assert sparsified.coef_.nnz == 3
    assert_array_equal(copy.deepcopy(sparsified).densify().coef_, perceptron.coef_)
    assert_array_equal(sparsified.partial_fit(X, y).coef_, perceptron.partial_fit(X, y).coef_)


def test_warnings_and_errors(tables):
    X, y = tables["iris"]
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        Perceptron(max_iter=2).fit(X, y)
    with pytest.raises(ValueError, match=r"coef_init must have the shape \(3, 4\), not \(1, 4\)"):
        Perceptron().fit(X, y, coef_init=np.ones(4))
    with pytest.raises(ValueError, match="penalty"):
        Perceptron(penalty="L2").fit(X, y)
    with pytest.raises(ValueError, match=r"diverged.*lower eta0"):
        Perceptron(eta0=1e308).fit(X * 100, y)
