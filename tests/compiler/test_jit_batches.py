"""`over_batches` means a plain loop over batches, however it runs."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim
from tinygrad_mlp.kernels.sparse import SparseRows

pytestmark = pytest.mark.filterwarnings("ignore::tinygrad_mlp.EagerWarning")

RNG = np.random.default_rng(0)
X = RNG.integers(0, 4, size=(50, 6)).astype(np.float32)
Y = RNG.integers(3, size=50)
DTYPES = [np.float32, np.int64]


def train(model, optimizer, x, y):
    output = model(x)
    losses = nn.cross_entropy(output, y, reduction="none")
    losses.mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    return losses, output, y


def train_and_keep_gradients(model, optimizer, x, y):
    optimizer.zero_grad()
    nn.cross_entropy(model(x), y).backward()
    optimizer.step()
    return (y,)


def accumulate(model, optimizer, x, y):
    nn.cross_entropy(model(x), y).backward()
    return (y,)


def scale_in_place(model, optimizer, x, y):
    x /= 4
    return train(model, optimizer, x, y)


def branch(model, optimizer, x, y):
    return train(model, optimizer, x if x.sum() > 70 else -x, y)


def fresh():
    tm.manual_seed(0)
    model = nn.MLP([6, 5, 3], dropout=0.2)
    return model, optim.Adam(model.parameters(), lr=0.05)


def plain_loop(function, args, sources, size, order):
    order = np.arange(len(sources[0])) if order is None else order
    results = []
    for at in range(0, len(order), size):
        rows = order[at : at + size]
        batch = [
            s[rows] if isinstance(s, SparseRows) else tm.Tensor(s[rows], dtype=dtype)
            for s, dtype in zip(sources, DTYPES, strict=True)
        ]
        results.append([part.detach().numpy() for part in function(*args, *batch)])
    return [np.concatenate(column) for column in zip(*results, strict=True)]


def check(function, epochs, size=8, eager_because=None):
    """Each epoch is (sources, order). The results, weights and gradients must be the loop's."""
    jitted, ours, theirs = tm.jit(function), fresh(), fresh()
    for sources, order in epochs:
        ours[1].zero_grad(), theirs[1].zero_grad()
        found = jitted.over_batches(sources, DTYPES, size, order=order, args=ours, collect=True)
        expected = plain_loop(function, theirs, sources, size, order)
        for a, b in zip(ours[0].parameters(), theirs[0].parameters(), strict=True):
            found += tuple(t.detach().numpy() for t in (a, a.grad) if t is not None)
            expected += [t.detach().numpy() for t in (b, b.grad) if t is not None]
        for a, b in zip(found, expected, strict=True):
            assert_array_equal(a, b, strict=True)
    assert jitted.program if eager_because is None else eager_because in jitted.explain()
    return jitted


@pytest.mark.parametrize("function", [train, train_and_keep_gradients, accumulate, scale_in_place])
def test_it_is_the_plain_loop(function):
    orders = [None, RNG.permutation(50), RNG.integers(50, size=90), np.arange(50)[::-1]] * 2
    jitted = check(function, [([X, Y], order) for order in orders])
    assert jitted.captures <= 4


def test_a_step_that_cannot_compile_runs_eagerly():
    check(branch, [([X, Y], None)] * 3, eager_because="reads a tensor's value")


def test_it_can_be_switched_off(monkeypatch):
    monkeypatch.setenv("TINYGRAD_MLP_JIT", "0")
    assert check(train, [([X, Y], None)], eager_because="TINYGRAD_MLP_JIT").captures == 0


def test_other_sources_need_no_new_capture(tmp_path):
    np.save(tmp_path / "x.npy", X)
    kinds = [X, X.astype(np.uint8), X.astype(">f8"), np.asfortranarray(X), X[::-1]]
    kinds += [np.repeat(X, 2, axis=1)[:, ::2], np.load(tmp_path / "x.npy", mmap_mode="r")]
    epochs = [([x, y], RNG.permutation(50)) for x in kinds for y in (Y, Y.astype(np.int8))]
    assert check(train, epochs).captures == 2


def test_another_sparse_matrix_needs_no_new_capture():
    matrices = [scipy.sparse.csr_array(X * (k < X)) for k in range(3)]
    jitted = check(train, [([SparseRows.of(m), Y], RNG.permutation(50)) for m in matrices])
    assert jitted.captures == 2


def test_data_sets_of_many_sizes_stay_compiled():
    jitted = tm.jit(lambda x: x * 2)
    for rows in range(1, 51):
        doubled = jitted.over_batches([X[:rows]], [np.float32], 16, collect=True)
        assert_array_equal(doubled, X[:rows] * 2)
        assert jitted.program is not None
    assert jitted.captures == 16


def test_without_collect_the_result_is_dropped():
    total = tm.zeros(6)

    @tm.jit
    def add(x):
        total[...] = total + x.sum(axis=0)
        return object()

    assert add.over_batches([X], [np.float32], 7) is None
    assert add.over_batches([X[:0]], [np.float32], 7) is None
    assert_array_equal(total.numpy(), X.sum(axis=0))
    assert add.program is not None


def counting():
    """A step that adds `amount[0]` to `total`, and a source that makes it a very long loop."""
    total, amount = tm.Tensor(0.0, dtype=np.float64), [1]

    @tm.jit
    def step(x):
        total[...] = total + amount[0] * x.sum()

    return step, total, amount, np.broadcast_to(1.0, 10**10)


def test_progress_comes_between_steps_and_what_it_changes_is_seen():
    step, total, amount, ones = counting()
    heard = []

    def on_progress(steps):
        heard.append((steps, total.item()))
        amount[0] += 1
        if len(heard) == 3:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        step.over_batches([ones], [np.float64], 1, on_progress=on_progress)
    steps, totals = np.diff([(0, 0), *heard], axis=0).T
    assert_array_equal(totals, steps * [1, 2, 3])

    step.over_batches([ones[:10]], [np.float64], 4, on_progress=heard.append)
    assert heard[-1] == 3


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_ctrl_c_stops_it_and_it_can_run_again():
    step, total, _, ones = counting()
    step.over_batches([ones[:2]], [np.float64], 1)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            step.over_batches([ones], [np.float64], 1)
    finally:
        signal.signal(signal.SIGALRM, previous)
    before = total.item()
    step.over_batches([ones[:5]], [np.float64], 1)
    assert total.item() == before + 5


def test_threads_can_share_it():
    model = nn.MLP([6, 200, 2])
    jitted = tm.jit(lambda x: model(x))

    def run(k):
        return jitted.over_batches([np.tile(X * k, (20, 1))], [np.float32], 16, collect=True)

    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(run, [*range(8)] * 4))
    assert_array_equal(found, [run(k) for k in range(8)] * 4)


def test_a_loop_inside_a_jitted_function_is_not_frozen():
    inner = tm.jit(lambda x: x * 2)
    data = X.copy()
    outer = tm.jit(lambda: tm.Tensor(inner.over_batches([data], [np.float32], 8, collect=True)))
    assert_array_equal(outer().numpy(), X * 2)
    assert "loop over batches" in outer.explain()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"sources": [X, Y[:-1]]}, "one length"),
        ({"dtypes": [np.float32]}, "a dtype for each"),
        ({"dtypes": [None, np.int64]}, "a dtype for each"),
        ({"order": np.array([0, 50])}, "0 to 49"),
        ({"order": np.array([0, -1])}, "0 to 49"),
        ({"order": np.array([0.0])}, "row numbers"),
        ({"order": np.array([], int)}, "no rows"),
    ],
)
def test_bad_arguments_are_refused_before_any_step(options, message):
    jitted = tm.jit(train)
    given = {"sources": [X, Y], "dtypes": DTYPES, "batch_size": 1} | options
    with pytest.raises(ValueError, match=message):
        jitted.over_batches(**given, args=fresh(), collect=True)
    assert jitted.captures == 0


@pytest.mark.parametrize("function", [lambda x: x.sum(), lambda x: x.T, lambda x: [x], id])
def test_only_rows_can_be_collected(function):
    jitted = tm.jit(function)
    for _ in range(2):
        with pytest.raises((TypeError, ValueError), match="to be collected"):
            jitted.over_batches([X], [np.float32], 8, collect=True)
