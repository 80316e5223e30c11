"""No figure depends on the size of the batches, or on the form in which the rows came."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.special

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim


def root_mean_square(output, target):
    return ((output - target) ** 2).mean().sqrt()


def worst(output, target):
    return float(np.abs(output.numpy() - target.numpy()).max())


def weighted_by_hand(output, target):
    return nn.cross_entropy(output, target, class_weight=[1, 9, 3])


def cross_entropy(X, y, class_weight=(1, 1, 1), weights=1):
    terms = -scipy.special.log_softmax(X, axis=1)[np.arange(len(y)), y]
    return np.average(terms, weights=np.take(class_weight, y) * weights)


def binary(X, y, weights=1):
    terms = np.logaddexp(0, X) - X * y
    return np.average(terms, weights=(1 + 3 * y) * np.reshape(weights, (-1, 1)))


class Once:
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        return iter(self.batches)


def forms(X, y, weights, size):
    """The arguments of `fit` or `evaluate`, for each way to give the rows."""
    batches = partial(tm.batches, X, y, size, shuffle=False, sample_weight=weights)
    yield {"X": X, "y": y, "sample_weight": weights, "batch_size": size}
    yield {"X": pd.DataFrame(X), "y": y, "sample_weight": weights, "batch_size": size}
    yield from ({"X": data} for data in (batches(), list(batches()), Once(batches())))


# The loss, the metrics, the kind of target, whether it can be weighted, and the right figures.
CASES = [
    (
        "cross_entropy",
        ["accuracy", "f1", "auc"],
        "labels",
        True,
        lambda X, y, w: {"loss": cross_entropy(X, y, weights=w)},
    ),
    (
        partial(nn.cross_entropy, class_weight=[1, 9, 3]),
        [],
        "labels",
        True,
        lambda X, y, w: {"loss": cross_entropy(X, y, [1, 9, 3], w)},
    ),
    (
        weighted_by_hand,
        [],
        "labels",
        False,
        lambda X, y, w: {"loss": cross_entropy(X, y, [1, 9, 3])},
    ),
    (
        partial(nn.binary_cross_entropy_with_logits, class_weight=[1, 4]),
        ["precision", "recall"],
        "flags",
        True,
        lambda X, y, w: {"loss": binary(X, y, w)},
    ),
    (
        "huber",
        ["mae", "r2", root_mean_square, worst],
        "numbers",
        True,
        lambda X, y, w: {
            "root_mean_square": np.sqrt(np.mean((X - y) ** 2)),
            "worst": abs(X - y).max(),
        },
    ),
    (
        root_mean_square,
        ["mse"],
        "numbers",
        False,
        lambda X, y, w: {"loss": np.sqrt(np.mean((X - y) ** 2))},
    ),
    (
        partial(nn.mae, reduction="sum"),
        [],
        "numbers",
        False,
        lambda X, y, w: {"loss": abs(X - y).sum()},
    ),
]


@pytest.mark.parametrize("seed", range(2 * len(CASES)))
def test_every_figure_is_that_of_the_whole_set(passthrough, seed):
    loss, metrics, kind, takes_weights, figures = CASES[seed % len(CASES)]
    chance = np.random.default_rng(seed)
    X, labels = chance.normal(size=(37, 3)), np.sort(chance.integers(3, size=37))
    y = {"labels": labels, "flags": chance.integers(2, size=X.shape), "numbers": 2 * X[::-1]}[kind]
    weights = chance.uniform(size=37) ** 3 if takes_weights and seed >= len(CASES) else None
    trainer = passthrough(loss, metrics)
    whole = trainer.evaluate(X, y, sample_weight=weights)
    right = figures(X, y, 1 if weights is None else weights)
    assert {name: whole[name] for name in right} == pytest.approx(right, rel=1e-6)
    for size in (1, int(chance.integers(2, 36))):
        for form in forms(X, y, weights, size):
            assert trainer.evaluate(**form) == pytest.approx(whole, rel=1e-6)
            trainer.fit(**form, verbose=False)
            assert trainer.logs == pytest.approx(whole, rel=1e-6)


def test_a_root_mean_square_is_not_averaged(passthrough):
    trainer = passthrough("mse", [root_mean_square])
    logs = trainer.evaluate(np.zeros((4, 1)), [0, 0, 0, 8], batch_size=1)
    assert logs["root_mean_square"] == 4


@pytest.mark.parametrize("last", [None, nn.Softmax()])
@pytest.mark.parametrize("own", [False, True])
def test_class_weights_inside_a_loss_span_sorted_rows(passthrough, last, own):
    loss = partial(nn.cross_entropy, class_weight=[1, 9])
    trainer = passthrough((lambda o, t: loss(o, t)) if own else loss, last=last)
    logs = trainer.evaluate(np.log([[0.9, 0.1]] * 512), np.repeat([0, 1], 256))
    assert logs["loss"] == pytest.approx(2.083, abs=5e-4)


@pytest.mark.parametrize(
    "form", ["balanced", "in the loss", "in a lambda", "tm.batches", "a list", "an iterable"]
)
def test_rare_heavy_rows_keep_their_weight(form):
    X, y = np.zeros((1000, 1)), np.arange(1000) % 200 == 199
    weights, loss = np.where(y, 199.0, 1.0), nn.binary_cross_entropy_with_logits
    batches = tm.batches(X, y, 50, sample_weight=weights)
    data = {
        "balanced": {"X": X, "y": y, "batch_size": 50, "class_weight": "balanced"},
        "in the loss": {"X": X, "y": y, "batch_size": 50},
        "in a lambda": {"X": X, "y": y, "batch_size": 50},
        "tm.batches": {"X": batches},
        "a list": {"X": list(batches)},
        "an iterable": {"X": Once(list(batches))},
    }[form]
    model = nn.Linear(1, 1)
    weighted = partial(loss, class_weight=[1, 199])
    loss = {"in the loss": weighted, "in a lambda": lambda o, t: weighted(o, t)}.get(form, loss)
    trainer = tm.Trainer(model, loss, optim.SGD(model.parameters(), lr=0.02))
    trainer.fit(**data, epochs=40, verbose=False)
    assert trainer.predict_proba(X[:1]).item() == pytest.approx(0.5, abs=0.02)


@pytest.mark.filterwarnings("ignore::tinygrad_mlp.EagerWarning")
def test_a_function_that_reads_the_models_last_batch_is_averaged():
    class Remembering(nn.Linear):
        def forward(self, x):
            self.size = (x * x).mean()
            return super().forward(x)

    model = Remembering(1, 1, init="zeros")
    trainer = tm.Trainer(model, lambda output, target: output.mean() + model.size)
    assert trainer.evaluate([[1], [2], [3], [6]], [0] * 4, batch_size=2) == {"loss": 12.5}


@pytest.mark.filterwarnings("ignore::tinygrad_mlp.EagerWarning")
def test_a_large_set_is_kept_only_for_what_needs_it(passthrough, monkeypatch):
    monkeypatch.setattr(tm.training.scalars, "_AFFORDABLE_VALUES", 100)
    sizes = []

    def noting(function):
        def metric(output, target):
            sizes.append(len(output))
            return function(output, target)

        return metric

    X = np.random.default_rng(0).normal(size=(300, 1))
    for function, figure, is_kept in [
        (lambda o, t: o.abs().mean(), abs(X).mean(), False),
        (lambda o, t: o.abs().sum(), abs(X).sum(), False),
        (lambda o, t: o.max(), X.max(), True),
    ]:
        sizes.clear()
        logs = passthrough("mse", [noting(function)]).evaluate(X, X, batch_size=64)
        assert (logs["metric"], max(sizes) == 300) == (pytest.approx(figure), is_kept)


def test_a_loss_over_all_pairs_of_many_rows_stays_within_its_batch(passthrough):
    trainer = passthrough(lambda output, target: (output - output.T).abs().mean())
    X = np.arange(4096.0)[:, None] // 2
    assert trainer.evaluate(X, X, batch_size=2) == {"loss": 0}


def test_batches_of_sequences_may_differ_in_length(passthrough):
    batches = [
        (np.ones((2, length, 2)) * [1, -1], np.full((2, length), length // 3)) for length in (1, 3)
    ]
    trainer = passthrough(lambda o, t: nn.cross_entropy(o, t, axis=-1), ["accuracy"])
    figures = {"loss": np.logaddexp(0, 2) - 1, "accuracy": 0.25}
    assert trainer.evaluate(batches) == pytest.approx(figures)


def test_lbfgs_minimises_a_loss_of_the_whole_set():
    model, y = nn.Linear(1, 1, dtype=np.float64), np.repeat([0.0, 0.0, 6.0], 256)
    tm.Trainer(model, root_mean_square, "lbfgs").fit(np.zeros((768, 1)), y, verbose=False)
    assert model.bias.item() == pytest.approx(2, abs=1e-3)


@pytest.mark.parametrize("options", [{}, {"validate_every": 1}, {"max_steps": 3}])
def test_an_outlier_is_no_divergence_however_the_rows_come(make_trainer, options):
    X, y = np.random.default_rng(0).normal(size=(160, 4)), np.arange(160) % 3
    X[17] = 1e10
    for form in forms(X, y, None, 8):
        form |= {"shuffle": False, "verbose": False}
        assert max(make_trainer(clip_norm=1).fit(**form, **options)["loss"]) > 1e6


def test_a_finite_blow_up_is_divergence_however_the_rows_come(make_trainer, blobs):
    for form in forms(*blobs, None, 8):
        trainer = make_trainer(optimizer=partial(optim.SGD, lr=1e7), mlp={"activation": "tanh"})
        with pytest.raises(tm.DivergenceError, match="step 2, in epoch 1"):
            trainer.fit(**form, verbose=False)
