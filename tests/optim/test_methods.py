import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim

METHODS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.7), "eps": 0.1, "weight_decay": 0.1}),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "eps": 0.1, "momentum": 0.5, "weight_decay": 0.1}),
]


def start():
    rng = np.random.default_rng(0)
    return [rng.normal(size=(3, 20)), rng.normal(size=4).astype(np.float32), np.array(0.5)]


def descend(optimizer, parameters, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        sum((p * p * p * p + p.sin()).sum() for p in parameters).backward()
        optimizer.step()


@pytest.mark.parametrize(("name", "options"), METHODS)
def test_methods_match_pytorch_while_the_rate_changes(name, options):
    torch = pytest.importorskip("torch")
    ours = [nn.Parameter(array) for array in start()]
    theirs = [torch.tensor(array, requires_grad=True) for array in start()]
    optimizer = getattr(optim, name)(ours, lr=1.0, **options)
    reference = getattr(torch.optim, name)(theirs, lr=1.0, **options)
    for lr in (0.01, 0.003):
        optimizer.lr = reference.param_groups[0]["lr"] = lr
        descend(optimizer, ours, 10)
        descend(reference, theirs, 10)
    for a, b in zip(ours, theirs, strict=True):
        assert_allclose(a.numpy(), b.detach(), rtol=0, atol=50 * np.finfo(a.dtype).eps)


def test_one_adam_step_by_hand():
    w = nn.Parameter([1.0, 1.0], dtype=np.float64)
    optimizer = optim.Adam([w], lr=0.1, eps=1.0)
    (w * [3.0, -1.0]).sum().backward()
    optimizer.step()
    assert_allclose(w.numpy(), [1 - 0.1 * 3 / (3 + 1), 1 + 0.1 * 1 / (1 + 1)])


@pytest.mark.parametrize(("name", "options"), METHODS)
def test_a_state_dict_or_a_copy_resumes_bit_for_bit(name, options):
    unbroken = getattr(optim, name)(map(nn.Parameter, start()), lr=0.01, **options)
    descend(unbroken, unbroken.parameters, 3)
    copied = copy.deepcopy(unbroken)
    loaded = getattr(optim, name)(map(nn.Parameter, unbroken.parameters), lr=5.0, **options)
    loaded.load_state_dict(unbroken.state_dict())
    for optimizer in (unbroken, copied, loaded):
        descend(optimizer, optimizer.parameters, 3)
        for a, b in zip(optimizer.parameters, unbroken.parameters, strict=True):
            assert_array_equal(a.numpy(), b.numpy())


def test_idle_adam_moments_never_turn_subnormal():
    w = nn.Parameter(np.ones(4, np.float32))
    optimizer = optim.Adam([w], betas=(0.5, 0.5))
    for step in range(200):
        w.grad = tm.Tensor(np.full(4, step == 0, np.float32))
        optimizer.step()
        mean = optimizer.state_dict()["0.mean"][0]
        assert mean == 0 or mean >= np.finfo(np.float32).tiny
    assert mean == 0
    assert np.float32(1e-38) / np.float32(100) > 0


def test_a_step_between_forward_and_backward_is_an_error():
    w = nn.Parameter([2.0])
    (w * w).sum().backward()
    stale = (w * w).sum()
    optim.SGD([w], lr=0.1).step()
    with pytest.raises(RuntimeError, match="in place"):
        stale.backward()


def test_a_users_optimizer_is_two_methods():
    class Adagrad(optim.Optimizer):
        def init_state(self, parameter):
            return optim.zeros_for(parameter, "total")

        def update(self, w, g, state, lr):
            state["total"] += g * g
            w -= lr * g / state["total"].sqrt()

    w = nn.Parameter([0.0])
    optimizer = Adagrad([w], lr=1.0)
    for gradient in (3.0, 4.0):
        w.grad = tm.Tensor([gradient])
        optimizer.step()
    assert w.item() == pytest.approx(-1 - 4 / 5)


@pytest.mark.parametrize("name", ["clip_grad_norm_", "clip_grad_value_"])
@pytest.mark.parametrize("limit", [0.5, 100.0])
def test_clipping_matches_pytorch(name, limit):
    torch = pytest.importorskip("torch")
    ours = [nn.Parameter(array) for array in start()]
    theirs = [torch.tensor(array, requires_grad=True) for array in start()]
    for parameters in (ours, theirs):
        sum((p * p).sum() for p in parameters[:2]).backward()
    norm = getattr(optim, name)(ours, limit)
    their_norm = getattr(torch.nn.utils, name)(theirs, limit)
    if their_norm is not None:
        assert norm.item() == pytest.approx(their_norm.item())
    for a, b in zip(ours[:2], theirs[:2], strict=True):
        assert_allclose(a.grad.numpy(), b.grad, rtol=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda p: optim.SGD([]), "nothing to optimize"),
        (lambda p: optim.SGD(p[0]), r"model.parameters\(\), not a Parameter"),
        (lambda p: optim.SGD(nn.MLP([2, 2])), "item 0 is a Linear"),
        (lambda p: optim.SGD([p[0] * 2]), "can never get a gradient"),
        (lambda p: optim.SGD(p, lr=-1), "lr .* not -1"),
        (lambda p: optim.SGD(p, lr=float("nan")), "lr .* not nan"),
        (lambda p: optim.SGD(p, nesterov=True), "needs a momentum"),
        (lambda p: optim.Adam(p, betas=(0.9, 1)), r"betas .* \[0, 1\), not 1"),
        (lambda p: optim.SGD(p, 0.1, 0.9, 0.5), "nesterov must be True or False"),
        (lambda p: optim.Adam(p, betas=0.9), "pair"),
        (lambda p: optim.clip_grad_norm_(p, 0), "max_norm"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build([nn.Parameter([1.0])])


@pytest.mark.parametrize("base", [optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop])
def test_a_subclass_of_any_method_has_the_same_update(base):
    class Halved(base):
        def update(self, w, g, state, lr):
            super().update(w, g, state, lr / 2)

    pair = Halved(map(nn.Parameter, start()), lr=0.02), base(map(nn.Parameter, start()), lr=0.01)
    for optimizer in pair:
        descend(optimizer, optimizer.parameters, 3)
    for a, b in zip(pair[0].parameters, pair[1].parameters, strict=True):
        assert_array_equal(a.numpy(), b.numpy())


def test_adam_corrects_a_thawed_parameter_as_a_new_one():
    early, late = nn.Parameter([1.0]), nn.Parameter([1.0], requires_grad=False)
    optimizer = optim.Adam([early, late], lr=0.01)
    descend(optimizer, [early, late], 40)
    late.requires_grad = True
    descend(optimizer, [early, late], 1)
    assert late.item() == pytest.approx(0.99)


@pytest.mark.parametrize("method", [optim.SGD, optim.RMSprop])
@pytest.mark.parametrize("momenta", [(0, 0.9), (0.9, 0), (0.9, 0.5)])
def test_a_new_momentum_is_applied_and_its_state_loads(method, momenta):
    optimizer = method(map(nn.Parameter, start()), 0.001, momentum=momenta[0])
    descend(optimizer, optimizer.parameters, 2)
    optimizer.momentum = momenta[1]
    loaded = method(map(nn.Parameter, optimizer.parameters), momentum=momenta[1])
    loaded.load_state_dict(optimizer.state_dict())
    for each in (optimizer, loaded):
        descend(each, each.parameters, 2)
    assert_array_equal(loaded.parameters[0].numpy(), optimizer.parameters[0].numpy())


@pytest.mark.parametrize(
    ("method", "name", "value", "message"),
    [
        (optim.SGD, "learning_rate", 0.1, "would do nothing. It has: lr"),
        (type("Mine", (optim.Optimizer,), {}), "learning_rate", 0.1, "would do nothing"),
        (type("Mine", (optim.Optimizer,), {}), "weight_decay", 0.1, "would do nothing"),
        (optim.SGD, "betas", (0.5, 0.5), "would do nothing"),
        (optim.Adam, "momentum", 0.5, "would do nothing"),
        (optim.Adam, "beta_1", 0.5, "would do nothing"),
        (optim.Adam, "betas", 0.5, "pair"),
        (optim.Adam, "weight_decay", -1, "weight_decay must be"),
        (optim.SGD, "momentum", 2, "momentum must be"),
        (lambda p, lr: optim.LBFGS(p), "lr", 0.1, "would do nothing"),
        (lambda p, lr: optim.LBFGS(p), "history_size", 3, "fixed once"),
    ],
)
def test_a_setting_that_cannot_be_applied_is_refused(method, name, value, message):
    with pytest.raises((AttributeError, ValueError), match=message):
        setattr(method([nn.Parameter([1.0])], lr=0.1), name, value)


@pytest.mark.parametrize(
    ("size", "dtype"), [(1e19, np.float32), (8e37, np.float32), (1e200, np.float64)]
)
def test_clipping_gradients_whose_squares_overflow(size, dtype):
    parameters = [nn.Parameter([0.0], dtype=dtype) for _ in range(2)]
    for parameter, share in zip(parameters, (3, 4), strict=True):
        parameter.grad = tm.Tensor([share * size], dtype=dtype)
    norm = optim.clip_grad_norm_(parameters, 1)
    assert [p.grad.item() for p in parameters] == pytest.approx([0.6, 0.8], rel=1e-5)
    assert norm.item() == pytest.approx(np.inf if size == 8e37 else 5 * size)


def test_a_long_eager_run_replays_its_updates_with_the_same_bits(monkeypatch, replayed):
    def run():
        optimizer = optim.AdamW(map(nn.Parameter, start()), lr=0.01)
        for optimizer.lr in (0.01, 0.02):
            descend(optimizer, optimizer.parameters, 40)
        return optimizer.state_dict()

    with replayed(at_least=20):
        state = run()
    monkeypatch.setenv("TINYGRAD_MLP_JIT", "0")
    np.testing.assert_equal(run(), state)


def test_clipping_is_replayed_on_each_new_gradient(replayed):
    w = nn.Parameter([0.0, 0.0])
    with replayed(at_least=5):
        for size in range(1, 70):
            w.grad = gradient = tm.Tensor([3.0 * size, 4.0 * size])
            assert optim.clip_grad_norm_(w, 1).item() == 5 * size
            assert w.grad is gradient
            assert_allclose(gradient.numpy(), [0.6, 0.8], rtol=1e-5)
