"""What `fit` and `evaluate` are given, checked whole before any weight changes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..arguments import check_number
from ..compiler import take_batch
from ..data.sources import as_array, check_columns, check_length, column_names, input_sources
from ..kernels import door
from ..kernels.storage import Array
from ..nn import Module
from ..tensor import Tensor, no_grad
from .blocks import Block
from .objective import Objective, Task
from .prediction import evaluate_forward
from .targets import checked_target, checked_weights, class_weights, classes_of

_INT64 = np.dtype(np.int64)
_FIRST_ROW = np.zeros(2, np.int64)  # twice, in case the model squeezes its output


class Checker:
    """Checks data against one model and its objective."""

    def __init__(self, model: Module, objective: Objective, dtype: np.dtype) -> None:
        self.model, self.objective, self.dtype = model, objective, dtype
        self.columns = model.feature_names
        self._outputs: dict[tuple[Any, ...], Any] = {}

    def samples(self, X: Any, y: Any, sample_weight: Any = None, prefix: str = "") -> Samples:
        X_name, y_name, weight_name = prefix + "X", prefix + "y", prefix + "sample_weight"
        columns = column_names(X)
        check_columns(columns, self.columns, X_name)
        self.columns = self.columns or columns
        inputs = input_sources(X, X_name, self.dtype)
        target = as_array(y, y_name, self.dtype)
        check_length(target, y_name, len(inputs[0]), X_name)
        weights = None
        if sample_weight is not None:
            weights = checked_weights(sample_weight, weight_name, self.dtype)
            check_length(weights, weight_name, len(target), X_name)

        # One forward pass tells if the features fit the model, and what the targets must fit.
        key = tuple([source.shape[1:] for source in inputs])
        if key not in self._outputs:
            self._outputs[key] = self._forward(inputs, _FIRST_ROW, X_name)
        output = self._outputs[key]
        if isinstance(output, Tensor):
            shape = output.shape[1:]
            target = checked_target(target, y_name, self.objective, shape)
        else:
            shape = (-1,)  # several outputs, which only the user's own loss understands
        labelled = target.dtype.kind in "iu" and target.shape[1:] != shape
        if labelled and self.objective.task is Task.UNKNOWN:
            self._try_extreme_labels(inputs, target, X_name)
        return Samples(self, inputs, target, _INT64 if labelled else self.dtype, weights, shape)

    def validation(self, data: Any, batch_size: int) -> Block | Stream:
        """`(X, y)` or `(X, y, sample_weight)`, or else an iterable of such batches."""
        if isinstance(data, tuple | list) and len(data) in (2, 3) and not _is_batch(data[1]):
            X, y, weights = (*data, None)[:3]
            return self.samples(X, y, weights, "validation ").block(batch_size)
        stream = Stream(data, self, "validation_data")
        stream.check_reusable()
        return stream

    def record_columns(self) -> None:
        """Let the model remember the columns of the DataFrames that have been checked."""
        if self.columns is not self.model.feature_names:
            self.model.feature_names = self.columns

    def _forward(self, inputs: list[Any], rows: Array, name: str) -> Any:
        batch = take_batch(inputs, [self.dtype] * len(inputs), rows)
        try:
            output = evaluate_forward(self.model, batch)
        except ValueError as error:
            shapes = ", ".join(str(source.shape) for source in inputs)
            raise ValueError(
                f"{name}, of shape {shapes}, does not fit the model: {error}"
            ) from error
        if isinstance(output, Tensor) and output.shape[:1] != rows.shape:
            raise ValueError(
                f"the model must return a row for each row of {name}, "
                f"but it returned the shape {output.shape} for {len(rows)} rows"
            )
        return output

    def _try_extreme_labels(self, inputs: list[Any], target: Array, name: str) -> None:
        """Only the user's loss knows which labels it takes, so show it the lowest and highest."""
        rows = np.unravel_index([target.argmin(), target.argmax()], target.shape)[0]
        with no_grad():
            output = self._forward(inputs, rows, name)
            self.objective.heads[0].loss(output, Tensor(target[rows], dtype=_INT64))


def _is_batch(value: Any) -> bool:
    """Whether `value` looks like `(X, y)`, with a matrix first, rather than like targets."""
    if not isinstance(value, tuple | list) or len(value) not in (2, 3):
        return False
    return isinstance(value[0], tuple) or len(getattr(value[0], "shape", ())) > 1


class Samples:
    """Checked inputs, targets and weights, with the same number of rows."""

    def __init__(
        self,
        checker: Checker,
        inputs: list[Any],
        target: Array,
        target_dtype: np.dtype,
        weights: Array | None,
        output_shape: tuple[int, ...],
    ) -> None:
        self.objective, self.dtype = checker.objective, checker.dtype
        self.inputs, self.target, self.weights = inputs, target, weights
        self.target_dtype, self.output_shape = target_dtype, output_shape

    def block(self, batch_size: int, rows: Array | None = None, class_weight: Any = None) -> Block:
        """The `rows`, or all of them, in batches."""
        weights = self.weights
        if class_weight is not None:
            if (labels := classes_of(self.target, self.output_shape)) is None:
                raise ValueError("class_weight needs one class for each row: use sample_weight")
            classes = max((*self.output_shape, 2))
            counted = labels if rows is None else labels[rows]
            by_row = class_weights(class_weight, counted, classes, self.dtype)[labels]
            weights = by_row if weights is None else by_row * weights
        sources = [*self.inputs, self.target]
        dtypes = [self.dtype] * len(self.inputs) + [self.target_dtype]
        if weights is None:
            return Block(sources, dtypes, rows, batch_size)
        return Block([*sources, weights], [*dtypes, self.dtype], rows, batch_size, weighted=True)

    def split(self, share: float, seed: int | None) -> tuple[Array, Array]:
        """Training and validation rows. Without a seed, the last rows validate."""
        share = check_number("validation_split", share, 0, 1, "()")
        rows = len(self.target)
        if rows < 2:
            raise ValueError("validation_split needs at least 2 rows, but there is 1")
        count = min(max(round(rows * share), 1), rows - 1)
        held = np.zeros(rows, bool)
        if seed is None:
            held[-count:] = True
        else:
            order = np.arange(rows)
            door.shuffle(order, seed, 0)
            if (labels := self._strata()) is not None:
                held[_stratified(order, labels, share)] = True
            if not held.any():
                held[order[:count]] = True
        return np.flatnonzero(~held), np.flatnonzero(held)

    def _strata(self) -> Array | None:
        task = self.objective.task
        if task in (Task.REGRESSION, Task.UNKNOWN) and not self.objective.heads[0].class_readers:
            return self.target if self.target_dtype == _INT64 and self.target.ndim == 1 else None
        return classes_of(self.target, self.output_shape)


def _stratified(order: Array, labels: Array, share: float) -> Array:
    """The first `share` of each class in `order`. A class of two rows or more is on both sides."""
    # The smallest integers that hold the labels take less memory, and sort by radix.
    labels = labels.astype(np.min_scalar_type(-max(-int(labels.min()), int(labels.max()) + 1)))
    sizes = np.unique(labels, return_counts=True)[1]
    ends = sizes.cumsum()
    # Rounding the running total keeps the whole at its share, too.
    quotas = np.diff(np.round(ends * share), prepend=0).astype(int)
    quotas = np.minimum(np.maximum(quotas, 1), sizes - 1)
    groups = np.split(np.argsort(labels[order], kind="stable"), ends[:-1])
    return order[np.concatenate([rows[:n] for rows, n in zip(groups, quotas, strict=True)])]


class Stream:
    """An iterable of `(X, y)` or `(X, y, sample_weight)` batches. Each becomes a block."""

    def __init__(self, batches: Any, checker: Checker, name: str, class_weight: Any = None) -> None:
        if not isinstance(batches, Iterable) or hasattr(batches, "shape"):
            raise ValueError(f"{name} must be an iterable of (X, y) batches, if there is no y")
        if isinstance(class_weight, str):
            raise ValueError("batches cannot be balanced in advance: give class_weight as numbers")
        self.batches, self.checker, self.name = batches, checker, name
        self.class_weight = class_weight
        if isinstance(batches, list | tuple):
            for _ in self.converted():  # these cost nothing, so a late fault is found now
                pass

    def check_reusable(self) -> None:
        if isinstance(self.batches, Iterator):
            raise ValueError(
                f"{self.name} is an iterator, which would be used up after one epoch: "
                "pass a list, or an object whose __iter__ starts afresh"
            )

    def converted(self) -> Iterator[Block]:
        """A block for each batch."""
        count = 0
        for count, batch in enumerate(self.batches, 1):
            if not isinstance(batch, list | tuple) or len(batch) not in (2, 3):
                raise ValueError(
                    f"with no y, {self.name} must hold (X, y) or (X, y, sample_weight) batches, "
                    f"but batch {count} is {batch!r:.60}"
                )
            X, y, weights = (*batch, None)[:3]
            samples = self.checker.samples(X, y, weights, f"batch {count} of {self.name}: ")
            yield samples.block(len(samples.target), None, self.class_weight)
        if count == 0:
            raise ValueError(f"{self.name} is empty or used up: it gave no batches")
