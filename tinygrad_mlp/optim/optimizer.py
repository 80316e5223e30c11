"""The base of every optimizer."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..arguments import check_number
from ..state import Stateful, buffer, deep_copy, keep_streams
from ..tensor import Tensor, no_grad

State = dict[str, Tensor]
Scalars = Mapping[np.dtype[Any], tuple[Tensor, ...]]

_FLOAT64 = np.dtype(np.float64)


class ParameterHolder(Stateful):
    """The list of parameters that an optimizer moves. One that is given twice is held once."""

    def __init__(self, params: Iterable[Tensor]) -> None:
        if isinstance(params, Tensor) or not isinstance(params, Iterable):
            raise TypeError(
                "params must be a list of Tensors, such as model.parameters(), "
                f"not a {type(params).__name__}"
            )
        self.parameters = list({id(parameter): parameter for parameter in params}.values())
        if not self.parameters:
            raise ValueError("params is empty: there is nothing to optimize")
        for index, parameter in enumerate(self.parameters):
            if not isinstance(parameter, Tensor):
                raise TypeError(
                    "params must be a list of Tensors, such as model.parameters(), "
                    f"but item {index} is a {type(parameter).__name__}"
                )
            if not parameter.is_leaf or parameter.dtype.kind != "f":
                raise ValueError(
                    f"item {index} of params can never get a gradient: it must be a float Tensor "
                    "that was made directly, not the result of an op"
                )

    def __deepcopy__(self, memo: dict[Any, Any]) -> Any:
        keep_streams(memo)
        return deep_copy(self, memo)

    def zero_grad(self) -> None:
        """Forget every gradient."""
        for parameter in self.parameters:
            parameter._grad = None


class Optimizer(ParameterHolder):
    """A first-order method. A subclass writes `init_state` and `update`, in Tensor ops.

    Whatever changes between steps must live in a Tensor that is written in place. The method then
    compiles with the rest of the step, and needs nothing else to be fast.
    """

    def __init__(self, params: Iterable[Tensor], lr: float) -> None:
        super().__init__(params)
        self.rate = buffer((), np.float64)
        # A copy of the rate in each dtype in use spares every step a cast.
        self._rates = {
            dtype: (self.rate if dtype == _FLOAT64 else buffer((), dtype),)
            for dtype in dict.fromkeys(parameter.dtype for parameter in self.parameters)
        }
        self.lr = lr
        self.state = [self.init_state(parameter) for parameter in self.parameters]

    def init_state(self, parameter: Tensor) -> State:
        """The Tensors that the method keeps for one parameter, by name."""
        return {}

    def update(self, *args: Any, **kwargs: Any) -> None:
        """`update(parameter, gradient, state, *scalars)` moves one parameter, in place."""
        raise NotImplementedError(f"{type(self).__name__} must define update()")

    def begin_step(self) -> Scalars:
        """Do the work that a step needs only once. By default `update` just gets the rate.

        To pass it other scalars, compute them in float64 and return `self.cast(...)` of them.
        """
        return self._rates

    def cast(self, *scalars: Tensor) -> Scalars:
        """The 0-d `scalars` in each dtype that the parameters have."""
        return {dtype: tuple(scalar.astype(dtype) for scalar in scalars) for dtype in self._rates}

    def step(self) -> None:
        """Update every parameter that has a gradient and is not frozen."""
        with no_grad():
            scalars = self.begin_step()
            for parameter, state in zip(self.parameters, self.state, strict=True):
                gradient = parameter._grad
                if gradient is not None and parameter._tracked:
                    self.update(parameter, gradient, state, *scalars[parameter._array.dtype])

    @property
    def lr(self) -> float:
        """The learning rate. It lives in the Tensor `rate`, so setting it recompiles nothing."""
        return float(self.rate.item())

    @lr.setter
    def lr(self, value: float | Tensor) -> None:
        with no_grad():
            self.rate[...] = value if isinstance(value, Tensor) else check_number("lr", value)
            for (copy,) in self._rates.values():
                if copy is not self.rate:
                    copy[...] = self.rate.astype(copy.dtype)

    def named_tensors(self) -> list[tuple[str, Tensor]]:
        """The rate, any other Tensor attribute, and "3.name" for the state of parameter 3."""
        return super().named_tensors() + [
            (f"{index}.{name}", tensor)
            for index, state in enumerate(self.state)
            for name, tensor in state.items()
        ]

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.lr = self.rate
