"""A run that is cut anywhere, saved, loaded and resumed equals the unbroken run."""

import copy
import itertools
import pickle
import signal

import numpy as np
import pandas as pd
import pytest

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim

ROWS, BATCH, STEPS = 45, 8, 30
_data = np.random.default_rng(0)
Y = _data.integers(3, size=ROWS)
X = (_data.normal(size=(ROWS, 4)) + np.eye(3, 4)[Y]).astype(np.float32)
WEIGHTS = _data.uniform(0.1, 3, ROWS)
VALIDATION = _data.normal(size=(20, 4)).astype(np.float32), _data.integers(3, size=20)


class Noisy(nn.Module):
    """It draws in eval mode too, as a variational autoencoder does."""

    def __init__(self):
        self.body = nn.MLP([4, 6, 3], dropout=0.2, norm="batch")
        self.own = tm.Generator()

    def forward(self, x):
        return self.body(x + 0.1 * tm.randn(*x.shape) * tm.rand(1, generator=self.own))


class Reshuffled:
    """Weighted batches in a new order for each pass, with no length."""

    def __iter__(self):
        yield from tm.batches(X, Y, BATCH, sample_weight=WEIGHTS)


class Counted(Reshuffled):
    def __len__(self):
        return 6


def size(output, target):
    return output.abs().sum(axis=1)


def reversed_at_random(epochs_done):
    return np.argsort(tm.rand(ROWS).numpy())[:40]


DATA = {
    "arrays": lambda: {"X": X, "y": Y, "batch_size": BATCH},
    "a frame": lambda: {
        "X": pd.DataFrame(X),
        "y": Y,
        "batch_size": BATCH,
        "class_weight": "balanced",
    },
    "row_order": lambda: {"X": X, "y": Y, "batch_size": BATCH, "row_order": reversed_at_random},
    "a list": lambda: {"X": [*tm.batches(X, Y, BATCH, shuffle=False, sample_weight=WEIGHTS)]},
    "tm.batches": lambda: {"X": tm.batches(X, Y, BATCH)},
    "no length": lambda: {"X": Reshuffled()},
    "a length": lambda: {"X": Counted()},
}
OPTIMIZERS = [
    lambda parameters: optim.SGD(parameters, 0.2, momentum=0.9, weight_decay=0.01),
    lambda parameters: optim.Adam(parameters, 0.05, weight_decay=0.01),
    lambda parameters: optim.AdamW(parameters, 0.05),
    lambda parameters: optim.RMSprop(parameters, 0.02, weight_decay=0.01),
]
SCHEDULES = [
    lambda optimizer, _: None,
    lambda optimizer, _: optim.StepLR(optimizer, 2, 0.5),
    lambda optimizer, _: optim.ExponentialLR(optimizer, 0.97, interval="step"),
    lambda optimizer, _: optim.InverseTimeLR(optimizer, 0.5),
    lambda optimizer, _: optim.CosineAnnealingLR(optimizer, STEPS, warmup=4, interval="step"),
    lambda optimizer, _: optim.ReduceLROnPlateau(optimizer, factor=0.5, patience=0),
    lambda optimizer, _: optim.OneCycleLR(optimizer, 0.1, STEPS),
    lambda optimizer, model: optim.ProgressSchedule(
        optimizer, STEPS, np.cos, weight_decay=np.exp, dropout=lambda t: 1 - t, model=model
    ),
]
CALLBACKS = [
    lambda: [],
    lambda: [tm.EarlyStopping(patience=3)],
    lambda: [tm.EarlyStopping("loss", patience=2, min_delta=0.05)],
    lambda: [tm.StopOnSmallChange(0.03), tm.EarlyStopping("val_accuracy")],
    lambda: [tm.StopOnSmallStep(0.3)],
]


def through_a_file(trainer, path):
    tm.save(trainer, path)
    return tm.load(path, Noisy(), metrics=trainer.metrics)


CLONES = [
    through_a_file,
    through_a_file,
    lambda trainer, _: pickle.loads(pickle.dumps(trainer)),
    lambda trainer, _: copy.deepcopy(trainer),
    lambda trainer, _: trainer,
]


def entries(trainer):
    """By step. Where a cut made an extra entry at the step of a regular one, the latter."""
    history = trainer.history
    return dict(zip(history.step, zip(*history.values(), strict=True), strict=True))


@pytest.mark.parametrize("seed", range(24))
def test_any_run_cut_anywhere_equals_the_unbroken_one(bits, replayed, tmp_path, seed):
    chance = np.random.default_rng(seed)
    data, make_schedule = [*DATA.values()][seed % len(DATA)], SCHEDULES[seed % len(SCHEDULES)]
    make_optimizer, callbacks, clone, every, ema = (
        choices[chance.integers(len(choices))]
        for choices in (OPTIMIZERS, CALLBACKS, CLONES, [None, None, 4], [None, 0.8])
    )

    def make():
        tm.manual_seed(seed)
        model = Noisy()
        optimizer = make_optimizer(model.parameters())
        metrics = ["accuracy", "f1", "r2", size]
        schedule = make_schedule(optimizer, model)
        return tm.Trainer(model, optimizer=optimizer, schedule=schedule, metrics=metrics, ema=ema)

    def fit(trainer, steps):
        options = {"validation_data": VALIDATION, "validate_every": every, "verbose": False}
        trainer.fit(**given, **options, max_steps=steps, callbacks=callbacks())

    unbroken, broken, given = make(), make(), data()
    with replayed():
        fit(unbroken, STEPS)
    for cut in sorted({*chance.integers(1, unbroken.steps_done, 3).tolist()}):
        fit(broken, cut - broken.steps_done)
        before, broken = broken, clone(broken, tmp_path / "run")
        given = given if broken is before else data()
        tm.manual_seed(cut)
    fit(broken, STEPS - broken.steps_done)
    assert broken.steps_done == unbroken.steps_done
    assert bits(broken.model) == bits(unbroken.model)
    for step, figures in [*entries(unbroken).items()][:-1]:
        assert entries(broken)[step] == pytest.approx(figures, rel=1e-12)


@pytest.mark.parametrize("clone", CLONES[1:])
def test_lbfgs_keeps_its_memory_from_fit_to_fit(bits, tmp_path, clone):
    def make():
        tm.manual_seed(0)
        model = Noisy().eval().requires_grad_(False)
        model.body[-1].requires_grad_()
        return tm.Trainer(model, optimizer=optim.LBFGS(model.parameters(), max_iter=2))

    unbroken, broken = make(), make()
    unbroken.fit(X, Y, epochs=3, verbose=False)
    broken.fit(X, Y, verbose=False)
    broken = clone(broken, tmp_path / "run")
    broken.fit(X, Y, epochs=2, verbose=False)
    assert bits(broken.model) == bits(unbroken.model)


@pytest.mark.parametrize("kind", ["a list", "an iterator", "its own random order"])
def test_many_short_fits_walk_through_the_batches(make_trainer, bits, kind):
    batches = [(X[i : i + 3], Y[i : i + 3]) for i in range(0, ROWS, 3)]

    class OwnOrder:
        def __init__(self):
            self.chance = np.random.default_rng(0)

        def __iter__(self):
            return (batches[i] for i in self.chance.permutation(len(batches)))

    make = {"a list": lambda: batches, "an iterator": lambda: itertools.cycle(batches)}
    make = make.get(kind, OwnOrder)
    unbroken, broken, data = make_trainer(), make_trainer(), make()
    unbroken.fit(make(), max_steps=42, verbose=False)
    for _ in range(6):
        broken.fit(data, max_steps=7, verbose=False)
    assert bits(broken.model) == bits(unbroken.model)
    assert {*range(7, 43, 7)} <= {*broken.history.step}


class Killed(tm.Callback):
    def __init__(self, epoch):
        self.epoch = epoch

    def on_epoch_end(self, trainer, logs):
        if trainer.epochs_done == self.epoch:
            raise SystemExit


@pytest.mark.parametrize("epochs_left", [2, 0])
@pytest.mark.parametrize("order", [1, -1])
def test_early_stopping_survives_a_kill(make_trainer, bits, tmp_path, order, epochs_left):
    def fit(trainer, *others):
        callbacks = [tm.EarlyStopping(patience=4), tm.Checkpoint(tmp_path / "run")][::order]
        options = {"validation_data": VALIDATION, "callbacks": [*callbacks, *others]}
        trainer.fit(X, Y, epochs=100, verbose=False, **options)
        return trainer

    unbroken = fit(make_trainer(optimizer=OPTIMIZERS[1]))
    assert unbroken.epochs_done < 100
    with pytest.raises(SystemExit):
        fit(make_trainer(optimizer=OPTIMIZERS[1]), Killed(unbroken.epochs_done - epochs_left))
    resumed = fit(tm.load(tmp_path / "run"))
    assert (resumed.history, resumed.logs) == (unbroken.history, unbroken.logs)
    assert bits(resumed.model) == bits(unbroken.model)


@pytest.mark.parametrize(
    "change", ["data", "weights", "activation", "optimizer", "loss", "it had stopped"]
)
def test_a_new_run_starts_with_no_memory(make_trainer, change):
    trainer, stopping, data = make_trainer(), tm.EarlyStopping("loss", min_delta=9), (X, Y)
    trainer.fit(*data, epochs=50 if change == "it had stopped" else 3, callbacks=[stopping])
    assert stopping.best_epoch == 1
    if change == "data":
        data = 10 * X, Y
    elif change == "weights":
        trainer.model[0].weight.data[...] *= 3
    elif change == "activation":
        trainer.model[1] = nn.Sigmoid()
    elif change == "optimizer":
        trainer.optimizer = "sgd"
    elif change == "loss":
        trainer.loss = lambda output, target: 2 * nn.cross_entropy(output, target)
    first = trainer.epochs_done + 1
    trainer.fit(*data, epochs=3, callbacks=[stopping])
    assert stopping.best_epoch == first


@pytest.mark.parametrize("change", ["none", "a penalty", "its strength", "another iterable"])
def test_early_stopping_never_goes_back_to_another_runs_weights(make_trainer, change):
    def options(strength):
        if change == "another iterable":
            return {"X": Reshuffled()}
        is_penalised = change != "a penalty" or strength == 9
        strength = 1 if change == "none" else strength
        penalty = (lambda model, _: strength + 0 * model[0].bias.sum()) if is_penalised else None
        return {"X": X, "y": Y, "penalty": penalty}

    trainer, stopping = make_trainer(), tm.EarlyStopping("loss", min_delta=99)
    for strength in (1, 9):
        trainer.fit(**options(strength), epochs=2, callbacks=[stopping])
    assert stopping.best_epoch == (1 if change == "none" else 3)


def test_a_plateau_schedule_counts_across_one_iterator_for_each_epoch(make_trainer):
    trainer = make_trainer()
    trainer.optimizer.lr = 1e-6
    trainer.schedule = optim.ReduceLROnPlateau(
        trainer.optimizer, factor=0.5, patience=0, threshold=0.9, monitor="loss"
    )
    for _ in range(3):
        trainer.fit(batch for batch in [(X, Y)])
    assert trainer.optimizer.lr == pytest.approx(0.25e-6)


def test_a_plateau_schedule_forgets_the_best_of_other_data(make_trainer):
    trainer = make_trainer()
    trainer.schedule = optim.ReduceLROnPlateau(trainer.optimizer, patience=0, monitor="loss")
    trainer.fit(X, Y, epochs=2, batch_size=ROWS)
    history = trainer.fit(50 * X, Y, epochs=5, batch_size=ROWS)
    assert history["loss"][-1] > history["loss"][1]
    assert trainer.optimizer.lr == history["lr"][0]


def test_class_weights_inside_ones_own_loss_resume(make_trainer, bits, tmp_path, replayed):
    def loss(output, target):
        return nn.cross_entropy(output, target, class_weight=[1, 9, 3])

    unbroken, broken = make_trainer(loss), make_trainer(loss)
    with replayed():
        unbroken.fit(X, Y, batch_size=BATCH, max_steps=14)
    assert "host" not in unbroken.explain()
    broken.fit(X, Y, batch_size=BATCH, max_steps=4)
    tm.save(broken, tmp_path / "run")
    broken = tm.load(tmp_path / "run", loss=loss)
    broken.fit(X, Y, batch_size=BATCH, max_steps=10)
    assert bits(broken.model) == bits(unbroken.model)


def test_a_callback_of_ones_own_can_remember(make_trainer, tmp_path):
    class Summing(tm.Callback):
        def on_row_losses(self, trainer, losses):
            memory = trainer.memory_of(self)
            memory["losses"] = memory.get("losses", 0) + losses
            self.total = memory["losses"].mean()

    trainer, summing = make_trainer(), Summing()
    trainer.fit(X, Y, epochs=2, callbacks=[Summing()])
    tm.save(trainer, tmp_path / "run")
    history = tm.load(tmp_path / "run").fit(X, Y, callbacks=[summing])
    assert summing.total == pytest.approx(sum(history["loss"]))


@pytest.mark.filterwarnings("ignore::tinygrad_mlp.EagerWarning")
@pytest.mark.parametrize("call", [9, 16, 17])
def test_ctrl_c_in_the_middle_of_a_step_cuts_between_two(bits, call):
    class Interrupted(Noisy):
        calls = 0

        def forward(self, x):
            output = super().forward(x)
            self.calls += 1
            if self.calls == self.at:
                signal.raise_signal(signal.SIGINT)
            return output

    def make(at):
        tm.manual_seed(0)
        trainer = tm.Trainer(Interrupted())
        trainer.model.at = at
        return trainer

    options = {"batch_size": BATCH, "validation_data": VALIDATION, "verbose": False}
    unbroken, broken = make(None), make(call)
    unbroken.fit(X, Y, epochs=4, **options)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            broken.fit(X, Y, epochs=4, **options)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    broken.fit(X, Y, epochs=4 - broken.epochs_done, **options)
    assert bits(broken.model) == bits(unbroken.model)
    assert broken.history == unbroken.history


def test_an_iterable_with_a_length_runs_to_its_end(make_trainer):
    class Finishing(Counted):
        passes = 0

        def __iter__(self):
            yield from super().__iter__()
            self.passes += 1

    data = Finishing()
    assert make_trainer().fit(data, max_steps=12, verbose=False).step == [6, 12]
    assert data.passes == 2


def test_an_iterable_that_fails_leaves_the_run_where_it_was(make_trainer, bits):
    class Flaky(Reshuffled):
        fails_at = None

        def __iter__(self):
            for index, batch in enumerate(super().__iter__()):
                if index == self.fails_at:
                    raise OSError
                yield batch

    unbroken, broken, data = make_trainer(), make_trainer(), Flaky()
    unbroken.fit(data, epochs=2, verbose=False)
    data.fails_at = 4
    with pytest.raises(OSError):
        broken.fit(data, epochs=2, verbose=False)
    data.fails_at = None
    assert broken.fit(data, epochs=2, verbose=False) == unbroken.history
    assert bits(broken.model) == bits(unbroken.model)
