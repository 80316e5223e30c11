import numpy as np
import pytest
from numpy.testing import assert_equal

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 4))
EASY, HARD = X[:, 0] / 10, 10 * rng.normal(size=60)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "best.safetensors"


def new_trainer():
    tm.manual_seed(0)
    model = nn.MLP([4, 32, 1])
    return tm.Trainer(model, "mse", optim.Adam(model.parameters(), 0.03), metrics=["r2"])


def fit(trainer, y, epochs, *callbacks):
    options = {"validation_split": 0.3, "batch_size": 8, "verbose": False}
    return trainer.fit(X, y, epochs=epochs, callbacks=callbacks, **options)


@pytest.mark.parametrize(("monitor", "best"), [("val_loss", min), ("val_r2", max)])
def test_a_new_path_gets_the_best_of_a_second_fit_on_harder_data(monitor, best, path):
    trainer = new_trainer()
    fit(trainer, EASY, 20)
    history = fit(trainer, HARD, 8, tm.Checkpoint(path, monitor=monitor))
    assert tm.load(path).logs[monitor] == best(history[monitor][20:])


def test_a_better_file_outlasts_later_fits_and_new_callbacks(path):
    trainer = new_trainer()
    fit(trainer, EASY, 5, checkpoint := tm.Checkpoint(path, monitor="val_loss"))
    content = path.read_bytes()
    fit(trainer, HARD, 2, checkpoint)
    fit(tm.load(path), HARD, 2, tm.Checkpoint(path, monitor="val_loss"))
    with pytest.warns(UserWarning, match="holds another run's model"):
        fit(new_trainer(), HARD, 2, tm.Checkpoint(path, monitor="val_loss"))
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(path.read_bytes()[:-8] + b"damaged!"),
        lambda path: tm.save(nn.ReLU(), path),
        lambda path: tm.save(new_trainer(), path),
    ],
)
def test_a_file_that_is_gone_damaged_or_has_no_such_figure_is_replaced(spoil, path):
    trainer = new_trainer()
    fit(trainer, EASY, 2, checkpoint := tm.Checkpoint(path, monitor="val_loss"))
    spoil(path)
    fit(trainer, HARD, 1, checkpoint)
    assert tm.load(path).epochs_done == 3


@pytest.mark.parametrize("monitor", [None, "val_loss"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_killed_run_resumes_together_with_early_stopping(order, monitor, tmp_path):
    y = X[:, 0] + HARD / 20

    def callbacks(name):
        return [tm.EarlyStopping(patience=5), tm.Checkpoint(tmp_path / name, monitor=monitor)][
            ::order
        ]

    class Kill(tm.Callback):
        def on_epoch_end(self, trainer, logs):
            if trainer.epochs_done == unbroken.epochs_done - 2:
                raise KeyboardInterrupt

    fit(unbroken := new_trainer(), y, 100, *callbacks("unbroken"))
    assert 6 < unbroken.epochs_done < 100
    with pytest.raises(KeyboardInterrupt):
        fit(new_trainer(), y, 100, *callbacks("killed"), Kill())
    fit(resumed := tm.load(tmp_path / "killed"), y, 100, *callbacks("killed"))
    assert resumed.history == unbroken.history
    assert_equal(resumed.model.state_dict(), unbroken.model.state_dict())
    files = [tm.load(tmp_path / name).model.state_dict() for name in ("killed", "unbroken")]
    assert_equal(*files)
