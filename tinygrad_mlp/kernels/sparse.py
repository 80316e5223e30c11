"""Rows of a SciPy sparse matrix, in the form that the kernels multiply."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from .extension import native
from .storage import Array


def is_sparse(value: object) -> bool:
    """Whether `value` is a SciPy sparse matrix or array. It never imports SciPy."""
    module = sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(value)


@dataclass(frozen=True, eq=False)
class SparseRows:
    """The rows `rows` of a CSR matrix. A batch is a list of row numbers, so nothing is copied."""

    matrix: Any  # a native.Csr, which shares the memory of the SciPy matrix
    rows: Array  # int64, (n,)

    @classmethod
    def of(cls, matrix: Any) -> SparseRows:
        """Every row of a SciPy sparse matrix. Formats other than CSR are converted."""
        if matrix.ndim != 2:
            raise ValueError(f"a sparse operand must be a matrix, but its shape is {matrix.shape}")
        csr = matrix.tocsr()
        handle = native.Csr(csr.indptr, csr.indices, csr.data, csr.shape[1])
        return cls(handle, np.arange(csr.shape[0], dtype=np.int64))

    @classmethod
    def stand_in(cls, columns: int, entries: int) -> SparseRows:
        """One row with so many entries, by which the cost of a product can be estimated."""
        places = np.zeros(min(entries, columns), np.int64)
        handle = native.Csr(np.array([0, len(places)]), places, places, columns)
        return cls(handle, np.zeros(1, np.int64))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.matrix.columns

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selection: slice | Array) -> SparseRows:
        return SparseRows(self.matrix, np.array(self.rows[selection]))
