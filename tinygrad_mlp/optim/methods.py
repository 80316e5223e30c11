"""SGD, Adam, AdamW and RMSprop, with PyTorch's formulas."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arguments import check_number
from ..state import buffer, checked, is_loading
from ..tensor import Tensor
from .optimizer import Optimizer, Params, State


def zeros_for(parameter: Tensor, *names: str) -> State:
    """State for one parameter: a buffer of its shape under each name."""
    return {name: buffer(parameter.shape, parameter.dtype) for name in names}


def _check_betas(name: str, betas: Any) -> tuple[float, ...]:
    if np.shape(betas) != (2,):
        raise ValueError(f"{name} must be a pair of numbers, not {betas!r}")
    return tuple(check_number(f"each of {name}", beta, 0, 1) for beta in betas)


def _check_nesterov(name: str, value: Any) -> bool:
    if value not in (True, False):  # PyTorch has `dampening` in its place
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)


class _Decaying(Optimizer):
    """An optimizer with `weight_decay`, which each group has to itself, as it has `lr`."""

    def __init__(self, params: Params, lr: float, weight_decay: float) -> None:
        super().__init__(params, lr, weight_decay=weight_decay)
        self._decay = self.dials["weight_decay"]
        self._decay.is_unused = self.weight_decay == 0  # steps then leave the decay out

    @property
    def weight_decay(self) -> float:
        return float(self._decay.value.item())

    @weight_decay.setter
    def weight_decay(self, value: float | Tensor) -> None:
        self._decay.set(value)

    def decayed(self, w: Tensor, g: Tensor, lr: Tensor) -> Tensor:
        """The gradient with the decay added, as an L2 penalty would add it."""
        if self._decay.is_unused:
            return g
        return self._setting_for(w, "weight_decay") * w + g


class _WithMomentum(_Decaying):
    """It keeps a velocity exactly while it has momentum, so its state follows from its settings."""

    momentum = checked(check_number, 0, 1, "[]")

    def __setattr__(self, name: str, value: Any) -> None:
        had_velocity = bool(self.__dict__.get("momentum"))
        super().__setattr__(name, value)
        if name == "momentum" and "state" in self.__dict__ and bool(value) != had_velocity:
            self.set_parameters(self.parameters)

    def init_state(self, parameter: Tensor) -> State:
        return zeros_for(parameter, "velocity") if self.momentum else {}


class SGD(_WithMomentum):
    """w -= lr * g. With momentum, g gives way to the velocity v = momentum * v + g.

    Nesterov's form looks one step ahead, and moves by g + momentum * v.
    """

    nesterov = checked(_check_nesterov)

    def __init__(
        self,
        params: Params,
        lr: float = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
    ) -> None:
        self.momentum, self.nesterov = momentum, nesterov
        if nesterov and not momentum and not is_loading():
            raise ValueError("nesterov=True needs a momentum above 0")
        super().__init__(params, lr, weight_decay)

    def update(self, w: Tensor, g: Tensor, state: State, lr: Tensor) -> None:
        g = self.decayed(w, g, lr)
        if self.momentum:
            v = state["velocity"]
            v[...] = self.momentum * v + g
            g = self.momentum * v + g if self.nesterov else v
        w -= lr * g


class Adam(_Decaying):
    """w -= lr * m' / (sqrt(v') + eps), where m and v are running means of g and of g^2.

    Both start at zero, so a parameter's step t corrects them: m' = m / (1 - beta1^t) and
    v' = v / (1 - beta2^t). `weight_decay` is added to the gradient, as an L2 penalty would be.
    """

    betas = checked(_check_betas)
    eps = checked(check_number)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        self.betas, self.eps = betas, eps
        super().__init__(params, lr, weight_decay)

    def init_state(self, parameter: Tensor) -> State:
        corrections = {name: buffer((), parameter.dtype) for name in ("correction1", "correction2")}
        return zeros_for(parameter, "mean", "mean_square") | corrections

    def update(self, w: Tensor, g: Tensor, state: State, lr: Tensor) -> None:
        g = self.decayed(w, g, lr)
        m, v, (beta1, beta2) = state["mean"], state["mean_square"], self.betas
        m[...] = beta1 * m + (1 - beta1) * g
        v[...] = beta2 * v + (1 - beta2) * (g * g)
        factor, eps = self.corrections(state)
        w -= lr * factor * m / (v.sqrt() + eps)

    def corrections(self, state: State) -> tuple[Tensor, Tensor]:
        """Advance t, and fold both corrections into a factor and eps, so that m and v need none."""
        c1, c2, (beta1, beta2) = state["correction1"], state["correction2"], self.betas
        c1[...] = beta1 * c1 + (1 - beta1)  # 1 - beta^t is the running mean of ones
        c2[...] = beta2 * c2 + (1 - beta2)
        root = c2.sqrt()
        return root / c1, self.eps * root


class AdamW(Adam):
    """Adam whose weight decay bypasses the running means: each step, w *= 1 - lr * weight_decay."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def decayed(self, w: Tensor, g: Tensor, lr: Tensor) -> Tensor:
        if not self._decay.is_unused:
            w *= 1 - lr * self._setting_for(w, "weight_decay")
        return g


class RMSprop(_WithMomentum):
    """w -= lr * g / (sqrt(v) + eps), where v is a running mean of g^2 that keeps `alpha` a step."""

    alpha = checked(check_number, 0, 1)
    eps = checked(check_number)

    def __init__(
        self,
        params: Params,
        lr: float = 0.01,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
    ) -> None:
        self.alpha, self.eps, self.momentum = alpha, eps, momentum
        super().__init__(params, lr, weight_decay)

    def init_state(self, parameter: Tensor) -> State:
        return zeros_for(parameter, "mean_square") | super().init_state(parameter)

    def update(self, w: Tensor, g: Tensor, state: State, lr: Tensor) -> None:
        g = self.decayed(w, g, lr)
        v = state["mean_square"]
        v[...] = self.alpha * v + (1 - self.alpha) * (g * g)
        if self.momentum:
            velocity = state["velocity"]
            velocity[...] = self.momentum * velocity + g / (v.sqrt() + self.eps)
            w -= lr * velocity
        else:
            w -= lr * g / (v.sqrt() + self.eps)
