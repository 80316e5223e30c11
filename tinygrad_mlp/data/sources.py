"""One array, list, frame or sparse matrix, checked and made into a source to gather rows from."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..kernels import door
from ..kernels.sparse import SparseRows, is_sparse
from ..kernels.storage import Array
from .arrays import (
    INT64,
    Cells,
    check_length,
    exact_dtype,
    finite_array,
    first_non_finite,
    not_finite,
    ragged,
    row_blocks,
    rows_per_block,
)
from .frames import Frame, side_by_side
from .layout import parts_of

# Rows are slow to gather from the columns that a frame keeps, so up to this size they are copied.
FRAME_COPY_BYTES = 2**24
# Gathering costs a Python call for each column, so a wider frame than this is copied at any size.
_NARROW_COLUMNS = 512


@dataclass(frozen=True)
class Deferred:
    """A list or a frame that is too large to copy: its rows are converted when they are used."""

    gather: Callable[[Array], Array]
    shape: tuple[int, ...]
    dtype: np.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Array) -> Array:
        return self.gather(rows)


Source = Array | SparseRows | Deferred


class Input(NamedTuple):
    """One input of a model."""

    source: Source
    dtype: np.dtype  # the model's own, unless that would round an integer
    columns: list[str] | None = None


def read_input(data: Any, name: str, dtype: np.dtype) -> Input:
    """`data`, which has at least one row, and only numbers that are finite in the float `dtype`."""
    if isinstance(data, SparseRows | Deferred):
        found = Input(data, dtype)
    elif is_sparse(data):
        found = Input(_sparse_rows(data.tocsr(), name, dtype), dtype)
    elif isinstance(data, list) and data:
        found = _read_list(data, name, dtype)
    elif (frame := Frame.of(data, name)) is not None:
        found = _read_frame(frame, name, dtype)
    else:
        array = finite_array(data, Cells(name), dtype)
        found = Input(array, exact_dtype(array, dtype))
    if len(found.source) == 0:
        raise ValueError(f"{name} is empty: its shape is {found.source.shape}")
    return found


def read_inputs(parts: dict[str, Any], dtype: np.dtype) -> list[Input]:
    """The inputs that `parts_of` found. All must have the same number of rows."""
    inputs = [read_input(data, name, dtype) for name, data in parts.items()]
    for found, name in zip(inputs, parts, strict=True):
        check_length(found.source, name, len(inputs[0].source), next(iter(parts)))
    return inputs


def index_dtype(source: Source) -> np.dtype | None:
    """The dtype in which a source of integers or booleans can be used as an index."""
    if not isinstance(source, np.ndarray | Deferred) or source.dtype.kind == "f":
        return None
    return source.dtype if source.dtype.kind == "b" else INT64


def check_not_flat(source: Source, name: str) -> None:
    if len(source.shape) < 2:
        raise ValueError(
            f"{name} has shape {source.shape}, but needs a row for each sample. "
            "Reshape it to (-1, 1) if it is one feature, or to (1, -1) if it is one sample."
        )


def as_array(data: Any, name: str, dtype: np.dtype, allow_gaps: bool = False) -> Array:
    """`data` as an array of real numbers that are finite in `dtype`. An array is not copied."""
    if (frame := Frame.of(data, name)) is None:
        return finite_array(data, Cells(name), dtype, allow_gaps)
    if (values := frame.at_once(dtype, may_copy=True)) is not None:
        return values
    columns = frame.columns(name, dtype, allow_gaps, labels=True)
    floats = np.result_type(np.float32, *{column.dtype for column in columns})
    common = frame.common_dtype(columns, name, floats)
    return side_by_side(columns, frame.shape[0], common).reshape(frame.shape)


def column_names(X: Any) -> list[str] | None:
    """The columns of the DataFrames among the inputs, or None if there are no DataFrames."""
    frames = [Frame.of(data, name) for name, data in parts_of(X, "X")[0].items()]
    return [column for frame in frames if frame for column in frame.names or ()] or None


def dense_rows(csr: Any, name: str, dtype: np.dtype) -> Deferred:
    """A sparse matrix for a model that needs dense batches. It is never made dense as a whole."""
    read_input(csr, name, dtype)
    return Deferred(lambda rows: csr[rows].toarray(), csr.shape, csr.dtype)


def _sparse_rows(csr: Any, name: str, dtype: np.dtype) -> SparseRows:
    if csr.dtype.kind not in "fiub":
        raise ValueError(f"{name} must hold real numbers, but its dtype is {csr.dtype}")
    if (index := first_non_finite(csr.data, dtype)) is not None:
        row = int(np.searchsorted(csr.indptr, index[0], side="right")) - 1
        raise not_finite(Cells(name)((row, int(csr.indices[index[0]]))), csr.data[index], dtype)
    return SparseRows.of(csr)


def _read_list(rows: list[Any], name: str, dtype: np.dtype) -> Input:
    shape = (len(rows), *finite_array(rows[:1], Cells(name), dtype).shape[1:])
    own, exact = [], []
    for block in row_blocks(shape):
        array = finite_array(rows[block], Cells(name, block.start), dtype)
        if array.shape[1:] != shape[1:]:
            raise ragged(rows, Cells(name))
        own.append(array.dtype)
        exact.append(exact_dtype(array, dtype))
    common = np.result_type(*own)
    # Integers that only an integer dtype holds come first, and then the widest float.
    widest = max(exact, key=lambda option: (option.kind != "f", option.itemsize))
    needed = widest if common.kind in "iu" else dtype
    if len(rows) <= rows_per_block(shape):
        return Input(array, needed)

    def gather(chosen: Array) -> Array:
        return np.array([rows[row] for row in chosen.tolist()], common)

    return Input(Deferred(gather, shape, common), needed)


def _read_frame(frame: Frame, name: str, dtype: np.dtype) -> Input:
    is_small = math.prod(frame.shape) * dtype.itemsize <= FRAME_COPY_BYTES
    may_copy = is_small or frame.shape[-1] > _NARROW_COLUMNS
    if (values := frame.at_once(dtype, may_copy)) is not None:
        is_view = not is_small and np.may_share_memory(values, frame.first_column())
        if not is_view:
            values = door.astype(values, dtype) if values.dtype.kind == "f" else values.copy("C")
        return Input(values, exact_dtype(values, dtype), frame.names)

    columns = frame.columns(name, dtype, allow_gaps=False, labels=False)
    common = frame.common_dtype(columns, name, dtype)
    source: Source
    if frame.names is None:
        source = columns[0]
    elif may_copy:
        source = side_by_side(columns, frame.shape[0], common)
    else:

        def gather(chosen: Array) -> Array:
            return side_by_side([column[chosen] for column in columns], len(chosen), common)

        source = Deferred(gather, frame.shape, common)
    if common.kind == "f" or not frame.shape[0]:
        return Input(source, common, frame.names)
    extremes = np.array([(column.min(), column.max()) for column in columns], common)
    return Input(source, exact_dtype(extremes, dtype), frame.names)
