"""SGD, Adam, AdamW and RMSprop, with PyTorch's formulas.

The order of the operations matters for speed: the compiler keeps `w -= lr * g`, `a * b + c * d` and
`w -= a * m / (sqrt(v) + e)` in registers, inside the matmul that makes the gradient.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from ..arguments import check_number
from ..autograd import Tensor
from ..kernels import door
from ..state import buffer
from .optimizer import Optimizer, Scalars, State


def zeros_for(parameter: Tensor, *names: str) -> State:
    """State for one parameter: a buffer of its shape under each name."""
    return {name: buffer(parameter.shape, parameter.dtype) for name in names}


def set_to_sum(target: Tensor, a: Tensor, b: Tensor) -> None:
    """`target[...] = a + b`, without the temporary and the copy that cost an eager step dearly."""
    door.update(target._array, "add", a._array, b._array)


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
            set_to_sum(v, self.momentum * v, g)
            g = self.momentum * v + g if self.nesterov else v
        w -= lr * g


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
        set_to_sum(m, beta1 * m, (1 - beta1) * g)
        set_to_sum(v, beta2 * v, (1 - beta2) * (g * g))
        w -= lr * m / (v.sqrt() + eps)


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
        set_to_sum(v, self.alpha * v, (1 - self.alpha) * (g * g))
        if self.momentum:
            velocity = state["velocity"]
            set_to_sum(velocity, self.momentum * velocity, g / (v.sqrt() + self.eps))
            w -= lr * velocity
        else:
            w -= lr * g / (v.sqrt() + self.eps)
