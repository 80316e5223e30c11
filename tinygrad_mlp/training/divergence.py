"""What happens when training blows up."""

from collections.abc import Iterable

from ..autograd import Tensor
from .sources import first_non_finite


class DivergenceError(FloatingPointError):
    """The loss or a weight became NaN or infinite during training."""


def diverged(what: str, epoch: int, step: int) -> DivergenceError:
    return DivergenceError(
        f"training diverged at step {step}, in epoch {epoch}: {what}. Start from fresh weights, "
        "and try a lower learning rate, clip_norm=1.0, or features and targets of about unit size."
    )


def check_weights(parameters: Iterable[Tensor], epoch: int, step: int) -> None:
    """The loss is measured before each update, so it cannot show that the last one went wrong."""
    for parameter in parameters:
        values = parameter._array if parameter.ndim else parameter._array[None]
        if (index := first_non_finite(values, parameter.dtype)) is not None:
            raise diverged(f"a weight became {values[index]}", epoch, step)
