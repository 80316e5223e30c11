"""Arrays of real numbers: making them from what users hold, and searching them for bad values."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Sized
from dataclasses import dataclass
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..kernels import door
from ..kernels.sparse import is_sparse
from ..kernels.storage import Array
from ..tensor import Tensor

# The most values that are converted or searched at once, which bounds the memory that it takes.
BLOCK_VALUES = 2**19

FLOAT64, INT64 = np.dtype(np.float64), np.dtype(np.int64)

# Up to here a dot product is the cheapest call to make, and BLAS wakes no threads for it.
_FEW_VALUES = 8192
_FLOAT32_MAX = float(np.finfo(np.float32).max)

DATES_CURE = "Turn dates and times into numbers first, such as days since a start."
NESTED_CURE = "Give each number a column of its own first."
TEXT_CURE = "Encode text as numbers first."


@dataclass(frozen=True)
class Cells:
    """Names the cells of an array that is a part of the user's data, for error messages."""

    name: str
    first_row: int = 0
    columns: list[str] | None = None
    first_column: int = 0

    def __call__(self, index: tuple[int, ...]) -> str:
        row, *rest = self.first_row + index[0], *index[1:]
        if self.columns is None:
            return f"{self.name}{[row, *rest]}"
        column = self.first_column + sum(rest)
        return f"{self.name}{[row, column]} (column {self.columns[column]!r})"


def finite_array(data: Any, cells: Cells, dtype: np.dtype, allow_gaps: bool = False) -> Array:
    """`data` as an array of real numbers that are finite in `dtype`. An array is not copied."""
    array = _numbers(data, cells, allow_gaps)
    if array.ndim == 0:
        raise ValueError(f"{cells.name} must have a row for each sample, but it is {data!r}")
    if (index := first_non_finite(array, dtype, allow_gaps)) is not None:
        raise not_finite(cells(index), array[index], dtype)
    return array


def _numbers(data: Any, cells: Cells, allow_gaps: bool) -> Array:
    try:
        array = _to_numpy(data)
    except ValueError:
        raise ragged(data, cells) from None
    if array.dtype.kind in "fiub":
        return array
    if array.dtype.kind in "mM":
        raise ValueError(f"{cells.name} holds dates or times ({array.dtype}). {DATES_CURE}")
    if array.dtype.kind not in "OUST":
        raise ValueError(f"{cells.name} must hold real numbers, but its dtype is {array.dtype}")
    if array.ndim == 0:
        raise ValueError(f"{cells.name} must be an array, a list or a DataFrame, not {data!r:.60}")
    if array.dtype != object:  # NumPy makes text of the numbers in a list that holds any text
        array = np.array(data, dtype=object)
    kinds = set(map(type, array.flat))
    if allow_gaps and type(None) in kinds:
        kinds = kinds - {type(None)} | {float}
    if others := {kind for kind in kinds if not _is_number(kind)}:
        index, value = next(item for item in np.ndenumerate(array) if type(item[1]) in others)
        raise ValueError(f"{cells(index)} is {value!r:.60}, which is not a number. {_cure(value)}")
    try:
        return array.astype(INT64 if all(issubclass(k, Integral) for k in kinds) else FLOAT64)
    except OverflowError:
        raise ValueError(f"{cells.name} holds an integer that does not fit in 64 bits") from None


def _is_number(kind: type) -> bool:
    return issubclass(kind, Real | Decimal | np.bool_) and kind is not np.timedelta64


def _cure(value: Any) -> str:
    if isinstance(value, str | bytes):
        return TEXT_CURE
    if any(word in type(value).__name__.lower() for word in ("date", "time", "period")):
        return DATES_CURE
    return NESTED_CURE if isinstance(value, Sized) else "Fill in or drop gaps first."


def _to_numpy(data: Any) -> Array:
    if type(data) is np.ndarray:
        return data
    if isinstance(data, Tensor):
        return data.raw
    if is_sparse(data):
        return data.toarray()
    return np.asarray(unmasked(data))


def unmasked(data: Any) -> Any:
    """`data` with NaN for each masked value, since `np.asarray` drops masks."""
    if "numpy.ma" not in sys.modules:  # NumPy imports it at its first use
        return data
    if isinstance(data, np.ma.MaskedArray):
        return np.where(data.mask, np.nan, data.data) if np.ma.is_masked(data) else data
    if isinstance(data, list | tuple) and data and not isinstance(data[0], int | float):
        if isinstance(data[0], list) and data[0] and isinstance(data[0][0], int | float):
            # A row of plain numbers, the usual case, needs no visit.
            return [row if type(row) is list else unmasked(row) for row in data]
        return [*map(unmasked, data)]
    return data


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


def first_non_finite(
    array: Array, dtype: np.dtype, allow_gaps: bool = False
) -> tuple[int, ...] | None:
    """The index of the first value that is infinite in `dtype`, or NaN if gaps are not allowed."""
    if surely_finite(array, dtype):
        return None

    def is_bad(block: Array) -> Array:
        block = block.astype(dtype, copy=False)
        return np.isinf(block) if allow_gaps else ~np.isfinite(block)

    with np.errstate(over="ignore"):
        return first_where(array, is_bad)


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


def exact_dtype(array: Array, dtype: np.dtype) -> np.dtype:
    """The float `dtype`, or a wider one if that would round the integers in `array`."""
    if array.dtype.kind not in "iu" or array.itemsize <= 2 or not array.size:
        return dtype
    largest = max(int(array.max()), -int(array.min()))
    if largest <= 2**24:
        return dtype
    return FLOAT64 if largest <= 2**53 else np.dtype(array.dtype.name)


def check_length(data: Sized, name: str, rows: int, other: str) -> None:
    if len(data) != rows:
        raise ValueError(f"{other} has {rows} rows, but {name} has {len(data)}")


def not_finite(cell: str, value: Any, dtype: np.dtype) -> ValueError:
    if np.isnan(value):
        return ValueError(f"{cell} is NaN. Fill in or drop missing values first.")
    if np.isinf(value):
        return ValueError(f"{cell} is infinite ({value}). Clip or drop such values first.")
    return ValueError(f"{cell} is {value}, which is infinite in {dtype}. Scale the data first.")


def ragged(data: Any, cells: Cells) -> ValueError:
    shapes = (np.asarray(row, dtype=object).shape for row in data)
    first = next(shapes)
    for row, shape in enumerate(shapes, 1):
        if shape != first:
            detail = f"{cells((0,))} has shape {first}, but {cells((row,))} has {shape}"
            return ValueError(f"the rows of {cells.name} differ in length: {detail}")
    return ValueError(f"{cells.name} is not a rectangular array: its nested lists differ in length")
