"""A kind of model as a Module, trained by `Trainer.fit`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

import tinygrad_mlp as tm
from tinygrad_mlp import Tensor, nn, optim
from tinygrad_mlp.bench.tasks import Trial

from .kind import Kind, Ops


def _layer_norm(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / ((centred**2).mean(axis=-1, keepdims=True) + 1e-5).sqrt() * scale + shift


@tm.enable_grad()
def _laplacian(f: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    x = Tensor(x, requires_grad=True)
    (slopes,) = tm.grad(f(x).sum(), [x], create_graph=True)
    return sum(
        tm.grad(slopes[:, i].sum(), [x], create_graph=True)[0][:, i : i + 1]
        for i in range(x.shape[1])
    )


OPS = Ops(
    Tensor.tanh,
    Tensor.sigmoid,
    Tensor.relu,
    Tensor.sin,
    Tensor.cos,
    Tensor.exp,
    tm.minimum,
    join=tm.concatenate,
    lookup=lambda table, codes: table[codes.astype(np.int64)],
    layer_norm=_layer_norm,
    cross_entropy=lambda z, y: nn.cross_entropy(z, y.astype(np.int64), reduction="none"),
    noise=lambda like: tm.randn(like.shape),
    scan=lambda f, state, items: reduce(f, items, state),
    laplacian=_laplacian,
)


class Model(nn.Module):
    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self.weights = {name: nn.Parameter(start) for name, start in kind.weights().items()}

    def forward(self, *inputs: Tensor) -> Any:
        return self.kind.forward(OPS, self.weights, *inputs)


def build_trainer(kind: Kind) -> tm.Trainer:
    model = Model(kind)
    optimizer = {"sgd": optim.SGD, "adam": optim.Adam}[kind.optimizer]
    return tm.Trainer(model, partial(kind.losses, OPS), optimizer(model.parameters(), kind.rate))


def kind_fit(kind: Kind) -> Trial:
    trainer, (*inputs, target) = build_trainer(kind), kind.data()
    run = partial(trainer.fit, tuple(inputs), target, epochs=kind.epochs, batch_size=kind.batch)
    score = partial(kind.score, replace(OPS, noise=tm.zeros_like), trainer.model.weights, Tensor)
    return Trial(run, score, kind.epochs * kind.steps)
