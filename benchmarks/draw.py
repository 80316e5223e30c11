"""Workloads drawn at random, so that speed cannot rest on a few well-known shapes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tinygrad_mlp.bench.workloads import Workload

ACTIVATIONS = ("relu", "leaky_relu", "elu", "gelu", "silu", "softplus", "sigmoid", "tanh")
LOSSES = (
    "cross_entropy",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "mse",
    "mae",
    "huber",
)
OPTIMIZERS = ("sgd", "momentum", "nesterov", "adam", "adamw", "rmsprop")

_EPOCH_SECONDS = 0.25
_MOST_INPUT_VALUES = 20_000_000


def draw(seed: int, count: int = 30) -> list[Workload]:
    """Workloads in which every depth, activation, loss, optimizer and norm appears."""
    rng = np.random.default_rng(seed)

    def log_uniform(low: int, high: int) -> int:
        return int(math.exp(rng.uniform(math.log(low), math.log(high + 1))))

    def dealt(choices: Sequence[Any]) -> list[Any]:
        cycle = rng.permutation(len(choices))
        return [choices[cycle[i % len(choices)]] for i in rng.permutation(count)]

    options = {
        "activation": dealt(ACTIVATIONS),
        "loss": dealt(LOSSES),
        "optimizer": dealt(OPTIMIZERS),
        "norm": dealt([None, "batch", "layer"]),
        "dropout": dealt([0.0, 0.0, 0.1]),
        "dtype": dealt(["float32", "float64"]),
        "steps": dealt([1, 1000]),
    }
    workloads = []
    for i, depth in enumerate(dealt(range(1, 7))):
        chosen = {name: values[i] for name, values in options.items()}
        widths = [log_uniform(3, 1500) for _ in range(depth + 1)]
        outputs = log_uniform(2 if chosen["loss"] == "cross_entropy" else 1, 100)
        batch = log_uniform(2 if chosen["norm"] == "batch" else 1, 1024)
        # The rate costs no time, so it is small enough for the widest layer to stay stable.
        rate = min(0.01, 0.2 / max(widths)) / (1 if chosen["optimizer"] == "sgd" else 5)
        workload = Workload((*widths, outputs), batch, rate=rate, validated=True, **chosen)
        workloads.append(_bounded(workload))
    return workloads


def _bounded(workload: Workload) -> Workload:
    """Cut a heavy workload's long epochs short, and give one-step epochs a longer `fit`.

    The cost is a rough model of a peer, not a measurement, so a seed means the same everywhere.
    """
    values = workload.weight_count + 3 * workload.batch * sum(workload.layers)
    step_seconds = (workload.flops / 800e9 + values / 4e9) * np.dtype(workload.dtype).itemsize
    affordable = int(_EPOCH_SECONDS / step_seconds)
    if workload.steps == 1:
        return replace(workload, epochs=min(200, max(5, affordable)))
    storable = _MOST_INPUT_VALUES // (workload.batch * workload.layers[0])
    return replace(workload, steps=max(2, min(workload.steps, affordable, storable)))
