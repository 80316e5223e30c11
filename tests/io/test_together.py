"""One run with codes, dicts, two targets, groups, scheduled dropout and averaged weights."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim

rng = np.random.default_rng(0)
X = {"codes": rng.integers(0, 5, 48), "numbers": rng.normal(size=(48, 3)).astype(np.float32)}
Y = {"kind": X["codes"] % 3, "price": X["numbers"].sum(axis=1)}


class Shop(nn.Module):
    def __init__(self):
        self.table, self.waves = nn.Embedding(5, 2), nn.PeriodicEmbedding(3, 1, 4)
        self.body = nn.MLP([8, 16, 4], "mish", dropout=0.2, norm="batch")

    def forward(self, numbers, codes):
        out = self.body(tm.concatenate([self.table(codes), self.waves(numbers)], axis=1))
        return {"price": out[:, 3], "kind": out[:, :3]}


def new_trainer():
    tm.manual_seed(0)
    model = Shop()
    rest = model.waves.parameters() + model.body.parameters()
    optimizer = optim.AdamW([{"params": model.table.parameters(), "lr": 0.1}, {"params": rest}])
    return tm.Trainer(
        model,
        {"kind": "cross_entropy", "price": partial(nn.huber, delta=0.5)},
        optimizer,
        metrics={"kind": ["accuracy"], "price": ["rmse"]},
        loss_weights={"kind": 1.0, "price": 0.3},
        schedule=optim.ProgressSchedule(optimizer, 20, np.cos, dropout=np.cos, model=model),
        ema=0.8,
    )


def fit(trainer, steps, *callbacks):
    options = {"batch_size": 8, "validation_data": (X, Y), "verbose": False}
    trainer.fit(X, Y, max_steps=steps, callbacks=[tm.EarlyStopping(), *callbacks], **options)
    return trainer


@pytest.mark.parametrize("cut", [4, 6, 13])
def test_it_resumes_from_a_file_and_from_a_checkpoint(cut, tmp_path):
    unbroken = fit(new_trainer(), 18)
    tm.save(fit(new_trainer(), cut, tm.Checkpoint(tmp_path / "checkpoint")), tmp_path / "run")
    for name in ("run", "checkpoint"):
        resumed = fit(tm.load(tmp_path / name, Shop()), 18 - cut)
        assert_equal(resumed.model.state_dict(), unbroken.model.state_dict())
        assert_equal(resumed.optimizer.state_dict(), unbroken.optimizer.state_dict())
        assert resumed.logs == unbroken.logs


def test_a_checkpoint_holds_the_averaged_weights_that_were_scored(tmp_path):
    fit(new_trainer(), 12, tm.Checkpoint(tmp_path / "best", monitor="val_price_rmse"))
    best = tm.load(tmp_path / "best", Shop())
    assert best.evaluate(X, Y)["price_rmse"] == best.logs["val_price_rmse"]


def test_it_exports_what_predict_proba_gives(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    trainer = fit(new_trainer(), 12)
    tm.export_onnx(trainer, tmp_path / "onnx", {"codes": (), "numbers": (3,)})
    found = onnxruntime.InferenceSession(tmp_path / "onnx").run(["kind", "price"], X)
    expected = trainer.predict_proba(X)
    assert_allclose(found[0], expected["kind"], atol=1e-6)
    assert_allclose(found[1], expected["price"], atol=1e-5)
