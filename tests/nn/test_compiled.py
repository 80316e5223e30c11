"""Every built-in piece of a training step compiles, calls no Python, and gives eager's bits."""

from functools import partial

import numpy as np
import pytest

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim
from tinygrad_mlp.kernels import door
from tinygrad_mlp.nn.activations import ACTIVATIONS

rng = np.random.default_rng(0)
X = rng.normal(size=(6, 2, 3)).astype(np.float32)
LABELS = rng.integers(0, 3, 6)
SOFT = rng.dirichlet(np.ones(3), 6)
WEIGHTED = {"sample_weight": tm.Tensor(rng.uniform(size=6)), "label_smoothing": 0.1}

RECIPES = [
    *({"mlp": {"activation": name}} for name in ACTIVATIONS),
    {"mlp": {"norm": ["batch", "layer"], "dropout": 0.3}},
    {"mlp": {"norm": ["layer", "batch"], "dropout": 0.3, "dtype": np.float64}},
    {"mlp": {"output_activation": "softmax"}, "target": SOFT},
    {"loss": partial(nn.cross_entropy, class_weight=[1, 2, 3], **WEIGHTED)},
    *({"loss": loss, "target": SOFT} for loss in (nn.mse, nn.mae, nn.huber)),
    {"loss": nn.binary_cross_entropy, "target": SOFT, "mlp": {"output_activation": "sigmoid"}},
    {
        "loss": partial(nn.binary_cross_entropy_with_logits, class_weight=[1, 2], **WEIGHTED),
        "target": SOFT,
    },
    {"method": partial(optim.SGD, momentum=0.9, nesterov=True, weight_decay=0.1)},
    {"method": partial(optim.RMSprop, momentum=0.5)},
    *({"method": method} for method in (optim.Adam, optim.AdamW, optim.RMSprop)),
    {"clip": optim.clip_grad_norm_},
    {"clip": optim.clip_grad_value_},
    {"schedule": partial(optim.StepLR, step_size=2)},
    {"schedule": partial(optim.ExponentialLR, gamma=0.9), "method": optim.Adam},
    {"schedule": partial(optim.InverseTimeLR, decay=0.5, power=0.5)},
    {"schedule": partial(optim.CosineAnnealingLR, T_max=5, warmup=2)},
    {"schedule": partial(optim.OneCycleLR, max_lr=0.1, total_steps=5)},
    {"schedule": partial(optim.ProgressSchedule, total_steps=5, lr=np.cos)},
    {"mlp": {"activation": lambda x: x * x.sin()}},
]


def build(
    mlp=None, loss=nn.cross_entropy, target=LABELS, method=optim.SGD, clip=None, schedule=None
):
    tm.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.MLP([6, 20, 5, 3], **(mlp or {})))
    optimizer = method(model.parameters(), lr=0.001)
    schedule = schedule and schedule(optimizer, interval="step")

    def step(x, y):
        value = loss(model(x), y)
        value.backward()
        if clip:
            clip(optimizer.parameters, 0.05)
        optimizer.step()
        optimizer.zero_grad()
        if schedule:
            schedule.step()
        return value

    return step, (tm.Tensor(X), tm.Tensor(target)), (model, optimizer)


class KernelNames(list):
    def record(self, kernel, inputs, output, **options):
        self.append(kernel)

    def refuse(self, reason):
        raise AssertionError(reason)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_step_makes_no_host_call(recipe):
    step, batch, _ = build(**recipe)
    token = door.recorder.set(kernels := KernelNames())
    try:
        step(*batch)
    finally:
        door.recorder.reset(token)
    assert "matmul" in kernels
    assert "host" not in kernels


@pytest.mark.parametrize("recipe", RECIPES)
def test_compiled_steps_equal_eager_ones(recipe):
    (eager, batch, expected), (step, _, found) = build(**recipe), build(**recipe)
    compiled = tm.jit(step)
    for _ in range(7):
        assert compiled(*batch).item() == eager(*batch).item()
    assert compiled.replays >= 5
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_equal(a.state_dict(), b.state_dict())


def test_a_compiled_step_follows_the_rate():
    w = nn.Parameter([1.0], dtype=np.float64)
    optimizer = optim.SGD([w], lr=1.0)

    @tm.jit
    def step():
        optimizer.zero_grad()
        w.sum().backward()
        optimizer.step()

    for optimizer.lr in (0.1, 0.1, 0.1, 0.01, 0):
        step()
    assert w.item() == pytest.approx(0.69)


def test_compiled_dropout_draws_new_masks_until_eval():
    layer = nn.Dropout()
    compiled = tm.jit(lambda x: layer(x))
    ones = np.ones((4, 50), np.float32)
    assert len({compiled(ones).numpy().tobytes() for _ in range(5)}) == 5
    layer.eval()
    np.testing.assert_array_equal(compiled(ones).numpy(), ones)


def test_flatten_compiles_on_an_array():
    flatten = tm.jit(nn.Flatten(), strict=True)
    for fill in (1.0, 2.0, 3.0):
        assert np.array_equal(flatten(np.full((2, 3, 4), fill)).numpy(), np.full((2, 12), fill))
