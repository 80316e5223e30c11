"""Linear, Flatten, Dropout and the two normalisations."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..arguments import check_choice, check_count, check_float_dtype, check_number
from ..autograd.array_ops import standardize
from ..kernels import door
from ..kernels.sparse import SparseRows, is_sparse
from ..state import buffer
from ..tensor import Tensor, as_tensor, no_grad, random
from .init import INITIALISERS, Initialiser
from .module import Module, Parameter, cast


def _is_sparse(x: Any) -> bool:
    return not isinstance(x, Tensor) and (isinstance(x, SparseRows) or is_sparse(x))


def _check_width(layer: Module, x: Any, width: int) -> None:
    if x.shape[-1:] != (width,):
        raise ValueError(f"{layer!r} expects {width} features, but its input has shape {x.shape}")


class Linear(Module):
    """`x @ weight + bias`, from (..., n_in) to (..., n_out). `x` may be a SciPy sparse matrix.

    `init` is a name from `nn.init`, or a function from the shape (n_in, n_out) to an array.
    """

    def __init__(
        self,
        n_in: int,
        n_out: int,
        bias: bool = True,
        dtype: DTypeLike = np.float32,
        init: str | Initialiser = "glorot_uniform",
    ) -> None:
        self.n_in = check_count("n_in", n_in)
        self.n_out = check_count("n_out", n_out)
        self.dtype = check_float_dtype(dtype)
        if not callable(init):
            init = INITIALISERS[check_choice("init", init, INITIALISERS)]
        shape = (self.n_in, self.n_out)
        self.weight = Parameter(init(shape), dtype=dtype)
        if self.weight.shape != shape:
            raise ValueError(f"init must return the shape {shape}, not {self.weight.shape}")
        self.bias = Parameter(np.zeros(n_out, dtype)) if bias else None

    def forward(self, x: Any) -> Tensor:
        if not _is_sparse(x):
            x = cast(x, self.dtype)
        _check_width(self, x, self.n_in)
        product = x @ self.weight
        return product if self.bias is None else product + self.bias

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"bias": self.bias is not None}


class Flatten(Module):
    """From (n, ...) to (n, features)."""

    def forward(self, x: Any) -> Any:
        if _is_sparse(x):
            return x
        if not isinstance(x, Tensor):
            x = Tensor(np.asarray(x))  # Python floats stay float64, in case the next layer is
        if x.ndim == 0:
            raise ValueError("Flatten needs a batch of rows, but its input is a scalar")
        return x if x.ndim == 2 else x.reshape(x.shape[0], math.prod(x.shape[1:]))


class Dropout(Module):
    """In training, zero each element with probability `p`, and scale the rest to keep the mean.

    The layer has its own stream of random numbers, seeded when it is built. The stream is saved and
    copied with the model, and other models and threads cannot disturb it.
    """

    def __init__(self, p: float = 0.5, *, seed: int | None = None) -> None:
        self.p = check_number("the dropout probability", p, 0, 1)
        if seed is None:
            seed = int(random.generator().integers(2**53))
        self.random_state = buffer((2,), np.float64, (check_count("seed", seed, 0) % 2**53, 0))

    def forward(self, x: Any) -> Tensor:
        x = as_tensor(x)
        if not self.training or self.p == 0:
            return x
        dtype = np.float64 if x.dtype == np.float64 else np.float32
        chance = door.uniform(self.random_state._array, x.shape, dtype)
        dropped = door.elementwise("gt", self.p, chance)
        return x * Tensor._wrap(
            door.elementwise("where", dropped, 0, 1 / (1 - self.p), dtype=dtype)
        )


class _Norm(Module):
    """What both normalisations have: a learned scale and shift for each feature."""

    def __init__(self, n_features: int, eps: float = 1e-5, dtype: DTypeLike = np.float32) -> None:
        self.n_features = check_count("n_features", n_features)
        self.eps = check_number("eps", eps, ends="()")
        self.dtype = check_float_dtype(dtype)
        self.weight = Parameter(np.ones(n_features, dtype))
        self.bias = Parameter(np.zeros(n_features, dtype))


class LayerNorm(_Norm):
    """Give each row mean 0 and variance 1 over its last axis, then scale and shift."""

    def forward(self, x: Any) -> Tensor:
        x = cast(x, self.dtype)
        _check_width(self, x, self.n_features)
        return standardize(x, (x.ndim - 1,), self.eps) * self.weight + self.bias


class BatchNorm(_Norm):
    """Give each feature of (n, n_features) mean 0 and variance 1 over the batch, then scale and
    shift.

    Training keeps running averages of both statistics, which eval mode uses in their place. So
    does a training batch of one row, which has no variance of its own.
    """

    def __init__(
        self,
        n_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__(n_features, eps, dtype)
        self.momentum = check_number("momentum", momentum, 0, 1, "[]")
        self.running_mean = buffer((n_features,), dtype)
        self.running_var = buffer((n_features,), dtype, 1)

    def forward(self, x: Any) -> Tensor:
        x = cast(x, self.dtype)
        _check_width(self, x, self.n_features)
        if x.ndim != 2:
            raise ValueError(f"BatchNorm expects (rows, features), but got the shape {x.shape}")
        rows = x.shape[0]
        if self.training and rows > 1:
            # The mean is taken out as a constant. `drift` is 0, but brings its derivatives back in
            # on a single row. The backward pass then needs two sums over the batch, not four.
            mean = x.mean(axis=0)
            centred, drift = x - mean.detach(), mean - mean.detach()
            variance = (centred**2).mean(axis=0) - drift**2
            with no_grad():
                old, new = 1 - self.momentum, self.momentum
                self.running_mean[...] = old * self.running_mean + new * mean
                self.running_var[...] = old * self.running_var + new * rows / (rows - 1) * variance
            gain = self.weight / (variance + self.eps).sqrt()
            return centred * gain + (self.bias - drift * gain)
        return (x - self.running_mean) * (
            self.weight / (self.running_var + self.eps).sqrt()
        ) + self.bias
