import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim

rng = np.random.default_rng(0)
NUMBERS, CODES = rng.normal(size=(64, 3)), rng.integers(0, 5, (64, 2))


def periodic(torch, x, frequency, phase, weight, bias):
    waves = torch.cos(2 * math.pi * frequency * x[..., None] + phase)
    return torch.cat([x, (torch.einsum("...fk,fkw->...fw", waves, weight) + bias).flatten(-2)], -1)


@pytest.mark.parametrize(
    ("layer", "x", "formula"),
    [
        (nn.Embedding(5, 4), CODES, lambda torch, x, w: torch.nn.functional.embedding(x, w)),
        (nn.Embedding(5, 4), CODES[0, 0], lambda torch, x, w: w[x]),
        (nn.PeriodicEmbedding(3, 2, 5), NUMBERS, periodic),
        (nn.PeriodicEmbedding(3), NUMBERS.reshape(8, 8, 3), periodic),
        (nn.Scale(3), NUMBERS, lambda torch, x, w: x * w),
        (nn.Blend("selu", 3), NUMBERS, lambda torch, x, a: torch.lerp(x, torch.selu(x), a)),
    ],
)
def test_values_and_gradients_match_pytorch(layer, x, formula):
    torch = pytest.importorskip("torch")
    state = {name: rng.normal(size=array.shape) for name, array in layer.state_dict().items()}
    layer.astype(np.float64).load_state_dict(state)
    theirs = [torch.tensor(array, requires_grad=True) for array in state.values()]
    y, their_y = layer(x), formula(torch, torch.tensor(x), *theirs)
    for result in (y, their_y):
        result.sin().sum().backward()
    assert_allclose(y.numpy(), their_y.detach(), atol=1e-12)
    for a, b in zip(layer.parameters(), theirs, strict=True):
        assert_allclose(a.grad.numpy(), b.grad, atol=1e-10)


def test_codes_are_checked_in_a_replay_too():
    table = nn.Embedding(5, 2)
    lookup = tm.jit(lambda codes: table(codes).detach(), strict=True)
    for _ in range(3):
        lookup(np.array([0, 4]))
    for code in (5, -1):
        with pytest.raises(ValueError, match=f"from 0 to 4, but got {code}"):
            lookup(np.array([0, code]))
    with pytest.raises(TypeError, match=r"astype\(np.int64\)"):
        table([1.0])
    assert table([True, False]).tolist() == table([1, 0]).tolist()
    assert "(None, 7, 2)" in table.summary((7,))


class Tabular(nn.Module):
    def __init__(self):
        self.numbers, self.codes = nn.PeriodicEmbedding(3), nn.Embedding(5, 4)
        hidden = nn.Linear(20, 8), nn.Blend("mish", 8), nn.Dropout(0.15)
        self.body = nn.Sequential(nn.Scale(20), *hidden, nn.Linear(8, 1))

    def forward(self, numbers, codes):
        return self.body(tm.concatenate([self.numbers(numbers), self.codes(codes).flatten(1)], 1))


def recipe():
    model = Tabular()
    scale, *rest = model.body.parameters()
    slow = [*model.numbers.parameters(), *(p for p in rest if p.ndim == 1)]
    groups = [
        {"params": [model.codes.weight, *(p for p in rest if p.ndim == 2)]},
        {"params": scale, "lr": 0.24},
        {"params": slow, "lr": 0.004, "weight_decay": 0},
    ]
    optimizer = optim.AdamW(groups, 0.04, (0.9, 0.95), weight_decay=0.02)

    def fade(t):
        return 1 if t < 0.5 else (1 + math.cos(math.tau * (t - 0.5))) / 2

    def waves(t):
        return (1 - math.cos(math.tau * math.log2(1 + 15 * t))) / 2

    schedule = optim.ProgressSchedule(
        optimizer, 120, waves, weight_decay=fade, dropout=fade, model=model
    )
    return tm.Trainer(model, "mse", optimizer, schedule=schedule, seed=0)


def test_a_tabular_recipe_compiles_once_learns_and_resumes(tmp_path, replayed):
    X, y = (NUMBERS, CODES), np.sin(2 * NUMBERS[:, 0]) + CODES[:, 0] % 2
    unbroken, resumed = recipe(), recipe()
    with replayed(at_least=70):
        unbroken.fit(X, y, epochs=20, batch_size=16, verbose=False)
    assert "host" not in unbroken.explain()
    tm.save(unbroken, tmp_path / "run")
    parts = {"optimizer": resumed.optimizer, "schedule": resumed.schedule}
    resumed = tm.load(tmp_path / "run", resumed.model, **parts)
    for trainer in (unbroken, resumed):
        trainer.fit(X, y, epochs=10, batch_size=16, verbose=False)
    np.testing.assert_equal(resumed.model.state_dict(), unbroken.model.state_dict())
    assert resumed.model.body[3].p == 0
    assert resumed.evaluate(X, y)["loss"] < 0.2 * y.var()


@pytest.mark.parametrize(
    ("first", "x"),
    [(nn.Embedding(5, 3), CODES[:, 0]), (nn.PeriodicEmbedding(3, 1, keep_input=False), NUMBERS)],
)
def test_a_file_rebuilds_the_layers(first, x, tmp_path):
    model = nn.Sequential(first, nn.Scale(3), nn.Blend("selu", 3), nn.Mish())
    tm.save(model, tmp_path / "model")
    np.testing.assert_equal(tm.load(tmp_path / "model")(x).numpy(), model(x).numpy())
