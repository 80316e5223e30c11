"""Several inputs and targets, and targets that are missing."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim

_data = np.random.default_rng(0)
X = {"numbers": _data.normal(size=(90, 3)), "codes": _data.integers(5, size=90)}
Y = {"price": X["numbers"].sum(axis=1), "kind": X["codes"] % 3}
LOSS = {"price": "mse", "kind": partial(nn.cross_entropy, class_weight=[1, 2, 4])}


class TwoHeads(nn.Module):
    def __init__(self, names=("kind", "price")):
        tm.manual_seed(0)
        self.table, self.names = nn.Embedding(5, 3, dtype=np.float64), names
        self.price, self.kind = (nn.Linear(3, n, dtype=np.float64) for n in (1, 3))

    def forward(self, numbers, codes):
        hidden = (numbers + self.table(codes)).tanh()
        if self.names is None:
            return self.price(hidden), self.kind(hidden)
        return dict(zip(self.names, (self.kind(hidden), self.price(hidden)), strict=True))


def test_pytorch_takes_the_same_steps(replayed):
    torch = pytest.importorskip("torch")
    model, F = TwoHeads(), torch.nn.functional
    weights = [torch.tensor(p.numpy(), requires_grad=True) for p in model.parameters()]
    table, w1, b1, w2, b2 = weights
    optimizer, class_weight = torch.optim.Adam(weights, 0.05), torch.tensor([1.0, 2, 4]).double()
    curves = {"loss": [], "price_loss": [], "kind_loss": []}
    for _ in range(5):
        hidden = (torch.tensor(X["numbers"]) + table[X["codes"]]).tanh()
        price = F.mse_loss((hidden @ w1 + b1)[:, 0], torch.tensor(Y["price"]))
        kind = F.cross_entropy(hidden @ w2 + b2, torch.tensor(Y["kind"]), class_weight)
        optimizer.zero_grad()
        (loss := 0.25 * price + kind).backward()
        optimizer.step()
        for curve, value in zip(curves.values(), (loss, price, kind), strict=True):
            curve.append(value.item())

    trainer = tm.Trainer(
        model, LOSS, optim.Adam(model.parameters(), 0.05), loss_weights={"price": 0.25}
    )
    with replayed():
        history = trainer.fit(X, Y, epochs=5, batch_size=90)
    assert history == {name: pytest.approx(curve, rel=1e-9) for name, curve in curves.items()}
    assert "host" not in trainer.explain()


@pytest.mark.parametrize("by_name", [True, False])
def test_each_target_has_its_metrics_and_the_run_resumes(bits, tmp_path, by_name):
    def grouped(values):
        return values if by_name else tuple(values.values())

    def make():
        return TwoHeads() if by_name else TwoHeads(None)

    price, kind = ("price", "kind") if by_name else ("output_0", "output_1")
    chosen = grouped({"price": ["mae", "rmse"], "kind": ["accuracy"]})
    unbroken, broken = (tm.Trainer(make(), grouped(LOSS), metrics=chosen, seed=0) for _ in "ab")

    def fit(trainer, steps):
        callbacks = [tm.EarlyStopping(f"val_{price}_rmse")]
        trainer.fit(X, grouped(Y), max_steps=steps, validation_split=0.2, callbacks=callbacks)

    fit(unbroken, 12)
    fit(broken, 5)
    tm.save(broken, tmp_path / "run")
    fit(broken := tm.load(tmp_path / "run", make()), 7)
    assert bits(broken.model) == bits(unbroken.model)

    found, probabilities = tm.predict(broken.model, X), broken.predict_proba(X)
    first, second = ("price", "kind") if by_name else (0, 1)
    assert np.array_equal(probabilities[first], found[first])
    assert probabilities[second].sum(axis=1) == pytest.approx(1)
    figures = {
        f"{price}_loss": metrics.mean_squared_error(Y["price"], found[first]),
        f"{price}_mae": metrics.mean_absolute_error(Y["price"], found[first]),
        f"{price}_rmse": metrics.root_mean_squared_error(Y["price"], found[first]),
        f"{kind}_loss": metrics.log_loss(
            Y["kind"], probabilities[second], sample_weight=2 ** Y["kind"]
        ),
        f"{kind}_accuracy": metrics.accuracy_score(Y["kind"], found[second].argmax(axis=1)),
    }
    figures["loss"] = figures[f"{price}_loss"] + figures[f"{kind}_loss"]
    assert broken.evaluate(X, grouped(Y), batch_size=7) == pytest.approx(figures)


def test_one_loss_of_ones_own_can_take_all_the_targets():
    def loss(output, target):
        return nn.mse(output["price"], target["price"]) + LOSS["kind"](
            output["kind"], target["kind"]
        )

    expected = tm.Trainer(TwoHeads(), LOSS).evaluate(X, Y)["loss"]
    assert tm.Trainer(TwoHeads(), loss).evaluate(X, Y, batch_size=7) == {
        "loss": pytest.approx(expected)
    }


def late(values, value):
    return np.append(values[:-1], value)


@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("5", {"X": X | {"codes": late(X["codes"], 5)}}),
        ("-1", {"X": X | {"codes": late(X["codes"], -1)}}),
        (r"y\['kind'\]\[89\] is the label 3", {"y": Y | {"kind": late(Y["kind"], 3)}}),
        (r"y\['price'\] has shape \(90, 3\)", {"y": Y | {"price": X["numbers"]}}),
        (r"the targets \['price'\]", {"y": {"price": Y["price"]}}),
        ("y has 2 targets", {"y": tuple(Y.values())}),
        (r"the outputs \['cost', 'kind'\]", {"names": ("kind", "cost")}),
        ("for 2 outputs", {"names": None}),
    ],
)
def test_what_does_not_match_is_refused_before_any_step(bits, message, change):
    change = {"X": X, "y": Y, "names": ("kind", "price")} | change
    trainer = tm.Trainer(TwoHeads(change["names"]), LOSS)
    before = bits(trainer.model)
    with pytest.raises(ValueError, match=message):
        trainer.fit(change["X"], change["y"], batch_size=8, shuffle=False)
    assert bits(trainer.model) == before


@pytest.mark.parametrize(
    "options",
    [
        {"loss": LOSS, "metrics": {"cost": "mae"}},
        {"loss": LOSS, "loss_weights": [1, 2]},
        {"loss": ["mse", "mse"], "loss_weights": [1]},
        {"loss": ["mse", "mse"], "loss_weights": [1, -1]},
        {"loss": "mse", "loss_weights": [1]},
        {"loss": "mse", "metrics": {"price": "mae"}},
        {"loss": []},
    ],
)
def test_settings_must_be_grouped_as_the_losses_are(options):
    with pytest.raises(ValueError, match="loss"):
        tm.Trainer(TwoHeads(), **options)


def masked(output, target):
    is_known = target == target
    error = output - tm.where(is_known, target, output.detach())
    return (error * error).sum() / tm.maximum(is_known.astype(np.float32).sum(), 1.0)


def test_a_loss_of_ones_own_can_skip_missing_targets(replayed):
    x = X["numbers"]
    whole = x @ np.array([[1.0, 0], [2, -1], [0, 3]]) + 0.1 * _data.normal(size=(90, 2))
    y = np.where(_data.random(whole.shape) < 0.3, np.nan, whole)
    model = nn.Linear(3, 2)
    trainer = tm.Trainer(
        model, masked, optim.SGD(model.parameters(), 0.1), metrics=["mae", "rmse", "r2"]
    )
    with replayed():
        trainer.fit(x, y, epochs=40, batch_size=16, validation_split=0.2, verbose=False)
    assert "host" not in trainer.explain()
    found, known = tm.predict(model, x), ~np.isnan(y)
    assert metrics.r2_score(whole, found) > 0.99
    figures = {
        "loss": metrics.mean_squared_error(y[known], found[known]),
        "mae": metrics.mean_absolute_error(y[known], found[known]),
        "rmse": metrics.root_mean_squared_error(y[known], found[known]),
        "r2": np.mean([metrics.r2_score(y[k, i], found[k, i]) for i, k in enumerate(known.T)]),
    }
    assert trainer.evaluate(x, y, batch_size=1) == pytest.approx(figures, rel=1e-5)


@pytest.mark.parametrize("loss", ["mse", lambda output, target: ((output - target) ** 2).mean()])
def test_any_other_loss_refuses_them(loss):
    with pytest.raises(ValueError, match=r"y\[89.* is NaN"):
        tm.Trainer(nn.Linear(3, 1), loss).fit(X["numbers"], late(Y["price"], np.nan))
