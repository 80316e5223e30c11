"""A model's outputs in eval mode, as NumPy arrays."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..arguments import check_count
from ..autograd.modes import evaluating, setting
from ..compiler import Jitted
from ..data.sources import check_columns, column_names, input_sources, surely_finite
from ..kernels.sparse import SparseRows
from ..nn import Module
from ..nn.module import cast
from ..tensor import Tensor, no_grad
from .blocks import Block, join

# Enough rows for a matmul to near its peak, and few enough for the activations to stay in cache.
BATCH_SIZE = 256
# Compiling costs as much as many eager batches, and a model is often asked only once.
EAGER_BATCHES = 16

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
        and 0 < len(X) <= batch_size
        and (known := _compiled.get(id(model))) is not None
        and surely_finite(X, known[1])
    ):
        output = known[0]._call((model, known[1], None, X), {})
        return output._array if isinstance(output, Tensor) else tuple(t._array for t in output)
    return outputs(model, X, batch_size, None)


def outputs(model: Module, X: Any, batch_size: int, finish: Finish | None) -> Any:
    """As `predict`, with `finish` applied to each batch's output inside the compiled pass."""
    dtype = input_dtype(model)
    check_columns(column_names(X), model.feature_names, "X")
    sources = input_sources(X, "X", dtype)
    block = Block(sources, [dtype] * len(sources), None, check_count("batch_size", batch_size))
    if (known := _compiled.get(id(model))) is None:
        weakref.finalize(model, _compiled.pop, id(model), None)
    forward = Jitted(_forward, patience=EAGER_BATCHES) if known is None else known[0]
    _compiled[id(model)] = forward, dtype
    args = model, dtype, finish
    pieces = [part.loop(forward, set()).run(args, None) for part in block.converted()]
    if isinstance(pieces[0], tuple):
        return join(pieces)
    return join([(piece,) for piece in pieces])[0]


def input_dtype(model: Module) -> np.dtype:
    """The dtype that batches are converted to: that of the model's first parameter."""
    if not isinstance(model, Module):
        raise TypeError(f"model must be an nn.Module, not a {type(model).__name__}")
    return next((parameter.dtype for parameter in model.parameters()), np.dtype(np.float32))


def model_inputs(batch: Sequence[Any], dtype: np.dtype) -> list[Tensor | SparseRows]:
    return [x if isinstance(x, SparseRows) else cast(x, dtype) for x in batch]


def forward_rows(model: Module, inputs: Sequence[Any]) -> Any:
    """`model(*inputs)`. A final `squeeze()` leaves a batch of one with no axis, so it gets one."""
    output = model(*inputs)
    return output.reshape(1) if isinstance(output, Tensor) and output.ndim == 0 else output


def evaluate_forward(model: Module, inputs: Sequence[Any]) -> Any:
    """`model(*inputs)` in eval mode, with no graph. Other threads may go on training it."""
    with setting(evaluating, True), no_grad():
        return forward_rows(model, inputs)


def _forward(model: Module, dtype: np.dtype, finish: Finish | None, *batch: Any) -> Any:
    output = evaluate_forward(model, model_inputs(batch, dtype))
    if finish is not None:
        with no_grad():
            output = finish(output)
    return plain(output) if isinstance(output, Tensor) else tuple(map(plain, output))


def plain(tensor: Tensor) -> Tensor:
    """The values alone: no graph, and no remembered logits for a program to keep too."""
    return Tensor._wrap(tensor._array)
