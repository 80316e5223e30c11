import numpy as np
import pytest

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim

DATA = np.zeros((4, 1)), np.zeros(4)


class Script(tm.Callback):
    """Sets the one weight of a passthrough model, and so the next epoch's absolute error."""

    def __init__(self, losses):
        self.losses = iter(losses)

    def on_train_begin(self, trainer, logs=None):
        trainer.model.shift.data[...] = next(self.losses, 99.0)

    on_epoch_end = on_train_begin


def scripted(trainer, losses, callback, **options):
    callbacks = [callback, Script(losses)]
    return trainer.fit(
        *DATA, epochs=len(losses), validation_data=DATA, callbacks=callbacks, **options
    )


def test_the_best_weights_come_back_even_if_patience_never_runs_out(passthrough):
    trainer, stopping = passthrough("mae"), tm.EarlyStopping(patience=10)
    assert scripted(trainer, [5, 2, 3, 4], stopping)["val_loss"] == [5, 2, 3, 4]
    assert trainer.model.shift.item() == trainer.logs["val_loss"] == stopping.best == 2
    assert stopping.best_epoch == 2


@pytest.mark.parametrize(
    ("options", "epochs", "weight"),
    [
        ({"patience": 2}, 6, 1.75),
        ({"patience": 2, "min_delta": 0.5}, 4, 2),
        ({"patience": 2, "mode": "max"}, 3, 5),
        ({"patience": 1, "restore_best_weights": False}, 3, 1.75),
    ],
)
def test_early_stopping(passthrough, options, epochs, weight):
    trainer = passthrough("mae")
    history = scripted(trainer, [5, 2, 3, 1.75, 4, 4, 1], tm.EarlyStopping(**options))
    assert (len(history["loss"]), trainer.model.shift.item()) == (epochs, weight)


def test_the_best_weights_survive_divergence(passthrough):
    trainer = passthrough("mae")
    with pytest.raises(tm.DivergenceError, match="epoch 3"):
        scripted(trainer, [5, 2, np.inf], tm.EarlyStopping())
    assert trainer.model.shift.item() == 2


def test_a_users_monitor_needs_a_direction():
    with pytest.raises(ValueError, match='mode="min" or mode="max"'):
        tm.EarlyStopping("val_profit")


def test_stopping_on_a_small_change(passthrough):
    history = scripted(passthrough("mae"), [5, 3, 4, 3.75, 1], tm.StopOnSmallChange(0.5))
    assert history["loss"] == [5, 3, 4, 3.75]


def test_stopping_on_a_small_step():
    # Each step halves the weight, so the fourth is the first that is under 0.1.
    model = nn.Linear(1, 1, bias=False, init=np.ones)
    trainer = tm.Trainer(model, "mse", optim.SGD(model.parameters(), lr=0.25))
    trainer.fit([[1.0]], [0.0], epochs=100, callbacks=[tm.StopOnSmallStep(0.1)])
    assert model.weight.item() == 1 / 16


def test_the_hooks_in_order(passthrough):
    calls = []

    class Log(tm.Callback):
        def on_train_begin(self, trainer):
            calls.append("begin")

        def on_row_losses(self, trainer, losses):
            calls.append(losses.tolist())

        def on_epoch_end(self, trainer, logs):
            calls.append(logs)
            trainer.stop_training = trainer.epochs_done == 1

        def on_train_end(self, trainer):
            calls.append("end")

    trainer = passthrough("mae")
    options = {"batch_size": 2, "row_order": lambda epoch: [2, 0, 1], "callbacks": [Log()]}
    trainer.fit([[1], [2], [6]], [0, 0, 0], epochs=9, **options)
    assert calls == ["begin", [6, 1, 2], {"loss": 3}, "end"]


@pytest.mark.parametrize("validate_every", [None, 3])
def test_a_checkpoint_resumes_bit_for_bit(make_trainer, blobs, bits, tmp_path, validate_every):
    class Crash(tm.Callback):
        def on_epoch_end(self, trainer, logs):
            if len(trainer.history.step) == 2:
                raise KeyboardInterrupt

    unbroken, broken = (make_trainer(mlp={"dropout": 0.2}) for _ in "ab")
    unbroken.fit(*blobs, epochs=4, validate_every=validate_every)
    with pytest.raises(KeyboardInterrupt):
        callbacks = [tm.Checkpoint(tmp_path / "run"), Crash()]
        broken.fit(*blobs, epochs=4, validate_every=validate_every, callbacks=callbacks)
    resumed = tm.load(tmp_path / "run")
    resumed.fit(*blobs, epochs=4 - resumed.epochs_done, validate_every=validate_every)
    assert bits(resumed.model) == bits(unbroken.model)
    assert resumed.history == unbroken.history


def test_a_checkpoint_keeps_the_best_through_several_fits(make_trainer, blobs, tmp_path):
    trainer = make_trainer()
    checkpoint = tm.Checkpoint(tmp_path / "best", monitor="loss")
    trainer.fit(*blobs, epochs=3, callbacks=[checkpoint])
    trainer.fit(
        100 * blobs[0], blobs[1], callbacks=[tm.Checkpoint(tmp_path / "best", monitor="loss")]
    )
    assert trainer.history["loss"][3] > trainer.history["loss"][2]
    assert tm.load(tmp_path / "best").epochs_done == 3


def test_a_checkpoint_with_no_folder_fails_before_training(make_trainer, blobs, tmp_path):
    trainer = make_trainer()
    with pytest.raises(FileNotFoundError, match="missing"):
        trainer.fit(*blobs, callbacks=[tm.Checkpoint(tmp_path / "missing" / "run")])
    assert trainer.steps_done == 0


def test_restarts_keep_the_best_and_pass_over_divergence(blobs):
    rates, made = iter([1e-3, 1e30, 0.1, 1e-2, 1e30]), []

    def make():
        model = nn.MLP([4, 8, 3])
        made.append(tm.Trainer(model, optimizer=optim.SGD(model.parameters(), next(rates))))
        return made[-1]

    best = tm.best_of_restarts(make, *blobs, restarts=4, epochs=5, validation_split=0.2)
    assert best is made[2]
    assert len({trainer.seed for trainer in made}) == 1
    with pytest.raises(tm.DivergenceError):
        tm.best_of_restarts(make, *blobs, restarts=1, epochs=5)


def test_the_direction_follows_a_monitor_that_is_set_later(passthrough):
    trainer, stopping = passthrough("mae"), tm.EarlyStopping("val_accuracy")
    stopping.monitor = "val_loss"
    scripted(trainer, [5, 2, 3], stopping)
    assert stopping.best == 2
