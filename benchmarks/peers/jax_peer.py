"""JAX: a whole epoch in one `lax.scan`, data on the device, buffers donated, compiled ahead."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tinygrad_mlp.bench.tasks import Trial
from tinygrad_mlp.bench.workloads import Workload

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_cpu_enable_async_dispatch", False)  # spares each call a thread hand-over

Tree = Any
_jit = partial(jax.jit, donate_argnums=0, compiler_options={"xla_cpu_prefer_vector_width": 512})


def _start(workload: Workload) -> Tree:
    """Parameters, the optimizer's state, and the running statistics of the batch norms."""
    jax.config.update("jax_enable_x64", workload.dtype == "float64")
    layers = [{"w": w, "b": np.zeros_like(w[0])} for w in workload.weights()]
    if workload.norm:
        for layer in layers[:-1]:
            layer.update(scale=layer["b"] + 1, shift=layer["b"])
    running = [(p["b"], p["b"] + 1) for p in layers[:-1] if workload.norm == "batch"]
    moments = {"sgd": 0, "adam": 2, "adamw": 2}.get(workload.optimizer, 1)
    zeros = [jax.tree.map(np.zeros_like, layers)] * moments
    return jax.tree.map(jnp.array, (layers, zeros, running, np.int32(0)))


def _forward(workload: Workload, layers: Tree, running: Tree, x: Tree, step: Tree = None) -> Tree:
    """The last layer's outputs and the new statistics. With no `step`, in eval mode."""
    activation = getattr(jax.nn, workload.activation)
    if workload.activation == "gelu":
        activation = partial(activation, approximate=False)
    running = list(running)
    for i, layer in enumerate(layers[:-1]):
        x = x @ layer["w"] + layer["b"]
        if workload.norm:
            axis = int(workload.norm == "layer")
            mean, variance = x.mean(axis, keepdims=True), x.var(axis, keepdims=True)
            if workload.norm == "batch" and step is None:
                mean, variance = running[i]
            elif workload.norm == "batch":
                seen = mean[0], variance[0] * (len(x) / (len(x) - 1))
                running[i] = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, running[i], seen)
            x = (x - mean) * jax.lax.rsqrt(variance + 1e-5) * layer["scale"] + layer["shift"]
        x = activation(x)
        if workload.dropout and step is not None:
            key = jax.random.key(step * len(layers) + i, impl="rbg")
            kept = jax.random.bits(key, x.shape, jnp.uint32) >= np.uint32(workload.dropout * 2**32)
            x = jnp.where(kept, x / (1 - workload.dropout), 0)
    return x @ layers[-1]["w"] + layers[-1]["b"], running


def _loss(workload: Workload, z: Tree, y: Tree) -> Tree:
    if workload.loss == "cross_entropy":
        return -(jax.nn.log_softmax(z) * jax.nn.one_hot(y, z.shape[1], dtype=z.dtype)).sum() / len(
            z
        )
    if workload.metric == "accuracy":  # both binary forms are best computed from the logits
        return (jax.nn.softplus(z) - y * z).mean()
    error = jnp.abs(z - y)
    huber = jnp.where(error < 1, error**2 / 2, error - 0.5)
    return {"mse": (z - y) ** 2, "mae": error, "huber": huber}[workload.loss].mean()


def _metric(workload: Workload, z: Tree, y: Tree) -> Tree:
    if workload.metric == "mae":
        return jnp.abs(z - y).mean()
    right = z.argmax(1) == y if workload.loss == "cross_entropy" else (z > 0) == y
    return right.mean(dtype=z.dtype)


def update(workload: Any, layers: Tree, moments: Tree, gradient: Tree, step: Tree) -> Tree:
    """PyTorch's formulas and defaults, with a momentum of 0.9."""
    name, rate, each = workload.optimizer, workload.rate, jax.tree.map
    if name == "sgd":
        direction = gradient
    elif name in ("momentum", "nesterov"):
        direction = each(lambda m, g: 0.9 * m + g, moments[0], gradient)
        moments = [direction]
        if name == "nesterov":
            direction = each(lambda m, g: 0.9 * m + g, direction, gradient)
    elif name == "rmsprop":
        moments = [each(lambda v, g: 0.99 * v + 0.01 * g * g, moments[0], gradient)]
        direction = each(lambda v, g: g / (jnp.sqrt(v) + 1e-8), moments[0], gradient)
    else:
        moments = [
            each(lambda m, g: 0.9 * m + 0.1 * g, moments[0], gradient),
            each(lambda v, g: 0.999 * v + 0.001 * g * g, moments[1], gradient),
        ]
        count = step.astype(workload.dtype)
        root = jnp.sqrt(1 - 0.999**count)
        direction = each(lambda m, v: m / (jnp.sqrt(v) + 1e-8 * root), *moments)
        if name == "adamw":
            layers = each(lambda p: p * (1 - workload.rate * 0.01), layers)
        rate = rate * root / (1 - 0.9**count)
    return each(lambda p, d: p - rate * d, layers, direction), moments


def _step(workload: Workload, state: Tree, x: Tree, y: Tree) -> Tree:
    layers, moments, running, step = state

    def objective(layers: Tree) -> Tree:
        z, new_running = _forward(workload, layers, running, x, step)
        return _loss(workload, z, y), (z, new_running)

    (loss, (z, running)), gradient = jax.value_and_grad(objective, has_aux=True)(layers)
    layers, moments = update(workload, layers, moments, gradient, step + 1)
    logs = (loss, _metric(workload, z, y)) if workload.validated else (loss,)
    return (layers, moments, running, step + 1), logs


def _epoch(workload: Workload, state: Tree, order: Tree, data: Tree, validation: Tree) -> Tree:
    def body(state: Tree, rows: Tree) -> Tree:
        return _step(workload, state, *(a.at[rows].get(mode="promise_in_bounds") for a in data))

    state, logs = jax.lax.scan(body, state, order)
    logs = [log.mean() for log in logs]
    if validation:
        z, _ = _forward(workload, state[0], state[2], validation[0])
        logs += [_loss(workload, z, validation[1]), _metric(workload, z, validation[1])]
    return state, jnp.stack(logs)


def _scorer(workload: Workload) -> Tree:
    @jax.jit
    def outputs(state: Tree, x: Tree) -> Tree:
        z, _ = _forward(replace(workload, dropout=0), state[0], state[2], x, state[3])
        return jax.nn.sigmoid(z) if workload.loss == "binary_cross_entropy" else z

    return lambda state: workload.score(outputs(state, workload.scored_inputs()))


def compile_epoch(
    epoch: Tree, states: list[Tree], steps: int, batch: int, *data: Tree
) -> Callable[[], Tree]:
    """A function that runs `epoch(state, order, *data)` on a new shuffle, and keeps the state."""
    data, rng = jax.device_put(data), np.random.default_rng(0)
    order = np.arange(steps * batch, dtype=np.int32).reshape(steps, batch)
    compiled = _jit(epoch).lower(states[0], order, *data).compile()

    def run() -> Tree:
        rng.shuffle(order.ravel())  # on a CPU, NumPy shuffles much faster than JAX
        states[0], logs = compiled(states[0], order, *data)
        return np.asarray(logs)

    return run


def fit(workload: Workload) -> Trial:
    states, score = [_start(workload)], _scorer(workload)
    data = workload.data(), workload.validation_data()
    run = compile_epoch(partial(_epoch, workload), states, workload.steps, workload.batch, *data)
    return Trial(run, lambda: score(states[0]), workload.steps)


def jit_step(workload: Workload) -> Trial:
    state, score = _start(workload), _scorer(workload)
    batches = jax.device_put(workload.batches())
    step = _jit(partial(_step, workload))

    def run() -> None:
        nonlocal state
        for x, y in batches:
            state, _ = step(state, x, y)
        jax.block_until_ready(state)

    return Trial(run, lambda: score(state), workload.steps)
