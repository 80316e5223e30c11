import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import scipy.special

import tinygrad_mlp as tm
from tinygrad_mlp import nn

WARM = tm.training.prediction.EAGER_BATCHES + 3  # so many calls end in a compiled one


@pytest.mark.parametrize("rows", [1, 2, 256, 700])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_it_is_the_eval_mode_output_and_changes_nothing(bits, rows, dtype):
    X = (3 * np.random.default_rng(0).normal(size=(rows, 2, 3))).astype(dtype)
    model = nn.Sequential(nn.Flatten(), nn.MLP([6, 20, 3], dropout=0.5, norm="batch"))
    before = bits(model)
    results = [tm.predict(model, X + shift) for shift in range(WARM)]
    assert model.training and bits(model) == before
    for shift, result in enumerate(results):
        assert type(result) is np.ndarray and result.dtype == np.float32
        assert result == pytest.approx(model.eval()(X + shift).numpy(), abs=1e-5)


def test_it_follows_changes_to_the_model():
    model, row = nn.Sequential(nn.Linear(1, 1, init=np.ones)), np.ones((1, 1), np.float32)
    assert [tm.predict(model, row).item() for _ in range(WARM)] == [1] * WARM
    model[0].weight.data[...] = 2
    assert tm.predict(model, row).item() == 2
    model[0].bias = nn.Parameter([5.0])
    assert tm.predict(model, row).item() == 7


def test_a_growing_replay_buffer_is_not_searched_and_the_dtype_is_followed():
    class Memory(list):
        items_read = 0

        def __iter__(self):
            for item in super().__iter__():
                Memory.items_read += 1
                yield item

    class Agent(nn.Module):
        def __init__(self):
            self.memory, self.weight = Memory([(0, 1.0)] * 100_000), nn.Parameter([[3.0]])

        def forward(self, x):
            return x @ self.weight

    agent, row = Agent(), np.array([[1 / 3]])
    for dtype in (np.float32, np.float64):
        agent.astype(dtype)
        Memory.items_read = 0
        for _ in range(3 * WARM):
            agent.memory.append((1, 2.0))
            result = tm.predict(agent, row)
            assert result.dtype == dtype and result == row.astype(dtype) * dtype(3)
        assert Memory.items_read <= 100 * WARM


def test_one_row_is_checked_too():
    model = nn.Linear(2, 1)
    for _ in range(WARM):
        tm.predict(model, np.ones((1, 2), np.float32))
    with pytest.raises(ValueError, match="infinite in float32"):
        tm.predict(model, np.array([[1, 1e300]]))
    with pytest.raises(ValueError, match="Encode text"):
        tm.predict(model, np.array([["1", "2"]]))
    with pytest.raises(ValueError, match=r"X\[0, 1\] is infinite"):
        tm.predict(model, np.array([[1, np.inf]], np.float32))
    with pytest.raises(ValueError, match="expects 2 features"):
        tm.predict(model, np.ones((1, 3), np.float32))
    with pytest.raises(ValueError, match=r"\(1, -1\) if it is one sample"):
        tm.predict(model, np.ones(2, np.float32))


def test_the_model_can_still_be_pickled_and_freed(blobs):
    model = nn.MLP([4, 8, 3])
    for X in [blobs[0], blobs[0][:1]] * WARM:
        expected = tm.predict(model, X)
    assert np.array_equal(tm.predict(pickle.loads(pickle.dumps(model)), X), expected)
    weights = weakref.ref(model[0].weight.raw)
    del model
    gc.collect()
    assert weights() is None


def test_threads_share_one_model():
    model = nn.MLP([50, 200, 3], dropout=0.5)
    inputs = [np.full((rows, 50), rows + k, np.float32) for k in range(50) for rows in (1, 600)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda X: tm.predict(model, X), inputs))
    for X, result in zip(inputs, results, strict=True):
        assert np.array_equal(result, tm.predict(model, X))


LOGITS = np.array([[0.5, -2, 1], [3, 0, 0]])


@pytest.mark.parametrize(
    ("loss", "last", "columns", "expected"),
    [
        ("cross_entropy", None, 3, scipy.special.softmax(LOGITS, axis=1)),
        ("cross_entropy", nn.Softmax(), 3, scipy.special.softmax(LOGITS, axis=1)),
        ("cross_entropy", nn.LogSoftmax(), 3, scipy.special.softmax(LOGITS, axis=1)),
        ("binary_cross_entropy_with_logits", None, 3, scipy.special.expit(LOGITS)),
        ("binary_cross_entropy_with_logits", nn.Sigmoid(), 1, scipy.special.expit(LOGITS)),
        ("binary_cross_entropy", nn.Sigmoid(), 3, scipy.special.expit(LOGITS)),
        ("mse", nn.Sigmoid(), 3, scipy.special.expit(LOGITS)),
        (lambda output, target: output.sum(), None, 1, scipy.special.expit(LOGITS)),
    ],
)
def test_probabilities(passthrough, loss, last, columns, expected):
    probabilities = passthrough(loss, last=last).predict_proba(LOGITS[:, :columns])
    assert probabilities == pytest.approx(expected[:, :columns])


def test_a_regression_has_no_probabilities(passthrough):
    with pytest.raises(ValueError, match=r"use tm\.predict"):
        passthrough("mse").predict_proba(LOGITS)


@pytest.mark.parametrize("rows", [1, 200])
def test_a_weight_that_turns_nan_shows_even_where_the_input_is_zero(rows):
    model, X = tm.nn.Linear(300, 100), np.zeros((rows, 300), np.float32)
    for _ in range(30):
        assert not tm.predict(model, X).any()
    with tm.no_grad():
        model.weight[7, 3] = np.nan
    assert np.isnan(tm.predict(model, X)).sum(axis=0).tolist() == [0, 0, 0, rows] + [0] * 96


def test_probabilities_never_go_through_a_second_softmax(passthrough):
    P = scipy.special.softmax(LOGITS, axis=1)
    for loss in ("cross_entropy", lambda output, target: output.sum()):
        with pytest.raises(ValueError, match="from_logits=False"):
            passthrough(loss).predict_proba(P)
    with pytest.raises(ValueError, match="from_logits=False"):
        passthrough("cross_entropy").fit(P, [0, 1])
    for from_logits, expected in ((False, P), (True, scipy.special.softmax(P, axis=1))):
        trainer = passthrough(partial(nn.cross_entropy, from_logits=from_logits))
        assert trainer.predict_proba(P) == pytest.approx(expected)


def test_one_row_of_logits_that_sums_to_one_stops_no_fit(passthrough):
    X, y = np.array([[0.25, 0.75], [3, 1]]), [1, 0]
    trainer = passthrough("cross_entropy")
    trainer.fit(X, y, batch_size=1)
    assert trainer.predict_proba(X[:1]) == pytest.approx(scipy.special.softmax(X[:1], axis=1))


def test_large_integer_ids_arrive_exactly():
    class Parity(nn.Module):
        def __init__(self):
            self.table = nn.Parameter(np.array([[0], [1]], np.float32))

        def forward(self, ids):
            return self.table[(ids[:, 0] - 30_000_000).astype(np.int64)]

    model, ids = Parity(), 30_000_000 + np.array([[0], [1], [1]])
    assert [tm.predict(model, ids).tolist() for _ in range(WARM)] == [[[0], [1], [1]]] * WARM
    assert tm.Trainer(model, "mse").fit(ids, [0, 1, 1])["loss"] == [0]


@pytest.mark.parametrize("rows", [1, 600])
def test_repeated_predictions_are_compiled(make_trainer, replayed, rows):
    trainer, X = make_trainer(), np.ones((rows, 4))
    for predict in (partial(tm.predict, trainer.model), trainer.predict_proba):
        with replayed():
            for _ in range(WARM):
                predict(X)


@pytest.mark.parametrize("y", [[[1, 1, 0], [0, 1, 0]], [[1, 0, 0], [0, 1, 0]]])
def test_under_ones_own_loss_the_targets_tell_what_the_logits_mean(tmp_path, y):
    def loss(output, target):
        return nn.binary_cross_entropy_with_logits(output, target)

    trainer = tm.Trainer(nn.Linear(3, 3), loss)
    trainer.fit(LOGITS, y)
    tm.save(trainer, tmp_path / "run")
    logits = tm.predict(trainer.model, LOGITS)
    expected = scipy.special.expit(logits) if y[0][1] else scipy.special.softmax(logits, axis=1)
    for each in (trainer, tm.load(tmp_path / "run", loss=loss), copy.deepcopy(trainer)):
        assert each.predict_proba(LOGITS) == pytest.approx(expected, rel=1e-5)
