import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import tinygrad_mlp as tm
from tinygrad_mlp import nn

torch = pytest.importorskip("torch")

X = np.random.default_rng(0).normal(size=(9, 4)).astype(np.float32)


def shaken(module):
    """With every weight and statistic away from its initial value."""
    for tensor in module.state_dict().values():
        if tensor.is_floating_point():
            tensor += torch.rand_like(tensor)
    return module.eval()


def assert_same_outputs(ours, theirs, x=X):
    expected = theirs(torch.from_numpy(x)).detach().numpy()
    assert_allclose(tm.predict(ours, x), expected, rtol=1e-5, atol=1e-5)


def their_mlp():
    t = torch.nn
    hidden = [t.Linear(4, 4), t.BatchNorm1d(4), t.Tanh(), t.Dropout(0.1)]
    hidden += [t.Linear(4, 4), t.LayerNorm(4), t.Tanh(), t.Dropout(0.1)]
    return shaken(t.Sequential(*hidden, t.Linear(4, 3)))


def our_mlp(dropout=0.1):
    return nn.MLP([4, 4, 4, 3], "tanh", norm=["batch", "layer"], dropout=dropout)


@pytest.mark.parametrize("dropout", [0.1, 0])
def test_square_layers_and_statistics_go_there_and_back(dropout):
    theirs, ours = their_mlp(), our_mlp(dropout)
    assert tm.from_torch(theirs.state_dict(), ours) is ours
    assert_same_outputs(ours, theirs)
    tm.to_torch(ours, other := their_mlp())
    assert_same_outputs(ours, other)


def test_a_state_dict_suits_pytorchs_strict_loading_and_shares_no_memory():
    ours, theirs = tm.from_torch(their_mlp(), our_mlp()), their_mlp()
    theirs.load_state_dict(state := tm.to_torch(ours))
    state["0.bias"] += 1
    assert_same_outputs(ours, theirs)


def test_numbered_names_are_taken_in_numerical_order():
    theirs = shaken(torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(12))))
    state = {f"module.fc{k}": v.numpy() for k, v in sorted(theirs.state_dict().items())}
    ours = tm.from_torch(state, nn.MLP([4] * 13, None))
    for our_layer, their_layer in zip(ours, theirs, strict=True):
        assert_equal(our_layer.weight.numpy(), their_layer.weight.detach().numpy().T)


def gated(library):
    class Gated(library.Module):
        def __init__(self, first="value", second="gate"):
            super().__init__()
            self.order = first, second
            for name in self.order:
                setattr(self, name, library.Linear(4, 4))
            self.again = getattr(self, first)
            self.mix = library.Parameter((torch if library is torch.nn else tm).randn(4, 4))

        def forward(self, x):
            value, gate = (getattr(self, name) for name in self.order)
            return self.again(value(x) * gate(x).sigmoid()) @ self.mix

    return Gated


def test_own_modules_with_a_shared_layer_and_a_plain_matrix():
    theirs, ours = gated(torch.nn)(), gated(nn)()
    assert_same_outputs(tm.from_torch(theirs, ours), theirs)
    tm.to_torch(ours, other := gated(torch.nn)())
    assert_same_outputs(ours, other)


def test_layers_that_cannot_be_told_apart_need_names():
    theirs, ours = gated(torch.nn)("a", "b"), gated(nn)()
    with pytest.raises(ValueError, match="say which is which"):
        tm.from_torch(theirs, ours)
    with pytest.raises(ValueError, match="names must map"):
        tm.from_torch(theirs, ours, names={"a": "value"})
    assert_same_outputs(tm.from_torch(theirs, ours, names={"value": "a"}), theirs)


def test_an_embedding_is_not_transposed():
    def build(library):
        return library.Sequential(library.Embedding(4, 4), library.Flatten(), library.Linear(8, 4))

    theirs, ours, codes = build(torch.nn), build(nn), np.array([[0, 3], [1, 2]])
    assert_same_outputs(tm.from_torch(theirs, ours), theirs, codes)
    (other := build(torch.nn)).load_state_dict(tm.to_torch(ours))
    assert_same_outputs(ours, other, codes)


def test_other_float_dtypes_are_converted():
    theirs = torch.nn.Linear(4, 2).to(torch.bfloat16)
    assert_same_outputs(tm.from_torch(theirs, nn.Linear(4, 2)), theirs.float())


def test_another_architecture_or_swapped_arguments_change_nothing():
    ours = nn.MLP([4, 5, 3])
    before = ours.state_dict()
    with pytest.raises(ValueError, match=r"layers differ.*\(5, 4\)"):
        tm.from_torch(their_mlp(), ours)
    with pytest.raises(TypeError, match="Module of tinygrad_mlp"):
        tm.from_torch(ours, their_mlp())
    with pytest.raises(TypeError, match="dict of tensors"):
        tm.from_torch({"epoch": 3, "model": their_mlp().state_dict()}, ours)
    assert_equal(ours.state_dict(), before)
