"""The engine's side of an MLP estimator: the model, and its weights as NumPy arrays."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from .. import nn
from ..kernels.storage import Array, expose
from ..state import buffer
from .base import assign


class Architecture(NamedTuple):
    hidden_layer_sizes: tuple[int, ...]
    activation: str
    dropout: tuple[float, ...]
    batch_norm: bool


def engine_name(activation: str) -> str:
    return "sigmoid" if activation == "logistic" else activation


class Body(nn.Sequential):
    """The layers that a Trainer fits. `alpha` is a Tensor, so that no program depends on it."""

    def __init__(self, layers: list[nn.Module], dtype: np.dtype) -> None:
        super().__init__(*layers)
        self.alpha = buffer((), dtype)


class Network:
    """`model` gives the estimator's outputs. `body` is the same layers without the last activation.

    `weights["coefs_"]` and `weights["intercepts_"]` are lists of the parameters' own memory. A user
    may write into an array, or replace one, so `take_up` comes before every use of the model.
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
        self.architecture, self.dtype = architecture, dtype
        self.model = nn.MLP(
            [n_in, *architecture.hidden_layer_sizes, n_out],
            engine_name(architecture.activation),
            engine_name(out_activation),
            norm="batch" if architecture.batch_norm else None,
            init="zeros",
            dtype=dtype,
        )
        linears = [layer for layer in self.model if isinstance(layer, nn.Linear)]
        self.parameters: dict[str, list[Any]] = {
            "coefs_": [layer.weight for layer in linears],
            "intercepts_": [layer.bias for layer in linears],
        }
        self.weights = self._exposed_arrays()

        gain = 2 if architecture.activation == "logistic" else 6
        for weight, bias in zip(*self.weights.values(), strict=True):
            bound = math.sqrt(gain / sum(weight.shape))
            weight[...] = generator.uniform(-bound, bound, weight.shape)
            bias[...] = generator.uniform(-bound, bound, bias.shape)
        # Added here, so that random_state seeds them and the engine's own generator is left alone.
        self.hidden: list[nn.Sequential] = []
        for following, share in zip(linears[1:], architecture.dropout, strict=True):
            end = self.model.layers.index(following)
            self.hidden.append(self.model[:end])
            if share:
                self.model.layers.insert(end, nn.Dropout(share, seed=generator.randint(2**31 - 1)))
        self.body = Body(self.model.layers[:-1], dtype)
        self.model.eval()
        if architecture.batch_norm or any(architecture.dropout):  # other layers have no modes
            self.body.eval()  # so that the Trainer turns training on while it fits

    def take_up(self) -> None:
        """Copy into the model any array that the user has put in the place of one of its own."""
        for name, own in self._arrays().items():
            given = self.weights[name]
            if len(given) != len(own):
                raise ValueError(f"{name} must list {len(own)} arrays, not {len(given)}")
            if not all(map(operator.is_, given, own)):
                for index, parameter in enumerate(self.parameters[name]):
                    assign(parameter, given[index], f"{name}[{index}]")
                given[:] = own

    def _arrays(self) -> dict[str, list[Array]]:
        return {name: [p._array for p in group] for name, group in self.parameters.items()}

    def _exposed_arrays(self) -> dict[str, list[Array]]:
        return {name: [*map(expose, arrays)] for name, arrays in self._arrays().items()}

    def __getstate__(self) -> dict[str, Any]:
        self.take_up()
        return vars(self) | {"weights": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.weights = self._exposed_arrays()
