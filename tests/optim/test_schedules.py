import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tinygrad_mlp import nn, optim
from tinygrad_mlp.optim.patience import Patience


def sgd():
    return optim.SGD([nn.Parameter([1.0])], lr=0.5)


def rates(schedule, steps):
    seen = []
    for _ in range(steps):
        seen.append(schedule.optimizer.lr)
        schedule.step()
    return seen


def warm_cosine(schedules, optimizer):
    climb = schedules.LinearLR(optimizer, 1 / 4, total_iters=3)
    fall = schedules.CosineAnnealingLR(optimizer, 8, 0.01)
    return schedules.SequentialLR(optimizer, [climb, fall], [3])


SCHEDULES = [
    (lambda o: optim.StepLR(o, 3, 0.5), lambda s, o: s.StepLR(o, 3, 0.5)),
    (lambda o: optim.ExponentialLR(o, 0.9), lambda s, o: s.ExponentialLR(o, 0.9)),
    (
        lambda o: optim.InverseTimeLR(o, 0.3),
        lambda s, o: s.LambdaLR(o, lambda t: 1 / (1 + 0.3 * t)),
    ),
    (
        lambda o: optim.InverseTimeLR(o, 1, 0.5),
        lambda s, o: s.LambdaLR(o, lambda t: (1 + t) ** -0.5),
    ),
    (lambda o: optim.CosineAnnealingLR(o, 11), lambda s, o: s.CosineAnnealingLR(o, 11)),
    (lambda o: optim.CosineAnnealingLR(o, 11, 0.01, warmup=3), warm_cosine),
    *(
        (
            lambda o, share=share: optim.OneCycleLR(o, 2.0, 12, pct_start=share),
            lambda s, o, share=share: s.OneCycleLR(o, 2, 12, pct_start=share, cycle_momentum=False),
        )
        for share in (0.0, 0.3, 0.5)
    ),
    (
        lambda o: optim.ProgressSchedule(o, 12, lambda t: math.sin(9 * t) ** 2 * (t != 0.5)),
        lambda s, o: s.LambdaLR(o, lambda t: math.sin(9 * t / 12) ** 2 * (t != 6)),
    ),
]


@pytest.fixture
def reference():
    torch = pytest.importorskip("torch")
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.5)
    return torch.optim.lr_scheduler, optimizer


@pytest.mark.parametrize(("ours", "theirs"), SCHEDULES)
def test_schedules_match_pytorch(ours, theirs, reference):
    schedule, expected = theirs(*reference), []
    for _ in range(12):
        expected.append(schedule.get_last_lr()[0])
        reference[1].step()
        schedule.step()
    assert_allclose(rates(ours(sgd()), 12), expected, atol=1e-14)


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("cooldown", [0, 2])
def test_reduce_on_plateau_matches_pytorch(mode, cooldown, reference):
    options = {
        "factor": 0.5,
        "patience": 1,
        "threshold": 0.05,
        "cooldown": cooldown,
        "min_lr": 0.01,
    }
    ours = optim.ReduceLROnPlateau(sgd(), mode, **options)
    theirs = reference[0].ReduceLROnPlateau(reference[1], mode, **options)
    for value in [np.nan, *np.random.default_rng(0).uniform(1, 2, 40)]:
        ours.step(value)
        theirs.step(value)
        assert ours.optimizer.lr == reference[1].param_groups[0]["lr"]
    assert ours.optimizer.lr == 0.01


@pytest.mark.parametrize("build", [ours for ours, _ in SCHEDULES])
def test_a_schedule_resumes_bit_for_bit(build):
    unbroken, resumed = build(sgd()), build(sgd())
    rates(unbroken, 4)
    resumed.load_state_dict(unbroken.state_dict())
    resumed.optimizer.load_state_dict(unbroken.optimizer.state_dict())
    assert rates(resumed, 6) == rates(unbroken, 6)


def test_the_cosine_stays_at_its_floor():
    assert rates(optim.CosineAnnealingLR(sgd(), 2, 0.125), 9)[2:] == [0.125] * 7


def test_a_rate_set_by_hand_carries_on():
    schedule = optim.ExponentialLR(sgd(), 0.5)
    schedule.step()
    schedule.optimizer.lr = 8
    assert rates(schedule, 3) == [8, 4, 2]


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="has a learning rate"):
        optim.StepLR("adam", 3)
    with pytest.raises(ValueError, match="gamma must be a number"):
        optim.StepLR(sgd(), 3, gamma=10**400)
    with pytest.raises(TypeError, match="monitor must be a string, not 3"):
        optim.ReduceLROnPlateau(sgd(), monitor=3)
    with pytest.raises(ValueError, match="'epoch', 'step', not 'batch'"):
        optim.StepLR(sgd(), 3, interval="batch")
    with pytest.raises(ValueError, match=r"T_max.*at least 6, not 5"):
        optim.CosineAnnealingLR(sgd(), 5, warmup=5)


@pytest.mark.parametrize("schedule_first", [False, True])
def test_state_loads_in_either_order(schedule_first):
    unbroken, optimizer = optim.CosineAnnealingLR(sgd(), 50, warmup=9), sgd()
    rates(unbroken, 9)
    if not schedule_first:
        optimizer.load_state_dict(unbroken.optimizer.state_dict())
    resumed = optim.CosineAnnealingLR(optimizer, 50, warmup=9)
    resumed.load_state_dict(unbroken.state_dict())
    if schedule_first:
        optimizer.load_state_dict(unbroken.optimizer.state_dict())
    assert optimizer.lr == pytest.approx(0.5)
    assert rates(resumed, 5) == rates(unbroken, 5)


@pytest.mark.parametrize(
    ("monitor", "rate"),
    [
        ("val_r2", 0.5),
        ("val_d2_log_loss_score", 0.5),
        ("matthews_corrcoef", 0.5),
        ("roc_auc_score", 0.5),
        ("val_price_mae", 0.005),
        ("loss", 0.005),
    ],
)
def test_the_monitor_tells_a_plateau_its_direction(monitor, rate):
    schedule = optim.ReduceLROnPlateau(sgd(), patience=1, monitor=monitor)
    for rising in range(5):
        schedule.step(rising)
    assert schedule.optimizer.lr == pytest.approx(rate)


@pytest.mark.parametrize(
    "monitor", ["val_mine", "brier_score", "error_score", "neg_mean_squared_error"]
)
def test_a_direction_is_never_guessed(monitor):
    with pytest.raises(ValueError, match='pass mode="min" or mode="max"'):
        optim.ReduceLROnPlateau(sgd(), monitor=monitor)


@pytest.mark.parametrize(
    ("creeping", "bests", "stalls"),
    [(False, [5, 5, 5, 3, 3], [0, 1, 2, 0, 1]), (True, [5, 4, 4, 3, 1.5], [0, 1, 2, 3, 0])],
)
def test_patience_by_hand(creeping, bests, stalls):
    patience = Patience(1, 1.5, creeping=creeping)
    for value, best, stalled in zip([5, 4, np.nan, 3, 1.5], bests, stalls, strict=True):
        assert patience.offer(value) == (value == best)
        assert (patience.best, patience.stalled) == (best, stalled)


@pytest.mark.parametrize(
    ("schedule", "name", "value"),
    [
        (optim.StepLR(sgd(), 3), "last_epoch", 5),
        (optim.StepLR(sgd(), 3), "lr", 0.1),
        (optim.StepLR(sgd(), 3), "interval", "batch"),
        (optim.CosineAnnealingLR(sgd(), 9, warmup=3), "warmup", 5),
        (optim.CosineAnnealingLR(sgd(), 9, warmup=3), "T_max", 3),
        (optim.ReduceLROnPlateau(sgd()), "monitor", "val_r2"),
        (optim.ReduceLROnPlateau(sgd()), "interval", "step"),
    ],
)
def test_a_setting_that_cannot_be_applied_is_refused(schedule, name, value):
    with pytest.raises((AttributeError, ValueError), match=name):
        setattr(schedule, name, value)


def test_progress_carries_on_from_a_rate_set_by_hand_and_stays_at_its_end():
    schedule = optim.ProgressSchedule(sgd(), 4, lambda t: 2 - t)
    assert rates(schedule, 2) == [1, 0.875]
    schedule.optimizer.lr = 6
    assert rates(schedule, 5) == [6, 5, 4, 4, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give a function"),
        ({"lr": 0.1}, "lr must be a function"),
        ({"lr": lambda t: 0.5 - t}, r"lr\(0.75\) must be a number"),
        ({"weight_decay": abs}, "there is none"),
        ({"dropout": abs}, "model="),
        ({"dropout": abs, "model": nn.Linear(1, 1)}, "there is none"),
        (
            {"lr": abs, "dropout": lambda t: 3 * t, "model": nn.Dropout()},
            "at its highest, .* not 1.5",
        ),
    ],
)
def test_a_bad_function_of_the_progress_changes_nothing(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        optim.ProgressSchedule(optimizer := sgd(), 4, **options)
    assert optimizer.lr == 0.5
