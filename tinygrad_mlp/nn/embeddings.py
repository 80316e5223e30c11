"""Layers for the columns of a table: codes become vectors, and numbers get features or a scale."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..arguments import check_count, check_number
from ..state import checked
from ..tensor import Tensor, as_tensor, check_range, concatenate, random
from .init import Initialiser, initialiser
from .layers import PerFeature, check_dtype, new_parameter
from .module import Module


class Embedding(Module):
    """A learned vector for each of the codes 0 to n - 1, from integers (...) to (..., width)."""

    takes_codes = True  # so `fit` tries the extremes of each input before any weight changes

    n = checked(check_count, fixed=True)
    width = checked(check_count, fixed=True)
    dtype = checked(check_dtype, fixed=True)

    def __init__(
        self,
        n: int,
        width: int,
        *,
        dtype: DTypeLike = np.float32,
        init: str | Initialiser = "normal",
    ) -> None:
        self.n, self.width, self.dtype = n, width, dtype
        self.weight = new_parameter((self.n, self.width), dtype, initialiser(init))

    def forward(self, codes: Any) -> Tensor:
        codes, last = as_tensor(codes), len(self.weight) - 1
        if codes.dtype.kind == "b":
            codes = codes.astype(np.int64)  # as an index, it would be a mask
        if codes.dtype.kind == "f":
            raise TypeError(
                f"an Embedding takes integer codes, not {codes.dtype}: use .astype(np.int64)"
            )
        check_range(codes, 0, last, f"an Embedding takes codes from 0 to {last}, but got {{value}}")
        return self.weight[codes]


class PeriodicEmbedding(PerFeature):
    """For each number z, `width` learned mixtures of `n_waves` waves cos(2 pi w z + b).

    From (..., n_features) to (..., n_features * width), after the numbers themselves if
    `keep_input`. The frequencies w start normal, with the deviation `scale`. This is the embedding
    of RealMLP (arXiv 2407.04491).
    """

    width = checked(check_count, fixed=True)
    n_waves = checked(check_count, fixed=True)
    scale = checked(check_number, fixed=True)
    keep_input = checked(lambda name, value: bool(value), fixed=True)

    def __init__(
        self,
        n_features: int,
        width: int = 3,
        n_waves: int = 16,
        scale: float = 0.1,
        *,
        keep_input: bool = True,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.n_features, self.width, self.n_waves = n_features, width, n_waves
        self.scale, self.keep_input, self.dtype = scale, keep_input, dtype

        def uniform(shape: tuple[int, ...], bound: float) -> Tensor:
            draw = random.numpy_generator
            return new_parameter(shape, dtype, lambda _: draw().uniform(-bound, bound, shape))

        waves = self.n_features, self.n_waves
        self.frequency = new_parameter(waves, dtype, lambda _: scale * initialiser("normal")(waves))
        self.phase = uniform(waves, math.pi)
        self.weight = uniform((*waves, self.width), n_waves**-0.5)
        self.bias = uniform((self.n_features, self.width), n_waves**-0.5)

    def forward(self, x: Any) -> Tensor:
        x = self._input(x)
        z = x.reshape(math.prod(x.shape[:-1]), self.n_features).T[:, :, None]
        waves = (z * (math.tau * self.frequency)[:, None] + self.phase[:, None]).cos()
        mixed = (waves @ self.weight).swapaxes(0, 1) + self.bias  # (rows, n_features, width)
        mixed = mixed.reshape(*x.shape[:-1], self.n_features * self.width)
        return concatenate([x, mixed], axis=-1) if self.keep_input else mixed


class Scale(PerFeature):
    """A learned factor for each feature, which starts at 1."""

    def __init__(self, n_features: int, dtype: DTypeLike = np.float32) -> None:
        self.n_features, self.dtype = n_features, dtype
        self.weight = new_parameter((self.n_features,), dtype, 1)

    def forward(self, x: Any) -> Tensor:
        return self._input(x) * self.weight
