"""L-BFGS: SciPy's search, on our gradients."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..arguments import check_count, check_number
from ..kernels.storage import Array
from ..tensor import Tensor, no_grad
from .optimizer import ParameterHolder


class LBFGS(ParameterHolder):
    """A quasi-Newton method for a loss over the whole data. It finds its own step sizes.

    One `step` is a fresh search of up to `max_iter` iterations and `max_eval` evaluations. It ends
    sooner once no gradient exceeds `tolerance_grad`, or the loss falls by less than the share
    `tolerance_change`. `result` is SciPy's account of the last search.
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        *,
        max_iter: int = 20,
        max_eval: int = 15000,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 10,
    ) -> None:
        super().__init__(params)
        self.max_iter = check_count("max_iter", max_iter)
        self.max_eval = check_count("max_eval", max_eval)
        self.tolerance_grad = check_number("tolerance_grad", tolerance_grad)
        self.tolerance_change = check_number("tolerance_change", tolerance_change)
        self.history_size = check_count("history_size", history_size)
        self.result: Any = None

    def step(
        self, closure: Callable[[], Tensor | float], callback: Callable[[float], Any] | None = None
    ) -> float:
        """Minimise the loss, and return its last value.

        `closure()` computes the loss, calls `backward()` and returns the loss. `callback(loss)`
        follows each iteration, and may raise StopIteration. After any other exception, Ctrl-C
        included, the parameters are those of the last finished iteration.
        """
        from scipy.optimize import minimize

        moving = [parameter for parameter in self.parameters if parameter.requires_grad]
        if not moving:
            raise ValueError("every parameter is frozen: there is nothing to optimize")
        accepted = _flatten(moving)

        def loss_and_gradient(point: Array) -> tuple[float, Array]:
            _unflatten(point, moving)
            self.zero_grad()
            loss = closure()
            value = loss.item() if isinstance(loss, Tensor) else float(loss)
            if all(parameter.grad is None for parameter in moving):
                raise ValueError("the closure left no gradients: it must call loss.backward()")
            return value, _flatten([0 * p.detach() if p.grad is None else p.grad for p in moving])

        def accept(intermediate_result: Any) -> None:  # SciPy goes by this parameter's name
            accepted[...] = intermediate_result.x
            if callback is not None:
                callback(float(intermediate_result.fun))

        options = {
            "maxiter": self.max_iter,
            "maxfun": self.max_eval,
            "gtol": self.tolerance_grad,
            "ftol": self.tolerance_change,
            "maxcor": self.history_size,
        }
        try:
            self.result = minimize(
                loss_and_gradient,
                accepted.copy(),
                method="L-BFGS-B",
                jac=True,
                callback=accept,
                options=options,
            )
        finally:
            _unflatten(accepted, moving)  # the last point tried may have been rejected
        return float(self.result.fun)


def _flatten(tensors: list[Tensor]) -> Array:
    return np.concatenate([tensor.numpy().ravel() for tensor in tensors], dtype=np.float64)


def _unflatten(point: Array, parameters: list[Tensor]) -> None:
    start = 0
    with no_grad():
        for parameter in parameters:
            values = point[start : start + parameter.size].reshape(parameter.shape)
            parameter[...] = Tensor(values, dtype=parameter.dtype)
            start += parameter.size
