"""A seeded user goes on training, and changes something between steps. No replay may be stale."""

import argparse
import copy
import dataclasses
import enum
import random

import numpy as np
import pytest

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim


@dataclasses.dataclass
class Batch:
    x: object
    y: object
    done: object


class Net(nn.Module):
    def __init__(self, rng):
        activation, norm = (
            rng.choice(["relu", "tanh", "gelu"]),
            rng.choice([None, "batch", "layer"]),
        )
        self.body = nn.MLP([4, 6, 6], activation, norm=norm, dropout=rng.choice([0, 0.3]))
        self.heads = {"value": nn.Linear(6, 1)}
        self.gain, self.noisy, self.shift, self.log = 1.0, False, np.zeros(6, np.float32), []

    def forward(self, x):
        hidden = self.body(x) + self.shift
        if self.noisy:
            hidden = hidden + 0.1 * tm.randn(*hidden.shape)
        return self.heads["value"](hidden).reshape(-1) * self.gain


def session(seed, jit):
    """Everything that the user could have seen, and the step."""
    rng, data = random.Random(seed), np.random.default_rng(seed)
    tm.manual_seed(seed)
    settings, usual = argparse.Namespace(scale=1), argparse.Namespace(scale=1)
    method = rng.choice([optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop])
    clears_first, convert = rng.choice([True, False]), rng.choice([np.asarray, tm.Tensor])

    class Preset(enum.Enum):
        ONLY = {"discount": 0.9}  # noqa: RUF012

    @jit
    def step(model, optimizer, batch):
        if clears_first:
            optimizer.zero_grad()
        target = batch.y * (1 - batch.done) * Preset.ONLY.value["discount"]
        loss = nn.huber(model(batch.x), target) * (1 if settings == usual else 2)
        loss.backward()
        optimizer.step()
        if not clears_first:
            model.zero_grad()
        return loss

    def new_run():
        model = Net(random.Random(seed))
        return model, method(model.parameters(), lr=0.01)

    runs, seen = [new_run()], []
    changes = [
        lambda: setattr(model, "gain", rng.choice([0.5, 1.0])),
        lambda: setattr(model, "noisy", not model.noisy),
        lambda: setattr(optimizer, "lr", rng.random() / 50),
        lambda: setattr(settings, "scale", 3 - settings.scale),
        lambda: model.shift.fill(rng.choice([0, 1])),
        lambda: model.log.append(rng.random()),
        lambda: model.train(not model.training),
        lambda: model.body[0].requires_grad_(not model.body[0].weight.requires_grad),
        lambda: model.heads.update(value=nn.Linear(6, 1)),
        lambda: model.heads["value"].bias.register_hook(lambda g: g * 2),
        lambda: model.load_state_dict(new_run()[0].state_dict()),
        lambda: Preset.ONLY.value.update(discount=rng.choice([0.9, 0.5])),
        lambda: runs.append(new_run()),
        lambda: runs.append(copy.deepcopy((model, optimizer))),
        lambda: tm.manual_seed(rng.randrange(9)),
    ]
    for _ in range(7):
        model, optimizer = rng.choice(runs)
        rows = rng.choice([3, 8])
        for _ in range(3):
            table = convert(data.normal(size=(rows, 5)).astype(np.float32))
            done = convert(data.integers(2, size=rows).astype(np.float32))
            seen.append(step(model, optimizer, Batch(table[:, :4], table[:, 4], done)).item())
            seen += [None if p.grad is None else p.grad.tolist() for p in model.parameters()]
        for change in rng.sample(changes, 2):
            change()
    return seen + [
        value.tolist() for model, _ in runs for value in model.state_dict().values()
    ], step


@pytest.mark.parametrize("seed", range(12))
def test_compiled_equals_eager(seed, monkeypatch):
    compiled, step = session(seed, tm.jit(strict=True))
    assert step.replays >= 7  # of 21 calls, in 7 rounds
    monkeypatch.setenv("TINYGRAD_MLP_JIT", "0")
    assert compiled == session(seed, lambda function: function)[0]
