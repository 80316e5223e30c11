import itertools

import numpy as np
import pytest

from tinygrad_mlp import kernels
from tinygrad_mlp.kernels import door
from tinygrad_mlp.kernels.extension import native
from tinygrad_mlp.kernels.sparse import SparseRows
from tinygrad_mlp.kernels.storage import padded_zeros

pytestmark = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def padded(x):
    result = padded_zeros(x.shape, x.dtype)
    result[...] = x
    return result


LAYOUTS = [
    np.ascontiguousarray,
    np.asfortranarray,
    padded,
    lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    lambda x: np.repeat(x, 2, axis=1)[:, ::2],
]


def assert_is_product(result, a, b):
    wide_a, wide_b = a.astype(np.float64), b.astype(np.float64)
    bound = np.finfo(a.dtype).eps * (4 + np.sqrt(a.shape[-1])) * (abs(wide_a) @ abs(wide_b))
    assert result.dtype == a.dtype
    assert result.shape == bound.shape
    assert (abs(result - wide_a @ wide_b) <= bound).all()


def test_every_small_shape(dtype):
    rng = np.random.default_rng(0)
    sizes = [0, 1, 2, 3, 7, 8, 9, 16, 17, 33]
    for m, k, n in itertools.product(sizes, repeat=3):
        a, b = rng.normal(size=(m, k)).astype(dtype), rng.normal(size=(k, n)).astype(dtype)
        for left, right in itertools.product([a, np.asfortranarray(a)], [b, np.asfortranarray(b)]):
            assert_is_product(kernels.matmul(left, right), a, b)


@pytest.mark.parametrize("density", [1, 0.5, 0.05])
def test_layout_never_changes_a_bit(dtype, density):
    rng = np.random.default_rng(1)
    for _ in range(20):
        m, k, n = np.exp(rng.uniform(0, np.log(900), 3)).astype(int)
        a = (rng.normal(size=(m, k)) * (rng.random((m, k)) < density)).astype(dtype)
        b = rng.normal(size=(k, n)).astype(dtype)
        expected = kernels.matmul(a, b)
        assert_is_product(expected, a, b)
        for left, right in itertools.product(LAYOUTS, repeat=2):
            assert kernels.matmul(left(a), right(b)).tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    "shape", [(130, 900, 1300), (3100, 410, 270), (5, 30, 9000), (9000, 500, 3)]
)
def test_blocked_products(dtype, shape):
    m, k, n = shape
    rng = np.random.default_rng(2)
    a, b = rng.normal(size=(m, k)).astype(dtype), rng.normal(size=(k, n)).astype(dtype)
    expected = kernels.matmul(a, b)
    assert_is_product(expected, a, b)
    assert np.array_equal(kernels.matmul(np.asfortranarray(a), np.asfortranarray(b)), expected)


def test_vectors_and_batches(dtype):
    rng = np.random.default_rng(3)
    pairs = [
        ((4,), (4,)),
        ((3, 4), (4,)),
        ((4,), (4, 5)),
        ((2, 1, 3, 4), (6, 4, 5)),
        ((4,), (2, 4, 5)),
        ((0, 3, 4), (4, 2)),
        ((9, 40, 50), (50, 60)),
    ]
    for left, right in pairs:
        a, b = rng.normal(size=left).astype(dtype), rng.normal(size=right).astype(dtype)
        assert_is_product(kernels.matmul(a, b), a, b)


@pytest.mark.parametrize("inner", [0, 3])
def test_every_element_of_the_output_is_written(dtype, inner):
    out = np.full((7, 5), np.nan, dtype)
    program = native.Program()
    program.add_matmul(np.ones((7, inner), dtype), np.ones((inner, 5), dtype), out, (), ())
    program.step((), ())
    assert (out == inner).all()


def with_zeros(rng, shape, density, alike, dtype):
    """Runs of `alike` rows have their zeros in the same places, as neighbouring pixels do."""
    kept = np.repeat(rng.random(shape) < density, alike, axis=0)[: shape[0]]
    return (rng.normal(size=shape) * kept).astype(dtype)


EPILOGUES = [
    (("add", 2, 0, 1), ("relu", 1, 2)),
    (("sub(_,mul(_,_))", 1, 1, 3, 0),),
    (("mul", 2, 0, 1), ("tanh", 1, 2)),
]


@pytest.mark.parametrize("alike", [1, 8])
@pytest.mark.parametrize("steps", EPILOGUES)
def test_skipping_zeros_changes_no_bit(dtype, alike, steps):
    def finished(a, b, start):
        out, program = padded(start), native.Program()
        program.add_matmul(a, b, None, (None, out, 0, 0.5), steps)
        program.step((), ())
        return out.tobytes()

    rng = np.random.default_rng(5)
    for m, k, n in [(301, 8, 300), (33, 65, 129), (1, 784, 128), (259, 900, 700), (2, 64, 1500)]:
        a = with_zeros(rng, (m, k), rng.uniform(0.05, 0.5), alike, dtype)
        b, start = rng.normal(size=(k, n)).astype(dtype), rng.normal(size=(m, n)).astype(dtype)
        expected = finished(LAYOUTS[-1](a), b, start)  # with no contiguous axis, nothing is skipped
        for left, right in itertools.product(LAYOUTS[:3], repeat=2):
            assert finished(left(a), right(b), start) == expected


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("alike", [1, 8])
def test_skipping_zeros_hides_nothing(dtype, poison, alike):
    rng = np.random.default_rng(6)
    for place in [(0, 0), (63, 64), (64, 200), (299, 209), (200, 129)]:
        a, b = (
            abs(np.sign(with_zeros(rng, (129, 300), 0.1, alike, dtype))),
            np.ones((300, 210), dtype),
        )
        a[5, 77] = b[place] = poison
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(kernels.matmul(a, b), np.einsum("ik,kj->ij", a, b))


@pytest.mark.parametrize(("density", "is_skipped"), [(0.05, True), (1, False)])
def test_zeros_are_skipped_where_they_are_many(dtype, density, is_skipped):
    """Told falsely that `b` is finite, a product that skips zeros never meets its NaN."""
    a = with_zeros(np.random.default_rng(7), (128, 784), density, 1, dtype)
    b, out = padded(np.ones((784, 128), dtype)), np.empty((128, 128), dtype)
    a[:, 300], b[300] = 0, np.nan
    program = native.Program()
    program.add_matmul(a, b, out, (), ())
    program.assume_finite(0, True)
    program.step((), ())
    assert (np.isfinite(out) == is_skipped).all()


def test_a_long_sum_does_not_stall(dtype):
    ones = np.broadcast_to(dtype(1), (20_000_000,))
    assert kernels.matmul(ones, ones) == 20_000_000


def test_bad_operands_are_named(dtype):
    with pytest.raises(ValueError, match=r"\(2, 3\) and \(4, 5\)"):
        kernels.matmul(np.ones((2, 3), dtype), np.ones((4, 5), dtype))
    with pytest.raises(TypeError, match="complex"):
        kernels.matmul(np.ones((2, 2), complex), np.ones((2, 2), dtype))


def test_data_as_users_hold_it(dtype):
    a = np.arange(6, dtype=dtype).reshape(2, 3)
    unaligned = np.frombuffer(b"\0" + a.tobytes(), dtype, offset=1).reshape(2, 3)
    for left in [a.tolist(), a.astype(np.uint8), a.astype(a.dtype.newbyteorder()), unaligned]:
        assert np.array_equal(kernels.matmul(left, a.T), a @ a.T)


@pytest.mark.parametrize("width", [1, 5, 40])
def test_sparse_rows(dtype, width):
    from scipy import sparse

    rng = np.random.default_rng(4)
    dense = rng.integers(1, 9, (300, 200)) * (rng.random((300, 200)) < 0.1)
    chosen = rng.integers(0, 300, 150)
    rows = SparseRows.of(sparse.csr_matrix(dense))[chosen]
    a = dense[chosen].astype(dtype)
    b, c = (rng.normal(size=(size, width)).astype(dtype) for size in (200, 150))
    assert_is_product(door.sparse_matmul(rows, np.asfortranarray(b)), a, b)
    assert_is_product(door.sparse_matmul(rows, c, transpose=True), a.T, c)
