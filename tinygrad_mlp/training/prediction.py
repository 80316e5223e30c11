"""A model's outputs in eval mode, as NumPy arrays."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..arguments import check_count
from ..autograd import Tensor, no_grad
from ..autograd.modes import evaluating, setting
from ..compiler import Jitted, jit
from ..kernels.sparse import SparseRows
from ..nn import Module
from ..nn.module import cast
from .blocks import Block, join
from .sources import check_columns, column_names, input_sources, surely_finite

# Enough rows for a matmul to near its peak, and few enough for the activations to stay in cache.
BATCH_SIZE = 256

Finish = Callable[[Tensor], Tensor]

# A compiled forward pass for each model, by id. Kept on the model, it would get in pickle's way.
_compiled: dict[int, Jitted] = {}


def predict(model: Module, X: Any, *, batch_size: int = BATCH_SIZE) -> Any:
    """The outputs of `model` for the rows of `X`, in eval mode. The model is left as it is.

    `X` is an array, a list, a DataFrame or a SciPy sparse matrix, or a tuple of them if the model
    has several inputs. A model that returns a tuple of Tensors gives a tuple of arrays.
    """
    # A service asks for a row at a time, and then this test is most of the cost.
    if (
        type(X) is np.ndarray
        and batch_size is BATCH_SIZE
        and X.ndim > 1
        and len(X) == 1
        and (forward := _compiled.get(id(model))) is not None
        and surely_finite(X)
    ):
        output = forward(model, None, X)
        return output._array if isinstance(output, Tensor) else tuple(t._array for t in output)
    return outputs(model, X, batch_size, None)


def outputs(model: Module, X: Any, batch_size: int, finish: Finish | None) -> Any:
    """As `predict`, with `finish` applied to each batch's output inside the compiled pass."""
    dtype = input_dtype(model)
    check_columns(column_names(X), model.feature_names, "X")
    sources = input_sources(X, "X", dtype)
    block = Block(sources, [dtype] * len(sources), None, check_count("batch_size", batch_size))
    if (forward := _compiled.get(id(model))) is None:
        forward = _compiled[id(model)] = jit(_forward)
        weakref.finalize(model, _compiled.pop, id(model), None)
    pieces = [part.run(forward, (model, finish)) for part in block.converted()]
    if isinstance(pieces[0], tuple):
        return join(pieces)
    return join([(piece,) for piece in pieces])[0]


def input_dtype(model: Module) -> np.dtype:
    """The dtype that batches are converted to: that of the model's first parameter."""
    if not isinstance(model, Module):
        raise TypeError(f"model must be an nn.Module, not a {type(model).__name__}")
    return next((parameter.dtype for parameter in model.parameters()), np.dtype(np.float32))


def evaluate_forward(model: Module, dtype: np.dtype, batch: Sequence[Any]) -> Any:
    """`model(*batch)` in eval mode, with no graph. Other threads may go on training it."""
    inputs = [x if isinstance(x, SparseRows) else cast(x, dtype) for x in batch]
    with setting(evaluating, True), no_grad():
        return model(*inputs)


def _forward(model: Module, finish: Finish | None, *batch: Any) -> Any:
    output = evaluate_forward(model, input_dtype(model), batch)
    if finish is not None:
        with no_grad():
            output = finish(output)
    return plain(output) if isinstance(output, Tensor) else tuple(map(plain, output))


def plain(tensor: Tensor) -> Tensor:
    """The values alone: no graph, and no remembered logits for a program to keep too."""
    return Tensor._wrap(tensor._array)
