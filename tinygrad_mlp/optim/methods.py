"""SGD, Adam, AdamW and RMSprop, with PyTorch's formulas.

Each line of an update is one kernel call, in place. Written with Tensor operators it would compile
to the same program, but an eager step would make a temporary for every product.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from ..arguments import check_number
from ..kernels import door
from ..state import buffer
from ..tensor import Tensor
from .optimizer import Optimizer, Scalars, State


def zeros_for(parameter: Tensor, *names: str) -> State:
    """State for one parameter: a buffer of its shape under each name."""
    return {name: buffer(parameter.shape, parameter.dtype) for name in names}


def descend(w: Tensor, lr: Tensor, g: Tensor) -> None:
    """w -= lr * g"""
    door.update(w._array, "sub(_,mul(_,_))", w._array, lr._array, g._array)


def descend_scaled(w: Tensor, lr: Tensor, g: Tensor, v: Tensor, eps: Tensor | float) -> None:
    """w -= lr * g / (sqrt(v) + eps)"""
    operands = lr._array, g._array, v._array, eps._array if isinstance(eps, Tensor) else eps
    door.update(w._array, "sub(_,div(mul(_,_),add(sqrt(_),_)))", w._array, *operands)


def accumulate(v: Tensor, momentum: float, g: Tensor) -> None:
    """v = momentum * v + g"""
    door.update(v._array, "add(mul(_,_),_)", momentum, v._array, g._array)


def average(m: Tensor, keep: float, g: Tensor) -> None:
    """m = keep * m + (1 - keep) * g"""
    door.update(m._array, "add(mul(_,_),mul(_,_))", keep, m._array, 1 - keep, g._array)


def average_square(v: Tensor, keep: float, g: Tensor) -> None:
    """v = keep * v + (1 - keep) * g * g"""
    operands = keep, v._array, 1 - keep, g._array, g._array
    door.update(v._array, "add(mul(_,_),mul(_,mul(_,_)))", *operands)


class SGD(Optimizer):
    """w -= lr * g. With momentum, g gives way to the velocity v = momentum * v + g.

    Nesterov's form looks one step ahead, and moves by g + momentum * v.
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
    ) -> None:
        self.momentum = check_number("momentum", momentum, 0, 1, "[]")
        if nesterov and not momentum:
            raise ValueError("nesterov=True needs a momentum above 0")
        self.nesterov = bool(nesterov)
        self.weight_decay = check_number("weight_decay", weight_decay)
        super().__init__(params, lr)

    def init_state(self, parameter: Tensor) -> State:
        return zeros_for(parameter, "velocity") if self.momentum else {}

    def update(self, w: Tensor, g: Tensor, state: State, lr: Tensor) -> None:
        if self.weight_decay:
            g = self.weight_decay * w + g
        if self.momentum:
            v = state["velocity"]
            accumulate(v, self.momentum, g)
            g = self.momentum * v + g if self.nesterov else v
        descend(w, lr, g)


class Adam(Optimizer):
    """w -= lr * m' / (sqrt(v') + eps), where m and v are running means of g and of g^2.

    Both start at zero, so step t corrects them: m' = m / (1 - beta1^t), v' = v / (1 - beta2^t).
    `weight_decay` is added to the gradient, as an L2 penalty would be.
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        if np.shape(betas) != (2,):
            raise ValueError(f"betas must be a pair of numbers, not {betas!r}")
        self.betas = tuple(check_number("each of betas", beta, 0, 1) for beta in betas)
        self.eps = check_number("eps", eps)
        self.weight_decay = check_number("weight_decay", weight_decay)
        super().__init__(params, lr)
        self.beta1_power = buffer((), np.float64, 1)
        self.beta2_power = buffer((), np.float64, 1)

    def init_state(self, parameter: Tensor) -> State:
        return zeros_for(parameter, "mean", "mean_square")

    def begin_step(self) -> Scalars:
        return self.cast(*self.corrected_scalars())

    def corrected_scalars(self) -> tuple[Tensor, Tensor]:
        """Advance t, and fold both corrections into the rate and eps, so m and v need none."""
        self.beta1_power *= self.betas[0]
        self.beta2_power *= self.betas[1]
        root = (1 - self.beta2_power).sqrt()
        return self.rate * root / (1 - self.beta1_power), self.eps * root

    def update(self, w: Tensor, g: Tensor, state: State, lr: Tensor, eps: Tensor) -> None:
        if self.weight_decay:
            g = self.weight_decay * w + g
        self.move(w, g, state, lr, eps)

    def move(self, w: Tensor, g: Tensor, state: State, lr: Tensor, eps: Tensor) -> None:
        """The update without weight decay."""
        beta1, beta2 = self.betas
        m, v = state["mean"], state["mean_square"]
        average(m, beta1, g)
        average_square(v, beta2, g)
        descend_scaled(w, lr, m, v, eps)


class AdamW(Adam):
    """Adam whose weight decay bypasses the running means: each step, w *= 1 - lr * weight_decay."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def begin_step(self) -> Scalars:
        shrink = [1 - self.rate * self.weight_decay] if self.weight_decay else []
        return self.cast(*self.corrected_scalars(), *shrink)

    def update(
        self,
        w: Tensor,
        g: Tensor,
        state: State,
        lr: Tensor,
        eps: Tensor,
        shrink: Tensor | None = None,
    ) -> None:
        if shrink is not None:
            w *= shrink
        self.move(w, g, state, lr, eps)


class RMSprop(Optimizer):
    """w -= lr * g / (sqrt(v) + eps), where v is a running mean of g^2 that keeps `alpha` a step."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.01,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
    ) -> None:
        self.alpha = check_number("alpha", alpha, 0, 1)
        self.eps = check_number("eps", eps)
        self.weight_decay = check_number("weight_decay", weight_decay)
        self.momentum = check_number("momentum", momentum, 0, 1, "[]")
        super().__init__(params, lr)

    def init_state(self, parameter: Tensor) -> State:
        return zeros_for(parameter, "mean_square", *(["velocity"] if self.momentum else []))

    def update(self, w: Tensor, g: Tensor, state: State, lr: Tensor) -> None:
        if self.weight_decay:
            g = self.weight_decay * w + g
        v = state["mean_square"]
        average_square(v, self.alpha, g)
        if self.momentum:
            velocity = state["velocity"]
            accumulate(velocity, self.momentum, g / (v.sqrt() + self.eps))
            descend(w, lr, velocity)
        else:
            descend_scaled(w, lr, g, v, self.eps)
