"""A multilayer perceptron made of single `Value`s, in which every product can be followed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

from .pickling import Picklable
from .tensor import Value, random

__all__ = ["MLP", "Layer", "Module", "Neuron"]

Inputs = Sequence[Value | float]

_ACTIVATIONS = ("relu", "sigmoid", "tanh", None)


class Module(Picklable):
    """Anything with parameters."""

    def parameters(self) -> list[Value]:
        return []

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = 0.0


class Neuron(Module):
    """activation(w . x + b). The weights start uniform within 1 / sqrt(n_in), and the bias at 0."""

    def __init__(self, n_in: int, activation: str | None = "relu") -> None:
        if activation not in _ACTIVATIONS:
            raise ValueError(f"activation must be one of {_ACTIVATIONS}, not {activation!r}")
        if n_in < 1:
            raise ValueError(f"a neuron needs at least one input, not {n_in}")
        draws = random.numpy_generator().uniform(-1, 1, n_in) / math.sqrt(n_in)
        self.weights = [Value(draw) for draw in draws]
        self.bias = Value(0.0)
        self.activation = activation

    def __call__(self, x: Inputs) -> Value:
        if len(x) != len(self.weights):
            raise ValueError(f"the neuron takes {len(self.weights)} inputs, but got {len(x)}")
        total = self.bias
        for weight, feature in zip(self.weights, x, strict=True):
            total = total + weight * feature
        return total if self.activation is None else getattr(total, self.activation)()

    def parameters(self) -> list[Value]:
        return [*self.weights, self.bias]

    def __repr__(self) -> str:
        return f"Neuron({len(self.weights)}, activation={self.activation!r})"


class Layer(Module):
    """`n_out` neurons that all see the same inputs."""

    def __init__(self, n_in: int, n_out: int, activation: str | None = "relu") -> None:
        if n_out < 1:
            raise ValueError(f"a layer needs at least one neuron, not {n_out}")
        self.neurons = [Neuron(n_in, activation) for _ in range(n_out)]

    def __call__(self, x: Inputs) -> list[Value]:
        return [neuron(x) for neuron in self.neurons]

    def parameters(self) -> list[Value]:
        return [parameter for neuron in self.neurons for parameter in neuron.parameters()]

    def __repr__(self) -> str:
        return f"Layer({len(self.neurons)} x {self.neurons[0]})"


class MLP(Module):
    """Layers in a row, sized as for `nn.MLP`: `MLP([2, 4, 1])`. It returns a list of outputs."""

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str | None = "relu",
        output_activation: str | None = None,
    ) -> None:
        if not isinstance(sizes, Sequence) or len(sizes) < 2:
            raise ValueError(f"sizes lists the inputs, then each layer, as in [2, 4, 1]: {sizes}")
        *hidden, last = pairwise(sizes)
        self.layers = [Layer(n_in, n_out, activation) for n_in, n_out in hidden]
        self.layers.append(Layer(*last, output_activation))
        for depth, layer in enumerate(self.layers, 1):
            for unit, neuron in enumerate(layer.neurons):
                neuron.bias.label = f"b{depth}[{unit}]"
                for source, weight in enumerate(neuron.weights):
                    weight.label = f"w{depth}[{source},{unit}]"

    def __call__(self, x: Inputs) -> list[Value]:
        outputs = self.layers[0](x)
        for layer in self.layers[1:]:
            outputs = layer(outputs)
        return outputs

    def parameters(self) -> list[Value]:
        return [parameter for layer in self.layers for parameter in layer.parameters()]

    def __repr__(self) -> str:
        return f"MLP({self.layers})"
