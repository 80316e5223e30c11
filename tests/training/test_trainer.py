import copy
import gc
import os
import pickle
import subprocess
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim


def sgd(lr, **options):
    return partial(optim.SGD, lr=lr, **options)


def test_it_learns(make_trainer, blobs):
    trainer = make_trainer(optimizer=sgd(0.1), metrics=["accuracy"])
    history = trainer.fit(*blobs, epochs=30, validation_split=0.2, verbose=False)
    assert list(pd.DataFrame(history)) == ["loss", "accuracy", "val_loss", "val_accuracy"]
    assert history["loss"][-1] < history["loss"][0] / 2
    assert trainer.evaluate(*blobs)["accuracy"] > 0.85


@pytest.mark.parametrize("loss", nn.losses.LOSSES)
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_compiled_fit_has_the_bits_of_an_eager_loop(make_trainer, blobs, bits, loss, optimizer):
    X, y = blobs
    target = y if loss == "cross_entropy" else np.eye(3, dtype=np.float32)[y]
    mlp = {"dropout": 0.2, "norm": "batch"}
    if loss == "binary_cross_entropy":
        mlp["output_activation"] = "sigmoid"
    trainer, twin = (make_trainer(loss, optimizer, mlp=mlp, metrics=["accuracy"]) for _ in "ab")
    trainer.fit(X, target, epochs=3, batch_size=16, shuffle=False, verbose=False)
    for _ in range(3):
        for x, t in tm.batches(X, target, 16, shuffle=False):
            twin.optimizer.zero_grad()
            twin.loss(twin.model(x), t).backward()
            twin.optimizer.step()
    assert bits(trainer.model) == bits(twin.model)


def test_the_history_is_the_same_with_the_compiler_off():
    script = """
import numpy as np, tinygrad_mlp as tm
tm.manual_seed(0)
X = np.random.default_rng(0).normal(size=(70, 4))
model = tm.nn.MLP([4, 9, 2], dropout=0.1)
trainer = tm.Trainer(model, metrics=["accuracy", "f1", "auc"], clip_norm=0.5)
print(trainer.fit(X, X[:, 0] > 0, epochs=3, validation_split=0.2, class_weight=[1, 2]))
print(trainer.predict_proba(X).tobytes().hex())
"""
    eager, compiled = (
        subprocess.run(
            [sys.executable, "-c", script],
            env=os.environ | {"TINYGRAD_MLP_JIT": switch},
            capture_output=True,
            check=True,
        ).stdout
        for switch in "01"
    )
    assert b"val_auc" in eager
    assert eager == compiled


@pytest.mark.parametrize("loss", nn.losses.LOSSES)
def test_every_built_in_part_compiles_once_with_no_host_call(make_trainer, blobs, replayed, loss):
    X, y = blobs
    target = y if loss == "cross_entropy" else np.eye(3)[y]
    mlp = {"dropout": 0.1, "norm": "layer", "output_activation": "sigmoid"}
    trainer = make_trainer(loss, mlp=mlp, metrics=["accuracy", "f1", "auc"], clip_norm=1)
    trainer.schedule = optim.ExponentialLR(trainer.optimizer, 0.99, interval="step")
    options = {"validation_split": 0.2, "class_weight": "balanced", "verbose": False}
    with replayed():
        trainer.fit(X, target, epochs=3, **options)
    steps = trainer.steps.train, trainer.steps.evaluate
    captures = [step.captures for step in steps]
    assert captures[0] <= 2 and captures[1] <= 1  # a full batch, the last one, and validation
    assert not any("host" in str(step.program) for step in steps)
    history = trainer.fit(X.copy(), target.copy(), epochs=2, **options)
    assert [step.captures for step in steps] == captures
    assert history.epoch == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("name", ["SGD", "Adam"])
def test_pytorch_gives_the_same_loss_curve(make_trainer, blobs, name):
    torch = pytest.importorskip("torch")
    X, y = blobs
    options = {"lr": 0.02} | ({"momentum": 0.9} if name == "SGD" else {})
    mlp = {"dtype": np.float64}
    trainer = make_trainer(optimizer=partial(getattr(optim, name), **options), mlp=mlp, clip_norm=1)
    w1, b1, w2, b2 = weights = [
        torch.tensor(p.numpy(), requires_grad=True) for p in trainer.model.parameters()
    ]
    optimizer = getattr(torch.optim, name)(weights, **options)
    class_weight = torch.tensor([1.0, 3.0, 0.5], dtype=torch.float64)
    orders = [np.random.default_rng(epoch).permutation(len(X)) for epoch in range(8)]
    curve = []
    for order in orders:
        total = 0.0
        for rows in np.split(order, range(16, len(X), 16)):
            output = (torch.tensor(X[rows]).double() @ w1 + b1).relu() @ w2 + b2
            labels = torch.tensor(y[rows])
            terms = torch.nn.functional.cross_entropy(
                output, labels, class_weight, reduction="none"
            )
            loss = terms.mean() / class_weight[y].mean()
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1)
            optimizer.step()
            total += terms.sum().item()
        curve.append(total / class_weight[y].sum().item())

    history = trainer.fit(
        X, y, epochs=8, batch_size=16, row_order=orders.__getitem__, class_weight={1: 3, 2: 0.5}
    )
    assert history["loss"] == pytest.approx(curve, rel=1e-10)


def test_a_short_last_batch_has_its_right_weight(passthrough):
    X, y = np.array([[1.0], [1], [1], [1], [6]]), np.zeros(5)
    trainer = passthrough("mae")
    assert trainer.fit(X, y, batch_size=4, shuffle=False)["loss"] == [2.0]
    assert trainer.evaluate(X, y, batch_size=4) == {"loss": 2.0}
    assert passthrough(lambda output, target: output.mean()).fit(X, y, batch_size=4)["loss"] == [
        2.0
    ]


def test_a_weighted_mean_divides_by_the_weights(passthrough):
    X, y, weights = np.array([[1.0], [1], [3], [5], [6]]), np.zeros(5), [0, 0, 1, 2, 5]
    trainer = passthrough("mae")
    history = trainer.fit(X, y, batch_size=2, shuffle=False, sample_weight=weights)
    assert history["loss"] == [43 / 8]
    assert trainer.evaluate(X, y, sample_weight=weights) == {"loss": 43 / 8}


def test_balanced_class_weights_leave_validation_alone(passthrough):
    X, y = np.array([[1.0], [1], [1], [-2]]), np.array([0, 0, 0, 1])
    trainer = passthrough("mae")
    history = trainer.fit(X, y, class_weight="balanced", validation_data=(X, y))
    assert history == {"loss": [pytest.approx(2)], "val_loss": [1.5]}


@pytest.mark.parametrize("weights", [None, [1.0, 3.0]])
def test_a_penalty_worked_by_hand(weights):
    model = nn.Linear(1, 1, bias=False, dtype=np.float64, init=lambda shape: np.full(shape, 2.0))
    trainer = tm.Trainer(model, "mse", optim.SGD(model.parameters(), lr=0.1))
    history = trainer.fit(
        [[1], [1]],
        [2, 2],
        sample_weight=weights,
        penalty=lambda model, batch_weight: (model.weight**2).sum() / batch_weight,
    )
    total = 2 if weights is None else 4
    assert history["loss"] == [4 / total]
    assert model.weight.item() == pytest.approx(2 - 0.1 * 4 / total)


@pytest.mark.parametrize("weighted", [False, True])
def test_lbfgs_finds_the_ridge_solution(weighted):
    from sklearn.linear_model import Ridge

    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(2500, 3)), generator.normal(size=2500) + 1
    weights = generator.uniform(size=2500) if weighted else None
    model = nn.Linear(3, 1, dtype=np.float64)
    optimizer = optim.LBFGS(model.parameters(), tolerance_grad=1e-10, tolerance_change=1e-15)
    history = tm.Trainer(model, "mse", optimizer).fit(
        X, y, sample_weight=weights, penalty=lambda m, total: 500 * (m.weight**2).sum() / total
    )
    ridge = Ridge(alpha=500).fit(X, y, weights)
    assert model.weight.numpy().ravel() == pytest.approx(ridge.coef_, abs=1e-7)
    errors = np.square(ridge.predict(X) - y) * (weights if weighted else 1)
    objective = (errors.sum() + 500 * ridge.coef_ @ ridge.coef_) / (
        weights.sum() if weighted else 2500
    )
    assert history["loss"] == [pytest.approx(objective)]


class Recorder(nn.Linear):
    """Notes the first feature of each row that it sees, so it cannot be compiled."""

    def __init__(self, n_out):
        super().__init__(1, n_out)
        self.trained, self.evaluated = [], []

    def forward(self, x):
        (self.trained if self.training else self.evaluated).extend(x.numpy()[:, 0].tolist())
        return super().forward(x * 0)


@pytest.mark.filterwarnings("ignore::tinygrad_mlp.EagerWarning")
def test_each_epoch_sees_each_row_once_in_a_new_order():
    model = Recorder(1)
    tm.Trainer(model, "mse").fit(np.arange(50.0)[:, None], np.zeros(50), epochs=2, batch_size=8)
    first, second = model.trained[:50], model.trained[50:]
    assert sorted(first) == sorted(second) == list(range(50))
    assert first != second != sorted(first)


@pytest.mark.parametrize("form", ["labels", "one-hot", "own loss"])
@pytest.mark.filterwarnings("ignore::tinygrad_mlp.EagerWarning")
def test_a_split_is_stratified_and_stays_the_same(form):
    y = np.repeat([0, 1, 2], [38, 10, 2])
    model = Recorder(3)
    own = form == "own loss"
    trainer = tm.Trainer(model, (lambda o, t: nn.cross_entropy(o, t)) if own else "cross_entropy")
    for _ in range(2):
        target = np.eye(3)[y] if form == "one-hot" else y
        trainer.fit(np.arange(50.0)[:, None], target, validation_split=0.2)
    held = sorted({*range(50)} - {*model.trained})
    assert np.bincount(y[held]).tolist() == [7, 2, 1]
    assert model.evaluated[-10:] == held != list(range(40, 50))


@pytest.mark.filterwarnings("ignore::tinygrad_mlp.EagerWarning")
def test_without_shuffling_the_last_rows_validate():
    model = Recorder(1)
    X = np.arange(10.0)[:, None]
    tm.Trainer(model, "mse").fit(X, np.zeros(10), validation_split=0.3, shuffle=False)
    assert model.trained == list(range(7))
    assert model.evaluated[-3:] == [7, 8, 9]


@pytest.mark.filterwarnings("ignore::tinygrad_mlp.EagerWarning")
def test_a_forward_that_draws_or_counts_is_not_frozen(blobs):
    class Noisy(nn.Linear):
        calls = 0

        def forward(self, x):
            self.calls += self.training
            return super().forward(x + np.random.normal() if self.training else x)

    model = Noisy(4, 3)
    np.random.seed(0)
    tm.Trainer(model).fit(*blobs, epochs=3, batch_size=10)
    assert model.calls == 33
    assert np.random.normal() == np.random.RandomState(0).normal(size=34)[-1]


def test_checks_every_few_steps_span_epochs(make_trainer, blobs, bits):
    trainer, twin = make_trainer(), make_trainer()
    history = trainer.fit(*blobs, max_steps=11, validate_every=3, validation_data=blobs)
    assert (history.step, history.epoch) == ([3, 6, 9, 11], [1, 2, 3, 3])
    assert history["val_loss"][-1] == trainer.evaluate(*blobs)["loss"]
    twin.fit(*blobs, epochs=5, max_steps=11)
    assert twin.history.step == [4, 8, 11]
    assert bits(trainer.model) == bits(twin.model)


@pytest.mark.parametrize(("interval", "rates"), [("epoch", [8, 4, 2]), ("step", [8, 2, 0.5])])
def test_a_schedule_steps_at_its_interval(passthrough, interval, rates):
    trainer = passthrough("mse")
    trainer.optimizer.lr = 8
    trainer.schedule = optim.ExponentialLR(trainer.optimizer, 0.5, interval=interval)
    assert trainer.fit(np.zeros((4, 1)), np.zeros(4), epochs=3, batch_size=2)["lr"] == rates


def test_a_plateau_schedule_gets_its_monitor(passthrough):
    trainer = passthrough("mse")
    trainer.optimizer.lr = 8
    trainer.schedule = optim.ReduceLROnPlateau(trainer.optimizer, factor=0.5, patience=1)
    data = np.zeros((4, 1)), np.zeros(4)
    assert trainer.fit(*data, epochs=6, validation_data=data)["lr"] == [8, 8, 8, 4, 4, 2]


def through_a_file(trainer, path):
    tm.save(trainer, path)
    return tm.load(path)


@pytest.mark.parametrize("steps", [9, 10], ids=["after an epoch", "in mid-epoch"])
@pytest.mark.parametrize(
    "clone",
    [through_a_file, lambda t, _: pickle.loads(pickle.dumps(t)), lambda t, _: copy.deepcopy(t)],
    ids=["save", "pickle", "deepcopy"],
)
def test_a_resumed_run_equals_an_unbroken_one(make_trainer, blobs, bits, tmp_path, clone, steps):
    def make():
        trainer = make_trainer(mlp={"dropout": 0.3, "norm": "batch"}, metrics=["accuracy"])
        trainer.schedule = optim.ExponentialLR(trainer.optimizer, 0.8)
        return trainer

    unbroken, first = make(), make()
    unbroken.fit(*blobs, epochs=6, validation_split=0.2)
    first.fit(*blobs, max_steps=steps, validation_split=0.2)
    left_behind = bits(first.model)
    tm.manual_seed(123)
    resumed = clone(first, tmp_path / "run.safetensors")
    resumed.fit(*blobs, epochs=3, validation_split=0.2)
    assert bits(resumed.model) == bits(unbroken.model)
    assert bits(first.model) == left_behind
    extra = [resumed.history.step.index(steps)] * (steps == 10)
    for name, values in unbroken.history.items():
        assert np.delete(resumed.history[name], extra).tolist() == values
    assert resumed.logs == unbroken.logs


def test_ctrl_c_leaves_a_usable_model_and_its_history():
    script = """
import signal, threading, time, numpy as np, tinygrad_mlp as tm
X = np.random.default_rng(0).normal(size=(1000, 8))
y = X[:, 0] > 0
trainer = tm.Trainer(tm.nn.MLP([8, 512, 512, 2]), metrics=["accuracy"])
trainer.fit(X, y, epochs=2)
def interrupt():
    while trainer.steps_done < 200:
        time.sleep(0.01)
    signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt).start()
try:
    trainer.fit(X, y, row_order=lambda epoch: np.tile(np.arange(1000), 3200))
except KeyboardInterrupt:
    assert 200 <= trainer.steps_done < 100_000  # in the midst of one native call's work
    assert len(trainer.history["loss"]) == 2
    assert trainer.evaluate(X, y)["accuracy"] > 0.9
    print(trainer.fit(X, y).epoch)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "[1, 2, 3]\n", result.stderr


def test_fit_trains_a_model_that_was_left_in_eval_mode_or_under_no_grad(make_trainer, blobs, bits):
    trainer, twin = (make_trainer(mlp={"dropout": 0.5}) for _ in "ab")
    nn.cross_entropy(trainer.model.eval()(blobs[0]), blobs[1]).backward()  # stale gradients, too
    with tm.no_grad():
        trainer.fit(*blobs)
    twin.fit(*blobs)
    assert bits(trainer.model) == bits(twin.model)
    assert not trainer.model.training
    assert all(parameter.grad is None for parameter in trainer.model.parameters())


def test_the_optimizer_can_be_replaced_or_used_in_a_step_of_ones_own(make_trainer, blobs, bits):
    trainer, twin = make_trainer(), make_trainer(optimizer=sgd(0.1))
    trainer.optimizer = twin.optimizer
    with pytest.raises(ValueError, match="none of the model's parameters"):
        trainer.fit(*blobs)
    trainer.optimizer = optim.SGD(trainer.model.parameters(), lr=0.1)
    trainer.fit(*blobs, epochs=3, batch_size=103)

    @tm.jit
    def step(x, labels):
        twin.optimizer.zero_grad()
        nn.cross_entropy(twin.model(x), labels).backward()
        twin.optimizer.step()

    for _ in range(3):
        step(*blobs)
    assert step.program is not None, step.explain()
    assert bits(trainer.model) == bits(twin.model)


def test_only_the_optimizers_parameters_move(make_trainer, blobs, bits):
    trainer = make_trainer(optimizer=lambda parameters: optim.SGD(parameters[2:]))
    before = bits(trainer.model)
    trainer.fit(*blobs)
    same = [bits(trainer.model)[name] == value for name, value in before.items()]
    assert same == [True, True, False, False]


def test_a_users_loss_gets_what_the_model_returns(blobs):
    class TwoHeads(nn.Module):
        def __init__(self):
            self.left, self.right = nn.Linear(3, 3), nn.Linear(1, 3)

        def forward(self, a, b):
            return self.left(a), self.right(b)

    def loss(output, target):
        return nn.cross_entropy(output[0] + output[1], target, reduction="none")

    X, y = blobs
    inputs = X[:, :3], X[:, 3:]
    trainer = tm.Trainer(TwoHeads(), loss)
    history = trainer.fit(inputs, y, epochs=3, validation_data=(inputs, y))
    left, right = tm.predict(trainer.model, inputs)
    assert history["val_loss"][-1] == pytest.approx(nn.cross_entropy(left + right, y).item())
    assert history["val_loss"][-1] < history["val_loss"][0]


def test_a_column_target_never_broadcasts_against_a_users_loss(passthrough):
    trainer = passthrough(lambda output, target: ((output - target) ** 2).mean())
    assert trainer.evaluate([[1], [2], [4]], [1, 2, 4]) == {"loss": 0}


def test_a_model_that_squeezes_its_output_survives_a_batch_of_one(passthrough):
    trainer = passthrough("mae", ["accuracy"], last=lambda x: x.squeeze())
    X, y = [[1], [0], [4]], [1, 0, 1]
    assert trainer.fit(X, y, batch_size=2) == {"loss": [1], "accuracy": [1]}
    assert tm.predict(trainer.model, X, batch_size=2).tolist() == [1, 0, 4]


def test_a_final_softmax_changes_nothing(make_trainer, blobs, bits):
    plain, soft = make_trainer(), make_trainer(mlp={"output_activation": "softmax"})
    assert plain.fit(*blobs, validation_split=0.2) == soft.fit(*blobs, validation_split=0.2)
    assert np.array_equal(plain.predict_proba(blobs[0]), soft.predict_proba(blobs[0]))


def test_soft_and_smoothed_targets_agree(make_trainer, blobs):
    X, y = blobs
    smoothed = make_trainer(partial(nn.cross_entropy, label_smoothing=0.3), metrics=["accuracy"])
    soft = make_trainer(metrics=["accuracy"])
    history = soft.fit(X, 0.7 * np.eye(3)[y] + 0.1, epochs=2)
    for name, values in smoothed.fit(X, y, epochs=2).items():
        assert history[name] == pytest.approx(values, rel=1e-5)


def read_only_memmap(X, path):
    np.save(path / "X.npy", X)
    return np.load(path / "X.npy", mmap_mode="r")


FORMS = {
    "float64": lambda X, _: X.astype(np.float64),
    "float16": lambda X, _: X.astype(np.float16),
    "uint8": lambda X, _: X.astype(np.uint8),
    "int64": lambda X, _: X.astype(np.int64),
    "big-endian": lambda X, _: X.astype(">f4"),
    "objects": lambda X, _: X.astype(object),
    "Fortran": lambda X, _: np.asfortranarray(X),
    "strided": lambda X, _: np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
    "list": lambda X, _: X.tolist(),
    "list of rows": lambda X, _: list(X),
    "tuple": lambda X, _: tuple(map(tuple, X.tolist())),
    "Tensor": lambda X, _: tm.Tensor(X),
    "DataFrame of one array": lambda X, _: pd.DataFrame(X),
    "DataFrame": lambda X, _: pd.DataFrame(X).astype({0: bool, 1: "Int64", 2: int}),
    "memmap": read_only_memmap,
    "CSR": lambda X, _: scipy.sparse.csr_matrix(X),
    "integer COO": lambda X, _: scipy.sparse.coo_array(X.astype(int)),
}


@pytest.mark.parametrize("block_values", [2**19, 150], ids=["small", "large"])
@pytest.mark.parametrize("form", FORMS)
def test_data_as_users_hold_it(make_trainer, blobs, tmp_path, monkeypatch, form, block_values):
    monkeypatch.setattr(tm.data.arrays, "BLOCK_VALUES", block_values)
    monkeypatch.setattr(tm.data.sources, "FRAME_COPY_BYTES", 4 * block_values)
    X, y = np.abs(blobs[0]).round(), blobs[1]
    X[:, 0] = X[:, 0] > 1
    held, clean = make_trainer(), make_trainer()
    given = FORMS[form](X, tmp_path)
    options = {"epochs": 2, "batch_size": 16, "validation_split": 0.2, "verbose": False}
    assert held.fit(given, y, **options) == clean.fit(X, y, **options)
    assert np.array_equal(tm.predict(held.model, given), tm.predict(clean.model, X))


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        pd.Series,
        pd.DataFrame,
        lambda y: y.astype(np.uint8),
        lambda y: y.astype(float),
        lambda y: y[:, None],
        lambda y: np.eye(3)[y],
        pd.get_dummies,
    ],
)
def test_labels_as_users_hold_them(make_trainer, blobs, convert):
    X, y = blobs
    held, clean = (make_trainer(metrics=["accuracy"]) for _ in "ab")
    assert held.fit(X, convert(y)) == clean.fit(X, y)


def test_an_iterable_of_batches_equals_arrays(make_trainer, blobs, bits):
    streamed, listed, whole = (make_trainer(metrics=["f1"]) for _ in "abc")
    batches = tm.batches(*blobs, 16, shuffle=False)
    expected = whole.fit(*blobs, epochs=2, batch_size=16, shuffle=False, validation_data=blobs)
    for trainer, data in ((streamed, batches), (listed, list(batches))):
        history = trainer.fit(data, epochs=2, validation_data=data)
        assert bits(trainer.model) == bits(whole.model)
        assert history == {name: pytest.approx(values) for name, values in expected.items()}
    assert streamed.evaluate(iter(batches)) == pytest.approx(whole.evaluate(*blobs))


def test_an_endless_generator_runs_to_max_steps(make_trainer, blobs):
    def endless():
        while True:
            yield blobs

    assert make_trainer().fit(endless(), max_steps=5, validate_every=2).step == [2, 4, 5]


@pytest.mark.parametrize("hold", [lambda X: X, lambda X: pd.DataFrame(X).astype({0: int})])
def test_the_data_is_never_copied_whole(make_trainer, hold):
    X, y = hold(np.zeros((40_000, 200))), np.arange(40_000) % 3
    trainer = make_trainer(sizes=(200, 3))
    tracemalloc.start()
    try:
        trainer.fit(X, y, batch_size=500, validation_split=0.2, verbose=False)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 40_000 * 200 * 4 * 0.6  # well under one float32 copy


def test_threads_get_the_serial_results(make_trainer, blobs):
    serial, *others = [make_trainer(mlp={"dropout": 0.2}) for _ in range(9)]
    expected = serial.fit(*blobs, epochs=5, verbose=False)
    with ThreadPoolExecutor(8) as pool:
        histories = list(pool.map(lambda t: t.fit(*blobs, epochs=5, verbose=False), others))
        scores = list(pool.map(lambda _: serial.evaluate(*blobs), range(40)))
    assert histories == [expected] * 8
    assert scores == [serial.evaluate(*blobs)] * 40


def test_a_dropped_trainer_keeps_nothing_alive(make_trainer, blobs):
    trainer = make_trainer()
    X = blobs[0].copy()
    trainer.fit(X, blobs[1], validation_split=0.2)
    trainer.predict_proba(X)
    data, model, weights = map(weakref.ref, (X, trainer.model, trainer.model[0].weight.raw))
    del X
    assert data() is None
    del trainer
    gc.collect()
    assert model() is None and weights() is None


def test_the_progress_bar(make_trainer, blobs, capsys):
    trainer = make_trainer(metrics=["accuracy"])
    trainer.fit(*blobs, verbose=False)
    assert capsys.readouterr() == ("", "")
    trainer.fit(*blobs, epochs=2)
    last = capsys.readouterr().err.split("\r")[-1]
    assert last.startswith("epoch 3/3 |") and last.endswith("\n")
    assert f"accuracy={trainer.logs['accuracy']:.4g}" in last
