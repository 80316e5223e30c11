"""Sizes and offsets past 2^31 elements. Pages that are never written take no memory."""

import mmap

import numpy as np
import pytest

import tinygrad_mlp as tm
from tinygrad_mlp import nn
from tinygrad_mlp.kernels import door

SIZE = 2**31 + 2**20


@pytest.fixture
def zeros():
    try:
        return np.frombuffer(mmap.mmap(-1, 4 * SIZE, access=mmap.ACCESS_COPY), np.float32)
    except OSError:
        pytest.skip("needs 9 GB of address space")


@pytest.fixture
def whole(request, thorough):
    if not thorough:
        pytest.skip("needs --thorough, and 9 GB of memory")
    zeros = request.getfixturevalue("zeros")  # only now, since a skip's traceback would keep it
    zeros[[5, 2**31 + 1, -1]] = 1, 4, 2
    return zeros


@pytest.mark.parametrize("rows", [2, 37])
def test_rows_that_lie_far_apart(zeros, rows):
    pitch = (SIZE - 40) // (rows - 1)
    far = np.lib.stride_tricks.as_strided(zeros, (rows, 40), (4 * pitch, 4))
    far[...] = near = np.random.default_rng(0).standard_normal(far.shape, np.float32)

    def train(X):
        tm.manual_seed(0)
        history = tm.Trainer(nn.MLP([40, 2])).fit(
            X, np.arange(rows) % 2, epochs=5, batch_size=2, verbose=False
        )
        return history["loss"]

    for function in [
        tm.kernels.exp,
        tm.kernels.softmax,
        lambda x: tm.kernels.relu(x[::-1].T),
        lambda x: tm.kernels.matmul(x, x.T),
        lambda x: tm.kernels.matmul(x.T, x),
        lambda x: door.reduce("sum", x, (0,)),
        lambda x: door.reduce("argmax", x, (1,)),
        train,
    ]:
        np.testing.assert_array_equal(function(far), function(near))
    door.update(far, "add", far, 1.0)
    np.testing.assert_array_equal(far, near + 1)


def test_reductions(whole):
    assert door.reduce("sum", whole, (0,)) == 7
    assert door.reduce("max", whole, (0,)) == 4
    assert door.reduce("argmax", whole, (0,)) == 2**31 + 1
    assert door.all_finite(whole)
    whole[-2] = np.nan
    assert not door.all_finite(whole)


def test_elementwise(whole):
    assert np.flatnonzero(door.elementwise("gt", whole, 0.0)).tolist() == [5, 2**31 + 1, SIZE - 1]
    door.update(whole, "add", whole, 1.0)
    assert whole.min() == 1 and whole[-2:].tolist() == [1, 3]


def test_a_long_depth(whole):
    assert tm.kernels.matmul(whole, whole) == 21
    matrix = whole.reshape(-1, 1024)
    assert tm.kernels.matmul(matrix, np.ones(1024, np.float32))[[0, 2**21, -1]].tolist() == [
        1,
        4,
        2,
    ]


def test_a_large_product(whole):
    left, right = np.arange(2**16 + 32, dtype=np.float32), np.arange(2**15, dtype=np.float32)
    product = tm.kernels.matmul(left[:, None], right[None])
    for row in (1, 2**16 - 1, 2**16, -1):
        np.testing.assert_array_equal(product[row], left[row] * right)
