import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

from tinygrad_mlp import nn, optim

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 4))
LABELS = rng.integers(0, 3, 60)


def closure_for(model):
    def closure():
        penalty = sum((p * p).sum() for p in model.parameters())
        loss = nn.cross_entropy(model(X), LABELS) + 0.01 * penalty
        loss.backward()
        return loss

    return closure


def test_it_finds_pytorchs_minimum():
    torch = pytest.importorskip("torch")
    theirs = torch.nn.Linear(4, 3).double()
    options = {"max_iter": 200, "tolerance_grad": 1e-10, "tolerance_change": 1e-16}
    reference = torch.optim.LBFGS(theirs.parameters(), line_search_fn="strong_wolfe", **options)

    def their_closure():
        reference.zero_grad()
        loss = torch.nn.functional.cross_entropy(theirs(torch.tensor(X)), torch.tensor(LABELS))
        loss = loss + 0.01 * sum((p * p).sum() for p in theirs.parameters())
        loss.backward()
        return loss

    reference.step(their_closure)
    model, losses = nn.Linear(4, 3, dtype=np.float64), []
    loss = optim.LBFGS(model.parameters(), **options).step(closure_for(model), losses.append)
    assert loss == pytest.approx(their_closure().item(), abs=1e-12)
    assert loss == losses[-1] == closure_for(model)().item()
    assert losses == sorted(losses, reverse=True)
    assert_allclose(model.state_dict()["weight"].T, theirs.weight.detach(), atol=1e-6)


def test_frozen_and_unused_parameters_stay_put():
    model, unused = nn.Linear(4, 3), nn.Parameter([5.0])
    model.bias.requires_grad = False
    closure = closure_for(model)
    before = closure().item()
    assert optim.LBFGS([*model.parameters(), unused]).step(closure) < before
    assert_array_equal(model.state_dict()["bias"], 0)
    assert unused.item() == 5


def test_an_interrupt_leaves_the_last_accepted_point():
    model, losses = nn.Linear(4, 3, dtype=np.float64), []
    closure = closure_for(model)

    def interrupted():
        if len(losses) == 2:
            raise KeyboardInterrupt
        return closure()

    with pytest.raises(KeyboardInterrupt):
        optim.LBFGS(model.parameters()).step(interrupted, losses.append)
    assert closure().item() == losses[-1]


def test_a_closure_without_backward_is_named():
    model = nn.Linear(4, 3)
    with pytest.raises(ValueError, match=r"must call loss.backward\(\)"):
        optim.LBFGS(model.parameters()).step(lambda: model(X).sum())


def bowl(**options):
    w = nn.Parameter(np.ones(50))

    def closure():
        loss = (np.geomspace(1, 1e4, 50) * w * w).sum()
        loss.backward()
        return loss

    return optim.LBFGS([w], history_size=100, **options), closure


def test_short_steps_make_one_long_search_even_if_saved_between():
    whole, closure = bowl(max_iter=100)
    expected = whole.step(closure)
    optimizer, closure = bowl()
    for steps in range(1, 11):
        loss = optimizer.step(closure)
        assert steps != 5 or loss == expected
        saved, (optimizer, closure) = optimizer, bowl()
        optimizer.load_state_dict(saved.state_dict())
        optimizer.parameters[0].data[...] = saved.parameters[0].detach()
    assert loss < 1e-5


@pytest.mark.parametrize("seed", range(12))
def test_it_takes_scipys_steps(seed):
    def loss_of(w):
        return (100 * (w[1:] - w[:-1] ** 2) ** 2 + (1 - w[:-1]) ** 2 + 50 * (3 * w[1:]).sin()).sum()

    def for_scipy(point):
        loss = loss_of(w := nn.Parameter(point))
        loss.backward()
        return loss.item(), w.grad.numpy()

    def closure():
        (loss := loss_of(w)).backward()
        return loss

    start = np.random.default_rng(seed).normal(0, 3.0 ** (seed % 4 - 1), 5)
    expected = minimize(for_scipy, start, jac=True, method="L-BFGS-B", options={"maxiter": 8})
    optimizer = optim.LBFGS([w := nn.Parameter(start)], max_iter=8, tolerance_grad=1e-5)
    optimizer.step(closure)
    assert (optimizer.result.nit, optimizer.result.nfev) == (expected.nit, expected.nfev)
    assert_allclose(w.numpy(), expected.x, atol=1e-8)


def test_it_backs_away_from_a_loss_that_is_not_a_number():
    w = nn.Parameter([0.3], dtype=np.float64)

    def closure():
        (loss := (20 * w - w.log()).sum()).backward()
        return loss

    optim.LBFGS([w]).step(closure)
    assert w.item() == pytest.approx(0.05, rel=1e-4)
