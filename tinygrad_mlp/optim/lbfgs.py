"""L-BFGS, with the steps that SciPy's L-BFGS-B takes, and a memory that outlasts each search."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arguments import check_count, check_number
from ..kernels.storage import Array
from ..pickling import Picklable
from ..state import buffer, checked
from ..tensor import Tensor, no_grad
from .line_search import LinePoint, line_search
from .optimizer import ParameterHolder, checked_parameters

Closure = Callable[[], Tensor | float]
Moves = deque[tuple[Array, Array]]  # each move, and the change of gradient that it made


@dataclass
class SearchResult(Picklable):
    """How a search went, under SciPy's names: its loss, iterations and evaluations, and its end."""

    fun: float = math.nan
    nit: int = 0
    nfev: int = 0
    success: bool = False
    message: str = "it was interrupted"


class LBFGS(ParameterHolder):
    """A quasi-Newton method for a loss over the whole data. It finds its own step sizes.

    One `step` is a search of up to `max_iter` iterations and `max_eval` evaluations. It ends
    sooner once no gradient exceeds `tolerance_grad`, or the loss falls by less than the share
    `tolerance_change`. The next step goes on with the last `history_size` moves in its memory.
    """

    max_iter = checked(check_count)
    max_eval = checked(check_count)
    tolerance_grad = checked(check_number)
    tolerance_change = checked(check_number)
    history_size = checked(check_count, fixed=True)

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
        self.max_iter, self.max_eval, self.history_size = max_iter, max_eval, history_size
        self.tolerance_grad, self.tolerance_change = tolerance_grad, tolerance_change
        self.result: SearchResult | None = None
        self.set_parameters(params)

    def set_parameters(self, params: Iterable[Tensor]) -> None:
        """Move these from now on, with an empty memory."""
        self.parameters = checked_parameters(params)
        shape = self.history_size, sum(parameter.size for parameter in self.parameters)
        self.moves, self.changes = buffer(shape, np.float64), buffer(shape, np.float64)

    def forget(self) -> None:
        """Empty the memory, for a new problem."""
        self.set_parameters(self.parameters)

    def step(self, closure: Closure, callback: Callable[[float], Any] | None = None) -> float:
        """Minimise the loss, and return its last value.

        `closure()` computes the loss, calls `backward()` and returns the loss. `callback(loss)`
        follows each iteration, and may raise StopIteration. After any other exception, Ctrl-C
        included, the parameters are those of the last finished iteration.
        """
        moving = [parameter for parameter in self.parameters if parameter.requires_grad]
        if not moving:
            raise ValueError("every parameter is frozen: there is nothing to optimize")
        columns = np.flatnonzero(
            np.concatenate([np.full(p.size, p.requires_grad) for p in self.parameters])
        )
        search = _Search(self, moving, closure, self._recall(columns))
        self.result = result = search.result
        try:
            result.success, result.message = search.run(callback)
        finally:
            _unflatten(search.point, moving)  # the last point tried may have been rejected
            self._remember(search.memory, columns)
        return result.fun

    def _recall(self, columns: Array) -> Moves:
        """The memory for the parameters that are not frozen. Its unused rows are zero."""
        pairs = zip(self.moves.numpy(), self.changes.numpy(), strict=True)
        chosen = ((move[columns], change[columns]) for move, change in pairs)
        return deque((pair for pair in chosen if pair[0] @ pair[1] > 0), self.history_size)

    def _remember(self, memory: Moves, columns: Array) -> None:
        for side, tensor in enumerate((self.moves, self.changes)):
            rows = np.zeros(tensor.shape)
            for row, pair in zip(rows, memory, strict=False):
                row[columns] = pair[side]
            tensor[...] = rows


class _Search:
    """One `LBFGS.step`. `point` is the parameters of the last finished iteration, as one vector."""

    def __init__(self, limits: LBFGS, moving: list[Tensor], closure: Closure, memory: Moves):
        self.limits, self.moving, self.closure, self.memory = limits, moving, closure, memory
        self.point, self.result = _flatten(moving), SearchResult()

    def run(self, callback: Callable[[float], Any] | None) -> tuple[bool, str]:
        limits, result = self.limits, self.result
        result.fun, gradient = self.evaluate(self.point)
        while not np.abs(gradient).max(initial=0) <= limits.tolerance_grad:
            before = result.fun
            if (new_gradient := self.iterate(gradient)) is None:
                if not self.memory:
                    return False, "no step down the gradient lowered the loss"
                self.memory.clear()
                continue
            gradient = new_gradient
            result.nit += 1
            try:
                if callback is not None:
                    callback(result.fun)
            except StopIteration:
                return False, "the callback stopped it"
            if result.nit >= limits.max_iter or result.nfev > limits.max_eval:
                return False, "it reached the limit on iterations or evaluations"
            if before - result.fun <= limits.tolerance_change * max(
                abs(before), abs(result.fun), 1
            ):
                return True, "the loss fell by less than tolerance_change"
        return True, "no gradient exceeds tolerance_grad"

    def iterate(self, gradient: Array) -> Array | None:
        """Make one move, and return the gradient after it, or None if no move was good enough."""
        direction = -_newton_step(gradient, self.memory)
        start = LinePoint(0.0, self.result.fun, float(gradient @ direction))
        if not (math.isfinite(start.loss) and -math.inf < start.slope < 0):
            return None
        last: Any = None

        def try_step(step: float) -> LinePoint:
            nonlocal last
            move = step * direction
            last = move, *self.evaluate(self.point + move)
            return LinePoint(step, last[1], float(last[2] @ direction))

        if not line_search(try_step, start, 1.0 if self.memory else (-start.slope) ** -0.5):
            return None
        move, self.result.fun, new_gradient = last
        self.point = self.point + move
        if move @ (change := new_gradient - gradient) > math.ulp(1) * -(move @ gradient):
            self.memory.append((move, change))  # the loss curves upwards along this move
        return new_gradient

    def evaluate(self, point: Array) -> tuple[float, Array]:
        _unflatten(point, self.moving)
        self.limits.zero_grad()
        loss = self.closure()
        self.result.nfev += 1
        if all(parameter.grad is None for parameter in self.moving):
            raise ValueError("the closure left no gradients: it must call loss.backward()")
        gradient = _flatten([0 * p.detach() if p.grad is None else p.grad for p in self.moving])
        return float(loss.item() if isinstance(loss, Tensor) else loss), gradient


def _newton_step(gradient: Array, memory: Moves) -> Array:
    """The gradient times the inverse Hessian that the memory implies: the two-loop recursion."""
    step, terms = gradient.copy(), []
    for move, change in reversed(memory):
        curvature = move @ change
        terms.append((move, change, curvature, share := move @ step / curvature))
        step -= share * change
    for _, change, curvature, _ in terms[:1]:
        step *= curvature / (change @ change)
    for move, change, curvature, share in reversed(terms):
        step += (share - change @ step / curvature) * move
    return step


def _flatten(tensors: list[Tensor]) -> Array:
    return np.concatenate([tensor.numpy().ravel() for tensor in tensors], dtype=np.float64)


def _unflatten(point: Array, parameters: list[Tensor]) -> None:
    start = 0
    with no_grad():
        for parameter in parameters:
            parameter[...] = point[start : start + parameter.size].reshape(parameter.shape)
            start += parameter.size
