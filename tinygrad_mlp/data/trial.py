"""Runs a model and its loss on a few rows, to learn what only they know about the data."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ..compiler import take_batch
from ..kernels.sparse import SparseRows
from ..kernels.storage import Array
from ..tensor import Tensor, enable_grad, evaluating, grad, no_grad, setting
from .arrays import INT64, Cells, first_non_finite, not_finite
from .blocks import Block
from .layout import Layout, count_of, grouped, parts_of
from .samples import Samples
from .sources import check_not_flat, index_dtype
from .targets import Task

_FIRST_ROW = np.zeros(2, np.int64)  # twice, in case the model squeezes its output
# What a model raises when it is given floats where it needs integers, or the other way round.
_MISFITS = (ValueError, TypeError, IndexError)


def output_for(model: Any, samples: Samples, rows: Array, name: str) -> Any:
    """The model's output for two or more `rows`, in eval mode. `name` is that of the inputs."""
    count = count_of(samples.layout.inputs)
    sources = samples.sources[:count]
    batch = take_batch(sources, samples.dtypes[:count], rows)
    try:
        with setting(evaluating, True), no_grad():
            output = model(*Layout(samples.layout.inputs).unpack(batch)[0])
    except TypeError as error:
        if isinstance(samples.layout.inputs, tuple) and "dict" in str(error):
            raise TypeError(
                f"{name} is a dict, which forward gets whole, but it takes no dict ({error}). If "
                "the keys are columns, pass a DataFrame."
            ) from error
        raise
    except ValueError as error:
        shapes = ", ".join(str(source.shape) for source in sources)
        raise ValueError(f"{name}, of shape {shapes}, does not fit the model: {error}") from error
    if isinstance(output, Tensor) and output.shape[:1] != rows.shape:
        raise ValueError(
            f"the model must return a row for each row of {name}, "
            f"but it returned the shape {output.shape} for {len(rows)} rows"
        )
    return output


def input_dtypes(model: Any, samples: Samples, name: str) -> tuple[list[np.dtype], Any]:
    """The dtype to give each input in, and the model's output for two rows.

    Integers reach the model as floats, unless it refuses those, as a lookup in a table does.
    """

    def run(dtypes: list[np.dtype]) -> Any:
        return output_for(model, replace(samples, dtypes=dtypes), _FIRST_ROW, name)

    def check_has_rows() -> None:  # a lone vector is a column only if it is looked up
        if samples.layout.inputs is None:
            check_not_flat(samples.sources[0], name)

    floats = samples.dtypes
    dtypes = [index_dtype(s) or dtype for s, dtype in zip(samples.sources, floats, strict=True)]
    try:
        output = run(floats)
    except _MISFITS as error:
        if dtypes == floats:
            raise
        if isinstance(error, ValueError):  # about the shape, and not about the floats
            check_has_rows()
    else:
        check_has_rows()
        return floats, output
    output = run(dtypes)
    for index in range(len(dtypes)):
        if (fewer := [*dtypes[:index], floats[index], *dtypes[index + 1 :]]) not in (
            dtypes,
            floats,
        ):
            with suppress(*_MISFITS):
                output, dtypes = run(fewer), fewer
    return dtypes, output


def try_extreme_codes(model: Any, samples: Samples, name: str, among_floats: bool) -> None:
    """Only the model knows which codes it takes, so show it the extremes of each column."""
    for source, dtype in zip(samples.sources, samples.dtypes, strict=True):
        if dtype.kind == "i" or (among_floats and not isinstance(source, SparseRows)):
            start = 0
            for piece in Block([source], [dtype], Layout(None), 1).converted():
                codes = piece.sources[0].reshape(piece.rows, -1)
                rows = start + np.unique([codes.argmin(axis=0), codes.argmax(axis=0)])
                output_for(model, samples, np.append(rows, rows[0]), name)
                start += piece.rows


def try_own_losses(model: Any, samples: Samples, names: list[str], is_one_loss: bool) -> None:
    """Only the user's own loss knows if it takes gaps, and which labels, so show it those.

    `names` are those of the targets. With `is_one_loss`, the loss takes all of them at once.
    """
    layout = samples.layout

    def arguments(index: int, rows: Array) -> tuple[Any, Any]:
        output = output_for(model, samples, rows, "X")
        target = layout.unpack(take_batch(samples.sources, samples.dtypes, rows))[1]
        key = layout.targets[index] if isinstance(layout.targets, tuple) else index
        return (output, target) if is_one_loss else (output[key], target[key])

    for index, (target, (goal, _)) in enumerate(zip(samples.targets, samples.aims, strict=True)):
        if goal.task is not Task.UNKNOWN or goal.loss is None:
            continue
        if samples.dtypes[count_of(layout.inputs) + index] == INT64:
            rows = np.unravel_index([target.argmin(), target.argmax()], target.shape)[0]
            with no_grad():
                goal.loss(*arguments(index, rows))
        elif goal.allows_gaps and (gap := first_non_finite(target, samples.dtype)) is not None:
            known = np.unravel_index(np.isnan(target).argmin(), target.shape)[0]
            if not _stays_finite(goal.loss, *arguments(index, np.array([gap[0], known]))):
                raise ValueError(
                    f"{not_finite(Cells(names[index])(gap), np.nan, samples.dtype)} "
                    "Or make the loss skip them: it and its gradient must stay finite."
                )
            samples.has_gaps = True


def _stays_finite(loss: Any, output: Any, target: Any) -> bool:
    parts, grouping = parts_of(output, "output")
    leaves = [Tensor(part.numpy(), requires_grad=True) for part in parts.values()]
    with enable_grad():
        total = loss(grouped(leaves, grouping), target).sum()
        return all(np.isfinite(found.numpy()).all() for found in (total, *grad(total, leaves)))
