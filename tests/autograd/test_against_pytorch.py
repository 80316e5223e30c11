"""The less common ops and transforms against PyTorch: eager, compiled, and to second order."""

import math

import numpy as np
import pytest

import tinygrad_mlp as tm
from tinygrad_mlp import nn

torch = pytest.importorskip("torch")

NAN, INF = math.nan, math.inf
RNG = np.random.default_rng(0)
CUBE = RNG.normal(size=(3, 5, 2))
WITH_ZEROS = np.array([[2.0, 0, 3, 4, 5], [0, 0, 3, 1, 2], [1, 2, 3, 4, 5]])
TIES = RNG.integers(-2, 3, (4, 40)).astype(float)


def both(name, *args):
    return lambda x: getattr(x, name)(*args)


def stable_sort(axis, descending):
    return lambda x: x.sort(dim=axis, descending=descending, stable=True)


# Ours, PyTorch's if it is spelled otherwise, and the inputs.
CASES = {
    **{name: (both(name), None, CUBE) for name in ("erf", "tan", "sinh", "cosh")},
    "atanh": (both("atanh"), None, np.tanh(CUBE)),
    "floor": (lambda x: x * (3 * x).floor(), None, CUBE),
    "prod": (both("prod"), None, CUBE[0]),
    "prod of zeros": (both("prod", 1), None, WITH_ZEROS),
    "prod of one": (both("prod", 0), None, WITH_ZEROS[:1]),
    "prod of none": (both("prod", 1), None, WITH_ZEROS[:, :0]),
    "prod of axes": (
        lambda x: x.prod((0, 2), keepdims=True),
        lambda x: x.prod(0, True).prod(2, True),
        CUBE,
    ),
    **{f"cumsum {axis}": (both("cumsum", axis), None, CUBE) for axis in (0, 1, -1)},
    "cumsum": (both("cumsum"), lambda x: x.flatten().cumsum(0), CUBE),
    **{
        f"sort {axis} {down}": (both("sort", axis, down), stable_sort(axis, down), TIES)
        for axis in (0, 1)
        for down in (False, True)
    },
    **{f"topk {args}": (both("topk", *args), None, CUBE) for args in [(1, 1), (2, 0, False), (0,)]},
    **{f"split {args}": (both("split", *args), None, CUBE) for args in [(2,), ([1, 0, 4], 1)]},
    "split in many": (both("split", 2, -1), None, TIES[:1, :37]),
}
for subscripts, *shapes in [
    ("ij,jk->ik", (2, 3), (3, 4)),
    ("ij,kj", (2, 3), (4, 3)),
    ("bi,bij->bj", (2, 3), (2, 3, 4)),
    ("bi,bi->b", (2, 3), (2, 3)),
    ("i,j->ji", (2,), (3,)),
    ("bkf,kfo->bko", (2, 3, 4), (3, 4, 2)),
    ("abcd,dxbe->xea", (2, 3, 2, 2), (2, 1, 3, 2)),
    ("bi,oij,bj->bo", (2, 3), (2, 3, 4), (2, 4)),
    ("...ij, ...jk -> ...ik", (2, 1, 2, 3), (4, 3, 2)),
    ("i...,i...", (2, 3), (2, 1)),
    ("...i->i", (2, 3, 2)),
    ("ij,jk->ik", (2, 1), (3, 4)),
    ("ij,jk->ik", (2, 0), (0, 4)),
    ("ii", (3, 3)),
    ("iji->ji", (3, 2, 3)),
    ("bA", (2, 3)),
    (",i->", (), (3,)),
]:
    CASES[f"einsum {subscripts} {shapes}"] = (
        lambda *x, subscripts=subscripts: tm.einsum(subscripts, *x),
        lambda *x, subscripts=subscripts: torch.einsum(subscripts, *x),
        *[RNG.normal(size=shape) for shape in shapes],
    )


def two_orders(f, inputs, grad):
    """The results, and the gradients of a curved function of them and of those gradients."""
    results = f(*inputs)
    results = list(results) if isinstance(results, tuple) else [results]
    loss = sum((x * (i + 1) * 0.1).sin().sum() for i, x in enumerate(results) if x.requires_grad)
    first = grad(loss, inputs, create_graph=True)
    penalty = sum((g * g).sum() + (x * x).sum() for g, x in zip(first, inputs, strict=True))
    return [x.detach() for x in (*results, *first, *grad(penalty, inputs))]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-4), (np.float64, 1e-11)])
@pytest.mark.parametrize("name", CASES)
def test_values_and_two_orders_of_derivatives(name, dtype, tolerance):
    ours, theirs, *arrays = CASES[name]
    arrays = [np.array(x, dtype) for x in arrays]

    def run(*tensors):
        return two_orders(ours, [tm.Tensor(x, requires_grad=True) for x in tensors], tm.grad)

    leaves = [torch.tensor(x.astype(float), requires_grad=True) for x in arrays]
    expected = two_orders(theirs or ours, leaves, torch.autograd.grad)
    for found, right in zip(run(*arrays), expected, strict=True):
        assert found.shape == right.shape and found.dtype in (dtype, np.int64)
        np.testing.assert_allclose(found, right, rtol=tolerance, atol=tolerance / 10)

    compiled = tm.jit(run, strict=True)
    for factor in (1, 0.5, -0.25):
        tensors = [tm.Tensor(x) * factor for x in arrays]
        assert [x.tolist() for x in compiled(*tensors)] == [x.tolist() for x in run(*tensors)]
    hosts = [x for x in compiled.program.graph.code if x.kernel == "host"]
    assert compiled.replays and len(hosts) <= name.startswith(("sort", "topk"))


@pytest.mark.parametrize(("dtype", "edge"), [(np.float32, 89.3), (np.float64, 710.4)])
@pytest.mark.parametrize("name", ["erf", "tan", "sinh", "cosh", "atanh", "floor", "isnan"])
def test_extreme_inputs(name, dtype, edge):
    sizes = [0, 1e-30, 1e-5, 0.3, 0.99999, 1, 7.5, edge, 1000, INF, NAN]
    x = np.array([*sizes, *np.negative(sizes)], dtype)
    with np.errstate(all="ignore"):  # PyTorch's own sinh overflows early
        wide = x.astype(float)
        oracle = getattr(np, name, None) or (lambda x: getattr(torch.tensor(x), name)().numpy())
        found = getattr(tm.Tensor(x), name)().numpy()
        expected = oracle(wide).astype(found.dtype)
    np.testing.assert_allclose(found, expected, rtol=6 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, np.uint32, np.int64, bool])
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("length", [50, 500])
def test_order_with_ties_and_extremes(dtype, descending, length):
    if np.dtype(dtype).kind == "f":
        choices = np.array([NAN, -NAN, INF, -INF, 0.0, -0.0, 1e-40, -1, 2], dtype)
    else:
        choices = np.array([0, 1, 2, -1, 2**31]).astype(dtype)
    x = np.random.default_rng(1).choice(choices, (3, length))
    expected = stable_sort(1, descending)(torch.tensor(x.astype(float))).indices
    assert tm.Tensor(x).sort(descending=descending).indices.tolist() == expected.tolist()
    assert tm.Tensor(x).topk(7, largest=descending).indices.tolist() == expected[:, :7].tolist()


def test_integers_stay_exact():
    x = tm.Tensor(np.uint8([200, 200, 3]))
    assert (x.prod().item(), x.cumsum().tolist()) == (120_000, [200, 400, 403])
    assert (x @ x).item() == tm.einsum("i,i", x, x).item() == 80_009
    assert x.floor().dtype == np.uint8 and not x.isnan().any() and x.sinh().dtype == np.float32
    assert tm.einsum("i,i", [2**40 + 1, 1], [1, 2]).item() == 2**40 + 3


def network(x, w):
    return (x @ w).tanh().cumsum(0).softmax(-1) * x.relu().sum()


@pytest.mark.parametrize("width", [1, 6])  # so that each direction is the cheaper one once
def test_jacobians_and_their_products(width):
    x, tangent, w = RNG.normal(size=(2, 2)), RNG.normal(size=(2, 2)), RNG.normal(size=(2, width))
    ours, theirs = tm.Tensor(w, requires_grad=True), torch.tensor(w, requires_grad=True)
    functional = torch.autograd.functional
    given = lambda x: network(x, theirs), torch.tensor(x)
    expected = [
        functional.jacobian(*given, create_graph=True),
        *functional.jvp(*given, torch.tensor(tangent), create_graph=True),
    ]

    def run(x, tangent):
        results = [
            tm.jacobian(lambda x: network(x, ours), x, create_graph=True),
            *tm.jvp(lambda x: network(x, ours), x, tangent),
        ]
        return [x.detach() for y in results for x in (y, *tm.grad((y * y).sum(), [ours]))]

    expected = [x.detach() for y in expected for x in (y, *torch_grad((y * y).sum(), theirs))]
    compiled = tm.jit(run, strict=True)
    for f in (run, compiled, compiled):
        for found, right in zip(f(x, tangent), expected, strict=True):
            np.testing.assert_allclose(found, right, atol=1e-12)
    assert compiled.replays


def torch_grad(y, x):
    return torch.autograd.grad(y, [x], retain_graph=True)


def test_a_laplacian_by_nested_products():
    model = nn.MLP([2, 5, 1], "tanh").astype(np.float64)
    x = tm.randn(1, 2, dtype=np.float64)
    total = sum(tm.jvp(lambda x, e=e: tm.jvp(model, x, e)[1], x, e)[1] for e in np.eye(2)[:, None])
    assert total.item() == pytest.approx(np.trace(tm.hessian(model, x).reshape(2, 2)))
    assert total.requires_grad
