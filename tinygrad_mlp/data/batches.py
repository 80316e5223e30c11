"""Batches for a training loop that is written by hand."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arguments import check_count
from ..kernels.sparse import SparseRows
from ..tensor import Tensor, random
from .sources import as_array, check_length, input_sources

_FLOAT64 = np.dtype(np.float64)


class batches:
    """`for x, target in batches(X, y, batch_size=8)`: Tensors, with the short last batch kept.

    The data is checked once and keeps its dtype. Each loop over it is shuffled afresh, and `len`
    counts the batches. With a tuple of inputs, `x` is a tuple too.
    """

    def __init__(self, X: Any, y: Any, batch_size: int = 32, *, shuffle: bool = True) -> None:
        self.batch_size, self.shuffle = check_count("batch_size", batch_size), shuffle
        self.inputs = input_sources(X, "X", _FLOAT64)
        self.target = as_array(y, "y", _FLOAT64)
        check_length(self.target, "y", len(self.inputs[0]), "X")

    def __len__(self) -> int:
        return -(-len(self.target) // self.batch_size)

    def __iter__(self) -> Iterator[tuple[Any, Tensor]]:
        order = np.arange(len(self.target))
        if self.shuffle:
            random.generator().shuffle(order)
        for start in range(0, len(order), self.batch_size):
            rows = order[start : start + self.batch_size]
            parts = [source[rows] for source in self.inputs]
            x = tuple(part if isinstance(part, SparseRows) else Tensor(part) for part in parts)
            yield x if len(x) > 1 else x[0], Tensor(self.target[rows])
