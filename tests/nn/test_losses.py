from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_mlp as tm
from tinygrad_mlp import nn
from tinygrad_mlp.nn.losses import LOSSES, terms_of

rng = np.random.default_rng(0)
Z = rng.normal(0, 2, (7, 3))
LABELS = rng.integers(0, 3, 7)
SOFT = rng.dirichlet(np.ones(3), 7)
BITS = rng.integers(0, 2, (7, 3))
CLASS_WEIGHT = np.array([0.5, 2, 3])
REDUCTIONS = ["mean", "sum", "none"]


def value_and_gradient(loss, output, dtype=np.float64):
    x = tm.Tensor(output, requires_grad=True, dtype=dtype)
    value = loss(x)
    value.sum().backward()
    return value.numpy(), x.grad.numpy()


def assert_same(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        assert a.shape == b.shape
        assert_allclose(a, b, atol=1e-12)


def assert_matches_pytorch(name, output, target, options, their_name, their_target, their_options):
    torch = pytest.importorskip("torch")
    x = torch.tensor(output, requires_grad=True)
    their_options = {
        key: torch.tensor(value) if isinstance(value, np.ndarray) else value
        for key, value in their_options.items()
    }
    value = getattr(torch.nn.functional, their_name)(x, torch.tensor(their_target), **their_options)
    value.sum().backward()
    ours = value_and_gradient(lambda z: LOSSES[name](z, target, **options), output)
    assert_same(ours, (value.detach().numpy(), x.grad.numpy()))


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize(
    ("name", "their_name", "output", "target", "options"),
    [
        ("mse", "mse_loss", Z, SOFT, {}),
        ("mae", "l1_loss", Z, SOFT, {}),
        ("huber", "huber_loss", Z, SOFT, {"delta": 1.5}),
        ("huber", "huber_loss", np.array([-1.0, 0, 1]), np.zeros(3), {}),
        ("cross_entropy", "cross_entropy", Z, LABELS, {}),
        ("cross_entropy", "cross_entropy", Z, SOFT, {}),
        ("cross_entropy", "cross_entropy", Z, LABELS, {"label_smoothing": 0.2}),
        ("cross_entropy", "cross_entropy", Z, SOFT, {"label_smoothing": 0.2}),
        ("binary_cross_entropy", "binary_cross_entropy", SOFT, 1.0 * BITS, {}),
        ("binary_cross_entropy_with_logits", "binary_cross_entropy_with_logits", Z, SOFT, {}),
    ],
)
def test_losses_match_pytorch(name, their_name, output, target, options, reduction):
    options = options | {"reduction": reduction}
    assert_matches_pytorch(name, output, target, options, their_name, target, options)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("target", [LABELS, LABELS[:, None], np.eye(3, dtype=int)[LABELS]])
def test_class_weights_match_pytorch(target, smoothing, reduction):
    options = {"reduction": reduction, "label_smoothing": smoothing}
    ours, theirs = options | {"class_weight": CLASS_WEIGHT}, options | {"weight": CLASS_WEIGHT}
    assert_matches_pytorch("cross_entropy", Z, target, ours, "cross_entropy", LABELS, theirs)


@pytest.mark.parametrize(
    ("name", "output"), [("binary_cross_entropy", SOFT), ("binary_cross_entropy_with_logits", Z)]
)
def test_binary_class_weights_and_smoothing_match_pytorch(name, output):
    weights = np.where(BITS, 3.0, 0.5)
    ours = {"class_weight": [0.5, 3], "label_smoothing": 0.2}
    theirs = {"weight": weights / weights.mean()}
    assert_matches_pytorch(name, output, BITS, ours, name, 0.8 * BITS + 0.1, theirs)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize(
    ("name", "target", "options"),
    [(name, BITS, {}) for name in LOSSES]
    + [
        ("cross_entropy", LABELS, {}),
        ("cross_entropy", LABELS, {"class_weight": CLASS_WEIGHT}),
        ("binary_cross_entropy", BITS, {"class_weight": [1, 4]}),
    ],
)
def test_a_sample_weight_is_as_many_copies_of_the_row(name, target, options, reduction):
    counts = np.array([1, 0, 3, 2, 1, 0, 4])
    rows = np.repeat(np.arange(7), counts)
    loss, options = LOSSES[name], options | {"reduction": reduction}
    output = 0.9 * SOFT  # both logits and probabilities, for each element
    assert_same(
        value_and_gradient(lambda z: loss(z, target, sample_weight=counts, **options), output),
        value_and_gradient(lambda z: loss(z[rows], target[rows], **options), output),
    )


def test_a_batch_with_no_weight_costs_nothing():
    value, gradient = value_and_gradient(lambda z: nn.mse(z, SOFT, sample_weight=np.zeros(7)), Z)
    assert value == 0
    assert not gradient.any()


def test_the_weights_of_the_terms_are_those_of_their_classes():
    for target in (LABELS, np.eye(3)[LABELS]):
        _, weights = terms_of(partial(nn.cross_entropy, class_weight=CLASS_WEIGHT), Z, target)
        assert_array_equal(weights.numpy(), CLASS_WEIGHT[LABELS])
    binary = partial(nn.binary_cross_entropy_with_logits, class_weight=[2, 5])
    assert_array_equal(terms_of(binary, Z[:3, 0], [1, 0, 1])[1].numpy(), [5, 2, 5])


def test_cross_entropy_of_huge_logits():
    for target in ([0], [[1, 0, 0]]):
        value, gradient = value_and_gradient(
            lambda z, target=target: nn.cross_entropy(z, target), [[1e9] * 3], np.float32
        )
        assert value == pytest.approx(1.098612)
        assert_allclose(gradient, [[-2 / 3, 1 / 3, 1 / 3]], rtol=1e-6)


@pytest.mark.parametrize(
    "loss",
    [
        lambda z, y: nn.binary_cross_entropy_with_logits(z, y, reduction="none"),
        lambda z, y: nn.binary_cross_entropy_with_logits(z.sigmoid(), y, reduction="none"),
        lambda z, y: nn.binary_cross_entropy(z.sigmoid(), y, reduction="none"),
        lambda z, y: nn.binary_cross_entropy(z[:, None].sigmoid().reshape(3), y, reduction="none"),
    ],
)
def test_binary_cross_entropy_of_extreme_logits(loss):
    value, gradient = value_and_gradient(lambda z: loss(z, [0, 0, 0]), [0, -120, 40], np.float32)
    assert_allclose(value, [0.693147, 0, 40], atol=1e-6)
    assert_allclose(gradient, [0.5, 0, 1], atol=1e-6)


def test_binary_cross_entropy_of_certain_probabilities_is_finite():
    value, gradient = value_and_gradient(
        lambda p: nn.binary_cross_entropy(p, [0, 1, 1, 0], reduction="none"), [0, 1, 0, 1]
    )
    assert_array_equal(value, [0, 0, 100, 100])
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("target", [LABELS, SOFT])
def test_a_final_softmax_is_not_applied_twice(target):
    plain = value_and_gradient(lambda z: nn.cross_entropy(z, target), 100 * Z)
    assert_same(value_and_gradient(lambda z: nn.cross_entropy(z.softmax(), target), 100 * Z), plain)
    with tm.no_grad():
        assert nn.cross_entropy(nn.Softmax()(100 * Z), target).item() == plain[0]


@pytest.mark.parametrize("loss", [nn.mse, nn.mae, nn.huber])
def test_a_column_against_a_vector_never_broadcasts(loss):
    assert loss([[1.0], [2.0], [4.0]], [1, 2, 4]).item() == 0
    assert loss([1.0, 2.0, 4.0], [[1], [2], [4]]).item() == 0


@pytest.mark.parametrize("name", LOSSES)
def test_the_target_takes_the_dtype_of_the_output(name):
    output = 0.9 * SOFT
    assert LOSSES[name](tm.Tensor(output, dtype=np.float32), SOFT).dtype == np.float32
    assert LOSSES[name](output, SOFT.tolist()).item() == LOSSES[name](output, SOFT).item()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.mse(Z, Z[0]), r"\(7, 3\).*\(3,\)"),
        (lambda: nn.mse(Z, Z[:, :1]), r"\(7, 3\).*\(7, 1\)"),
        (lambda: nn.mse(Z, Z, reduction="avg"), "'mean', 'sum', 'none', not 'avg'"),
        (lambda: nn.mse(Z, Z, sample_weight=[1, 2, 3]), r"each row.*\(7,\), not \(3,\)"),
        (lambda: nn.mse(Z, Z, sample_weight=-np.ones(7)), "cannot be negative"),
        (lambda: nn.huber(Z, Z, delta=0), "delta"),
        (lambda: nn.cross_entropy(Z, LABELS[:6]), r"\(7, 3\).*\(6,\)"),
        (lambda: nn.cross_entropy(Z, LABELS + 0.5), "must be integers"),
        (lambda: nn.cross_entropy(Z[:1], [3]), "3"),
        (lambda: nn.cross_entropy(Z[:1], [-1]), "-1"),
        (lambda: nn.cross_entropy(Z[:1], [-1], label_smoothing=0.1), "-1"),
        (lambda: nn.cross_entropy(Z[:, :1], BITS[:, 0]), "binary_cross_entropy_with_logits"),
        (lambda: nn.cross_entropy(Z, LABELS, class_weight=[1, 2]), "each of 3 classes"),
        (lambda: nn.cross_entropy(Z, LABELS, label_smoothing=2), "label_smoothing"),
        (lambda: nn.cross_entropy(SOFT, LABELS), "from_logits=False"),
        (lambda: nn.cross_entropy(tm.Tensor(Z).softmax()[:2], LABELS[:2]), "from_logits=False"),
        (lambda: nn.cross_entropy(Z, LABELS, from_logits=False), "takes probabilities"),
        (lambda: nn.cross_entropy(np.ones((2, 3, 3)), BITS[:2]), "axis=-1 or axis=1"),
        (lambda: nn.cross_entropy(np.ones((2, 4, 3)), np.full((2, 4, 3), 0.25)), "axis=1"),
        (lambda: nn.cross_entropy(Z, LABELS, axis=2), "no axis 2"),
        (lambda: nn.mse(Z, Z, sample_weight=tm.Tensor(np.full(7, np.nan))), "finite"),
        (lambda: nn.binary_cross_entropy([0.5, 1.5], [0, 1]), "got 1.5.*with_logits"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("target", [LABELS, SOFT])
def test_from_logits_says_what_the_output_is(target):
    def of_probabilities(z):
        return nn.cross_entropy(z.softmax()[:5], target[:5], from_logits=False)

    expected = value_and_gradient(lambda z: nn.cross_entropy(z[:5], target[:5]), Z)
    assert_same(value_and_gradient(of_probabilities, Z), expected)
    twice = nn.cross_entropy(tm.Tensor(Z).softmax(), target, from_logits=True)
    assert twice.item() == pytest.approx(nn.cross_entropy(nn.Softmax()(Z) + 1, target).item())


def test_probabilities_get_the_gradient_of_calculus():
    p = tm.Tensor([[0.3]], requires_grad=True).sigmoid()
    for loss in (nn.binary_cross_entropy, nn.binary_cross_entropy_with_logits):
        assert tm.grad(loss(p, [[1.0]]), [p])[0].item() == pytest.approx(-1.7408, abs=1e-4)
    p = tm.Tensor(Z, requires_grad=True).softmax()
    for target, shares in ((LABELS, np.eye(3)[LABELS]), (SOFT, SOFT)):
        (gradient,) = tm.grad(nn.cross_entropy(p, target, reduction="sum"), [p])
        assert_allclose(gradient.numpy(), -shares / p.numpy())


@pytest.mark.parametrize(
    ("target", "options"), [([[1, 0, 0]], {}), ([0], {}), ([0], {"class_weight": [1, 2, 3]})]
)
def test_a_class_that_is_masked_out_costs_nothing(target, options):
    loss = partial(nn.cross_entropy, target=target, **options)
    assert_same(
        value_and_gradient(loss, [[2, 2, -np.inf]]), (np.log(2), np.array([[-0.5, 0.5, 0]]))
    )


@pytest.mark.parametrize("soft", [False, True])
def test_classes_on_axis_1_match_pytorch(soft):
    output, labels = Z[:6].reshape(2, 3, 3), LABELS[:6].reshape(2, 3)
    target = SOFT[:6].reshape(2, 3, 3).swapaxes(1, 2) if soft else labels
    assert_matches_pytorch(
        "cross_entropy", output, target, {"axis": 1}, "cross_entropy", target, {}
    )


def test_a_replay_checks_the_weights():
    loss = tm.jit(lambda z, weights: nn.mse(z, [0, 0], sample_weight=weights, reduction="sum"))
    for _ in range(3):
        assert loss(np.ones(2), np.array([1.0, 2.0])).item() == 3
    assert loss.program is not None
    with pytest.raises(ValueError, match=r"sample_weight\[1\] is -8"):
        loss(np.ones(2), np.array([1.0, -8.0]))


@pytest.mark.parametrize(
    ("loss", "target"),
    [
        (partial(nn.cross_entropy, class_weight=CLASS_WEIGHT, label_smoothing=0.1), LABELS),
        (partial(nn.binary_cross_entropy_with_logits, class_weight=[1, 9]), BITS),
    ],
)
def test_terms_add_up_over_batches(loss, target):
    terms = [terms_of(loss, Z[rows], target[rows]) for rows in (slice(2), slice(2, None))]
    values, weights = (sum(x.sum().item() for x in column) for column in zip(*terms, strict=True))
    assert values / weights == pytest.approx(loss(Z, target).item())


def test_a_layers_logits_may_sum_to_one_by_chance():
    layer = nn.Linear(1, 2, init=np.zeros)
    layer.bias.data[...] = 0.25, 0.75
    loss = nn.cross_entropy(layer([[1.0]]), [0])
    assert loss.item() == pytest.approx(np.log1p(np.exp(0.5)))
    with pytest.raises(ValueError, match="from_logits=False"):
        nn.cross_entropy(0.0 + layer([[1.0]]).softmax(), [0])
