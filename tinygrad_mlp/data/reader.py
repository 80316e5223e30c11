"""What `fit`, `evaluate` and `predict` are given, checked whole against the model that gets it."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..lazy import lazy
from ..tensor import Tensor
from .arrays import INT64, check_length
from .batches import batches
from .blocks import Block
from .frames import check_columns
from .layout import Grouping, Layout, count_of, grouped, parts_of
from .samples import Aim, Samples
from .sources import as_array, check_not_flat, column_names, index_dtype, read_inputs
from .targets import Goal, Task, checked_target
from .trial import input_dtypes, try_extreme_codes, try_own_losses
from .weights import checked_weights

Goals = Goal | tuple[Goal, ...] | dict[str, Goal]


class Reader:
    """Reads data for one model, whose floats are of `dtype`, and for the goal of each target.

    It runs the model on two rows, in eval mode. That shows if the features fit, which inputs must
    stay integers, and what the targets must fit.
    """

    def __init__(self, model: Any, dtype: np.dtype, goal: Goals | None = None) -> None:
        self.model, self.dtype, self.goal = model, dtype, goal or Goal(Task.UNKNOWN)
        self.columns = model.feature_names
        self._target_columns: list[str] | None = None
        self._trials: dict[tuple[Any, ...], tuple[list[np.dtype], Any]] = {}

    def inputs(self, X: Any) -> Samples:
        """`X` alone, for a prediction."""
        samples = self._read(X, "X")
        if any(map(index_dtype, samples.sources)):
            self._try(samples, "X")
        return samples

    def samples(
        self, X: Any, y: Any, sample_weight: Any = None, prefix: str = "", tries_codes: bool = True
    ) -> Samples:
        """`X`, `y` and the weights. `prefix` goes before their names in error messages.

        A lone batch needs no trial of its codes: its own step checks them before it learns.
        """
        X_name = prefix + "X"
        samples = self._read(X, X_name)
        if sample_weight is not None:
            samples.weights = checked_weights(sample_weight, prefix + "sample_weight", self.dtype)
            check_length(samples.weights, prefix + "sample_weight", len(samples), X_name)
        output = self._try(samples, X_name)
        if tries_codes:
            try_extreme_codes(self.model, samples, X_name, self._takes_codes)

        parts, grouping = parts_of(y, prefix + "y")
        self._check_target_columns(y, prefix + "y")
        samples.layout = Layout(samples.layout.inputs, grouping)
        samples.aims = self._aims(output, grouping, prefix + "y")
        for (name, data), (goal, shape) in zip(parts.items(), samples.aims, strict=True):
            target = as_array(data, name, self.dtype, goal.allows_gaps)
            check_length(target, name, len(samples), X_name)
            target = target if shape is None else checked_target(target, name, goal, shape)
            is_labels = target.dtype.kind in "iu" and target.shape[1:] != shape
            samples.sources.append(target)
            samples.dtypes.append(INT64 if is_labels else self.dtype)
        try_own_losses(self.model, samples, [*parts], isinstance(self.goal, Goal))
        return samples

    def batches(self, data: Any, name: str, class_weight: Any = None) -> Block | Stream:
        """An iterable of batches. Those of `tm.batches` are known in advance, as arrays are."""
        if type(data) is batches:
            samples = self.samples(data.X, data.y, data.sample_weight, f"{name}: ")
            return samples.block(data.batch_size, None, class_weight)
        return Stream(data, self, name, class_weight)

    def validation(self, data: Any, batch_size: int) -> Block | Stream:
        """`(X, y)` or `(X, y, sample_weight)`, or else an iterable of such batches."""
        if isinstance(data, tuple | list) and len(data) in (2, 3) and not self._are_batches(data):
            X, y, weights = (*data, None)[:3]
            return self.samples(X, y, weights, "validation ").block(batch_size)
        found = self.batches(data, "validation_data")
        if isinstance(found, Stream):
            found.check_reusable()
        return found

    def record_columns(self) -> None:
        """Let the model remember the columns of the DataFrames that have been read."""
        if self.columns is not self.model.feature_names:
            self.model.feature_names = self.columns

    @lazy
    def _takes_codes(self) -> bool:
        return any(getattr(module, "takes_codes", False) for module in self.model.modules())

    def _check_target_columns(self, y: Any, name: str) -> None:
        """Targets go by position, so the frames of one call must not name theirs in two orders."""
        if isinstance(y, np.ndarray | Tensor) or (columns := column_names(y)) is None:
            return
        first = self._target_columns = self._target_columns or columns
        if columns != first and sorted(columns) == sorted(first):
            raise ValueError(f"the columns of {name} are {columns}, but training has {first}")

    def _aims(self, output: Any, grouping: Grouping, name: str) -> list[Aim]:
        """Pair the targets with their goals and outputs. The user's own loss may take all."""
        goals, outputs = _matched(self.goal, grouping), _matched(output, grouping)
        if isinstance(self.goal, Goal) and self.goal.task is Task.UNKNOWN:
            goals = [self.goal] * count_of(grouping)
            outputs = outputs or [None] * len(goals)
        if goals is None or outputs is None:
            given = _described(grouped(range(count_of(grouping)), grouping), "target")
            raise ValueError(
                f"{name} has {given}, for {_described(output, 'output')} and "
                f"{_described(self.goal, 'loss')}: each output needs a target, and a loss of its "
                "own, as in loss=[...] or loss={...}"
            )
        shapes = [part.shape[1:] if isinstance(part, Tensor) else None for part in outputs]
        return [*zip(goals, shapes, strict=True)]

    def _are_batches(self, items: Any) -> bool:
        """Whether two or three `items` are each `(X, y)`, rather than X, y and perhaps weights."""
        if not all(isinstance(item, tuple | list) and len(item) in (2, 3) for item in items):
            return False
        firsts = [item[0] for item in items]
        if all(isinstance(x, tuple | Mapping) for x in firsts):
            return True
        # Two inputs with two targets look like two batches, so the training data decides.
        has_several_inputs = any(key[0] == len(items[0]) for key in self._trials)
        return not has_several_inputs and all(getattr(x, "shape", ()) for x in firsts)

    def _read(self, X: Any, name: str) -> Samples:
        parts, grouping = parts_of(X, name)
        if isinstance(grouping, tuple) and (order := _argument_order(self.model, grouping)):
            parts, grouping = {f"{name}[{key!r}]": X[key] for key in order}, len(order)
        inputs = read_inputs(parts, self.dtype)
        columns = [column for found in inputs for column in found.columns or ()] or None
        check_columns(columns, self.columns, name)
        self.columns = self.columns or columns
        sources = [found.source for found in inputs]
        if grouping is None and not index_dtype(sources[0]):
            check_not_flat(sources[0], name)
        return Samples(sources, [found.dtype for found in inputs], Layout(grouping), self.dtype)

    def _try(self, samples: Samples, name: str) -> Any:
        """Settle the dtypes of the inputs, and return the model's output for two rows."""
        shapes = [(source.shape[1:], index_dtype(source) is None) for source in samples.sources]
        key = (samples.layout.inputs, *shapes, *samples.dtypes)
        if key not in self._trials:
            self._trials[key] = input_dtypes(self.model, samples, name)
        dtypes, output = self._trials[key]
        samples.dtypes = list(dtypes)
        return output


def _argument_order(model: Any, keys: tuple[str, ...]) -> list[str] | None:
    """`keys` in the order of the parameters of `forward`, if they are its first ones."""
    names = [*inspect.signature(model.forward).parameters][: len(keys)]
    return names if {*names} == {*keys} else None


def _matched(values: Any, grouping: Grouping) -> list[Any] | None:
    """One of `values` for each target, in the targets' order, if they are grouped alike."""
    if isinstance(values, Tensor | Goal):
        return [values] if grouping is None else None
    if isinstance(values, Mapping):
        alike = isinstance(grouping, tuple) and {*values} == {*grouping}
        return [values[key] for key in sorted(values)] if alike else None
    return list(values) if isinstance(values, tuple | list) and grouping == len(values) else None


def _described(values: Any, noun: str) -> str:
    nouns = noun + ("es" if noun == "loss" else "s")
    if isinstance(values, Mapping):
        return f"the {nouns} {sorted(values)}"
    return f"{len(values)} {nouns}" if isinstance(values, tuple | list) else f"one {noun}"


def _is_read_in_place(batch: Any, block: Block) -> bool:
    """Whether `block` holds the very arrays of `batch`, and so takes no room and stays true."""
    if not isinstance(batch, tuple) or len(batch) != len(block.sources):
        return False
    arrays = [part.raw if isinstance(part, Tensor) else part for part in batch]
    return all(
        type(array) is np.ndarray and np.may_share_memory(array, source)
        for array, source in zip(arrays, block.sources, strict=True)
    )


class Stream:
    """An iterable of `(X, y)` or `(X, y, sample_weight)` batches. Each becomes a block."""

    def __init__(self, batches: Any, reader: Reader, name: str, class_weight: Any = None) -> None:
        is_one_array = hasattr(batches, "shape") or isinstance(batches, Mapping)
        if not isinstance(batches, Iterable) or is_one_array:
            raise ValueError(f"{name} must be an iterable of (X, y) batches, if there is no y")
        if isinstance(class_weight, str):
            raise ValueError("batches cannot be balanced in advance: give class_weight as numbers")
        self.batches, self.reader, self.name = batches, reader, name
        self.class_weight, self._is_checking_ahead = class_weight, True
        self._known: dict[int, tuple[Any, Block]] = {}  # by number: a batch, and its block
        if isinstance(batches, list | tuple):
            for _ in self.converted():  # these cost nothing, so a late fault is found now
                pass
        self._is_checking_ahead = False

    def check_reusable(self) -> None:
        if isinstance(self.batches, Iterator):
            raise ValueError(
                f"{self.name} is an iterator, which would be used up after one epoch: "
                "pass a list, or an object whose __iter__ starts afresh"
            )

    def converted(self) -> Iterator[Block]:
        """A block for each batch."""
        number = 0
        for number, batch in enumerate(self.batches, 1):
            yield self.block(batch, number)
        if number == 0:
            raise self.empty_error()

    def block(self, batch: Any, number: int) -> Block:
        """One of the batches, checked. `number` counts from 1, and is for error messages."""
        if (known := self._known.get(number)) is not None and known[0] is batch:
            return known[1]
        if not isinstance(batch, list | tuple) or len(batch) not in (2, 3):
            raise ValueError(
                f"with no y, {self.name} must hold (X, y) or (X, y, sample_weight) batches, "
                f"but batch {number} is {batch!r:.60}"
            )
        X, y, weights = (*batch, None)[:3]
        prefix = f"batch {number} of {self.name}: "
        samples = self.reader.samples(X, y, weights, prefix, self._is_checking_ahead)
        (block,) = samples.block(len(samples), None, self.class_weight).converted()
        if self._is_checking_ahead and _is_read_in_place(batch, block):
            self._known[number] = batch, block
        return block

    def empty_error(self) -> ValueError:
        return ValueError(f"{self.name} is empty or used up: it gave no batches")
