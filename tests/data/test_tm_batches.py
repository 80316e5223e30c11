import numpy as np
import pytest

import tinygrad_mlp as tm


def test_each_loop_gives_every_row_once_in_a_new_order():
    batches = tm.batches(np.arange(20).reshape(10, 2), np.arange(10), 4)
    first, second = ([(x.numpy(), y.numpy()) for x, y in batches] for _ in range(2))
    assert [len(y) for _, y in first] == [4, 4, 2] and len(batches) == 3
    assert all(np.array_equal(x[:, 0], 2 * y) for x, y in first)
    first, second = (np.concatenate([y for _, y in loop]).tolist() for loop in (first, second))
    assert sorted(first) == list(range(10))
    assert first != second


def test_it_checks_its_arguments():
    with pytest.raises(ValueError, match="X has 3 rows, but y has 2"):
        tm.batches(np.ones((3, 2)), [0, 1])
    with pytest.raises(ValueError, match="batch_size"):
        tm.batches(np.ones((2, 2)), [0, 1], 0)


def test_dicts_weights_and_gaps_come_through():
    X, y = {"id": np.array([30_000_001, 2])}, (np.array([0, 1]), np.array([np.nan, 2.0]))
    with pytest.raises(ValueError, match=r"y\[1\]\[0\] is NaN"):
        tm.batches(X, y)
    ((x, (labels, sizes), weights),) = tm.batches(
        X, y, shuffle=False, sample_weight=[1, 3], allow_missing=True
    )
    assert x["id"].tolist() == [30_000_001, 2]
    np.testing.assert_equal([t.numpy() for t in (labels, sizes, weights)], [*y, [1, 3]])
