import numpy as np
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_mlp as tm
from tinygrad_mlp import nn
from tinygrad_mlp.nn.activations import ACTIVATIONS

LAYERS = {
    "Identity": ((), ()),
    "ReLU": ((), ()),
    "LeakyReLU": ((0.2,), (0.2,)),
    "ELU": ((0.7,), (0.7,)),
    "SELU": ((), ()),
    "Mish": ((), ()),
    "GELU": ((), ()),
    "SiLU": ((), ()),
    "Softplus": ((), ()),
    "Sigmoid": ((), ()),
    "Tanh": ((), ()),
    "Softmax": ((), (-1,)),
    "LogSoftmax": ((0,), (0,)),
    "Flatten": ((), ()),
    "Linear": ((5, 3, True, np.float64), (5, 3)),
    "LayerNorm": ((5, 1e-3, np.float64), (5, 1e-3)),
    "BatchNorm": ((5, 1e-3, 0.3, np.float64), (5, 1e-3, 0.3)),
}


def test_every_activation_is_compared():
    assert {layer.__name__ for layer in ACTIVATIONS.values()} <= {*LAYERS, "Exp"}


def test_exp_matches_numpy():  # PyTorch has no such layer
    x = np.linspace(-3, 3, 7)
    np.testing.assert_allclose(nn.Exp()(x).numpy(), np.exp(x), rtol=1e-14)


@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients_match_pytorch(name):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    ours = getattr(nn, name)(*LAYERS[name][0])
    theirs = getattr(torch.nn, name.replace("BatchNorm", "BatchNorm1d"))(*LAYERS[name][1]).double()
    state = {key: rng.uniform(0.5, 2, value.shape) for key, value in ours.state_dict().items()}
    ours.load_state_dict(state)
    theirs.load_state_dict({k: torch.tensor(v.T) for k, v in state.items()}, strict=False)

    for training in (True, True, False):
        data = rng.normal(1, 2, (6, 5) if name == "BatchNorm" else (6, 2, 5))
        x, their_x = tm.Tensor(data, requires_grad=True), torch.tensor(data, requires_grad=True)
        y, their_y = ours.train(training)(x), theirs.train(training)(their_x)
        upstream = rng.normal(size=y.shape)
        (y * upstream).sum().backward()
        their_y.backward(torch.tensor(upstream))
        assert_allclose(y.numpy(), their_y.detach(), atol=1e-12)
        for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
            assert_allclose(a.grad.numpy().T, b.grad, atol=1e-11)
        assert_allclose(x.grad.numpy(), their_x.grad, atol=1e-11)
    for key, value in ours.state_dict().items():
        assert_allclose(value.T, theirs.state_dict()[key], atol=1e-12)


def test_linear_defaults():
    layer = nn.Linear(200, 100)
    state = layer.state_dict()
    assert state["weight"].shape == (200, 100)
    assert state["weight"].dtype == np.float32
    assert np.abs(state["weight"]).max() == pytest.approx(np.sqrt(6 / 300), rel=1e-3)
    assert not state["bias"].any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "hold", [np.array, np.ndarray.tolist, np.asfortranarray, tm.Tensor, scipy.sparse.csr_matrix]
)
def test_linear_casts_any_input_to_its_own_dtype(dtype, hold):
    x = np.array([[0.1, 0, 3], [0, 0.7, 0]])
    model = nn.Sequential(nn.Flatten(), nn.Linear(3, 2, dtype=dtype))
    y = model(hold(x)).numpy()
    assert y.dtype == dtype
    assert_allclose(y, x @ model.state_dict()["1.weight"], atol=8 * np.finfo(dtype).eps)


def test_dropout_draws_a_new_mask_for_each_call_and_its_backward():
    layer = nn.Dropout(0.3)
    inputs = [tm.Tensor(np.ones((100, 100)), requires_grad=True) for _ in range(5)]
    outputs = [layer(x) for x in inputs]
    for x, y in zip(inputs, outputs, strict=True):
        y.sum().backward()
        mask = y.numpy()
        assert_array_equal(x.grad.numpy(), mask)
        assert set(np.unique(mask)) == {0, 1 / 0.7}
        assert (mask == 0).mean() == pytest.approx(0.3, abs=0.025)
    assert len({y.numpy().tobytes() for y in outputs}) == 5
    assert layer.eval()(inputs[0]) is inputs[0]


def test_dropout_layers_are_seeded_and_independent():
    def masks():
        tm.manual_seed(3)
        return [nn.Dropout()(np.ones((4, 50))).numpy() for _ in range(2)]

    assert_array_equal(masks(), masks())
    assert not np.array_equal(*masks())


def test_batch_norm_uses_its_running_statistics_for_one_row():
    layer = nn.BatchNorm(2, eps=1e-12, momentum=1)
    layer([[1.0, 10.0], [3.0, 10.0], [5.0, 13.0]])
    before = layer.state_dict()
    assert_allclose(layer([[7.0, 11.0]]).numpy(), [[2, 0]], atol=1e-6)
    np.testing.assert_equal(layer.state_dict(), before)


def test_mlp_options_by_layer():
    model = nn.MLP(
        [4, 8, 8, 8, 2],
        ["gelu", nn.LeakyReLU(0.2), None],
        "softmax",
        dropout=[0.1, 0, 0.2],
        norm=["batch", None, "layer"],
        dtype=np.float64,
    )
    assert " ".join(type(layer).__name__ for layer in model) == (
        "Linear BatchNorm GELU Dropout Linear LeakyReLU Linear LayerNorm Dropout Linear Softmax"
    )
    assert {value.dtype for value in model.state_dict().values()} == {np.dtype(np.float64)}
    assert model[:3](np.ones((5, 4))).shape == (5, 8)
    assert type(nn.MLP([2, 3, 1])[-1]) is nn.Linear


@pytest.mark.parametrize(
    ("name", "variance"), [("glorot", 2 / 500), ("he", 2 / 400), ("lecun", 1 / 400)]
)
@pytest.mark.parametrize(("kind", "kurtosis"), [("uniform", 1.8), ("normal", 3)])
def test_initialisers_have_their_distribution(name, variance, kind, kurtosis):
    tm.manual_seed(0)
    weight = nn.Linear(400, 100, init=f"{name}_{kind}").state_dict()["weight"]
    assert (weight**2).mean() == pytest.approx(variance, rel=0.03)
    assert (weight**4).mean() / variance**2 == pytest.approx(kurtosis, rel=0.08)


@pytest.mark.parametrize("shape", [(7, 3), (3, 7), (4, 4)])
def test_orthogonal(shape):
    weight = nn.init.orthogonal(shape)
    assert weight.shape == shape
    assert_allclose(np.linalg.svd(weight, compute_uv=False), 1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.Linear(0, 2), "n_in must be an integer of at least 1, not 0"),
        (lambda: nn.Linear(2, 2.5), "n_out .* not 2.5"),
        (lambda: nn.Linear(2, 2, dtype=int), "float32 or float64"),
        (lambda: nn.Linear(2, 2, init="xavier"), "'glorot_uniform'.* not 'xavier'"),
        (lambda: nn.Linear(2, 2, init=lambda shape: np.ones(2)), r"shape \(2, 2\), not \(2,\)"),
        (lambda: nn.Linear(3, 2)(np.ones((5, 4))), r"expects 3 features.*\(5, 4\)"),
        (lambda: nn.LayerNorm(3)(np.ones((5, 1))), r"expects 3 features.*\(5, 1\)"),
        (lambda: nn.BatchNorm(3)(np.ones((5, 3, 3))), r"\(rows, features\)"),
        (lambda: nn.Dropout(1), r"\[0, 1\), not 1"),
        (lambda: nn.Dropout(float("nan")), "not nan"),
        (lambda: nn.MLP([3]), "input and output widths"),
        (lambda: nn.MLP([3, 4, 2], "rleu"), "'relu'.* not 'rleu'"),
        (lambda: nn.MLP([3, 4, 2], norm="group"), "'batch', 'layer', not 'group'"),
        (lambda: nn.MLP([3, 4, 2], dropout=[0.1, 0.1]), "each of the 1 hidden layers, not 2"),
        (lambda: nn.Sequential([nn.ReLU()]), "separate arguments"),
        (lambda: nn.Sequential(nn.ReLU), "Module instances"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_batch_norm_has_the_derivatives_of_its_formula_to_the_second_order():
    rng = np.random.default_rng(0)
    layer = nn.BatchNorm(3, dtype=np.float64)
    x, mix = tm.Tensor(rng.normal(1, 2, (4, 3))), tm.Tensor(rng.normal(size=(4, 3)))

    def by_formula(x):
        return (x - x.mean(axis=0)) / (x.var(axis=0) + layer.eps).sqrt()

    ours, expected = (
        tm.hessian(lambda x, f=f: (f(x) * mix).sin().sum(), x) for f in (layer, by_formula)
    )
    np.testing.assert_allclose(ours.numpy(), expected.numpy(), atol=1e-12)


def test_mish_is_accurate_far_from_zero():
    x = tm.Tensor([-80.0, -20.0, -1e-3, 19.9, 20.1, 100.0, 1e30], requires_grad=True)
    (y := nn.Mish()(x)).sum().backward()
    wide = x.numpy().astype(np.float64)
    gate = np.tanh(np.logaddexp(0, wide))
    assert_allclose(y.numpy(), wide * gate, rtol=1e-6)
    slope = gate + wide * (1 - gate**2) * scipy.special.expit(wide)
    assert_allclose(x.grad.numpy(), slope, rtol=1e-5)


def test_a_function_is_a_layer():
    x = np.linspace(-1, 1, 6).reshape(3, 2)
    model = nn.MLP([2, 3, 1], np.sin, lambda z: 2 * z, dtype=np.float64)
    first, second = model[0].weight.numpy(), model[2].weight.numpy()
    assert_allclose(model(x).numpy(), 2 * np.sin(x @ first) @ second)
    model[-1] = tm.Tensor.exp
    assert_allclose(
        nn.Sequential(abs, model)(-abs(x)).numpy(), np.exp(np.sin(abs(x) @ first) @ second)
    )


def test_dropout_follows_p_with_no_new_compilation():
    layer = nn.Dropout(0.0)
    compiled, ones = tm.jit(lambda x: layer(x)), np.ones((100, 100), np.float32)
    for layer.p in (0.0, 0.5, 0.0, 0.9):
        y = compiled(ones).numpy()
        assert (y == 0).mean() == pytest.approx(layer.p, abs=0.025)
        assert y.max() == pytest.approx(1 / (1 - layer.p))
    assert compiled.captures == 1 and compiled.program is not None
