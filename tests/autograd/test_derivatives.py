"""Higher orders, Jacobians, the gradient checker, and ops that users define."""

import math

import numpy as np
import pytest

import tinygrad_mlp as tm
from tinygrad_mlp import nn, scalar
from tinygrad_mlp.tensor import Listener, cross_entropy_rows, listener, setting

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


@pytest.mark.parametrize("inner", [tm.jacobian, lambda f, x: tm.grad(f(x), [x])[0]])
def test_a_derivative_of_a_derivative_needs_no_create_graph(inner):
    def slope(x):
        return inner(lambda x: (x**3).sum(), x)

    assert tm.jacobian(slope, [1.0, 2.0]).tolist() == [[6, 0], [0, 12]]
    assert tm.hessian(lambda x: slope(x).sum(), [1.0, 2.0]).tolist() == [[6, 0], [0, 6]]
    assert tm.jvp(slope, [1.0, 2.0], [1.0, -1.0])[1].tolist() == [6, -12]
    assert tm.gradcheck(slope, [1.0, 2.0])


def test_nested_derivatives_keep_their_variables_apart():
    assert tm.jacobian(lambda x: x * tm.jacobian(lambda y: x + y, x), 5.0).item() == 1
    assert tm.jacobian(lambda x: tm.jacobian(lambda y: x * x * y, 1.0), 5.0).item() == 10
    assert tm.jacobian(lambda x: tm.hessian(lambda y: y**4, x), 2.0).item() == 48
    assert tm.hessian(lambda x: tm.ones(), [1.0, 2.0]).tolist() == [[0, 0], [0, 0]]


def test_a_dot_grad_inside_a_jacobian_is_refused():
    def slope(x):
        (x**3).sum().backward()
        return x.grad

    with pytest.raises(RuntimeError, match=r"use tm\.grad"):
        tm.jacobian(slope, [1.0, 2.0])


def test_grad_by_a_tensor_that_was_not_the_one_used_is_refused():
    x, w = tm.ones(3, 2, requires_grad=True), tm.ones(2, requires_grad=True)
    early, switched = x[:, :1], tm.ones(2)
    u = (x * x * w * switched.exp()).sum()
    for bypassed in (x[:, :1], x[:, [0]], x.astype(np.float64), early):
        with pytest.raises(RuntimeError, match="not computed from input 1"):
            tm.grad(u, [w, bypassed])
    switched.requires_grad = True
    with pytest.raises(RuntimeError, match="after the output was computed"):
        tm.grad(u, [switched])
    assert tm.grad(u, [tm.ones(1, requires_grad=True)])[0].tolist() == [0]


def test_a_column_with_no_effect_gets_zeros():
    x = tm.Tensor([[2.0, 3.0]], requires_grad=True)
    first, second = x[:, 0], x[:, 1]
    (slope,) = tm.grad((first * second).sum(), [first], create_graph=True)
    assert [g.item() for g in tm.grad(slope.sum(), [first, second])] == [0, 1]


def test_powers_of_zero_have_higher_derivatives():
    assert tm.hessian(lambda y: 0**y + 2**y, 2.0).item() == pytest.approx(4 * math.log(2) ** 2)
    assert tm.hessian(lambda v: v[0] ** v[1], [0.0, 2.0]).tolist() == [[2, 0], [0, 0]]
    assert tm.hessian(lambda x: x**0 + x**1 + x**2.0 + x**3, 0.0).item() == 2


def test_gradcheck_follows_a_models_parameters_and_leaves_them_as_they_were():
    wrong = tm.custom_op("cube", lambda x: x**3, tm.Local("wrong", lambda out, x: 2 * x * x))
    model = nn.Sequential(nn.Linear(2, 3), nn.LayerNorm(3), nn.Tanh(), nn.Linear(3, 2))
    X, before = tm.randn(4, 2), model.state_dict()
    earlier = model(X).sum()

    def loss(activation):
        return lambda *_: nn.cross_entropy(activation(model(X)), [0, 1, 1, 0])

    assert tm.gradcheck(loss(cube), *model.parameters())
    with pytest.raises(AssertionError, match="by finite differences"):
        tm.gradcheck(loss(wrong), *model.parameters())
    for name, array in model.state_dict().items():
        np.testing.assert_array_equal(array, before[name], strict=True)
    assert all(p.grad is None for p in model.parameters())
    earlier.backward()


def test_gradcheck_takes_values():
    wrong = tm.custom_op("cube", lambda x: x**3, tm.Local("wrong", lambda out, x: 2 * x * x))
    model = scalar.MLP([2, 2, 2], "tanh")
    assert tm.gradcheck(lambda *_: model([0.5, -1.0]), *model.parameters())
    x = tm.Value(2.0)
    with pytest.raises(AssertionError, match="8 by the rules, but 12"):
        tm.gradcheck(wrong, x)
    assert (x.data, x.grad) == (2, 0)


def test_gradcheck_refuses_a_random_function():
    with pytest.raises(ValueError, match="same result"):
        tm.gradcheck(lambda x: x * tm.rand(2), [1.0, 2.0])


def test_a_pullback_that_leaves_the_graph_is_first_order_only():
    rule = tm.Pullback("2 g", lambda g, out, x: tm.Tensor(2 * g.numpy()))
    double = tm.custom_op("double", lambda x: 2 * x, rule)
    assert tm.jacobian(lambda x: double(x) * tm.ones(5), 1.0).tolist() == [2] * 5
    with pytest.raises(RuntimeError, match="Tensor ops"):
        tm.hessian(lambda x: double(x) ** 2, 1.0)


def test_hooks_and_rules_may_use_lists_and_arrays():
    scale = tm.custom_op("scale", lambda x: x * [2, 3], tm.Pullback("", lambda g, *_: g * [2, 3]))
    x = tm.ones(2, requires_grad=True)
    x.register_hook(lambda g: g * [1, 10])
    scale(x).sum().backward()
    assert x.grad.tolist() == [2, 30]


class Walks(Listener):
    count = 0

    def on_walk(self, walk):
        self.count += 1


@pytest.mark.parametrize("shape", [(500, 2), (2, 500)])
def test_a_jacobian_takes_the_cheaper_direction(shape):
    matrix, walks = tm.randn(shape), Walks()
    with setting(listener, walks):
        found = tm.jacobian(lambda x: matrix @ x, tm.ones(shape[1]))
    assert found.tolist() == matrix.tolist() and walks.count <= 3


def test_a_product_with_the_jacobian_is_tracked_only_if_something_in_it_is():
    w = tm.Tensor(3.0, requires_grad=True)
    for x, tangent, factor in [(2.0, 1.0, 3.0), (w, 1.0, 1.0), (3.0, w / 3, 1.0), (1.0, 1.0, w)]:
        value, change = tm.jvp(lambda x, factor=factor: factor * x * x, x, tangent)
        assert value.requires_grad == (x is w or factor is w)
        assert change.requires_grad == (x != 2.0 if type(x) is float else True)
        assert change.item() == (6 if change.requires_grad else 12)
    with tm.no_grad():
        assert not any(y.requires_grad for y in tm.jvp(lambda x: w * x, w, w))
    assert tm.jvp(lambda x: tm.ones(2), 1.0, 1.0)[1].tolist() == [0, 0]
    with pytest.raises(ValueError, match=r"tangent has shape \(2,\)"):
        tm.jvp(tm.Tensor.exp, 1.0, [1.0, 2.0])


def test_a_starting_gradient_in_pytorchs_place_is_refused():
    x = tm.Tensor(3.0, requires_grad=True)
    with pytest.raises(TypeError, match="gradient="):
        tm.grad(x * x, [x], tm.Tensor(2.0))
