"""What the three estimators share: their input, their tags, and how a fit may fail."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from ..data.sources import as_array, check_length
from ..kernels.storage import Array
from ..tensor import Tensor, no_grad
from ..training import DivergenceError
from ..training.targets import checked_weights

_READY = (np.ndarray, sparse.csr_matrix, sparse.csr_array)

# The engine converts other dtypes batch by batch, and looks for NaN and infinity itself.
_X_RULES: dict[str, Any] = {"accept_sparse": "csr", "dtype": "numeric", "ensure_all_finite": False}


class Data(NamedTuple):
    X: Any
    target: Array
    weights: Array | None

    def held_out(self, rows: Array) -> Data:
        """A copy of some rows, to validate on."""
        weights = None if self.weights is None else self.weights[rows]
        if weights is not None and not weights.any():
            raise ValueError("every validation row has a weight of zero: try another random_state")
        return Data(self.X[rows], self.target[rows], weights)


class EngineEstimator(BaseEstimator):
    random_state: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit first")

    def _is_ready(self, X: Any) -> bool:
        """Whether `validate_data` would pass `X` as it is. It takes longer than a small batch."""
        return (
            type(X) in _READY
            and X.dtype.kind == "f"
            and X.shape[1:] == (self.n_features_in_,)
            and X.shape[0] > 0
            and not hasattr(self, "feature_names_in_")
        )

    def _checked_X(self, X: Any) -> Any:
        return X if self._is_ready(X) else validate_data(self, X, reset=False, **_X_RULES)

    def _checked_data(self, X: Any, y: Any, reset: bool, **y_rules: bool) -> tuple[Any, Any]:
        """`X` as an array or a CSR matrix, and `y` of that length. `reset` learns the columns."""
        plain_y = type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "fiubU"
        if not reset and plain_y and self._is_ready(X) and len(y) == X.shape[0]:
            return X, y
        # A DataFrame is stored by column, which would make each shuffled row many cache misses.
        order = "C" if hasattr(X, "columns") else None
        return validate_data(self, X, y, reset=reset, order=order, **_X_RULES, **y_rules)

    def _check_flags(self, *names: str) -> None:
        for name in names:
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise ValueError(f"{name} must be True or False, not {value!r}")

    def _generator(self) -> np.random.RandomState:
        """As `check_random_state`. Seeding a generator again is far quicker than making one."""
        if not isinstance(self.random_state, Integral):
            return check_random_state(self.random_state)
        if not hasattr(self, "_seeded"):
            self._seeded = np.random.RandomState()
        self._seeded.seed(int(self.random_state))
        return self._seeded

    @contextmanager
    def _fitting(self, rate_name: str, forget: tuple[str, ...] = ()) -> Iterator[None]:
        """Drop the attributes in `forget`. If the fit fails, every attribute is as it was."""
        before = vars(self).copy()
        for name in before.keys() & forget:
            delattr(self, name)
        try:
            yield
        except BaseException as error:
            self.__dict__ = before
            if isinstance(error, DivergenceError):
                raise ValueError(
                    f"{str(error).partition('. ')[0]}. To avoid non-finite weights, scale the "
                    f"data, as StandardScaler does, or lower {rate_name}."
                ) from error
            raise


def dense(values: Any) -> Any:
    return values.toarray() if sparse.issparse(values) else values


def float_dtype(X: Any) -> np.dtype:
    """The dtype of a model that is first trained on `X`."""
    return np.dtype(np.float32 if X.dtype == np.float32 else np.float64)


def row_weights(weights: Any, name: str, X: Any, dtype: np.dtype) -> Array | None:
    """A weight for each row of `X`, from a list, one number for all, or None."""
    if weights is None:
        return None
    if np.isscalar(weights):
        weights = np.full(X.shape[0], weights)
    weights = checked_weights(weights, name, dtype)
    check_length(weights, name, X.shape[0], "X")
    if not weights.any():
        raise ValueError(f"every weight in {name} is zero: at least one row must count")
    return weights


def assign(parameter: Tensor, values: Any, name: str, transposed: bool = False) -> None:
    """Copy into `parameter` the array that the user put in its place."""
    array = as_array(values, name, parameter.dtype)
    shape = parameter.shape[::-1] if transposed else parameter.shape
    if array.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, not {array.shape}")
    with no_grad():
        parameter[...] = Tensor(array.T if transposed else array, dtype=parameter.dtype)
