"""The other kinds of model in JAX: forward mode for a Laplacian, `lax.scan` for a loop, and an
update of only the rows that were looked up where the optimizer allows that."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from kinds.kind import Kind, Ops

from tinygrad_mlp.bench.tasks import Trial

from .jax_peer import Tree, compile_epoch, update


def _laplacian(f: Callable[[Tree], Tree], x: Tree) -> Tree:
    def curvature(direction: Tree) -> Tree:
        tangent = jnp.broadcast_to(direction, x.shape)
        return jax.jvp(lambda x: jax.jvp(f, (x,), (tangent,))[1], (x,), (tangent,))[1]

    return sum(curvature(direction) for direction in np.eye(x.shape[1], dtype=x.dtype))


def _scan(f: Callable[[Tree, Tree], Tree], state: Tree, items: Tree) -> Tree:
    return jax.lax.scan(lambda state, item: (f(state, item), None), state, jnp.asarray(items))[0]


def _layer_norm(x: Tree, scale: Tree, shift: Tree) -> Tree:
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * scale + shift


OPS = Ops(
    jnp.tanh,
    jax.nn.sigmoid,
    jax.nn.relu,
    jnp.sin,
    jnp.cos,
    jnp.exp,
    jnp.minimum,
    join=jnp.concatenate,
    lookup=lambda table, codes: table.at[codes].get(mode="promise_in_bounds"),
    layer_norm=_layer_norm,
    cross_entropy=lambda z, y: -(jax.nn.log_softmax(z) * jax.nn.one_hot(y, z.shape[1])).sum(1),
    noise=jnp.zeros_like,
    scan=_scan,
    laplacian=_laplacian,
)


def _step(kind: Kind, state: Tree, *batch: Tree) -> Tree:
    weights, moments, step = state
    key = jax.random.key(step, impl="rbg")
    ops = replace(OPS, noise=lambda like: jax.random.normal(key, like.shape))
    # SGD leaves alone a row with no gradient, so the rows stand in for their table.
    codes = dict(zip(kind.tables, batch, strict=False)) if kind.optimizer == "sgd" else {}
    learned = weights | {name: OPS.lookup(weights[name], codes[name]) for name in codes}
    if codes:
        ops = replace(ops, lookup=lambda rows, codes: rows)

    def objective(learned: Tree) -> Tree:
        return kind.losses(ops, kind.forward(ops, learned, *batch[:-1]), batch[-1]).mean()

    loss, gradient = jax.value_and_grad(objective)(learned)
    moved, moments = update(kind, learned, moments, gradient, step + 1)
    for name in codes:
        rows = weights[name].at[codes[name]]
        moved[name] = rows.add(-kind.rate * gradient[name], mode="promise_in_bounds")
    return (moved, moments, step + 1), loss


def _epoch(kind: Kind, state: Tree, order: Tree, data: Tree) -> Tree:
    def body(state: Tree, rows: Tree) -> Tree:
        return _step(kind, state, *(OPS.lookup(column, rows) for column in data))

    state, losses = jax.lax.scan(body, state, order)
    return state, losses.mean()


def kind_fit(kind: Kind) -> Trial:
    jax.config.update("jax_enable_x64", False)
    weights = kind.weights()
    moments = [jax.tree.map(np.zeros_like, weights)] * (2 if kind.optimizer == "adam" else 0)
    states = [jax.tree.map(jnp.array, (weights, moments, np.int32(0)))]
    run = compile_epoch(partial(_epoch, kind), states, kind.steps, kind.batch, kind.data())
    return Trial(run, lambda: kind.score(OPS, states[0][0], jnp.asarray), kind.steps)
