import itertools

import numpy as np
import pytest
from scipy import special

from tinygrad_mlp.kernels import door
from tinygrad_mlp.kernels.extension import native

pytestmark = [
    pytest.mark.parametrize("dtype", [np.float32, np.float64]),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]

ROUNDED = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(0, x),
}
EXACT = {
    "copy": np.copy,
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "floor": np.floor,
    "sqrt": np.sqrt,
    "relu": lambda x: np.maximum(x, 0),
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "chain": lambda upstream, local: np.where(upstream == 0, 0, upstream * local),
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "where": np.where,
}
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 2.5, 7, 800, -800, np.inf, -np.inf, np.nan]


def assert_within_ulp(result, exact, limit):
    rounded = exact.astype(result.dtype)
    ordinary = np.isfinite(rounded) & (abs(rounded) > 4 * np.finfo(result.dtype).tiny)
    errors = abs(result - exact)[ordinary] / np.spacing(abs(rounded[ordinary]))
    assert errors.max() <= limit
    np.testing.assert_allclose(
        result[~ordinary], rounded[~ordinary], atol=4 * np.finfo(result.dtype).tiny
    )


def wide_sample(dtype):
    rng = np.random.default_rng(0)
    sizes = np.exp(rng.uniform(-80, 80, 20_000)) * rng.choice([-1, 1], 20_000)
    spreads = [rng.uniform(-limit, limit, 40_000) for limit in (1, 10, 100, 750, 4000)]
    return np.concatenate([SPECIAL, sizes, *spreads, np.arange(500) * np.pi / 2]).astype(dtype)


def test_every_op_has_an_oracle(dtype):
    plain = {name for name in native.ops if "(" not in name}
    assert plain == {*ROUNDED, *EXACT, "pow", "normal_cdf", "tan", "erf"}


@pytest.mark.parametrize("op", ROUNDED)
def test_functions_are_within_4_ulp(dtype, op):
    x = wide_sample(dtype)
    assert_within_ulp(door.elementwise(op, x), ROUNDED[op](x.astype(np.longdouble)), 4)


def test_normal_cdf(dtype):
    x = wide_sample(dtype)
    result, exact = door.elementwise("normal_cdf", x), special.ndtr(x.astype(np.float64))
    np.testing.assert_allclose(result, exact, rtol=0, atol=2 * np.finfo(dtype).eps)
    np.testing.assert_allclose(result[x > -12], exact[x > -12], rtol=200 * np.finfo(dtype).eps)


def test_tan_erf_and_floor(dtype):
    x = wide_sample(dtype)
    assert_within_ulp(door.elementwise("tan", x), np.tan(x.astype(np.longdouble)), 8)
    assert_within_ulp(door.elementwise("erf", x), special.erf(x.astype(np.float64)), 4)
    edge = 2.0 ** np.finfo(dtype).nmant
    x = np.concatenate(
        [x, (np.arange(-8, 8) / 2 + [[edge], [-edge], [edge / 2]]).ravel()], dtype=dtype
    )
    assert door.elementwise("floor", x).tobytes() == np.floor(x).tobytes()


def test_pow(dtype):
    x = wide_sample(dtype)[::7]
    x = np.concatenate([np.array(SPECIAL, dtype), x])[:, None]
    y = np.array([*SPECIAL, 1.5, -1.5, 3.5, -3.5, 4, -4, 0.3, 1e30], dtype)
    assert_within_ulp(door.elementwise("pow", x, y), x.astype(np.longdouble) ** y, 4)


@pytest.mark.parametrize("op", EXACT)
def test_exact_ops_on_special_values(dtype, op):
    operands = np.array(list(itertools.product(SPECIAL, repeat=native.ops[op])), dtype).T
    for layout in (operands, operands.copy()):
        result, expected = door.elementwise(op, *layout), EXACT[op](*layout)
        assert result.dtype == expected.dtype
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("op", [*ROUNDED, "relu", "normal_cdf", "tan", "erf"])
def test_a_value_does_not_depend_on_its_lane(dtype, op):
    x = np.array([*SPECIAL, 1e10, 0.3, -7.7], dtype)
    alone = [door.elementwise(op, x[i : i + 1])[0] for i in range(len(x))]
    np.testing.assert_array_equal(door.elementwise(op, x), alone)


def test_broadcasting_and_strides(dtype):
    rng = np.random.default_rng(1)

    def operand(shape):
        shape = [size if rng.random() < 0.7 else 1 for size in shape][rng.integers(2) :]
        order = rng.permutation(len(shape))
        steps = rng.choice([1, 1, 1, 2, -1], len(shape))
        whole = rng.normal(size=[shape[i] * abs(steps[i]) for i in order]).astype(dtype)
        return whole.transpose(np.argsort(order))[(*(slice(None, None, s) for s in steps), ...)]

    for _ in range(600):
        shape = rng.choice([0, 1, 2, 3, 5, 17, 40, 70], rng.integers(5), p=[0.02] + [0.14] * 7)
        if shape.prod() < 200_000:
            a, b = operand(shape), operand(shape)
            np.testing.assert_array_equal(door.elementwise("sub", a, b), a - b, strict=True)
            np.testing.assert_array_equal(door.elementwise("lt", a, b), a < b, strict=True)


@pytest.mark.parametrize("source", "?bBhHiIlLqQefd")
def test_every_dtype_converts(dtype, source):
    x = (np.arange(-60, 60).reshape(3, 40) * 1.37).astype(source if source in "efd" else int)
    x = x.astype(source)
    for view in (x, x.T, x[:, ::3]):
        np.testing.assert_array_equal(door.astype(view, dtype), view.astype(dtype), strict=True)


def test_every_half_converts(dtype):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(door.astype(halves, dtype), halves.astype(dtype))


def test_only_floats_widen(dtype):
    x = np.ones(3, dtype)
    for other in (2, 2.5, np.float64(2), np.arange(3), x > 0):
        assert door.elementwise("mul", x, other).dtype == dtype
    assert door.elementwise("mul", x, np.ones(3)).dtype == np.float64
    assert door.elementwise("add", np.array([2**60]), 1)[0] == 2**60 + 1


def test_update_with_overlap(dtype):
    x = np.arange(100, dtype=dtype).reshape(10, 10)
    expected = x + x.T
    door.update(x, "add", x, x.T)
    expected[:, 1:] = expected[:, :-1].copy()
    door.update(x[:, 1:], "copy", x[:, :-1])
    expected.T[::2] -= expected[0].copy()
    door.update(x.T[::2], "sub", x.T[::2], x[0])
    np.testing.assert_array_equal(x, expected)


def test_bad_calls_change_nothing(dtype):
    x = np.ones((2, 3), dtype)
    with pytest.raises(ValueError, match=r"\(2, 3\) and \(4,\)"):
        door.elementwise("add", x, np.ones(4))
    with pytest.raises(ValueError, match="broadcast"):
        door.update(x[0], "copy", np.zeros((2, 3)))
    with pytest.raises(ValueError, match="read-only"):
        door.update(door.broadcast_to(x, (4, 2, 3)), "copy", 0.0)
    with pytest.raises(ValueError, match="'cube'"):
        door.elementwise("cube", x)
    assert (x == 1).all()


def test_subnormals_flush_only_inside_kernels(dtype):
    tiny = np.full(20, np.finfo(dtype).tiny, dtype)
    assert (door.elementwise("mul", tiny, 0.25) == 0).all()
    assert (tiny * dtype(0.25) > 0).all()


def test_a_chain_that_stores_nothing_ends_at_once(dtype):
    program = native.Program()
    program.add_elementwise(dtype, (2**20, 2**40), (np.ones((), dtype), 0), (("exp", 1, 0),))
    assert program.step((), ())
