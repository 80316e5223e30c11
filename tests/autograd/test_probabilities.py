"""A loss of probabilities shows their true gradient, and stays exact where they saturate."""

import numpy as np
import pytest
from scipy import special

import tinygrad_mlp as tm
from tinygrad_mlp import nn, study

LOGITS = np.array([[0.3, -1.0, 2.0], [40.0, 0.0, -20.0], [-500.0, 500.0, 0.0]])
ONE_HOT = np.eye(3)[[0, 2, 0]]
SOFT = 0.7 * ONE_HOT + 0.1

# The activation, the loss of p, and by hand: the gradients of p and of the logits.
LOSSES = {
    "binary": (
        "sigmoid",
        lambda p: nn.binary_cross_entropy(p, ONE_HOT, reduction="sum"),
        lambda z: (1 - ONE_HOT) / special.expit(-z) - ONE_HOT / special.expit(z),
        special.expit(LOGITS) - ONE_HOT,
    ),
    "reshaped": (
        "sigmoid",
        lambda p: nn.binary_cross_entropy(p.flatten(), SOFT.ravel(), reduction="sum"),
        lambda z: (1 - SOFT) / special.expit(-z) - SOFT / special.expit(z),
        special.expit(LOGITS) - SOFT,
    ),
    "labels": (
        "softmax",
        lambda p: nn.cross_entropy(p, [0, 2, 0], reduction="sum"),
        lambda z: -ONE_HOT / special.softmax(z, 1).clip(1e-300),
        special.softmax(LOGITS, 1) - ONE_HOT,
    ),
    "distributions": (
        "softmax",
        lambda p: nn.cross_entropy(p, SOFT, reduction="sum"),
        lambda z: -SOFT / special.softmax(z, 1).clip(1e-300),
        special.softmax(LOGITS, 1) - SOFT,
    ),
}


def by_grad(loss, p, z):
    return tm.grad(loss, [p, z])


def by_hook(loss, p, z):
    seen = []
    p.register_hook(seen.append)
    loss.backward()
    return seen[0], z.grad


def by_retaining(loss, p, z):
    p.retain_grad()
    loss.backward()
    return p.grad, z.grad


def by_explaining(loss, p, z):
    p.label, z.label = "p", "z"
    explanation = study.explain(loss)
    assert [step.node for step in explanation.steps if step.parent == "z"] == ["p"]
    gradients = {node.name: node.gradient for node in explanation.forward}
    return gradients["p"], gradients["z"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("look", [by_grad, by_hook, by_retaining, by_explaining])
@pytest.mark.parametrize("name", LOSSES)
def test_both_gradients_are_right_however_they_are_asked_for(name, look, dtype):
    activation, loss_of, by_p, by_z = LOSSES[name]
    z = tm.Tensor(LOGITS, True, dtype)
    p = getattr(z, activation)()
    np.testing.assert_allclose(tm.grad(loss_of(p), [z])[0], by_z, atol=1e-6)
    of_p, of_z = look(loss_of(p), p, z)
    np.testing.assert_allclose(np.asarray(of_p)[:2], by_p(LOGITS)[:2], rtol=1e-5)
    np.testing.assert_allclose(of_z, by_z, atol=1e-6)


@pytest.mark.parametrize("factor", [0, 3])
@pytest.mark.parametrize("name", LOSSES)
def test_what_a_hook_returns_reaches_the_logits(name, factor):
    activation, loss_of, _, by_z = LOSSES[name]
    z = tm.Tensor(LOGITS, True, np.float32)
    p = getattr(z, activation)()
    p.register_hook(lambda g: g * factor)
    loss_of(p).backward()
    np.testing.assert_allclose(z.grad, factor * by_z, atol=1e-6 * factor)


def test_another_use_of_the_probabilities_adds_its_gradient():
    z = tm.Tensor([[0.3]], True, np.float64)
    p, s = z.sigmoid(), special.expit(0.3)
    loss = nn.binary_cross_entropy(p, [[1.0]]) + 5 * p.sum()
    assert tm.grad(loss, [p])[0].item() == pytest.approx(5 - 1.740818)
    assert tm.grad(loss, [z])[0].item() == pytest.approx(s - 1 + 5 * s * (1 - s))


def test_second_derivatives_by_the_probabilities_and_the_gradient_of_the_target():
    z, target = tm.Tensor([0.3], True, np.float64), tm.Tensor([0.25], True, np.float64)
    p, s = z.sigmoid(), special.expit(0.3)
    slope, by_target = tm.grad(nn.binary_cross_entropy(p, target), [p, target], create_graph=True)
    assert by_target.item() == pytest.approx(-0.3)
    assert tm.grad(slope, [p])[0].item() == pytest.approx(0.25 / s**2 + 0.75 / (1 - s) ** 2)
    curvature = tm.hessian(lambda z: nn.binary_cross_entropy(z.sigmoid(), [0.25]), z)
    assert curvature.item() == pytest.approx(s * (1 - s))


@pytest.mark.parametrize("name", LOSSES)
def test_the_long_way_compiles(name):
    activation, loss_of, _, _ = LOSSES[name]

    def gradients(logits):
        z = tm.Tensor(logits, requires_grad=True)
        p = getattr(z, activation)()
        return tm.grad(loss_of(p), [p, z])

    compiled = tm.jit(gradients, strict=True)
    for z in tm.randn(3, 3, 3):
        assert [g.tolist() for g in compiled(z)] == [g.tolist() for g in gradients(z)]


def test_infinite_logits_that_are_right_cost_nothing():
    z = tm.Tensor([np.inf, -np.inf], requires_grad=True)
    loss = nn.binary_cross_entropy_with_logits(z, [1, 0])
    assert (loss.item(), tm.grad(loss, [z])[0].tolist()) == (0, [0, 0])


@pytest.mark.parametrize(
    "part",
    [
        lambda x: x[:, 0],
        lambda x: x[1:].reshape(-1)[::2],
        lambda x: x.T[None, 1],
        lambda x: x.split(2, 1)[0],
    ],
)
def test_any_view_of_a_sigmoid_stays_exact(part):
    z = tm.Tensor(LOGITS, True, np.float32)
    target, p = tm.zeros_like(part(z)), z.sigmoid()
    expected = nn.binary_cross_entropy_with_logits(part(z), target)
    loss = nn.binary_cross_entropy(part(p), target)
    assert (
        loss.item() == nn.binary_cross_entropy(part(p.detach()), target).item() == expected.item()
    )
    for asked in ([z], [z, p]):
        np.testing.assert_allclose(tm.grad(loss, asked)[0], tm.grad(expected, [z])[0], atol=1e-7)
