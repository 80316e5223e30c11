"""Keys that hold arrays, against NumPy."""

import numpy as np
import pytest

from tinygrad_mlp.compiler.ir.capture import Capture
from tinygrad_mlp.kernels import door


def random_key(rng, shape):
    """Arrays that broadcast together, among integers, slices, new axes and an ellipsis."""
    codes = rng.choice([0, 1, 2, 3, 3], rng.integers(4))
    key = []
    for size in shape:
        own = [n if rng.random() < 0.7 else 1 for n in codes[rng.integers(len(codes) + 1) :]]
        array = np.asarray(rng.integers(-size, size, own), rng.choice(["q", "q", "b"]))
        parts = [array, array, int(rng.integers(size)), slice(None), slice(None, None, -2)]
        key += [parts[rng.integers(5)], *[None] * (rng.random() < 0.15)]
    if rng.random() < 0.4:
        start = rng.integers(len(key) + 1)
        key[start : start + rng.integers(3)] = [...]
    return tuple(key)


def test_random_keys():
    tried = 0
    for seed in range(1500):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=rng.choice([1, 2, 3, 20], rng.integers(1, 5)))
        x = x.astype(rng.choice(["f", "d", "h"]), order=rng.choice(["C", "F"]))
        key = random_key(rng, x.shape)
        if not any(isinstance(part, np.ndarray) for part in key):
            continue
        expected, sums = np.asarray(x[key]), np.zeros(x.shape)
        values = rng.normal(size=expected.shape)
        np.add.at(sums, key, values)
        ours, theirs = x.copy("K"), x.copy()
        theirs[key] = (9 * values).astype(x.dtype)
        with Capture() as capture:
            results = door.gather(x, key), door.scatter_add(values, x.shape, key)
            door.assign(ours, key, np.asarray(9 * values))
        np.testing.assert_array_equal(ours, theirs, f"seed {seed}", strict=True)
        np.testing.assert_array_equal(results[0], expected, f"seed {seed}", strict=True)
        np.testing.assert_array_equal(results[1], sums, f"seed {seed}", strict=True)
        assert capture.obstacle is None
        assert "host" not in [one.kernel for one in capture.graph([], results)[0].code]
        tried += 1
    assert tried > 900


@pytest.mark.parametrize("code", [5, -6, 2**40])
def test_a_code_out_of_range_is_named(code):
    x, codes = np.zeros((5, 5)), np.array([[0, 1], [2, code]])
    for key in [(codes,), (slice(None), codes), (np.array([0]), codes)]:
        with pytest.raises(IndexError, match=f"index {code} in row 1 .* size 5"):
            door.gather(x, key)
    with pytest.raises(IndexError, match="cannot be broadcast"):
        door.gather(x, (np.arange(2), np.arange(3)))


@pytest.mark.parametrize("dtype", "fq?")
def test_a_number_is_written_where_a_mask_says(dtype):
    rng = np.random.default_rng(0)
    rows, last, pairs = (rng.random(shape) < 0.5 for shape in [2, 4, (3, 4)])
    for key in [
        (rows,),
        (..., last),
        (1, pairs),
        (rows, None, 0, slice(1, None)),
        (slice(1), pairs),
    ]:
        ours = rng.integers(0, 2, (2, 3, 4)).astype(dtype)
        theirs = ours.copy()
        theirs[key] = 7
        with Capture() as capture:
            door.assign(ours, key, np.array(7))
        assert capture.obstacle is None
        np.testing.assert_array_equal(ours, theirs)
    with pytest.raises(IndexError, match="does not fit"):
        door.assign(ours, (last,), np.array(7))


def test_a_mask_cannot_be_replayed():
    x = np.arange(3.0)
    with Capture() as capture:
        assert door.gather(x, (x > 0,)).tolist() == [1, 2]
    assert "mask" in capture.obstacle
    assert door.scatter_add(np.ones(2), (3,), (x > 0,)).tolist() == [0, 1, 1]
    door.assign(x, (x > 0,), np.array([5, 6]))
    assert x.tolist() == [0, 5, 6]
