"""Extreme inputs, and the conventions at points that have no derivative."""

import math

import numpy as np
import pytest

import tinygrad_mlp as tm
from tinygrad_mlp import nn
from tinygrad_mlp.tensor import logits_of


def value_and_gradient(f, data):
    x = tm.Tensor(data, requires_grad=True)
    out = f(x)
    out.sum().backward()
    return out.tolist(), x.grad.tolist()


@pytest.mark.parametrize(
    ("f", "data", "value", "gradient"),
    [
        (lambda x: x.tanh(), [800.0, -800.0], [1, -1], [0, 0]),
        (lambda x: x.sigmoid(), [800.0, -800.0], [1, 0], [0, 0]),
        (lambda x: x.softplus(), [800.0, -800.0], [800, 0], [1, 0]),
        (lambda x: x.elu(), [800.0, -800.0, 0.0], [800, -1, 0], [1, 0, 1]),
        (lambda x: x.gelu() + x.silu(), [800.0, -800.0], [1600, 0], [2, 0]),
        (lambda x: x**0, 0.0, 1, 0),
        (lambda x: x**2, -3.0, 9, -6),
        (lambda x: x**2.0, -3.0, 9, -6),
        (lambda x: 0**x, 2.0, 0, 0),
        (lambda x: x.relu() + x.abs(), 0.0, 0, 0),
        (lambda x: x.leaky_relu(0.5), 0.0, 0, 0.5),
        (lambda x: tm.where(x > 0, x.log(), x), [0.0, 4.0], [0, math.log(4)], [1, 0.25]),
        (lambda x: x.clip(0, None).sqrt(), [-1.0, 4.0], [0, 2], [0, 0.25]),
        (lambda x: x.clip(0, 1), [0.0, 1.0, 2.0], [0, 1, 1], [1, 1, 0]),
        (lambda x: x.norm(), [0.0, 0.0], 0, [0, 0]),
        (lambda x: x.std(), [7.0, 7.0, 7.0], 0, [0, 0, 0]),
        (lambda x: x.var(), [1e6, 1e6 + 2], 1, [-1, 1]),
        (lambda x: x.max(), [4.0, 4.0, 1.0], 4, [0.5, 0.5, 0]),
        (lambda x: tm.maximum(x, 1) + tm.minimum(1, x), 1.0, 2, 1),
        (lambda x: x.logsumexp(), [1e9, 1e9, -math.inf], 1e9, [0.5, 0.5, 0]),
        (lambda z: nn.cross_entropy(z, [0]), [[1e9] * 3], 1.098612, [[-2 / 3, 1 / 3, 1 / 3]]),
    ],
)
def test_awkward_points(f, data, value, gradient):
    for ours, expected in zip(value_and_gradient(f, data), (value, gradient), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-6)


def test_logsumexp_of_infinities():
    x = tm.Tensor([[-math.inf, -math.inf], [math.inf, 0]])
    assert x.logsumexp(1).tolist() == [-math.inf, math.inf]


def test_a_zero_upstream_does_not_cut_the_graph():
    assert tm.hessian(lambda x: x.sin() ** 2, 0.0).item() == 2


@pytest.mark.parametrize(
    "loss",
    [
        nn.binary_cross_entropy_with_logits,
        lambda z, y, **options: nn.binary_cross_entropy(z.sigmoid(), y, **options),
    ],
)
def test_binary_cross_entropy_of_extreme_logits(loss):
    value, gradient = value_and_gradient(
        lambda z: loss(z, tm.zeros(3), reduction="none"), [0.0, -120.0, 40.0]
    )
    np.testing.assert_allclose(value, [0.693147, 0, 40], rtol=1e-6)
    assert gradient == [0.5, 0, 1]


def test_softmax_is_never_applied_twice():
    logits, y = [[1.0, 200.0, 3.0], [0.5, 0.1, -2.0]], [0, 2]
    expected = value_and_gradient(lambda z: nn.cross_entropy(z, y), logits)
    assert value_and_gradient(lambda z: nn.cross_entropy(z.softmax(), y), logits) == expected
    with tm.no_grad():
        assert nn.cross_entropy(tm.Tensor(logits).softmax(), y).item() == expected[0]


def test_which_probabilities_remember_their_logits():
    z = tm.randn(2, 2, 3, requires_grad=True)
    assert logits_of(z.softmax(), "softmax") is z
    assert logits_of(z.softmax().reshape(4, 3), "softmax").tolist() == z.reshape(4, 3).tolist()
    assert logits_of(z.sigmoid().flatten(), "sigmoid").requires_grad
    assert not logits_of(z.softmax().detach(), "softmax").requires_grad
    written, restarted = z.softmax(), z.softmax().detach()
    written.data *= 2
    restarted.requires_grad = True
    others = [z, z.sigmoid(), z.softmax(1), z.softmax().reshape(2, 6), restarted.reshape(4, 3)]
    assert all(logits_of(p, "softmax") is None for p in [*others, written, restarted])


@pytest.mark.parametrize("place", [0, 36])
def test_relu_keeps_a_nan_in_the_vector_body_and_the_tail(place):
    x = tm.zeros(37)
    x[place] = math.nan
    fused = tm.jit(lambda x: (x * 2 + 1).relu())
    for out in (x.relu(), fused(x), fused(x), fused(x)):
        assert np.flatnonzero(np.isnan(out.numpy())).tolist() == [place]


@pytest.mark.parametrize(("shape", "axis"), [((20_000_000, 2), 0), ((1, 20_000_000), 1)])
def test_a_long_sum_does_not_stall(shape, axis):
    assert set(tm.ones(shape).sum(axis).tolist()) == {20_000_000}


@pytest.mark.parametrize("narrow", [np.float32, np.uint8])
def test_a_narrow_operand_does_not_blunt_a_float64_gradient(narrow):
    x, three = tm.Tensor([2.0], True, np.float64), tm.Tensor([3], dtype=narrow)
    slopes = [tm.grad(y, [x])[0].item() for y in (x / three, three**x, x * [0.1])]
    np.testing.assert_allclose(slopes, [1 / 3, 9 * math.log(3), 0.1], rtol=1e-14)


def test_relu_stops_even_an_infinite_gradient():
    x, value = tm.Tensor([-1.0, 4.0], requires_grad=True), tm.Value(-1.0)
    x.relu().sqrt().sum().backward()
    value.relu().sqrt().backward()
    assert (x.grad.tolist(), value.grad) == ([0, 0.25], 0)


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [(np.float32, 1e19), (np.float32, 1e-30), (np.float64, 1e200), (np.float64, 1e-200)],
)
def test_norms_neither_overflow_nor_underflow(dtype, scale):
    data = np.array([3 * scale, 4 * scale], dtype)
    for f, value, gradient in [(tm.Tensor.norm, 5, [0.6, 0.8]), (tm.Tensor.std, 0.5, [-0.5, 0.5])]:
        ours = value_and_gradient(f, data)
        np.testing.assert_allclose([ours[0] / scale, *ours[1]], [value, *gradient], rtol=1e-6)
    assert tm.Tensor([math.inf, 1], dtype=dtype).norm().item() == math.inf
    assert tm.zeros(0, dtype=dtype).norm().item() == tm.zeros(2, dtype=dtype).norm().item() == 0


@pytest.mark.parametrize(("name", "slope"), [("leaky_relu", -2), ("elu", math.expm1(-2))])
def test_the_setting_of_an_activation_can_be_learned(name, slope):
    activation = getattr(tm.Tensor([-2.0, 3.0]), name)
    assert value_and_gradient(activation, 0.5)[1] == pytest.approx(slope)
