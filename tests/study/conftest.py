import sys

import pytest

import tinygrad_mlp as tm
from tinygrad_mlp import nn, scalar


@pytest.fixture
def hostile():
    """Markup, quotes, mathtext that does not parse, a terminal escape and a line break."""
    return '<b>"a" & {b}</b> $\\nope$ \x1b[31m\n</script>\\N'


@pytest.fixture
def spelled_out():
    """What a reader should see of `hostile`."""
    return '<b>"a" & {b}</b> $\\nope$ \\x1b[31m\\n</script>\\N'


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.fixture
def xor_on_values():
    tm.manual_seed(0)
    model = scalar.MLP([2, 4, 1], "sigmoid", "sigmoid")
    (y,) = model([tm.Value(1, label="x1"), tm.Value(0, label="x2")])
    return 0.5 * (1 - y) ** 2


@pytest.fixture
def xor_on_tensors():
    tm.manual_seed(0)
    model = nn.MLP([2, 4, 1], "sigmoid", "sigmoid")
    X = tm.Tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]], label="X")
    yield 0.5 * ((tm.Tensor([[0.0], [1], [1], [0]], label="T") - model(X)) ** 2).sum()
