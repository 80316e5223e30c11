"""A model's outputs in eval mode, as NumPy arrays."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..arguments import check_count
from ..compiler import Jitted
from ..data import Layout, Reader, join, surely_finite
from ..nn import Module, Parameter
from ..tensor import Tensor, evaluating, no_grad, setting
from .objective import plain

# Enough rows for a matmul to near its peak, and few enough for the activations to stay in cache.
BATCH_SIZE = 256
# Compiling costs as much as many eager batches, and a model is often asked only once.
EAGER_BATCHES = 16

_ONE_INPUT = Layout(None)

Finish = Callable[[Tensor], Tensor]

# By the id of each model: its compiled forward pass, and the dtype that it last took.
# Kept on the model itself, they would be pickled and copied with it.
_compiled: dict[int, tuple[Jitted, np.dtype]] = {}


def predict(model: Module, X: Any, *, batch_size: int = BATCH_SIZE) -> Any:
    """The outputs of `model` for the rows of `X`, in eval mode. The model is left as it is.

    `X` is an array, a list, a DataFrame or a SciPy sparse matrix, or a tuple of them if the model
    has several inputs. A model that returns a tuple of Tensors gives a tuple of arrays.
    """
    # One batch of clean numbers needs no loop, which would cost more than the forward pass.
    if (
        type(X) is np.ndarray
        and X.ndim > 1
        and X.dtype.kind == "f"
        and 0 < len(X) <= batch_size
        and (known := _compiled.get(id(model))) is not None
        and surely_finite(X, known[1])
    ):
        output = known[0](model, known[1], None, _ONE_INPUT, X)
        return output.raw if isinstance(output, Tensor) else tuple(t.raw for t in output)
    return outputs(model, X, batch_size, None)


def outputs(model: Module, X: Any, batch_size: int, finish: Finish | None) -> Any:
    """As `predict`, with `finish` applied to each batch's output inside the compiled pass."""
    dtype = input_dtype(model)
    block = Reader(model, dtype).inputs(X).block(check_count("batch_size", batch_size))
    if (known := _compiled.get(id(model))) is None:
        weakref.finalize(model, _compiled.pop, id(model), None)
    forward = Jitted(_forward, patience=EAGER_BATCHES) if known is None else known[0]
    _compiled[id(model)] = forward, dtype
    args = model, None, finish, block.layout
    pieces = [
        forward.loop(part.sources, part.dtypes, part.batch_size).run(args, None)
        for part in block.converted()
    ]
    if isinstance(pieces[0], tuple):
        return join(pieces)
    return join([(piece,) for piece in pieces])[0]


def check_is_module(model: object) -> None:
    if not isinstance(model, Module):
        raise TypeError(f"model must be an nn.Module, not a {type(model).__name__}")


def input_dtype(model: Module) -> np.dtype:
    """The dtype that batches are converted to: that of the model's first parameter."""
    check_is_module(model)
    return dtype_of(model.named_tensors())


def dtype_of(tensors: list[tuple[str, Tensor]]) -> np.dtype:
    return next((t.dtype for _, t in tensors if isinstance(t, Parameter)), np.dtype(np.float32))


def forward_rows(model: Module, inputs: Sequence[Any]) -> Any:
    """`model(*inputs)`. A final `squeeze()` leaves a batch of one with no axis, so it gets one."""
    output = model(*inputs)
    return output.reshape(1) if isinstance(output, Tensor) and output.ndim == 0 else output


def evaluate_forward(model: Module, inputs: Sequence[Any]) -> Any:
    """`model(*inputs)` in eval mode, with no graph. Other threads may go on training it."""
    with setting(evaluating, True), no_grad():
        return forward_rows(model, inputs)


def _forward(model: Module, dtype: Any, finish: Finish | None, layout: Layout, *batch: Any) -> Any:
    """With a `dtype`, the batch is one array that has yet to be converted to it."""
    inputs = layout.unpack(batch)[0] if dtype is None else [Tensor(batch[0], dtype=dtype)]
    output = evaluate_forward(model, inputs)
    if finish is not None:
        with no_grad():
            output = finish(output)
    return plain(output) if isinstance(output, Tensor) else tuple(map(plain, output))
