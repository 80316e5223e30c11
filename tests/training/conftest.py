import numpy as np
import pytest

import tinygrad_mlp as tm
from tinygrad_mlp import nn


@pytest.fixture(autouse=True)
def seeded():
    tm.manual_seed(0)


@pytest.fixture
def blobs():
    """103 rows of 4 features around 3 centres. No usual batch size divides the count."""
    generator = np.random.default_rng(0)
    y = generator.integers(3, size=103)
    return (generator.normal(size=(103, 4)) + 2 * np.eye(3, 4)[y]).astype(np.float32), y


@pytest.fixture
def make_trainer():
    """Builds the same Trainer, with the same weights and seed, each time."""

    def make(loss="cross_entropy", optimizer="adam", sizes=(4, 16, 3), mlp=None, **options):
        tm.manual_seed(0)
        model = nn.MLP(list(sizes), **(mlp or {}))
        if callable(optimizer):
            optimizer = optimizer(model.parameters())
        return tm.Trainer(model, loss, optimizer, **options)

    return make


@pytest.fixture
def bits():
    """A model's whole state, in a form that compares bit for bit."""
    return lambda model: {name: array.tobytes() for name, array in model.state_dict().items()}


@pytest.fixture
def passthrough():
    """Builds a Trainer whose model returns its input, and cannot learn."""

    class Passthrough(nn.Module):
        def __init__(self, last):
            self.shift, self.last = nn.Parameter(np.zeros(1)), last

        def forward(self, x):
            return self.last(x + self.shift)

    def make(loss, metrics=(), last=None):
        model = Passthrough(last or nn.Identity())
        return tm.Trainer(model, loss, tm.optim.SGD(model.parameters(), lr=0), metrics=metrics)

    return make
