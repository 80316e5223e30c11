import numpy as np
import pytest

import tinygrad_mlp as tm
from tinygrad_mlp import nn, scalar


def as_matrices(model, attribute):
    for layer in model.layers:
        yield np.array([[getattr(w, attribute) for w in unit.weights] for unit in layer.neurons]).T
        yield np.array([getattr(unit.bias, attribute) for unit in layer.neurons])


@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid"])
def test_it_gives_the_gradients_of_the_tensor_mlp(activation):
    tm.manual_seed(0)
    small = scalar.MLP([3, 5, 4, 2], activation)
    large = nn.MLP([3, 5, 4, 2], activation, dtype=np.float64)
    for parameter, values in zip(large.parameters(), as_matrices(small, "data"), strict=True):
        parameter.data[...] = values
    X = np.random.default_rng(0).normal(size=(6, 3))

    sum((y - 1) ** 2 for row in X for y in small(row)).backward()
    ((large(X) - 1) ** 2).sum().backward()

    for parameter, expected in zip(large.parameters(), as_matrices(small, "grad"), strict=True):
        assert expected.any()
        np.testing.assert_allclose(parameter.grad, expected, rtol=1e-10, atol=1e-14)


def test_it_learns_xor():
    tm.manual_seed(0)
    model = scalar.MLP([2, 4, 1], "tanh", output_activation="sigmoid")
    rows = {(0, 0): 0, (0, 1): 1, (1, 0): 1, (1, 1): 0}
    for _ in range(300):
        model.zero_grad()
        sum((model(x)[0] - y) ** 2 for x, y in rows.items()).backward()
        for parameter in model.parameters():
            parameter.data -= parameter.grad
    assert {x: int(model(x)[0] > 0.5) for x in rows} == rows


def test_bad_arguments():
    with pytest.raises(ValueError, match="activation"):
        scalar.MLP([2, 2, 1], "swish")
    with pytest.raises(ValueError, match="sizes"):
        scalar.MLP(2)
    with pytest.raises(ValueError, match="takes 2 inputs, but got 3"):
        scalar.MLP([2, 1])([1, 2, 3])
