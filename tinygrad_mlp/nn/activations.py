"""A layer for each activation of the engine."""

import math
from typing import Any

from ..arguments import check_count, check_number
from ..state import checked
from ..tensor import Tensor, as_tensor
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


class Softmax(Module):
    """exp(x) / sum(exp(x)) along `axis`"""

    axis = checked(check_count, -64)

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def forward(self, x: Any) -> Tensor:
        return as_tensor(x).softmax(axis=self.axis)


class LogSoftmax(Module):
    """x - log(sum(exp(x))) along `axis`"""

    axis = checked(check_count, -64)

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def forward(self, x: Any) -> Tensor:
        return as_tensor(x).log_softmax(axis=self.axis)


ACTIVATIONS: dict[str, type[Module]] = {
    "identity": Identity,
    "relu": ReLU,
    "leaky_relu": LeakyReLU,
    "elu": ELU,
    "gelu": GELU,
    "silu": SiLU,
    "softplus": Softplus,
    "sigmoid": Sigmoid,
    "tanh": Tanh,
    "exp": Exp,
    "softmax": Softmax,
    "log_softmax": LogSoftmax,
}
