"""Higher orders, Jacobians, the gradient checker, and ops that users define."""

import math

import numpy as np
import pytest

import tinygrad_mlp as tm
from tinygrad_mlp.tensor import cross_entropy_rows

cube = tm.custom_op("cube", lambda x: x**3, tm.Local("3 x^2", lambda out, x: 3 * x * x))


def test_derivatives_of_any_order_end_in_zeros():
    x = tm.Tensor(2.0, requires_grad=True)
    y, found = x**4, []
    for _ in range(6):
        (y,) = tm.grad(y, [x], create_graph=True)
        found.append(y.item())
    assert found == [32, 48, 48, 24, 0, 0]
    assert x.grad is None


def test_grad_of_results_and_of_unused_inputs():
    x, unused = tm.Tensor([1.0, 2.0], True), tm.Tensor([5.0], True)
    h = x * 3
    found = tm.grad(h * h, [h, x, unused], gradient=[1, 10])
    assert [g.tolist() for g in found] == [[6, 120], [18, 360], [0]]
    assert not any(g.requires_grad for g in found)
    with pytest.raises(RuntimeError, match="requires_grad"):
        tm.grad(h.sum(), [x.detach()])


def test_jacobian_of_a_linear_map_and_of_a_constant():
    matrix = np.arange(6.0).reshape(2, 3)
    with tm.no_grad():
        assert tm.jacobian(lambda x: matrix @ x, [1, 2, 3]).tolist() == matrix.tolist()
    assert tm.jacobian(lambda x: tm.ones(2), [1.0]).tolist() == [[0], [0]]


def test_hessian_of_cross_entropy():
    z = np.array([[0.2, -1.0, 0.7]])
    p = np.exp(z[0]) / np.exp(z).sum()
    found = tm.hessian(lambda z: cross_entropy_rows(z, [1]).sum(), z)
    np.testing.assert_allclose(found.reshape(3, 3), np.diag(p) - np.outer(p, p), atol=1e-14)


def test_a_gradient_penalty_matches_pytorch():
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape) for shape in [(5, 3), (3, 4), (4,), (4, 2)]]

    def run(tensor, grad):
        x, w, b, v = leaves = [tensor(array, requires_grad=True) for array in arrays]
        (slope,) = grad(((x @ w + b).tanh() @ v).softmax(-1)[:, 0].sum(), [x], create_graph=True)
        (slope**2).mean().backward()
        return [leaf.grad.numpy() for leaf in leaves]

    theirs = run(torch.tensor, torch.autograd.grad)
    for ours, expected in zip(run(tm.Tensor, tm.grad), theirs, strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-10)


@pytest.mark.parametrize(
    "wrong", [lambda out, x: 2 * x * x, lambda out, x: 3.003 * x * x, lambda out, x: x * math.nan]
)
def test_gradcheck_catches_a_planted_wrong_rule(wrong):
    planted = tm.custom_op("cube", lambda x: x**3, tm.Local("wrong", wrong))
    with pytest.raises(AssertionError, match=r"d output\[0\] / d input 1\[0\]"):
        tm.gradcheck(lambda a, x: a + planted(x), 1.0, [1.0, 2.0])


def test_gradcheck_catches_a_cut_graph():
    with pytest.raises(AssertionError, match="0 by the rules"):
        tm.gradcheck(lambda x: x.detach() * 2, [1.0])


def test_a_custom_op_serves_tensors_values_and_second_order():
    assert tm.gradcheck(cube, [1.0, -2.0])
    assert tm.hessian(cube, 2.0).item() == 12
    x = tm.Value(2)
    y = cube(x)
    y.backward()
    assert (y.data, x.grad) == (8, 12)


def test_a_custom_op_broadcasts_and_compiles():
    hypot = tm.custom_op(
        "hypot",
        np.hypot,
        tm.Local("a / out", lambda out, a, b: a / out),
        tm.Local("b / out", lambda out, a, b: b / out),
    )
    assert tm.gradcheck(hypot, [[1.0], [2.0]], [3.0, 4.0, 5.0])
    compiled = tm.jit(lambda x: hypot(x * 3, x * 4))
    assert [compiled(tm.Tensor(x)).item() for x in (1.0, 2.0, 3.0)] == [5, 10, 15]


def test_a_rule_in_numpy_is_first_order_only():
    rule = tm.Pullback("sums from the end", lambda g, out, x: np.cumsum(g.numpy()[::-1])[::-1])
    cumsum = tm.custom_op("cumsum", np.cumsum, rule)
    assert tm.gradcheck(cumsum, [1.0, 2.0, 3.0])
    with pytest.raises(RuntimeError, match="Tensor ops"):
        tm.hessian(lambda x: cumsum(x).sum(), [1.0, 2.0])


def test_mistakes_in_a_custom_op():
    x = tm.Tensor([1.0, 2.0], requires_grad=True)
    one, through = tm.Local("1", lambda out, x: 1), tm.Pullback("g", lambda g, out, x: g)
    with pytest.raises(TypeError, match=r"tm\.Local"):
        tm.custom_op("total", np.sum, lambda out, x: 1)
    with pytest.raises(ValueError, match="not element-wise"):
        tm.custom_op("total", np.sum, one)(x)
    with pytest.raises(ValueError, match=r"gave shape \(\)"):
        tm.custom_op("total", np.sum, through)(x).backward()
    with pytest.raises(ValueError, match="read-only"):
        tm.custom_op("negate", lambda x: np.negative(x, out=x), one)(x)
