import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim

START = np.random.default_rng(0).normal(size=(3, 4))


def grouped(parameters):
    a, b, c = parameters
    return [{"params": [a], "weight_decay": 0}, {"params": b, "lr": 0.03}, {"params": [c], "lr": 0}]


def step(optimizer, schedule, parameters):
    optimizer.zero_grad()
    sum((p * p * p * p + p.sin()).sum() for p in parameters).backward()
    optimizer.step()
    schedule.step()


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop"])
def test_compiled_groups_match_pytorch_while_their_settings_change(name):
    torch = pytest.importorskip("torch")
    ours, theirs = [*map(nn.Parameter, START)], [*map(torch.nn.Parameter, torch.tensor(START))]
    optimizer = getattr(optim, name)(grouped(ours), lr=0.01, weight_decay=0.1)
    reference = getattr(torch.optim, name)(grouped(theirs), lr=0.01, weight_decay=0.1)
    schedule = optim.ExponentialLR(optimizer, 0.9)
    their_schedule = torch.optim.lr_scheduler.ExponentialLR(reference, 0.9)
    compiled = tm.jit(lambda: step(optimizer, schedule, ours))
    captures = []
    for index, key, value in [
        (2, "lr", 0.02),
        (0, "weight_decay", 0.5),
        (0, "lr", 0),
        (1, "lr", 0),
    ]:
        for _ in range(3):
            compiled()
            step(reference, their_schedule, theirs)
        captures.append(compiled.captures)
        optimizer.param_groups[index][key] = reference.param_groups[index][key] = value
    assert len(set(captures)) == 1 and compiled.program is not None
    for a, b in zip(ours, theirs, strict=True):
        assert_allclose(a.numpy(), b.detach(), atol=1e-12)


def test_a_setting_of_the_whole_optimizer_scales_every_group_and_is_saved():
    optimizer = optim.AdamW(grouped(map(nn.Parameter, START)), lr=0.01, weight_decay=0.1)
    optimizer.lr = optimizer.weight_decay = 0
    optimizer.lr, optimizer.weight_decay = 1, 0.5
    loaded = optim.AdamW([{"params": p} for p in optimizer.parameters], weight_decay=0)
    loaded.load_state_dict(optimizer.state_dict())
    for each in (optimizer, loaded):
        assert [group["lr"] for group in each.param_groups] == pytest.approx([1, 3, 0])
        assert [group["weight_decay"] for group in each.param_groups] == [0, 0.5, 0.5]


def test_a_decay_that_starts_at_zero_is_applied_once_it_is_set():
    w = nn.Parameter([1.0])
    optimizer = optim.SGD([w], lr=1.0)
    w.grad = tm.zeros(1)
    compiled = tm.jit(optimizer.step)
    for optimizer.weight_decay in (0, 0, 0, 0.5, 0, 0.25):
        compiled()
    assert w.item() == 0.5 * 0.75


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda p: optim.SGD([{"params": [p]}, {"params": [p]}]), "in group 0 and in group 1"),
        (lambda p: optim.SGD([{"params": [p], "momentum": 0.9}]), "not 'momentum'"),
        (lambda p: optim.SGD([{"params": [p], "lr": -1}]), "lr must be"),
        (lambda p: optim.SGD([{"lr": 1}]), "group 0 must be a dict"),
        (lambda p: optim.SGD([{"params": [p]}, p]), "group 1 must be a dict"),
        (lambda p: optim.SGD([{"params": []}]), "nothing to optimize"),
        (lambda p: optim.Optimizer([{"params": p, "weight_decay": 1}], 1), "not 'weight_decay'"),
        (lambda p: optim.LBFGS([{"params": [p]}]), "item 0 is a dict"),
        (lambda p: optim.SGD([p]).param_groups[0].__setitem__("betas", 1), "not 'betas'"),
    ],
)
def test_bad_groups_are_named(build, message):
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        build(nn.Parameter([1.0]))


@pytest.mark.parametrize("cut", [3, 10])
def test_a_file_resumes_scheduled_groups_even_where_all_is_zero(cut, tmp_path, replayed):
    def dip(progress):
        return abs(1 - 2 * progress)

    model, X, y = nn.MLP([4, 5, 2], dropout=0.3), START, [0, 1, 1]
    optimizer = optim.AdamW(grouped(model.parameters()[:3]), weight_decay=0.1)
    schedule = optim.ProgressSchedule(
        optimizer, 20, dip, weight_decay=dip, dropout=dip, model=model
    )
    model[-1].bias.requires_grad = False
    trainer = tm.Trainer(model, optimizer=optimizer, schedule=schedule)
    trainer.fit(X, y, max_steps=cut, verbose=False)
    tm.save(trainer, tmp_path / "run")
    loaded = tm.load(tmp_path / "run")
    for each in (trainer, loaded):
        with replayed():
            each.fit(X, y, max_steps=8, verbose=False)
    np.testing.assert_equal(loaded.model.state_dict(), model.state_dict())


def test_a_write_that_no_step_would_see_is_refused():
    optimizer = optim.SGD([nn.Parameter([1.0])])
    with pytest.raises(AttributeError, match="append"):
        optimizer.param_groups[0]["params"].append(nn.Parameter([2.0]))
    with pytest.raises(ValueError, match="read-only"):
        optimizer.rate[...] = 1.0
    assert optimizer.rate.item() == optimizer.lr == 0.01
