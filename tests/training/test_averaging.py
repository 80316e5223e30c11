"""`Trainer(ema=...)`."""

import numpy as np
import pytest

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim


def test_it_ends_with_pytorchs_average(make_trainer, blobs, replayed):
    torch = pytest.importorskip("torch")
    from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

    X, y = blobs
    trainer = make_trainer(optimizer=lambda p: optim.SGD(p, 0.3), sizes=(4, 3), ema=0.9)
    weight, bias = trainer.model.parameters()
    twin = torch.nn.Linear(4, 3)
    twin.load_state_dict({"weight": torch.tensor(weight.numpy().T), "bias": torch.zeros(3)})
    average = AveragedModel(twin, multi_avg_fn=get_ema_multi_avg_fn(0.9))
    optimizer = torch.optim.SGD(twin.parameters(), 0.3)
    for start in [*range(0, len(X), 16)] * 4:
        x, labels = (torch.tensor(data[start : start + 16]) for data in blobs)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(twin(x), labels).backward()
        optimizer.step()
        average.update_parameters(twin)

    for _ in range(2):
        with replayed():
            trainer.fit(X, y, epochs=2, batch_size=16, shuffle=False, validation_data=blobs)
    assert "host" not in trainer.explain()
    assert pytest.approx(average.module.weight.detach().numpy(), abs=1e-5) == weight.numpy().T
    assert bias.numpy() == pytest.approx(average.module.bias.detach().numpy(), abs=1e-5)
    assert trainer.logs["val_loss"] == trainer.evaluate(X, y)["loss"]


def test_it_changes_no_step_and_callbacks_see_it(make_trainer, blobs, tmp_path):
    plain, averaged = make_trainer(), make_trainer(ema=0.9)
    callbacks = [tm.Checkpoint(tmp_path / "run")]
    for trainer in (plain, averaged):
        trainer.fit(*blobs, epochs=4, validation_data=blobs, callbacks=callbacks)
    assert averaged.history["loss"] == plain.history["loss"]
    assert averaged.logs["val_loss"] > plain.logs["val_loss"]
    assert tm.load(tmp_path / "run").evaluate(*blobs)["loss"] == averaged.logs["val_loss"]


@pytest.mark.parametrize("change", ["weights", "layer", "frozen"])
def test_what_the_user_sets_between_fits_stays(make_trainer, blobs, change):
    trainer = make_trainer(ema=0.99)
    trainer.fit(*blobs, epochs=2)
    if change == "weights":
        trainer.model[-1].weight.data[...] = 7
    elif change == "layer":
        trainer.model[-1] = nn.Linear(16, 3, init=lambda shape: np.full(shape, 7.0))
    else:
        trainer.model[-1].requires_grad_(False)
    before = trainer.model[-1].weight.numpy()
    trainer.optimizer.lr = 1e-3 * (change == "frozen")
    trainer.fit(*blobs)
    assert np.array_equal(trainer.model[-1].weight.numpy(), before)


@pytest.mark.parametrize("options", [{"ema": 1}, {"ema": -0.1}, {"ema": 0.9, "optimizer": "lbfgs"}])
def test_bad_settings(make_trainer, options):
    with pytest.raises(ValueError, match="ema"):
        make_trainer(**options)


def test_batch_norms_statistics_are_averaged_too():
    model, X = nn.BatchNorm(1, momentum=1), np.repeat([[0.0], [8]], 2, axis=0)
    tm.Trainer(model, "mse", ema=0.75).fit(X, X, batch_size=2, shuffle=False)
    assert model.running_mean.item() == 2
