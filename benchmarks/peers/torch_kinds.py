"""The other kinds of model in PyTorch, with sparse gradients for a table under SGD."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import torch
from kinds.kind import Kind, Ops
from torch import Tensor
from torch.nn import functional

from tinygrad_mlp.bench.tasks import Trial

from .torch_peer import OPTIMIZERS


def _laplacian(f: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    x = x.requires_grad_()
    (slopes,) = torch.autograd.grad(f(x).sum(), x, create_graph=True)
    return sum(
        torch.autograd.grad(slopes[:, i].sum(), x, create_graph=True)[0][:, i : i + 1]
        for i in range(x.shape[1])
    )


def kind_fit(kind: Kind) -> Trial:
    torch.set_default_dtype(torch.float32)
    sparse = bool(kind.tables) and kind.optimizer == "sgd"
    ops = Ops(
        torch.tanh,
        torch.sigmoid,
        torch.relu,
        torch.sin,
        torch.cos,
        torch.exp,
        torch.minimum,
        join=torch.cat,
        lookup=lambda table, codes: functional.embedding(codes, table, sparse=sparse),
        layer_norm=lambda x, scale, shift: functional.layer_norm(x, scale.shape, scale, shift),
        cross_entropy=partial(functional.cross_entropy, reduction="none"),
        noise=torch.randn_like,
        scan=lambda f, state, items: reduce(f, items, state),
        laplacian=_laplacian,
    )
    weights = {name: torch.tensor(a, requires_grad=True) for name, a in kind.weights().items()}
    optimizer = OPTIMIZERS[kind.optimizer](weights.values(), lr=kind.rate, fused=not sparse)
    data = [torch.from_numpy(column) for column in kind.data()]

    def epoch() -> None:
        for rows in torch.randperm(len(data[0])).view(kind.steps, -1):
            *inputs, target = (column.index_select(0, rows) for column in data)
            optimizer.zero_grad()
            kind.losses(ops, kind.forward(ops, weights, *inputs), target).mean().backward()
            optimizer.step()

    score = partial(kind.score, replace(ops, noise=torch.zeros_like), weights, torch.from_numpy)
    return Trial(epoch, score, kind.steps)
