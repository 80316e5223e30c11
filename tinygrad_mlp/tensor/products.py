"""`a @ b` for vectors, matrices, batches and sparse matrices, all by the rules of `array_ops`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..autograd import array_ops
from ..autograd.core import T, TensorCore, apply, wrap
from ..kernels import door
from ..kernels.sparse import SparseRows, is_sparse
from .conversion import as_float, as_tensor, float_dtype


def matmul(x: T, other: Any) -> T:
    a: Any = x
    b: Any = other if isinstance(other, TensorCore) else as_tensor(other, [x])
    left, right = a.raw, b.raw
    if door.can_multiply(left, right):  # the usual case, which needs none of the rest
        return apply(array_ops.matmul, a, b)
    if not (left.ndim and right.ndim) or left.shape[-1] != right.shape[-2:][0]:
        raise ValueError(f"cannot multiply shapes {a.shape} @ {b.shape}: inner sizes differ")
    if left.dtype.kind != "f" and right.dtype.kind != "f":
        if (dtype := np.result_type(left, right)).itemsize < 8 and dtype.kind != "b":
            left = door.astype(left, np.int64)  # as a sum does, it counts in 64 bits
        return wrap(door.host(np.matmul, left, right))
    if left.dtype != right.dtype:
        a, b = a.astype(float_dtype(a, b)), b.astype(float_dtype(a, b))
    if right.ndim == 1:
        return (a @ b[:, None]).squeeze(-1)
    if right.ndim == 2 and left.ndim != 2:  # one product for all rows, in both passes
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return (rows @ b).reshape(*a.shape[:-1], b.shape[1])
    if left.ndim == 1:
        return (a[None] @ b).squeeze(-2)
    return apply(array_ops.matmul, a, b)


def reflected_matmul(x: Any, other: Any) -> Any:
    """`other @ x`, where `other` is an array, a list or a sparse matrix."""
    if is_sparse(other):
        other = SparseRows.of(other)
    if not isinstance(other, SparseRows):
        return as_tensor(other, [x]) @ x
    if x.ndim not in (1, 2) or other.shape[1] != len(x):
        raise ValueError(f"cannot multiply shapes {other.shape} (sparse) @ {x.shape}")
    if x.ndim == 1:
        return reflected_matmul(x[:, None], other).squeeze(-1)
    return apply(array_ops.sparse_matmul, as_float(x), other, False)
