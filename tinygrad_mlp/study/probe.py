"""Measure each layer of a model while the engine runs it forward and back."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data import Samples, Task
from ..kernels.storage import Array
from ..nn import Module
from ..nn.activations import ACTIVATIONS
from ..pickling import Picklable
from ..tensor import (
    ChainRuleStep,
    Op,
    Tensor,
    enable_grad,
    no_grad,
    observer,
    setting,
    walk,
)
from ..training.objective import Objective
from .text import sum_of_squares

# Rows go through in batches, so that memory does not grow with the data.
_BATCH_SIZE = 512

_PRODUCTS = ("matmul", "sparse_matmul")
# GELU and SiLU are no ops of their own: each is x times a gate.
_GATED = {"normal_cdf": "gelu", "sigmoid": "silu"}
# Further than this from the middle of its range, a unit's slope is under 4% of its steepest.
_SATURATION = {"sigmoid": (0.5, 0.49), "tanh": (0.0, 0.98)}


@dataclass(frozen=True)
class LayerFlow(Picklable):
    """One weight matrix and the activation after it. A figure that does not apply is None."""

    name: str
    activation: str | None
    units: int
    activation_size: float  # the root mean square of its outputs
    signal: float | None  # the norm of d (a row's loss) / d (x @ W), as a root mean square by row
    weight_gradient: float | None  # the norm of d loss / d W
    dead: float | None  # the share of ReLU units that give 0 for every row
    saturated: float | None  # the share of sigmoid or tanh units that are flat, averaged over rows


def measure(model: Module, objective: Objective, data: Samples) -> tuple[float, list[LayerFlow]]:
    """The mean loss over `data`, and the figures of each layer, in the order in which they ran."""
    probe, rows, mean_loss = _Probe(model), len(data), 0.0
    # A loss of one's own need not be a mean over rows, so it sees them all at once.
    is_own = any(head.task is Task.UNKNOWN for head in objective.heads)
    block = data.block(math.ceil(rows / (1 if is_own else math.ceil(rows / _BATCH_SIZE))))
    mean_weights = [Tensor(np.float64(total / rows)) for total in objective.total_weights(block)]
    with _buffers_restored(model), enable_grad(), np.errstate(all="ignore"):
        for batch in block.tensors():
            inputs, target, _ = block.layout.unpack(batch)
            with setting(observer, probe):
                output = model(*inputs)
            loss = objective.measure(output, target, None, mean_weights=mean_weights)[0]
            loss = loss * (len(batch[-1]) / rows)
            with setting(observer, probe):
                gradients = walk(loss)
            probe.end_batch(gradients)
            mean_loss += loss.item()
        return mean_loss, [layer.figures(rows) for layer in probe.layers.values()]


@contextmanager
def _buffers_restored(model: Module) -> Iterator[None]:
    """Undo what a pass in training mode does to running statistics and dropout's stream."""
    parameters = set(model.parameters())
    saved = {t: t.numpy() for _, t in model.named_tensors() if t not in parameters}
    try:
        yield
    finally:
        with no_grad():
            for tensor, values in saved.items():
                if not np.array_equal(tensor.raw, values):  # a write would void a user's graph
                    tensor[...] = values


class _Layer:
    """The running totals of one weight matrix."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.activation: str | None = None
        self.values = self.saturated = 0
        self.squares = 0.0
        self.alive: Any = False
        self.signal: float | None = None
        self.gradient: Tensor | None = None

    def add(self, use: _Use) -> None:
        activation, output = use.activation, use.by_row()
        self.activation = activation
        if use.gradient is not None:
            self.signal = (self.signal or 0.0) + sum_of_squares(use.gradient.raw)
        self.values += output.size
        self.squares += sum_of_squares(output)
        self.alive = self.alive | output.any(axis=0)
        if activation in _SATURATION:
            middle, reach = _SATURATION[activation]
            self.saturated += int(np.count_nonzero(np.abs(output - middle) > reach))

    def figures(self, rows: int) -> LayerFlow:
        gradient = self.gradient
        return LayerFlow(
            self.name,
            self.activation,
            self.alive.size,
            math.sqrt(self.squares / self.values),
            None if self.signal is None else math.sqrt(self.signal * rows),
            None if gradient is None else math.sqrt(sum_of_squares(gradient.raw)),
            1 - float(self.alive.mean()) if self.activation == "relu" else None,
            self.saturated / self.values if self.activation in _SATURATION else None,
        )


@dataclass
class _Use:
    """One product with a weight matrix, and the latest result that has been made from it."""

    layer: _Layer
    product: Tensor
    output: Tensor
    unit_axis: int  # of the product: -1 for x @ W, and -2 for W @ x
    activation: str | None = None
    gradient: Tensor | None = None  # of the product

    def by_row(self) -> Array:
        """The output as (rows, units)."""
        output = self.output.raw
        if output.shape == self.product.shape:
            output = output.swapaxes(self.unit_axis, -1)
        return output.reshape(-1, self.product.shape[self.unit_axis])


class _Probe:
    """An observer. It goes by ops, so it sees `x.relu()` in a `forward` as well as `nn.ReLU`."""

    def __init__(self, model: Module) -> None:
        self.names = {p: path for path, p in model.named_parameters() if p.ndim > 1}
        self.layers: dict[Tensor, _Layer] = {}
        self._begin_batch()

    def _begin_batch(self) -> None:
        self.weights = {p: p for p in self.names}  # and what is made of a weight alone, such as W.T
        self.uses: dict[Tensor, _Use] = {}  # by each result that stems from one
        self.products: dict[Any, _Use] = {}

    def forward(self, out: Tensor, op: Op, inputs: Sequence[Any]) -> None:
        tensors = [x for x in inputs if isinstance(x, Tensor)]
        weight = next((self.weights[x] for x in reversed(tensors) if x in self.weights), None)
        uses = [self.uses[x] for x in tensors if x in self.uses]
        if weight is not None and op.name in _PRODUCTS:
            name = self.names[weight].removesuffix(".weight")
            layer = self.layers.setdefault(weight, _Layer(name))
            is_left = tensors[-1] not in self.weights
            self.uses[out] = self.products[out] = _Use(layer, out, out, -2 if is_left else -1)
        elif uses:
            use = self.uses[out] = max(uses, key=lambda use: use.product.serial)
            if use.activation is None and out.size == use.product.size:
                use.output = out
                use.activation = op.name if op.name in ACTIVATIONS or op.name in _GATED else None
            elif op.name == "mul" and use.activation in _GATED and _is_gate(use.output, *inputs):
                use.output, use.activation = out, _GATED[use.activation]
        elif weight is not None:
            self.weights[out] = weight

    def backward(self, step: ChainRuleStep) -> None:
        if step.parent in self.products:
            self.products[step.parent].gradient = step.total

    def end_batch(self, gradients: dict[Tensor, Tensor]) -> None:
        for use in self.products.values():
            use.layer.add(use)
        for weight, layer in self.layers.items():
            if (new := gradients.get(weight)) is not None:
                layer.gradient = new if layer.gradient is None else layer.gradient + new
        self._begin_batch()


def _is_gate(gate: Tensor, x: Any, other: Any) -> bool:
    return other is gate and any(x is source for source in gate.inputs)
