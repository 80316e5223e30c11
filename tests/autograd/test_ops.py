"""Tests generated from the op table: values, two orders of derivatives, and compilation."""

import math
import operator

import numpy as np
import pytest
import scipy.sparse
from scipy import special

import tinygrad_mlp as tm
from tinygrad_mlp.autograd import array_ops, elementwise
from tinygrad_mlp.kernels.sparse import SparseRows
from tinygrad_mlp.tensor import (
    Op,
    binary_cross_entropy_rows,
    compound,
    cross_entropy_rows,
    huber,
    indexing,
    observer,
    setting,
    standardize,
)
from tinygrad_mlp.tensor.indexing import scatter

OPS = {
    op.name: op
    for module in (elementwise, array_ops, compound, indexing)
    for op in vars(module).values()
    if isinstance(op, Op)
}
SPARSE = scipy.sparse.csr_matrix([[1.0, 0, 2], [0, 0, 0], [0, -3, 0], [4, 0, 5]])
LABELS = np.array([2, 0, 1, 2])


class Case:
    """`ours` on tensors must equal `numpy` on arrays, for random inputs of these shapes."""

    def __init__(self, ours, numpy, *shapes, positive=False):
        self.ours, self.numpy = ours, numpy or ours
        self.shapes, self.positive = shapes or [(2, 3)], positive

    def inputs(self, dtype, seed=0):
        rng = np.random.default_rng(seed)
        arrays = [np.asarray(rng.uniform(0.3, 2, shape)) for shape in self.shapes]
        if not self.positive:
            arrays = [x * rng.choice([-1, 1], x.shape) for x in arrays]
        return [np.array(x, dtype) for x in arrays]


def method_call(name, *args, **options):
    method = getattr(tm.Tensor, name)
    return lambda x: method(x, *args, **options)


def unary(name, numpy, **options):
    method = method_call(name)
    return [Case(method, numpy, shape, **options) for shape in [(2, 3), (), (0, 2)]]


def leaky_relu(slope):
    return Case(lambda x: x.leaky_relu(slope), lambda x: np.where(x > 0, x, slope * x))


def elu(alpha):
    return Case(lambda x: x.elu(alpha), lambda x: np.where(x > 0, x, alpha * np.expm1(x)))


def binary(ours, numpy=None, **options):
    numpy = numpy or ours
    shapes = [[(2, 3), (2, 3)], [(2, 1), (3,)], [(), (3,)], [(0, 2), (1, 2)]]
    return [
        *[Case(ours, numpy, *pair, **options) for pair in shapes],
        Case(lambda x: ours(x, 1.3), lambda x: numpy(x, 1.3), **options),
        Case(lambda x: ours(1.3, x), lambda x: numpy(1.3, x), **options),
    ]


def reduction(name, numpy):
    settings = [{"axis": None}, {"axis": 0}, {"axis": -1, "keepdims": True}, {"axis": 1}]
    if not name.startswith("arg"):
        settings.append({"axis": (2, 0)})
    return [Case(method_call(name, **s), lambda x, s=s: numpy(x, **s), (2, 3, 2)) for s in settings]


def along(name, numpy):
    return [
        Case(method_call(name, axis), lambda x, axis=axis: numpy(x, axis), shape)
        for shape, axis in [((4,), 0), ((2, 3), -1), ((2, 3), 0), ((2, 3, 2), 1)]
    ]


def add_at(values):
    out = np.zeros(4, values.dtype)
    np.add.at(out, [1, 3, 1], values)
    return out


KEYS = [
    1,
    (-1, 2),
    np.s_[::-1, 1:],
    np.s_[None, ..., ::2],
    np.s_[2:2],
    [2, 0, 2],
    [],
    ([0, 1, 0], [1, 1, 1]),
    np.s_[:, np.array([[0, 0], [3, 1]])],
    np.array([True, False, True]),
]

CASES = {
    "add": binary(operator.add),
    "sub": binary(operator.sub),
    "mul": binary(operator.mul),
    "div": binary(operator.truediv),
    "chain": binary(elementwise.chain, operator.mul),
    "pow": [*binary(operator.pow, positive=True), Case(lambda x: x**3 + x**-2 + x**1, None)],
    "neg": unary("__neg__", np.negative),
    "square": [Case(lambda x: x**2, None)],
    "exp": [*unary("exp", np.exp), *reduction("logsumexp", special.logsumexp)],
    "log": unary("log", np.log, positive=True),
    "log1p": unary("log1p", np.log1p, positive=True),
    "sqrt": unary("sqrt", np.sqrt, positive=True),
    "sin": unary("sin", np.sin),
    "cos": unary("cos", np.cos),
    "abs": [
        *unary("abs", np.abs),
        Case(lambda x: x.norm(1), lambda x: np.abs(x).sum()),
        Case(lambda x: x.norm(math.inf, axis=1), lambda x: np.abs(x).max(1)),
    ],
    "sign": unary("sign", np.sign),
    "floor": unary("floor", np.floor),
    "tan": [Case(lambda x: (x / 2).tan(), lambda x: np.tan(x / 2))],
    "erf": unary("erf", special.erf),
    "sinh": unary("sinh", np.sinh),
    "cosh": unary("cosh", np.cosh),
    "atanh": [Case(lambda x: (x / 4).atanh(), lambda x: np.arctanh(x / 4))],
    "cumsum": along("cumsum", np.cumsum),
    "prod": reduction("prod", np.prod),
    "norm": [
        *reduction("std", np.std),
        *reduction("norm", lambda x, **s: np.sqrt(np.sum(x * x, **s))),
    ],
    "relu": unary("relu", lambda x: np.maximum(x, 0)),
    "tanh": unary("tanh", np.tanh),
    "sigmoid": unary("sigmoid", special.expit) + unary("silu", lambda x: x * special.expit(x)),
    "softplus": unary("softplus", lambda x: np.logaddexp(x, 0)),
    "normal_cdf": unary("gelu", lambda x: x * special.ndtr(x)),
    "expm1": [Case(elementwise.expm1, np.expm1)],
    "leaky_relu": [leaky_relu(0.01), leaky_relu(0)],
    "elu": [elu(0.7), elu(0)],
    "binary_cross_entropy": [
        Case(binary_cross_entropy_rows, lambda z, t: np.logaddexp(z, 0) - z * t, (2, 3), (2, 3))
    ],
    "maximum": binary(tm.maximum, np.maximum),
    "minimum": binary(tm.minimum, np.minimum),
    "where": [
        *binary(lambda a, b: tm.where(a > b, a, b), np.maximum),
        Case(lambda x: x.clip(-1, 1.2), None),
        leaky_relu(-0.5),
        elu(-2),
        Case(lambda x, top: x.clip(None, top), None, (2, 3), (3,)),
    ],
    "lt": binary(operator.lt)[:-1],
    "le": binary(operator.le)[:-1],
    "gt": binary(operator.gt)[:-1],
    "ge": binary(operator.ge)[:-1],
    "eq": [
        Case(lambda x: x == x[0], None),
        Case(lambda x: ~(x > 0), None),
        Case(lambda x: (x > -1).all(axis=0), None),
    ],
    "ne": [Case(lambda x: x != x[0], None), Case(lambda x: (x > 1).any(axis=0), None)],
    "and": [Case(lambda x: (x > 0) & (x < 1), None)],
    "or": [Case(lambda x: (x < 0) | (x > 1), None)],
    "cast": [Case(lambda x: x.copy(), None), Case(lambda x: x.astype(np.int64), None)],
    "broadcast_to": [
        Case(lambda x: x.broadcast_to(2, 3, 2), lambda x: np.broadcast_to(x, (2, 3, 2)), (3, 1))
    ],
    "reshape": [
        Case(lambda x: x.reshape(3, -1), None),
        Case(lambda x: x.T.flatten(), None),
        Case(lambda x: x.flatten(1), lambda x: x.reshape(2, 6), (2, 3, 2)),
        Case(lambda x: x.squeeze(), None, (1, 3, 1)),
        Case(lambda x: x.squeeze(-1), None, (1, 3, 1)),
    ],
    "transpose": [
        Case(lambda x: x.T, None),
        Case(lambda x: x.transpose(1, 2, 0), None, (2, 3, 2)),
        Case(lambda x: x.mT, lambda x: x.swapaxes(1, 2), (2, 3, 2)),
    ],
    "concatenate": [
        Case(lambda *x: tm.concatenate(x), lambda *x: np.concatenate(x), (2, 2), (0, 2), (1, 2)),
        Case(lambda x: tm.concatenate([x, x], -1), lambda x: np.concatenate([x, x], -1)),
        Case(lambda *x: tm.stack(x, axis=-1), lambda *x: np.stack(x, -1), (2, 2), (2, 2)),
        Case(lambda x: tm.stack([x] * 66).sum(), lambda x: 66 * x, ()),
    ],
    "matmul": [
        Case(operator.matmul, None, *shapes)
        for shapes in [
            [(2, 3), (3, 2)],
            [(3,), (3,)],
            [(3,), (3, 2)],
            [(2, 3), (3,)],
            [(2, 0), (0, 3)],
            [(2, 2, 3), (3, 2)],
            [(2, 3), (2, 3, 2)],
            [(3,), (2, 3, 2)],
            [(2, 1, 2, 2), (2, 2, 1)],
        ]
    ],
    "sparse_matmul": [Case(lambda x: SPARSE @ x, None, shape) for shape in [(3, 2), (3,)]],
    "sum": [
        *reduction("sum", np.sum),
        *reduction("var", np.var),
        *unary("sum", np.sum),
        Case(lambda x: x.var(1, ddof=1), None),
    ],
    "mean": reduction("mean", np.mean),
    "max": reduction("max", np.max),
    "min": reduction("min", np.min),
    "argmax": reduction("argmax", np.argmax) + reduction("argmin", np.argmin),
    "softmax": along("softmax", special.softmax),
    "huber": [Case(lambda x: huber(x, 1.1), lambda x: special.huber(1.1, x))],
    "standardize": [
        Case(
            lambda x, a=axes: standardize(x, a, 0.1),
            lambda x, a=axes: (
                (x - x.mean(a, keepdims=True)) / np.sqrt(x.var(a, keepdims=True) + 0.1)
            ),
            (3, 4),
        )
        for axes in [(0,), (1,)]
    ],
    "log_softmax": along("log_softmax", special.log_softmax),
    "one_hot": [Case(lambda x: tm.one_hot(x.argmax(1), 3), lambda x: np.eye(3)[x.argmax(1)])],
    "cross_entropy": [
        Case(
            lambda z: cross_entropy_rows(z, LABELS),
            lambda z: -special.log_softmax(z, 1)[range(4), LABELS],
            (4, 3),
        )
    ],
    "index": [
        *[Case(lambda x, key=key: x[key], None, (3, 4)) for key in KEYS],
        Case(lambda x: x[x > 0], None),
        Case(
            lambda x: tm.take_along_axis(x, LABELS.reshape(2, 2), axis=1),
            lambda x: np.take_along_axis(x, LABELS.reshape(2, 2), axis=1),
        ),
    ],
    "scatter": [Case(lambda x: scatter(x, (4,), tm.Tensor([1, 3, 1])), add_at, (3,))],
}

each_case = pytest.mark.parametrize(
    ("name", "case"),
    [
        pytest.param(name, case, id=f"{name}-{number}")
        for name, cases in CASES.items()
        for number, case in enumerate(cases)
    ],
)
each_width = pytest.mark.parametrize("dtype", [np.float32, np.float64])


class OpNames(set):
    def forward(self, out, op, inputs):
        self.add(op.name)


def gradients(case, *inputs, create_graph=False):
    """Gradients of a curved function of the result, so that the upstream gradient varies too."""
    out = case.ours(*inputs)
    return tm.grad((out * 0.1 + 0.3).sin().sum(), inputs, create_graph) if out.requires_grad else []


@pytest.mark.parametrize("name", OPS)
def test_every_op_has_cases(name):
    assert CASES.get(name), f"add cases for '{name}' to CASES"


@each_width
@each_case
def test_values_match_numpy(name, case, dtype):
    arrays, seen = case.inputs(dtype), OpNames()
    with setting(observer, seen):
        out = case.ours(*[tm.Tensor(x, requires_grad=True) for x in arrays])
    expected = np.asarray(case.numpy(*[x.astype(np.float64) for x in arrays]))
    assert name in seen
    assert out.shape == expected.shape
    assert out.dtype == (dtype if out.requires_grad else expected.dtype) or name in (
        "sign",
        "floor",
        "one_hot",
    )
    tolerance = 30 * np.finfo(dtype).eps
    np.testing.assert_allclose(out.numpy(), expected, rtol=tolerance, atol=tolerance)


@each_case
def test_first_derivatives_match_finite_differences(name, case):
    assert tm.gradcheck(case.ours, *case.inputs(np.float64), rtol=1e-6, atol=1e-7)


@each_case
def test_second_derivatives_match_finite_differences(name, case):
    def slope(*inputs):
        inputs = [x if x.requires_grad else tm.Tensor(x, requires_grad=True) for x in inputs]
        parts = gradients(case, *inputs, create_graph=True)
        return sum((g * (1 + tm.arange(g.size).reshape(g.shape))).sum() for g in parts) + zero

    zero = tm.zeros()
    assert tm.gradcheck(slope, *case.inputs(np.float64), rtol=1e-5, atol=1e-7)


@pytest.mark.filterwarnings(r"ignore:.*(x\[mask\]|SPARSE):tinygrad_mlp.EagerWarning")
@each_width
@each_case
def test_compiled_equals_eager(name, case, dtype):
    def run(*inputs):
        leaves = [tm.Tensor(x, requires_grad=True) for x in inputs]
        return [case.ours(*leaves).detach(), *gradients(case, *leaves)]

    compiled = tm.jit(run)
    for seed in range(3):
        inputs = [tm.Tensor(x) for x in case.inputs(dtype, seed)]
        for ours, eager in zip(compiled(*inputs), run(*inputs), strict=True):
            np.testing.assert_array_equal(ours.numpy(), eager.numpy(), strict=True)
    if compiled.program is None:  # a shape that depends on data, or a global SciPy matrix
        assert "x[mask]" in compiled.explain() or "SPARSE" in compiled.explain()


def test_a_compiled_sparse_product_equals_eager():
    def run(matrix, x):
        x = tm.Tensor(x, requires_grad=True)
        return tm.grad((matrix @ x).sin().sum(), [x])[0]

    compiled, rows = tm.jit(run), SparseRows.of(SPARSE)
    for x in tm.randn(3, 3, 2):
        assert compiled(rows, x).tolist() == run(SPARSE, x).tolist()
    assert compiled.program is not None


@pytest.mark.parametrize(
    "name", [name for name, op in OPS.items() if getattr(op, "on_floats", None) and op.rules]
)
@pytest.mark.parametrize("first", [0.7, -1.5, 0.0, 800.0, -800.0, math.inf, math.nan])
def test_value_agrees_with_tensor(name, first):
    op = OPS[name]
    for second in (2.0, 0.0, -0.5):
        numbers = [first, second, 3.0][: len(op.rules)]
        values = [tm.Value(x) for x in numbers]
        tensors = [tm.Tensor(x, True, np.float64) for x in numbers]
        scalar, tensor = op(*values), op(*tensors)
        scalar.backward()
        tensor.backward()
        np.testing.assert_allclose(
            [scalar.data, *[x.grad for x in values]],
            [tensor.item(), *[x.grad.item() for x in tensors]],
            rtol=1e-13,
        )
