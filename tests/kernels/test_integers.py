"""Arithmetic on integers, against Python's own, which cannot overflow."""

import itertools
import operator

import numpy as np
import pytest

from tinygrad_mlp.kernels import door

DTYPES = [*map(np.dtype, "bBhHiIqQ")]
ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
ARITHMETIC |= {"maximum": max, "minimum": min}
TESTS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}


def extremes(dtype, most=2**64):
    low, high = np.iinfo(dtype).min, min(np.iinfo(dtype).max, most)
    return np.array([low, low + 1, low // 3, 0, 1, 7, high // 2 + 1, high - 1, high], dtype)


def wrapped(number, dtype):
    low = int(np.iinfo(dtype).min)
    return (number - low) % 2 ** (8 * dtype.itemsize) + low


@pytest.mark.parametrize("op", ARITHMETIC | TESTS)
def test_every_pair_of_dtypes(op):
    for left, right in itertools.product(DTYPES, repeat=2):
        is_mixed = np.promote_types(left, right).kind == "f"
        a, b = (extremes(dtype, 2**63 - 1 if is_mixed else 2**64) for dtype in (left, right))
        result = door.elementwise(op, a[:, None], b)
        exact = [(ARITHMETIC | TESTS)[op](x, y) for x in a.tolist() for y in b.tolist()]
        if op in TESTS:
            assert result.dtype == bool
        else:
            assert result.dtype == (np.int64 if is_mixed else np.promote_types(left, right))
            exact = [wrapped(x, result.dtype) for x in exact]
        assert result.ravel().tolist() == exact


@pytest.mark.parametrize("dtype", DTYPES)
def test_ops_of_one_operand_and_reductions(dtype):
    x = np.resize(extremes(dtype), (3, 601))
    for op, oracle in [
        ("neg", np.negative),
        ("abs", np.abs),
        ("sign", np.sign),
        ("floor", np.copy),
    ]:
        np.testing.assert_array_equal(door.elementwise(op, x), oracle(x), strict=True)
    np.testing.assert_array_equal(door.elementwise("pow", x, 3), x * x * x, strict=True)
    wide = x.astype(np.uint64 if dtype == np.uint64 else np.int64)
    np.testing.assert_array_equal(door.cumsum(x), wide.cumsum(1), strict=True)
    for op, axis in itertools.product(["sum", "prod", "max", "min", "argmax"], [0, 1]):
        expected = getattr(x if op in ("max", "min") else wide | 1 * (op == "prod"), op)(axis)
        given = x | dtype.type(op == "prod")
        np.testing.assert_array_equal(door.reduce(op, given, (axis,)), expected, strict=True)


def test_a_number_that_does_not_fit_widens_the_result():
    u = np.array([100, 200], np.uint8)
    mask = door.elementwise("gt", u, 150)
    for operands, values, dtype in [
        (("where", mask, u, -1), [-1, 200], np.int64),
        (("where", mask, u, 1), [1, 200], np.uint8),
        (("where", mask, 1, 0), [0, 1], np.int64),
        (("add", u, 300), [400, 500], np.int64),
        (("mul", u, np.int16(-1)), [-100, -200], np.int64),
        (("maximum", u, -5), [100, 200], np.int64),
        (("sub", 1, mask), [1, 0], np.int64),
        (("add", u, 2**63), [2**63 + 100, 2**63 + 200], np.uint64),
        (("eq", u, 356), [False, False], bool),
        (("gt", u, -1), [True, True], bool),
        (("eq", np.array([2**53, 2**53 + 1]), 2**53 + 1), [False, True], bool),
    ]:
        result = door.elementwise(*operands)
        assert (result.tolist(), result.dtype) == (values, dtype), operands


@pytest.mark.parametrize(
    ("operands", "error"),
    [
        (("add", np.array([1]), 2**63), OverflowError),
        (("add", np.array([2**63], np.uint64), -1), OverflowError),
        (("lt", np.array([2**63], np.uint64), np.array([1])), OverflowError),
        (("pow", np.array([2]), -1), ValueError),
        (("pow", 2, np.array([1, -1])), ValueError),
        (("sub", np.array([True]), np.array([False])), TypeError),
    ],
)
def test_what_has_no_exact_answer_is_refused(operands, error):
    with pytest.raises(error):
        door.elementwise(*operands)


def test_writes_in_place():
    u = np.arange(4, dtype=np.uint8)
    door.update(u[1:], "add", u[:-1], 10)
    with pytest.raises(OverflowError, match="-1 does not fit uint8"):
        door.update(u, "copy", -1)
    assert u.tolist() == [0, 10, 11, 12]


def test_casts_from_floats():
    x = np.array([-2.9, -0.5, 0.5, 30_000_001, np.nan, np.inf])
    assert door.astype(x, "q").tolist() == [-2, 0, 0, 30_000_001, -(2**63), -(2**63)]
    assert door.astype(x, "i").tolist()[-2:] == [-(2**31)] * 2
    assert door.astype(x, bool).all()
    assert door.astype(np.array([2.0**63]), "Q").tolist() == [2**63]
    assert door.astype(np.array([256, 0]), bool).tolist() == [True, False]
