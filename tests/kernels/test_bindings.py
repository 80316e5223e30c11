"""The small native helpers that spare Python work, against NumPy and plain Python."""

import itertools
import math

import numpy as np
import pytest

from tinygrad_mlp.kernels import door
from tinygrad_mlp.kernels.extension import native
from tinygrad_mlp.kernels.storage import are_alike, has_layout, owner

BASE = np.zeros((4, 6), np.float32)
ARRAYS = [BASE, BASE.T, BASE[:, ::2], BASE[:, :3].copy(), BASE[0], BASE[0, 0, ...], BASE[None]]
ARRAYS += [BASE.astype(dtype) for dtype in (np.float64, ">f4", np.int64, np.longlong, bool)]
ARRAYS += [BASE.T.astype(np.int64)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, bool, np.int64, ">f4"])
@pytest.mark.parametrize("size", [0, 1, 64, 65, 128, 129, 1001, 20_003])
def test_total(size, dtype):
    values = np.random.default_rng(0).normal(size=size).clip(0).astype(dtype)
    for x in (values, values[::2], np.stack([values, values]), np.stack([values, values]).T):
        assert door.total(x) == pytest.approx(math.fsum(x.ravel().tolist()), rel=1e-14)


def test_total_keeps_nan():
    assert math.isnan(door.total(np.array([1, np.nan] * 100, np.float32)))


def test_layouts_are_compared_as_numpy_does():
    for a, b in itertools.product(ARRAYS, repeat=2):
        alike = a.shape == b.shape and a.dtype == b.dtype
        assert are_alike(a, b) == has_layout(a, b.shape, b.dtype, False) == alike
        assert has_layout(a, b.shape, b.dtype, True) == (alike and a.flags.c_contiguous)
        fit = a.ndim == b.ndim == 2 and a.shape[1] == b.shape[0]
        assert door.can_multiply(a, b) == (fit and a.dtype == b.dtype in (np.float32, np.float64))
    assert not has_layout([0.0], (1,), BASE.dtype, False)


def test_owner():
    assert owner(BASE) is owner(BASE.T[1:].view(np.recarray)[::2]) is BASE
    borrowed = np.frombuffer(bytes(8))
    assert owner(borrowed[:1]) is borrowed


@pytest.mark.parametrize(
    "call",
    [
        lambda: native.matmul(BASE),
        lambda: native.apply_op(),
        lambda: native.apply_op("add", BASE),
        lambda: native.elementwise("relu", [BASE], None, None),
        lambda: owner([1.0]),
        lambda: has_layout(BASE, [4, 6], BASE.dtype, False),
        lambda: native.Program.__new__(native.Program).step((), ()),
    ],
)
def test_wrong_arguments_raise(call):
    with pytest.raises(TypeError):
        call()
