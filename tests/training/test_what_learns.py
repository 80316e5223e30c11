"""Every Tensor that gets a gradient in `fit` is trained and saved, or there is an error."""

import contextlib
import pickle
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim

KINDS = [
    lambda: nn.Parameter(np.ones(3, np.float32)),
    lambda: tm.ones(3, requires_grad=True),
]
# Each keeps a Tensor in, or beside, a model, and returns the function that finds it again.
PLACES = [
    lambda model, x: setattr(model, "x", x) or (lambda: model.x),
    lambda model, x: setattr(model, "x", {"a": [x]}) or (lambda: model.x["a"][0]),
    lambda model, x: setattr(model, "x", SimpleNamespace(a=x)) or (lambda: model.x.a),
    lambda model, x: setattr(model, "x", partial(lambda a: a, x)) or model.x,
    lambda model, x: lambda: x,
]


@pytest.mark.filterwarnings("ignore::tinygrad_mlp.EagerWarning")
@pytest.mark.parametrize("seed", range(30))
def test_what_gets_a_gradient_is_trained_and_saved_or_refused(blobs, bits, tmp_path, seed):
    chance, used = np.random.default_rng(seed), {}
    kind, place = KINDS[seed % 2], PLACES[seed // 2 % len(PLACES)]
    user = ["forward", "loss", "penalty"][seed // 10 % 3]
    comes_late, own_optimizer = chance.random(2) < 0.5

    def term(where):
        return used[where]() if where in used else tm.ones(3)

    class Net(nn.Linear):
        def forward(self, x):
            return super().forward(x) * term("forward")

    def loss(output, target):
        return nn.cross_entropy(output * term("loss"), target)

    model, tensor = Net(4, 3), kind()
    options = {"penalty": lambda *_: term("penalty").sum()} if user == "penalty" else {}
    try:
        if not comes_late:
            used[user] = place(model, tensor)
        trainer = tm.Trainer(model, loss, optim.SGD(model.parameters()) if own_optimizer else "sgd")
        if comes_late:
            trainer.fit(*blobs, verbose=False, **options)
            used[user] = place(model, tensor)
        trainer.fit(*blobs, verbose=False, **options)
    except (ValueError, TypeError) as error:
        assert "Parameter" in str(error) or "would never learn" in str(error)
        assert seed % 2 or place is PLACES[-1] or (comes_late and own_optimizer)
        assert tensor.tolist() == [1, 1, 1]
    else:
        assert tensor.tolist() != [1, 1, 1]
        assert tensor.numpy().tobytes() in bits(model).values()


def test_an_input_that_requires_gradients_is_no_lost_weight(blobs):
    class Slope(nn.MLP):
        def forward(self, x):
            with tm.enable_grad():
                x = tm.Tensor(x.detach(), requires_grad=True)
                return tm.grad(super().forward(x).sum(), [x], create_graph=True)[0] + self.grid

    model = Slope([4, 5, 1], "tanh")
    model.grid = nn.Buffer(np.ones(4, np.float32), requires_grad=True)
    losses = tm.Trainer(model, "mse").fit(blobs[0], blobs[0] * 0, epochs=3)["loss"]
    assert losses[-1] < losses[0]
    assert model.grid.tolist() == [1] * 4 and model.grid.grad is None


@pytest.mark.parametrize("when", ["between fits", "in a callback", "after pickling"])
def test_a_replaced_layer_learns_if_the_trainer_made_the_optimizer(make_trainer, blobs, when):
    class Replace(tm.Callback):
        def on_epoch_end(self, trainer, logs):
            if trainer.epochs_done < 3:
                trainer.model.layers[-1] = nn.Linear(16, 3, init="zeros")

    trainer = make_trainer()
    trainer.optimizer.lr = 0.05
    trainer.fit(*blobs)
    trainer = pickle.loads(pickle.dumps(trainer)) if when == "after pickling" else trainer
    if when != "in a callback":
        Replace().on_epoch_end(trainer, {})
    trainer.fit(*blobs, epochs=2, callbacks=[Replace()] * (when == "in a callback"))
    assert trainer.model[-1].weight.numpy().any()
    assert (trainer.optimizer.lr, trainer.steps_done) == (0.05, 12)


def test_the_model_can_be_replaced(make_trainer, blobs, bits):
    trainer, other = make_trainer(), nn.Linear(4, 3, dtype=np.float64, init="zeros")
    trainer.fit(*blobs)
    first, before = trainer.model, bits(trainer.model)
    trainer.model = other
    assert trainer.evaluate(*blobs)["loss"] == pytest.approx(np.log(3), rel=1e-12)
    trainer.fit(*blobs)
    assert other.weight.numpy().any() and bits(first) == before


@pytest.mark.parametrize("change", ["layer", "layer, early", "model", "unfrozen"])
def test_what_ones_own_optimizer_misses_is_named(blobs, bits, change):
    model = nn.MLP([4, 8, 3])
    model[-1].requires_grad_(change != "unfrozen")
    optimizer = optim.SGD([p for p in model.parameters() if p.requires_grad])
    with pytest.raises(ValueError, match=r"2\.weight, .*2\.bias"):
        if change == "layer, early":
            model.layers[-1] = nn.Linear(8, 3)
        trainer = tm.Trainer(model, optimizer=optimizer)
        trainer.fit(*blobs)
        if change == "layer":
            model.layers[-1] = nn.Linear(8, 3)
        trainer.model = nn.MLP([4, 8, 3]) if change == "model" else model.requires_grad_()
        trainer.fit(*blobs)


def test_a_frozen_batch_norm_keeps_its_statistics_and_each_layer_its_mode(blobs):
    frozen, free = nn.BatchNorm(4).requires_grad_(False), nn.BatchNorm(3)
    model = nn.Sequential(frozen, nn.Linear(4, 3), free).eval()
    model[1].train()
    tm.Trainer(model).fit(*blobs)
    assert not frozen.running_mean.numpy().any() and free.running_mean.numpy().all()
    assert [module.training for module in model.modules()] == [False, False, True, False]


def test_the_loss_the_metrics_and_the_limits_can_be_set(passthrough):
    trainer, data = passthrough("mse"), (np.full((4, 1), 3.0), np.zeros(4))
    trainer.fit(*data)
    trainer.loss, trainer.metrics = "mae", ["mse"]
    trainer.fit(*data)
    assert trainer.logs == {"loss": 3, "mse": 9}
    trainer.optimizer.lr, trainer.clip_value = 1, 0.25
    trainer.fit(*data)
    assert trainer.model.shift.item() == -0.25
    trainer.clip_value = -1
    with pytest.raises(ValueError, match="clip_value"):
        trainer.fit(*data)


def test_a_callback_can_set_the_loss(passthrough):
    class Switch(tm.Callback):
        def on_epoch_end(self, trainer, logs):
            trainer.loss = "mae"

    data = np.full((4, 1), 3.0), np.zeros(4)
    callbacks = [Switch(), tm.EarlyStopping()]
    history = passthrough("mse").fit(*data, epochs=2, validation_data=data, callbacks=callbacks)
    assert history == {"loss": [9, 3], "val_loss": [9, 3]}


@pytest.mark.parametrize("name", ["lr", "learning_rate", "batch_size", "callbacks"])
def test_an_attribute_that_nothing_reads_is_refused(make_trainer, blobs, name):
    trainer = make_trainer()
    setattr(trainer, name, 1)
    with pytest.raises(ValueError, match=f"trainer.{name} has no effect"):
        trainer.fit(*blobs)


@pytest.mark.parametrize(
    ("options", "refused"),
    [({"batch_size": 16}, None), ({"batch_size": 8}, "batch_size"), ({"shuffle": True}, "shuffle")],
)
def test_batches_refuse_settings_to_the_contrary(make_trainer, blobs, options, refused):
    batches = tm.batches(*blobs, 16, shuffle=False)
    for data in (batches, list(batches)):
        with pytest.raises(ValueError, match=refused) if refused else contextlib.nullcontext():
            assert make_trainer().fit(data, **options).step == [7]


def test_lbfgs_refuses_a_row_order(make_trainer, blobs):
    with pytest.raises(ValueError, match="row_order has no use"):
        make_trainer(optimizer="lbfgs").fit(*blobs, row_order=lambda epoch: [0])


def test_any_seed_works_or_fails_at_once(make_trainer, blobs, tmp_path):
    trainer = make_trainer(seed=2**100)
    tm.save(trainer, tmp_path / "run")
    assert trainer.fit(*blobs, validation_split=0.2) == tm.load(tmp_path / "run").fit(
        *blobs, validation_split=0.2
    )
    with pytest.raises(ValueError, match="seed"):
        trainer.seed = -1


def test_a_fit_that_runs_eagerly_warns_once_and_explains(blobs, capsys):
    class Chatty(nn.Linear):
        def forward(self, x):
            print(end="")
            return super().forward(x)

    trainer = tm.Trainer(Chatty(4, 3))
    with pytest.warns(tm.EagerWarning, match="print") as warnings:
        trainer.fit(*blobs, epochs=20, validation_split=0.2, verbose=False)
    assert len(warnings) == 1
    assert "print" in trainer.explain()
    trainer.model = nn.Linear(4, 3)
    trainer.fit(*blobs, epochs=3)
    assert "matmul" in trainer.explain()


def test_a_model_can_change_its_dtype_between_fits(make_trainer, blobs, replayed):
    trainer = make_trainer(ema=0.9)
    trainer.fit(*blobs, class_weight="balanced")
    trainer.model.astype(np.float64)
    with replayed():
        losses = trainer.fit(*blobs, epochs=2, class_weight="balanced")["loss"]
    assert losses == sorted(losses, reverse=True)
    assert tm.predict(trainer.model, blobs[0][:1]).dtype == np.float64


@pytest.mark.filterwarnings("ignore::tinygrad_mlp.EagerWarning")
def test_a_penalty_sees_what_forward_kept_of_its_own_batch():
    class Keeping(nn.Linear):
        def forward(self, x):
            self.activity = super().forward(x)
            return 0 * self.activity

    model, X = Keeping(1, 1, init=np.ones), np.arange(4.0)[:, None]
    trainer = tm.Trainer(model, "mse", optim.SGD(model.parameters(), 0))
    options = {"batch_size": 2, "shuffle": False, "validate_every": 1}
    history = trainer.fit(X, 0 * X, penalty=lambda model, _: model.activity.mean(), **options)
    assert history["loss"] == [0.5, 2.5]
