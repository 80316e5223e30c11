"""Whatever a Module learns with is found, or refused."""

import copy
import pickle
from collections import UserDict, deque
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim
from tinygrad_mlp.io.arrays import named_arrays, set_arrays
from tinygrad_mlp.nn.module import training_mode

ONES = np.ones((200, 200), np.float32)


class Holder(nn.Module):
    def __init__(self, **members):
        for name, member in members.items():
            setattr(self, name, member)


@dataclass(slots=True)
class Slotted:
    layer: nn.Module


@pytest.mark.parametrize(
    "keep",
    [
        lambda layer: SimpleNamespace(inner=[SimpleNamespace(layer=layer)]),
        lambda layer: deque([layer]),
        lambda layer: UserDict(a=layer),
        lambda layer: MappingProxyType({"a": layer}),
        lambda layer: {"a": layer}.values(),
        lambda layer: np.array([layer], dtype=object),
        lambda layer: lambda x: layer(x),
        lambda layer: lambda x, layer=layer: layer(x),
        lambda layer: layer.forward,
        lambda layer: type("Shared", (nn.Module,), {"layer": layer})(),
        Slotted,
        partial,
        tm.jit,
    ],
)
def test_a_layer_is_found_in_whatever_keeps_it(keep):
    layer = nn.Linear(2, 3)
    model = Holder(kept=keep(layer))
    assert [*map(id, model.parameters())] == [id(layer.weight), id(layer.bias)]
    assert len(model.state_dict()) == 2
    assert not model.eval().training and not layer.training


def test_what_owns_or_trains_a_model_is_no_part_of_it():
    model = Holder(layer=nn.Linear(2, 3))
    model.owner = SimpleNamespace(first=model, second=nn.Linear(4, 4))
    model.optimizer = optim.Adam(model.parameters())
    model.trainer = tm.Trainer(model)
    assert list(model.state_dict()) == ["layer.weight", "layer.bias"]


def test_a_member_with_no_name_of_its_own_is_refused():
    layer = nn.Linear(1, 1)
    for nameless in ({layer}, {layer: 1}):
        with pytest.raises(TypeError, match="in a set or as a dict's key"):
            Holder(kept=nameless).parameters()
        assert len(Holder(kept=nameless, layer=layer).parameters()) == 2
    for heads in ({1: layer, "1": nn.Linear(1, 1)}, {"a.b": layer, "a": {"b": nn.Linear(1, 1)}}):
        with pytest.raises(ValueError, match="two members of the model have the path 'heads"):
            Holder(heads=heads).state_dict()


def test_a_tensor_with_gradients_must_say_whether_it_learns():
    with pytest.raises(TypeError, match=r"'points' .* nn.Parameter .* nn.Buffer"):
        Holder(points=tm.Tensor([1.0], requires_grad=True)).parameters()
    model = Holder(points=nn.Buffer([3.0], requires_grad=True), gain=nn.Parameter([2.0]))
    (model.points * model.gain).sum().backward()
    optim.SGD(model.parameters(), lr=0.5).step()
    assert model.state_dict() == {"points": 3, "gain": 0.5}
    assert model.points.grad.item() == 2
    model.requires_grad_(False).zero_grad()
    assert model.points.grad is None and model.points.requires_grad


def test_arrays_are_replaced_and_never_written_into():
    mean, data = np.zeros(2), np.ones(5)
    model = Holder(mean=mean, scale=None, parts={"a": mean}, f=lambda: data, pair=(mean,))
    assert list(named_arrays(model)) == ["mean", "parts.a", "pair.0"]
    with pytest.raises(ValueError, match="in a tuple"):
        set_arrays(model, {"mean": np.ones(3), "pair.0": np.ones(2)})
    assert model.mean is mean
    set_arrays(model, {"mean": np.ones(3), "scale": np.ones(1), "parts.a": np.ones(2)})
    assert [model.mean.sum(), model.scale.sum(), model.parts["a"].sum(), mean.sum()] == [3, 1, 2, 0]


@pytest.mark.parametrize(
    "build",
    [
        lambda drop: [copy.deepcopy(drop) for _ in range(3)],
        lambda drop: [drop, twin := copy.deepcopy(drop), copy.deepcopy(twin)],
        lambda drop: [copy.deepcopy(Holder(d=nn.Sequential(drop))).d for _ in range(3)],
        lambda drop: nn.MLP([1] * 5, nn.Sequential(nn.ReLU(), drop))[1::2],
    ],
)
def test_copied_dropouts_draw_their_own_masks(build):
    y, again = (nn.Sequential(*build(nn.Dropout(seed=0)))(ONES).numpy() for _ in range(2))
    assert (y > 0).mean() == pytest.approx(1 / 8, abs=0.01)
    assert y.mean() == pytest.approx(1, abs=0.06)
    assert_array_equal(y, again)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("run", [tm.Trainer, lambda model: optim.SGD(model.parameters())])
@pytest.mark.parametrize("order", [1, -1])
def test_a_copied_run_draws_the_same_masks(clone, run, order):
    model = nn.MLP([200, 50, 2], dropout=0.5)
    twin, _ = clone([model, run(model)][::order])[::order]
    assert_array_equal(twin(ONES).numpy(), model(ONES).numpy())


def test_a_frozen_layer_stays_in_eval_mode_while_the_rest_trains():
    model = nn.MLP([2, 3, 3, 1], "softplus", norm="batch").eval()
    model[1].requires_grad_(False)
    with training_mode(model):
        model(np.arange(8.0).reshape(4, 2))
    assert not model[1].running_mean.numpy().any()
    assert model[4].running_mean.numpy().any()
    assert not any(module.training for module in model.modules())


def test_whatever_begins_with_the_first_layer_knows_the_columns():
    encoder = nn.MLP([2, 3, 1])
    model = nn.Sequential(encoder, nn.Linear(1, 2))
    model.feature_names = ["a", "b"]
    for part in (model[:1], model[-2:], encoder, encoder[:2], nn.Sequential(model, nn.Tanh())):
        assert part.feature_names == ["a", "b"]
    assert model[1:].feature_names is None


@pytest.mark.parametrize(
    ("layer", "name", "value", "message"),
    [
        (nn.Linear(2, 2), "trainable", False, r"requires_grad_\(False\)"),
        (Holder(), "requires_grad", False, r"requires_grad_\(False\)"),
        (nn.Linear(2, 2), "n_out", 3, "fixed once"),
        (nn.Linear(2, 2), "dtype", np.float64, "fixed once"),
        (nn.Linear(2, 2), "init", "zeros", "would do nothing"),
        (nn.Linear(2, 2), "activation", nn.ReLU(), "would do nothing"),
        (nn.Linear(2, 2), "weight", np.ones((2, 2)), "would never learn"),
        (nn.Linear(2, 2), "weight", tm.ones(2, 2), "would never learn"),
        (nn.Linear(2, 2, bias=False), "bias", True, "nn.Parameter or None"),
        (nn.MLP([2, 2, 2]), "dropout", 0.5, "would do nothing"),
        (nn.Dropout(), "rate", 0.1, "would do nothing"),
        (nn.Dropout(), "seed", 1, "would do nothing"),
        (nn.Dropout(), "p", 1.5, r"\[0, 1\), not 1.5"),
        (nn.Softmax(), "dim", 0, "would do nothing"),
        (nn.LeakyReLU(), "alpha", 0.3, "would do nothing"),
        (nn.BatchNorm(2), "epsilon", 0.1, "would do nothing"),
        (nn.BatchNorm(2), "momentum", 2, "momentum must be"),
        (nn.LayerNorm(2), "eps", -1, "eps must be"),
    ],
)
def test_a_setting_that_cannot_be_applied_is_refused(layer, name, value, message):
    with pytest.raises((AttributeError, TypeError, ValueError), match=message):
        setattr(layer, name, value)


def test_a_subclass_may_use_any_name():
    class Dense(nn.Linear):
        def __init__(self):
            super().__init__(2, 2)
            self.trainable, self.activation = nn.Linear(2, 2), nn.ReLU()

    assert len(Dense().parameters()) == 4


def test_a_momentum_of_keras_is_refused_but_can_be_set_and_saved(tmp_path):
    with pytest.raises(ValueError, match=r"Keras's 0.99, pass 0.01"):
        nn.BatchNorm(2, momentum=0.99)
    layer = nn.BatchNorm(2)
    layer.momentum = 0.99
    tm.save(layer, tmp_path / "layer")
    assert tm.load(tmp_path / "layer").momentum == 0.99


def test_a_square_weight_of_pytorch_is_not_loaded_untransposed():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="transpose"):
        nn.Linear(3, 3).load_state_dict(torch.nn.Linear(3, 3).state_dict())


def test_a_built_in_model_takes_further_parameters():
    model = nn.MLP([2, 2])
    model.alpha = nn.Parameter(1.0)
    assert list(model.state_dict()) == ["0.weight", "0.bias", "alpha"]


def test_a_copy_has_its_own_weights_inside_closures_too():
    class Net(nn.Module):
        def __init__(self):
            self.layer, slope, unit = nn.Linear(2, 2), nn.Parameter([2.0]), np
            inner = lambda x, last=nn.Linear(2, 2): last(x) * slope  # noqa: B008, E731
            self.f = lambda x: inner(self.layer(x)) + unit.pi

        def forward(self, x):
            return self.f(x)

    model, x = nn.Sequential(Net()), tm.ones(1, 2)
    twin = copy.deepcopy(model)
    assert list(twin.state_dict()) == list(model.state_dict())
    assert twin(x).tolist() == model(x).tolist()
    twin(x).sum().backward()
    assert [p.grad is not None for p in twin.parameters()] == [True] * 5
    assert all(p.grad is None for p in model.parameters())


@pytest.mark.parametrize("hide", [lambda x: x, lambda x: {"a": (x,)}, lambda x: np.array([x])])
def test_a_layer_is_found_in_a_long_list_of_data(hide):
    rows = [(np.zeros(4), {"reward": 1.0}) for _ in range(200)]
    assert Holder(rows=rows).parameters() == []
    assert len(Holder(rows=[*rows, hide(nn.Linear(1, 1))]).parameters()) == 2
    assert len(named_arrays(Holder(rows=rows))) == 200
