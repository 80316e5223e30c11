"""What models, optimizers and schedules share: state that lives in Tensors and changes in place.

A compiled step uses such a Tensor by its address. So it is allocated once, when its owner is
built, and is never replaced.
"""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .kernels import door
from .kernels.storage import Array, padded_zeros
from .tensor import Tensor, no_grad


def buffer(shape: tuple[int, ...], dtype: DTypeLike, fill: ArrayLike | None = None) -> Tensor:
    """A long-lived Tensor, in the layout that the kernels run fastest on. It starts at zero."""
    array = padded_zeros(shape, dtype)
    if fill is not None:
        array[...] = fill
    return Tensor._wrap(door.constant(array))


def arguments_of(instance: object) -> dict[str, Any]:
    """The constructor arguments that `instance` keeps as attributes of the same name."""
    names = inspect.signature(type(instance)).parameters
    return {name: getattr(instance, name) for name in names if hasattr(instance, name)}


class Stateful:
    """Gives `state_dict` and `load_state_dict` to a class that keeps its state in Tensors."""

    def named_tensors(self) -> list[tuple[str, Tensor]]:
        """Every Tensor of the state, once, with its name. By default, the Tensor attributes."""
        return [(name, value) for name, value in vars(self).items() if isinstance(value, Tensor)]

    def state_dict(self) -> dict[str, Array]:
        """A copy of the state, as NumPy arrays by name."""
        return {name: tensor.numpy() for name, tensor in self.named_tensors()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Write `state` into the existing Tensors. If any of it does not fit, nothing changes."""
        tensors = dict(self.named_tensors())
        arrays = {
            name: value.numpy() if isinstance(value, Tensor) else np.asarray(value)
            for name, value in state.items()
        }
        check_shapes(
            {name: tensor.shape for name, tensor in tensors.items()},
            {name: array.shape for name, array in arrays.items()},
            f"the state does not fit this {type(self).__name__}",
        )
        for name, array in arrays.items():
            if array.dtype.kind not in "fiub":
                raise ValueError(f"{name!r} must hold real numbers, not {array.dtype}")
        with no_grad():
            for name, tensor in tensors.items():
                tensor[...] = Tensor(arrays[name], dtype=tensor.dtype)


def check_shapes(expected: Mapping[str, Any], given: Mapping[str, Any], complaint: str) -> None:
    """Raise a ValueError that lists the first few differences between two tables of shapes."""
    faults = [f"{name!r} is missing" for name in expected if name not in given]
    faults += [f"{name!r} is not expected" for name in given if name not in expected]
    faults += [
        f"{name!r} should be {shape} but is {given[name]}"
        for name, shape in expected.items()
        if given.get(name, shape) != shape
    ]
    if faults:
        more = f"; and {len(faults) - 5} more" if len(faults) > 5 else ""
        raise ValueError(f"{complaint}: {'; '.join(faults[:5])}{more}")
