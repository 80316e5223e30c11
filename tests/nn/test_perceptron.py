import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris

import tinygrad_mlp as tm
from tinygrad_mlp import nn

CORNERS = [[0, 0], [0, 1], [1, 0], [1, 1]]
STEPS = {"heaviside": lambda z: 1.0 * (z >= 0), "sign": np.sign}


def outputs(model, X):
    return model(X).numpy()


@pytest.mark.parametrize("step", STEPS)
def test_the_step_at_and_around_zero(step):
    model = nn.Perceptron(1, step=step)
    model.load_state_dict({"weight": [[1]], "bias": [0]})
    z = np.array([[-1e8], [-0.1], [0], [0.1], [1e8]])
    assert_array_equal(outputs(model, z), STEPS[step](z))


@pytest.mark.parametrize("rule", ["rosenblatt", "delta"])
@pytest.mark.parametrize("step", STEPS)
def test_fit_follows_the_rule_written_in_numpy(step, rule):
    rng = np.random.default_rng(0)
    X, signs = rng.normal(size=(40, 3)), rng.choice([-1, 1], (40, 2))
    targets = STEPS[step](signs)
    weight, bias, mistakes = np.zeros((3, 2)), np.zeros(2), [0] * 4
    for epoch in range(4):
        for x, target, sign in zip(X, targets, signs, strict=True):
            z = x @ weight + bias
            mistakes[epoch] += (STEPS[step](z) != target).any()
            error = z - sign if rule == "delta" else STEPS[step](z) - target
            weight -= 0.125 * np.outer(x, error)
            bias -= 0.125 * error

    model = nn.Perceptron(3, 2, step, dtype=np.float64)
    report = model.fit(X, targets, epochs=4, lr=0.125, rule=rule)
    assert report.mistakes == mistakes
    assert_allclose(model.state_dict()["weight"], weight, atol=1e-12)
    assert_allclose(model.state_dict()["bias"], bias, atol=1e-12)


@pytest.mark.parametrize("rule", ["rosenblatt", "delta"])
def test_it_separates_setosa(rule):
    tm.manual_seed(0)
    X, species = load_iris(return_X_y=True)
    model = nn.Perceptron(2)
    report = model.fit(X[:, 2:], species == 0, rule=rule, shuffle=True)
    assert report.converged
    assert str(report).startswith(f"Converged in epoch {len(report.mistakes)}")
    assert_array_equal(outputs(model, X[:, 2:])[:, 0], species == 0)
    assert outputs(model, [[5.1, 1.8]]) == 0


@pytest.mark.parametrize("rule", ["rosenblatt", "delta"])
def test_it_cannot_learn_xor(rule):
    report = nn.Perceptron(2).fit(CORNERS, [0, 1, 1, 0], epochs=50, rule=rule)
    assert not report.converged
    assert len(report.mistakes) == 50
    assert str(report).startswith("Did not converge")


@pytest.mark.parametrize(
    ("X", "y", "options", "message"),
    [
        (CORNERS, [1, 1, 1, 0], {}, "-1 and 1, but y has 0 in row 3"),
        (CORNERS, [1, 1, 1], {}, "X has 4 rows, but y has 3"),
        (CORNERS, np.ones((4, 2)), {}, r"\(4, 1\), but y has shape \(4, 2\)"),
        ([[1, 2, 3]], [1], {}, "2 features"),
        (np.empty((0, 2)), [], {}, "X is empty"),
        ([[0, 0], [0, np.nan]], [1, -1], {}, r"X\[1, 1\] is NaN"),
        ([[0, 0], [0, 1e300]], [1, -1], {}, "infinite in float32"),
        (np.ma.masked_equal(CORNERS, 1), [1] * 4, {}, r"X\[1, 1\] is NaN"),
        ([["a", "b"]], [1], {}, r"X\[0, 0\] is 'a'"),
        (CORNERS, [1] * 4, {"rule": "hebb"}, "'rosenblatt', 'delta'"),
        (CORNERS, [1] * 4, {"epochs": 0}, "epochs"),
    ],
)
def test_bad_input_changes_no_weight(X, y, options, message):
    model = nn.Perceptron(2, step="sign")
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, **options)
    assert not model.state_dict()["weight"].any()


@pytest.mark.parametrize("rule", ["rosenblatt", "delta"])
@pytest.mark.parametrize("n_out", [1, 3])
def test_every_epoch_replays_one_program(rule, n_out, replayed):
    step = nn.perceptron._learn
    captures = step.captures
    with tm.no_grad(), replayed(at_least=19):
        nn.Perceptron(2, n_out).fit(
            CORNERS, np.tile([[0], [1], [1], [0]], n_out), rule=rule, epochs=5
        )
    assert step.captures <= captures + 1
    assert "host" not in step.explain()


def test_divergence_says_when_and_puts_the_weights_back():
    model = nn.Perceptron(2)
    with pytest.raises(FloatingPointError, match=r"diverged in epoch \d+"):
        model.fit(CORNERS, [0, 1, 1, 0], lr=1e3, rule="delta")
    assert not model.state_dict()["weight"].any()


@pytest.mark.parametrize("rule", ["rosenblatt", "delta"])
def test_it_reads_data_as_the_trainer_does(rule):
    frame = pd.DataFrame(CORNERS, columns=["left", "right"])
    models = [nn.Perceptron(2) for _ in range(3)]
    for model, X in zip(models, (CORNERS, scipy.sparse.csr_array(CORNERS), frame), strict=True):
        assert model.fit(X, [0, 1, 0, 1], rule=rule).converged
        assert_array_equal(model.weight.numpy(), models[0].weight.numpy())
    with pytest.raises(ValueError, match="another order"):
        model.fit(frame[["right", "left"]], [0, 1, 0, 1])
