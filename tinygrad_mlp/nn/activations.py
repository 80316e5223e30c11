"""A layer for each activation of the engine."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..arguments import check_choice, check_count, check_number
from ..state import checked
from ..tensor import Tensor, as_tensor
from .layers import PerFeature, new_parameter
from .module import Module


class Identity(Module):
    def forward(self, x: Any) -> Tensor:
        return as_tensor(x)


class ReLU(Module):
    """max(x, 0)"""

    def forward(self, x: Any) -> Tensor:
        return as_tensor(x).relu()


class LeakyReLU(Module):
    """x where x > 0, else negative_slope * x"""

    negative_slope = checked(check_number, -math.inf, math.inf, "()")

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = negative_slope

    def forward(self, x: Any) -> Tensor:
        return as_tensor(x).leaky_relu(self.negative_slope)


class ELU(Module):
    """x where x > 0, else alpha * (exp(x) - 1)"""

    alpha = checked(check_number)

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def forward(self, x: Any) -> Tensor:
        return as_tensor(x).elu(self.alpha)


class SELU(Module):
    """ELU with the two constants that keep activations at mean 0 and variance 1"""

    def forward(self, x: Any) -> Tensor:
        return 1.0507009873554805 * as_tensor(x).elu(1.6732632423543772)


class Mish(Module):
    """x * tanh(softplus(x))"""

    def forward(self, x: Any) -> Tensor:
        x = as_tensor(x)
        return x * x.softplus().tanh()


class GELU(Module):
    """x times the normal distribution function of x"""

    def forward(self, x: Any) -> Tensor:
        return as_tensor(x).gelu()


class SiLU(Module):
    """x * sigmoid(x)"""

    def forward(self, x: Any) -> Tensor:
        return as_tensor(x).silu()


class Softplus(Module):
    """log(1 + exp(x))"""

    def forward(self, x: Any) -> Tensor:
        return as_tensor(x).softplus()


class Sigmoid(Module):
    """1 / (1 + exp(-x))"""

    def forward(self, x: Any) -> Tensor:
        return as_tensor(x).sigmoid()


class Tanh(Module):
    def forward(self, x: Any) -> Tensor:
        return as_tensor(x).tanh()


class Exp(Module):
    """e ** x, for outputs that must be positive, such as the mean of a count"""

    def forward(self, x: Any) -> Tensor:
        return as_tensor(x).exp()


class _AlongAxis(Module):
    axis = checked(check_count, -64)  # NumPy has no more axes than that

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis


class Softmax(_AlongAxis):
    """exp(x) / sum(exp(x)) along `axis`"""

    def forward(self, x: Any) -> Tensor:
        return as_tensor(x).softmax(axis=self.axis)


class LogSoftmax(_AlongAxis):
    """x - log(sum(exp(x))) along `axis`"""

    def forward(self, x: Any) -> Tensor:
        return as_tensor(x).log_softmax(axis=self.axis)


ACTIVATIONS: dict[str, type[Module]] = {
    "identity": Identity,
    "relu": ReLU,
    "leaky_relu": LeakyReLU,
    "elu": ELU,
    "selu": SELU,
    "mish": Mish,
    "gelu": GELU,
    "silu": SiLU,
    "softplus": Softplus,
    "sigmoid": Sigmoid,
    "tanh": Tanh,
    "exp": Exp,
    "softmax": Softmax,
    "log_softmax": LogSoftmax,
}


class Lambda(Module):
    """Any function of Tensors as a layer. Sequential and MLP wrap a function in one themselves."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if isinstance(function, type) or not callable(function):
            raise TypeError(
                "layers must be Module instances or functions, as separate arguments, such as "
                f"Sequential(Linear(2, 3), ReLU()), not {function!r:.80}"
            )
        self.function = function

    def forward(self, x: Any) -> Any:
        return self.function(as_tensor(x) if isinstance(x, np.ndarray) else x)


class Blend(PerFeature):
    """x + a * (f(x) - x), for the named activation f. Each feature learns its own a, from 1."""

    activation = checked(check_choice, ACTIVATIONS)

    def __init__(self, activation: str, n_features: int, dtype: DTypeLike = np.float32) -> None:
        self.activation, self.n_features, self.dtype = activation, n_features, dtype
        self.weight = new_parameter((self.n_features,), dtype, 1)

    def forward(self, x: Any) -> Tensor:
        x = self._input(x)
        return x + self.weight * (ACTIVATIONS[self.activation]().forward(x) - x)
