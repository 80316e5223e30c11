import copy
import math

import micrograd.engine
import micrograd.nn
import numpy as np
import pytest

import tinygrad_mlp as tm


def test_an_expression_matches_micrograd():
    def run(value):
        a, b = value(1.5), value(-2)
        c = (2 - a) * b + a**3 / 4
        c += 1 + (-b).relu() * np.float64(3) - 5 / a
        d = sum([c, c * a, (a * b).relu()]) ** -1
        d.backward()
        return [number for x in (a, b, c, d) for number in (x.data, x.grad)]

    np.testing.assert_allclose(run(tm.Value), run(micrograd.engine.Value), rtol=1e-13)


def test_micrograds_own_network_trains_on_our_value(monkeypatch):
    def train():
        micrograd.nn.random.seed(0)
        model, losses = micrograd.nn.MLP(2, [4, 1]), []
        for _ in range(5):
            loss = sum((model([x, 1 - x]) - x * x) ** 2 for x in (0.0, 0.5, 1.0))
            model.zero_grad()
            loss.backward()
            for p in model.parameters():
                p.data -= 0.05 * p.grad
            losses.append(loss.data)
        return losses

    expected = train()
    monkeypatch.setattr(micrograd.nn, "Value", tm.Value)
    np.testing.assert_allclose(train(), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("f", "x", "value", "gradient"),
    [
        (lambda x: x.tanh(), -800, -1, 0),
        (lambda x: x.sigmoid(), -800, 0, 0),
        (lambda x: x.sigmoid(), 800, 1, 0),
        (lambda x: x**0, 0, 1, 0),
        (lambda x: x**2, -3, 9, -6),
        (lambda x: x**x, 2, 4, 4 * (1 + math.log(2))),
        (lambda x: 2**x, 3, 8, 8 * math.log(2)),
        (lambda x: x**0.5, -1, math.nan, math.nan),
        (lambda x: 1 / x, 0, math.inf, -math.inf),
        (lambda x: x.log(), 0, -math.inf, math.inf),
        (lambda x: x.exp(), 1000, math.inf, math.inf),
        (lambda x: x.sqrt() * 0, 0, 0, 0),
        (abs, -2, 2, -1),
    ],
)
def test_awkward_points(f, x, value, gradient):
    x = tm.Value(x)
    y = f(x)
    y.backward()
    assert type(y.data) is type(x.grad) is float
    np.testing.assert_allclose([y.data, x.grad], [value, gradient])


def test_inner_gradients_are_never_stale():
    x = tm.Value(3)
    h = x * 2
    for _ in range(2):
        (h * 5).backward()
    assert (h.grad, x.grad) == (5, 20)


def test_comparisons_labels_and_copies():
    low, high = tm.Value(1, label="low"), tm.Value(2)
    assert low < high and low <= 1 and high > 1.5 and 3 >= high and max(low, high) is high  # noqa: SIM300
    (low * high).backward()
    assert repr(copy.deepcopy(low)) == "Value(data=1.0, grad=2.0, label='low')"


@pytest.mark.parametrize("other", ["1", None, [1], 1j, tm.ones(1)])
def test_only_real_numbers_mix_with_values(other):
    with pytest.raises(TypeError):
        tm.Value(other)
    with pytest.raises(TypeError):
        tm.Value(1) + other
