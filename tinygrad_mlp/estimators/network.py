"""The engine's side of an MLP estimator: the model, and its weights as NumPy arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from .. import nn
from ..arguments import check_choice
from ..kernels.storage import Array, expose
from ..nn.module import training_mode
from ..pickling import Picklable
from ..tensor import no_grad
from . import formulas
from .base import assign

ACTIVATIONS: dict[str, Any] = {"logistic": nn.Sigmoid, **nn.activations.ACTIVATIONS}


class Architecture(NamedTuple):
    hidden_layer_sizes: tuple[int, ...]
    activation: str
    dropout: tuple[float, ...]
    batch_norm: bool


class Body(nn.Sequential):
    """The layers that are trained. `alpha` is a Tensor, so that no program depends on it."""

    def __init__(self, layers: list[nn.Module], dtype: np.dtype) -> None:
        super().__init__(*layers)
        self.alpha = nn.Buffer(np.zeros((), dtype))


class Network(Picklable):
    """`model` gives the estimator's outputs. `body` is the same layers without the last activation.

    `weights["coefs_"]` and `weights["intercepts_"]` are lists of the parameters' own memory. A user
    may replace an array or a layer, so `apply_edits` comes before every use of the model.
    """

    def __init__(
        self,
        architecture: Architecture,
        n_in: int,
        n_out: int,
        out_activation: str,
        dtype: np.dtype,
        generator: np.random.RandomState,
    ) -> None:
        self.architecture, self.out_activation = architecture, out_activation
        self.activations = architecture.activation, out_activation  # as the estimator last asked
        self.model = nn.MLP(
            [n_in, *architecture.hidden_layer_sizes, n_out],
            *["sigmoid" if name == "logistic" else name for name in self.activations],
            norm="batch" if architecture.batch_norm else None,
            init="zeros",
            dtype=dtype,
        )
        linears = self._linears()
        gain = 2 if architecture.activation == "logistic" else 6
        for layer in linears:
            bound = math.sqrt(gain / (layer.n_in + layer.n_out))
            for array in (expose(layer.weight.raw), expose(layer.bias.raw)):
                array[...] = generator.uniform(-bound, bound, array.shape)
        # Added here, so that random_state seeds them and the engine's own generator is left alone.
        for following, share in zip(linears[1:], architecture.dropout, strict=True):
            if share:
                dropout = nn.Dropout(share, seed=generator.randint(2**31 - 1))
                self.model.layers.insert(self.model.layers.index(following), dropout)
        for module in (self.model, *self.model):
            module.train_mode = False
        self.optimizer: Any = None
        self.settings: tuple[Any, ...] = ()  # the parameters that the optimizer was built from
        self._take_layers()

    def hidden(self, index: int) -> nn.Sequential:
        """The model as far as the hidden layer `index`."""
        following = self._linears()[1:]
        if index not in range(-len(following), len(following)):
            raise ValueError(
                f"layer is {index!r}, but the network has {len(following)} hidden layers"
            )
        return self.model[: self.model.layers.index(following[index])]

    def activate(self, activation: str, out_activation: str) -> None:
        """Replace each kind of activation whose name differs from the last that was asked for."""
        layers = self.model.layers
        if activation != self.activations[0]:
            make = ACTIVATIONS[check_choice("activation", activation, ACTIVATIONS)]
            layers[:-1] = [make() if type(x) in ACTIVATIONS.values() else x for x in layers[:-1]]
        if out_activation != self.activations[1]:
            layers[-1] = ACTIVATIONS[check_choice("out_activation_", out_activation, ACTIVATIONS)]()
        self.activations = activation, out_activation

    def apply_edits(self) -> None:
        """Take in any array or layer that the user has put in the place of one of the model's."""
        for name, pairs in self._own.items():
            given = self.weights[name]
            if len(given) != len(pairs):
                raise ValueError(f"{name} must list {len(pairs)} arrays, not {len(given)}")
            for index, (parameter, array) in enumerate(pairs):
                if given[index] is not array:
                    assign(parameter, given[index], f"{name}[{index}]")
                    given[index] = array
        if self.has_new_layers():
            self._take_layers()
            self.optimizer = None

    def has_new_layers(self) -> bool:
        """Whether a layer, or the memory of a weight, has been replaced."""
        for layer, weight, bias in self._memory:
            if layer.weight.raw is not weight or layer.bias.raw is not bias:
                return True
        return self.model.layers != self._layers

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Put the model in training mode for a while, if any of its layers has modes."""
        has_modes = any(type(x) not in (nn.Linear, *ACTIVATIONS.values()) for x in self._layers)
        with training_mode(self.model) if has_modes else nullcontext():
            yield

    def snapshot(self) -> list[Array]:
        return [tensor.numpy() for tensor in self._tensors]

    def restore(self, snapshot: list[Array]) -> None:
        with no_grad():
            for tensor, values in zip(self._tensors, snapshot, strict=True):
                tensor[...] = values

    def _linears(self) -> list[Any]:
        return [layer for layer in self.model if isinstance(layer, nn.Linear)]

    def _take_layers(self) -> None:
        """Work out all that follows from the model's layers."""
        self._layers, linears = [*self.model], self._linears()
        self.dtype = linears[0].weight.dtype
        self._memory = [(x, expose(x.weight.raw), expose(x.bias.raw)) for x in linears]
        self._own = {
            "coefs_": [(layer.weight, weight) for layer, weight, _ in self._memory],
            "intercepts_": [(layer.bias, bias) for layer, _, bias in self._memory],
        }
        self.weights = {name: [array for _, array in pairs] for name, pairs in self._own.items()}
        self.body = Body(self._layers[:-1], self.dtype)
        self._tensors = [tensor for _, tensor in self.model.named_tensors()]
        self.parameters = [x for x in self._tensors if isinstance(x, nn.Parameter)]
        self.train_step, self.evaluate = formulas.train_step.sibling(), formulas.evaluate.sibling()

    def __getstate__(self) -> dict[str, Any]:
        self.apply_edits()
        kept = ("out_activation", "activations", "model", "optimizer", "settings")
        return {"architecture": tuple(self.architecture)} | {n: getattr(self, n) for n in kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.architecture = Architecture(*self.architecture)
        self._take_layers()
