"""Data as users hold it, checked and turned into something that rows can be gathered from."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from ..kernels import door
from ..kernels.sparse import SparseRows, is_sparse
from ..kernels.storage import Array
from ..tensor import Tensor

# The most values that are converted or searched at once, which bounds the memory that it takes.
BLOCK_VALUES = 2**19
# Rows are slow to gather from the columns that pandas keeps, so up to this size they are copied.
FRAME_COPY_BYTES = 2**24

# Up to here a dot product is the cheapest call to make, and BLAS wakes no threads for it.
_FEW_VALUES = 8192
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class Deferred:
    """A list or DataFrame that is too large to copy: its rows are converted when they are used."""

    def __init__(self, data: Any, shape: tuple[int, ...]) -> None:
        self.data = data
        self.shape = shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Array) -> Array:
        if _is_frame(self.data):
            block = _to_numpy(self.data.iloc[rows])
        else:
            block = np.asarray([self.data[row] for row in rows.tolist()])
        return block.astype(np.float64) if block.dtype == object else block


Source = Array | SparseRows | Deferred


def inputs_of(X: Any) -> tuple[Any, ...]:
    """The arguments of the model. A tuple of arrays is several; anything else is one."""
    several = isinstance(X, tuple) and X and all(hasattr(part, "shape") for part in X)
    return X if several else (X,)


def input_sources(X: Any, name: str, dtype: np.dtype) -> list[Source]:
    """A source for each input of the model. All have the same number of rows, and at least one."""
    inputs = inputs_of(X)
    names = [name] if len(inputs) == 1 else [f"{name}[{i}]" for i in range(len(inputs))]
    sources = [_source(data, label, dtype) for data, label in zip(inputs, names, strict=True)]
    for source, label in zip(sources, names, strict=True):
        if len(source) == 0:
            raise ValueError(f"{label} is empty: its shape is {source.shape}")
        if len(source.shape) < 2:
            raise ValueError(
                f"{label} has shape {source.shape}, but needs a row for each sample. "
                "Reshape it to (-1, 1) if it is one feature, or to (1, -1) if it is one sample."
            )
        check_length(source, label, len(sources[0]), names[0])
    return sources


def _source(data: Any, name: str, dtype: np.dtype) -> Source:
    if type(data) is np.ndarray:
        return as_array(data, name, dtype)
    if isinstance(data, SparseRows):
        return data
    if is_sparse(data):
        return _sparse_rows(data.tocsr(), name, dtype)
    if _is_frame(data):
        return _frame_rows(data, name, dtype)
    if isinstance(data, list) and data:
        shape = (len(data), *_numbers(data[:1], name, 0).shape[1:])
        if math.prod(shape) > BLOCK_VALUES:
            for block in row_blocks(shape):
                if as_array(data[block], name, dtype, block.start).shape[1:] != shape[1:]:
                    raise _ragged(data, name, 0)
            return Deferred(data, shape)
    return as_array(data, name, dtype)


def _frame_rows(frame: Any, name: str, dtype: np.dtype) -> Source:
    """A copy with contiguous rows if it is small, else the frame's own array if it has just one."""
    copy = np.empty(frame.shape, dtype) if frame.size * dtype.itemsize <= FRAME_COPY_BYTES else None
    for block in row_blocks(frame.shape):
        values = as_array(frame.iloc[block], name, dtype, block.start)
        if copy is not None:
            copy[block] = door.astype(values, dtype)
    if copy is not None:
        return copy
    head = frame.iloc[:1].to_numpy()
    if head.dtype in (dtype, np.float64) and np.shares_memory(head, frame.iloc[:1].to_numpy()):
        return frame.to_numpy()
    return Deferred(frame, frame.shape)


def _sparse_rows(csr: Any, name: str, dtype: np.dtype) -> SparseRows:
    if csr.dtype.kind not in "fiub":
        raise ValueError(f"{name} must hold real numbers, but its dtype is {csr.dtype}")
    if (index := first_non_finite(csr.data, dtype)) is not None:
        row = int(np.searchsorted(csr.indptr, index[0], side="right")) - 1
        place = _place(csr, name, (row, int(csr.indices[index[0]])), 0)
        raise _not_finite(place, csr.data[index], dtype)
    return SparseRows.of(csr)


def as_array(data: Any, name: str, dtype: np.dtype, first_row: int = 0) -> Array:
    """`data` as an array of real numbers that are finite in `dtype`. An array is not copied."""
    array = _numbers(data, name, first_row)
    if array.ndim == 0:
        raise ValueError(f"{name} must have a row for each sample, but it is {data!r}")
    if (index := first_non_finite(array, dtype)) is not None:
        raise _not_finite(_place(data, name, index, first_row), array[index], dtype)
    return array


def _numbers(data: Any, name: str, first_row: int) -> Array:
    try:
        array = _to_numpy(data)
    except ValueError:
        raise _ragged(data, name, first_row) from None
    if array.dtype.kind in "fiub":
        return array
    if array.dtype.kind not in "OUST":
        raise ValueError(f"{name} must hold real numbers, but its dtype is {array.dtype}")
    if array.ndim == 0:
        raise ValueError(f"{name} must be an array, a list or a DataFrame, not {data!r:.60}")
    if array.dtype != object:  # NumPy makes text of the numbers in a list that holds any text
        array = np.array(data, dtype=object)
    kinds = set(map(type, array.flat))
    if others := {kind for kind in kinds if not issubclass(kind, Real | Decimal | np.bool_)}:
        index, value = next(item for item in np.ndenumerate(array) if type(item[1]) in others)
        remedy = "Encode text as numbers" if isinstance(value, str) else "Fill in or drop gaps"
        place = _place(data, name, index, first_row)
        raise ValueError(f"{place} is {value!r:.60}, which is not a number. {remedy} first.")
    return array.astype(np.float64)


def _to_numpy(data: Any) -> Array:
    if type(data) is np.ndarray:
        return data
    if isinstance(data, Tensor):
        return data._array
    if is_sparse(data):
        return data.toarray()
    if hasattr(data, "mask") and isinstance(data, np.ma.MaskedArray) and data.mask.any():
        return np.where(data.mask, np.nan, data.data)
    if _is_frame(data) and {dtype.kind for dtype in data.dtypes} <= set("fiub"):
        # Left to itself, pandas makes Python objects of a mix of booleans and numbers.
        return data.to_numpy(np.float64, na_value=np.nan)
    return np.asarray(data)


def _is_frame(data: Any) -> bool:
    return hasattr(data, "iloc") and data.ndim == 2


def row_blocks(shape: tuple[int, ...]) -> Iterator[slice]:
    """Slices that cover the rows of an array, about `BLOCK_VALUES` values at a time."""
    rows = rows_per_block(shape)
    return (slice(start, start + rows) for start in range(0, shape[0], rows))


def rows_per_block(shape: tuple[int, ...]) -> int:
    return BLOCK_VALUES // max(math.prod(shape[1:]), 1) or 1


def first_where(array: Array, is_bad: Callable[[Array], Array]) -> tuple[int, ...] | None:
    """The first index at which `is_bad`, which is given a block of rows at a time, is true."""
    for block in row_blocks(array.shape):
        if (bad := is_bad(array[block])).any():
            row, *rest = map(int, np.unravel_index(bad.argmax(), bad.shape))
            return (block.start + row, *rest)
    return None


def first_non_finite(array: Array, dtype: np.dtype) -> tuple[int, ...] | None:
    """The index of the first value that is NaN or infinite in `dtype`, if there is one."""
    if surely_finite(array, dtype):
        return None
    with np.errstate(over="ignore"):
        return first_where(array, lambda block: ~np.isfinite(block.astype(dtype, copy=False)))


def surely_finite(array: Array, dtype: np.dtype) -> bool:
    """A test at the speed of memory, with no copy. False calls for a search, and proves nothing."""
    own = array.dtype
    if own is dtype or (own.kind == "f" and own.itemsize <= dtype.itemsize):
        return door.all_finite(array)
    if own.kind != "f":
        return own.kind in "iub"
    # A narrower float can overflow too. A sum shows that, as well as NaN and infinity.
    if array.size <= _FEW_VALUES:
        return float(np.vdot(array, array)) < _FLOAT32_MAX
    if array.dtype == np.float64 and array.flags.forc and array.flags.aligned:
        return abs(door.reduce("sum", array.ravel("K"), (0,)).item()) < _FLOAT32_MAX
    return False


def check_length(data: Source, name: str, rows: int, other: str) -> None:
    if len(data) != rows:
        raise ValueError(f"{other} has {rows} rows, but {name} has {len(data)}")


def column_names(X: Any) -> list[str] | None:
    """The columns of the DataFrames among the inputs, or None if there are no DataFrames."""
    frames = [part for part in inputs_of(X) if hasattr(part, "columns")]
    return [str(column) for frame in frames for column in frame.columns] or None


def check_columns(given: list[str] | None, expected: Sequence[str] | None, name: str) -> None:
    """Refuse a DataFrame whose columns are not those of training, in their order."""
    if given is None or expected is None or given == list(expected):
        return
    missing, unknown = sorted({*expected} - {*given}), sorted({*given} - {*expected})
    if missing or unknown or len(given) != len(expected):
        detail = f"missing {missing[:20]}, unexpected {unknown[:20]}"
    else:
        moved = [i for i, column in enumerate(given) if column != expected[i]][:20]
        found, wanted = [given[i] for i in moved], [expected[i] for i in moved]
        detail = f"they are in another order, with {found} in place of {wanted}"
    raise ValueError(
        f"the columns of {name} are not those that the model was trained on: {detail}. "
        "Select them with frame[model.feature_names], or pass an array to go by position."
    )


def _place(data: Any, name: str, index: tuple[int, ...], first_row: int) -> str:
    place = f"{name}{[first_row + index[0], *index[1:]]}"
    return f"{place} (column {data.columns[index[1]]!r})" if _is_frame(data) else place


def _not_finite(place: str, value: Any, dtype: np.dtype) -> ValueError:
    if np.isnan(value):
        return ValueError(f"{place} is NaN. Fill in or drop missing values first.")
    if np.isinf(value):
        return ValueError(f"{place} is infinite ({value}). Clip or drop such values first.")
    return ValueError(f"{place} is {value}, which is infinite in {dtype}. Scale the data first.")


def _ragged(data: Any, name: str, first_row: int) -> ValueError:
    shapes = (np.asarray(row, dtype=object).shape for row in data)
    first = next(shapes)
    for row, shape in enumerate(shapes, first_row + 1):
        if shape != first:
            detail = f"{name}[{first_row}] has shape {first}, but {name}[{row}] has {shape}"
            return ValueError(f"the rows of {name} differ in length: {detail}")
    return ValueError(f"{name} is not a rectangular array: its nested lists differ in length")
