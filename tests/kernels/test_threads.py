"""The number of threads never changes a bit of a result."""

import itertools
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import scipy.sparse

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim
from tinygrad_mlp.kernels import door, machine, settings
from tinygrad_mlp.kernels.sparse import SparseRows

OPTIMIZERS = [
    lambda parameters: optim.SGD(parameters, lr=0.01),
    lambda parameters: optim.SGD(parameters, lr=0.01, momentum=0.9, weight_decay=1e-3),
    optim.Adam,
    optim.RMSprop,
]


@pytest.fixture(autouse=True)
def restore_the_thread_count():
    before = tm.get_num_threads()
    yield
    tm.set_num_threads(before)


def size(rng, most):
    """Tiny, large, round, or anything: each is cut among threads in its own way."""
    kinds = rng.integers(1, 12), rng.integers(1, most), 2 ** rng.integers(4, np.log2(most))
    return int(rng.choice([*kinds, rng.integers(most // 3, most)]))


def matrix(rng, rows, columns, dtype):
    if rng.random() < 0.3:
        return rng.standard_normal((columns, rows), dtype).T
    values = rng.standard_normal((rows, columns + 3 * rng.integers(2)), dtype)[:, :columns]
    return np.maximum(values, 0) if rng.random() < 0.3 else values


class EagerCalls:
    """A call of every kernel, on shapes and layouts that `seed` draws."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        dtype = rng.choice([np.float32, np.float64])
        m, k, n = size(rng, 400), size(rng, 1200), size(rng, 400)
        self.matrices = [matrix(rng, *shape, dtype) for shape in [(m, k), (k, n), (m, k)]]
        self.stack = rng.standard_normal((size(rng, 40), 9, m), dtype)
        self.labels = rng.integers(k, size=m)

    def run(self):
        (a, b, other), stack = self.matrices, self.stack
        sparse = SparseRows.of(scipy.sparse.csr_array(a * (other > 1)))
        updated = a.copy()
        door.update(updated, "sub", updated, other[:, :1])
        return {
            "matmul": door.matmul(a, b),
            "batched matmul": door.matmul(stack, a[:, :50]),
            "sparse": door.sparse_matmul(sparse, b),
            "transposed sparse": door.sparse_matmul(sparse, other[:, :40], transpose=True),
            "tanh": door.elementwise("tanh", a),
            "broadcast": door.elementwise("mul", a, other[0]),
            "three axes": door.elementwise("div", stack, stack[:, :1]),
            "comparison": door.elementwise("lt", a, other),
            "update": updated,
            "softmax": door.softmax(a),
            "cross-entropy": door.cross_entropy(a, self.labels),
            "uniform": door.uniform(np.array([7.0, 0.0]), a.shape, a.dtype),
            **{
                f"{op} over {axes}": door.reduce(op, a, axes)
                for op in ("sum", "max", "argmax")
                for axes in ((0,), (1,), (0, 1))
            },
        }


class Training:
    """Compiled training of a network, on data, that `seed` draws."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        hidden = [size(rng, 400) for _ in range(rng.integers(4))]
        n_in, n_out, self.batch = size(rng, 1000), size(rng, 40) + 1, size(rng, 600)
        tm.manual_seed(seed)
        model = nn.MLP(
            [n_in, *hidden, n_out],
            activation=str(rng.choice(["relu", "relu", "tanh", "sigmoid", "gelu"])),
            norm=rng.choice([None, None, None, "batch", "layer"]),
            dropout=float(rng.choice([0, 0, 0.2])),
            dtype=rng.choice([np.float32, np.float32, np.float64]),
        )
        rows = 4 * self.batch + int(rng.integers(self.batch))
        X = matrix(rng, rows, n_in, np.float32)
        self.X = scipy.sparse.csr_array(X * (X > 1)) if rng.random() < 0.15 else X
        if rng.random() < 0.7:
            loss, self.y = "cross_entropy", rng.integers(n_out, size=rows)
        else:
            loss, self.y = "mse", rng.standard_normal((rows, n_out))
        optimizer = rng.choice(OPTIMIZERS)(model.parameters())
        self.trainer = tm.Trainer(model, loss, optimizer, clip_norm=rng.choice([None, None, 1.0]))

    def run(self, epochs=1):
        history = self.trainer.fit(
            self.X, self.y, epochs=epochs, batch_size=self.batch, verbose=False
        )
        model = self.trainer.model
        outputs = {"loss": np.array(history["loss"]), "outputs": tm.predict(model, self.X)}
        return model.state_dict() | outputs


def differences(results, expected):
    return [name for name, array in expected.items() if results[name].tobytes() != array.tobytes()]


@pytest.mark.parametrize("job", [EagerCalls, Training])
@pytest.mark.parametrize("group", range(10))
def test_any_thread_count_gives_the_same_bits(job, group, thorough):
    for seed in range(group, 300 if thorough else 10, 10):
        tm.set_num_threads(1)
        expected = job(seed).run()
        for count in (2, 3, 8, 64):
            tm.set_num_threads(count)
            assert not differences(job(seed).run(), expected), f"seed {seed}, {count} threads"


@pytest.mark.parametrize("job", [EagerCalls, Training])
def test_eight_threads_each_repeat_their_own_job(job):
    def twice(own):
        own.run()
        return own.run()

    tm.set_num_threads(2)
    serial = [twice(job(seed)) for seed in range(8)]
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(twice, [job(seed) for seed in range(8)])
    assert not any(map(differences, results, serial))


@pytest.mark.parametrize("group", range(5))
def test_every_schedule_gives_the_same_bits(group, thorough):
    """A short fit never hires the pool, but a simulation always follows the schedule."""

    def simulated(job, count, round_trip_ns):
        results = {}
        seconds = machine.simulated_step_seconds(
            lambda: results.update(job.run()), count, round_trip_ns
        )
        assert seconds > 0
        return results

    tm.set_num_threads(1)
    for seed in range(100 + group, 400 if thorough else 110, 5):
        expected = Training(seed).run()
        for count, round_trip_ns in [(2, 400), (3, 1), (4, 80), (12, 1), (64, 1)]:
            results = simulated(Training(seed), count, round_trip_ns)
            assert not differences(results, expected), f"seed {seed}, {count} threads"


def test_a_thread_limit_holds_in_its_own_python_thread_alone():
    tm.set_num_threads(4)
    with settings.thread_limit(2), ThreadPoolExecutor(1) as pool:
        assert (tm.get_num_threads(), pool.submit(tm.get_num_threads).result()) == (2, 4)
    assert tm.get_num_threads() == 4


def test_eight_threads_predict_with_one_model():
    tm.set_num_threads(2)
    model = nn.MLP([200, 300, 10], dropout=0.5, norm="batch")
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal((rows, 200)) for rows in (1, 1, 64, 64, 64, 64, 700, 3000)]
    with ThreadPoolExecutor(8) as pool:
        repeats = pool.map(lambda X: [tm.predict(model, X) for _ in range(25)], inputs)
    for X, results in zip(inputs, repeats, strict=True):
        np.testing.assert_array_equal(results, [tm.predict(model, X)] * 25)


@pytest.mark.parametrize("seed", range(3))
def test_the_thread_count_may_change_in_mid_run(seed):
    def run():
        return Training(seed).run(epochs=10) | EagerCalls(seed).run()

    tm.set_num_threads(1)
    expected = run()
    counts = itertools.cycle([2, 64, 1, 3, 8])
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(run)
        while wait([future], timeout=0.001).not_done:
            tm.set_num_threads(next(counts))
    assert not differences(future.result(), expected)
