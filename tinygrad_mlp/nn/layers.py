"""Linear, Flatten, Dropout and the two normalisations."""

from __future__ import annotations

import math
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike

from ..arguments import check_count, check_float_dtype, check_number
from ..kernels.sparse import SparseRows, is_sparse
from ..state import Dial, buffer, checked, is_loading, reseed_copy
from ..tensor import (
    Generator,
    Tensor,
    as_tensor,
    check_seed,
    float_dtype,
    no_grad,
    rand,
    random,
    standardize,
    where,
)
from .init import Initialiser, initialiser
from .module import Buffer, Module, Parameter, cast


def new_parameter(shape: tuple[int, ...], dtype: DTypeLike, fill: Any = None) -> Tensor:
    parameter = buffer(shape, dtype, fill, Parameter)
    parameter.requires_grad = True
    return parameter


def check_dtype(name: str, dtype: DTypeLike) -> np.dtype[Any]:
    return check_float_dtype(dtype)


def _check_bias(name: str, bias: Any) -> Tensor | None:
    if not isinstance(bias, Tensor | None):
        raise TypeError(f"{name} must be an nn.Parameter or None, not {bias!r:.60}")
    return bias


def _is_sparse(x: Any) -> bool:
    return not isinstance(x, Tensor) and (isinstance(x, SparseRows) or is_sparse(x))


def _check_width(layer: Module, x: Any, width: int) -> Any:
    if x.shape[-1:] != (width,):
        raise ValueError(f"{layer!r} expects {width} features, but its input has shape {x.shape}")
    return x


class Linear(Module):
    """`x @ weight + bias`, from (..., n_in) to (..., n_out). `x` may be a SciPy sparse matrix.

    `init` is a name from `nn.init`, or a function from the shape (n_in, n_out) to an array.
    """

    n_in = checked(check_count, fixed=True)
    n_out = checked(check_count, fixed=True)
    dtype = checked(check_dtype, fixed=True)
    bias = checked(_check_bias)

    def __init__(
        self,
        n_in: int,
        n_out: int,
        bias: bool = True,
        dtype: DTypeLike = np.float32,
        init: str | Initialiser = "glorot_uniform",
    ) -> None:
        self.n_in, self.n_out, self.dtype = n_in, n_out, dtype
        self.weight = new_parameter((self.n_in, self.n_out), dtype, initialiser(init))
        self.bias = new_parameter((self.n_out,), dtype) if bias else None

    def forward(self, x: Any) -> Tensor:
        x = x if _is_sparse(x) else cast(x, self.dtype)
        product = _check_width(self, x, self.n_in) @ self.weight
        return product if self.bias is None else product + self.bias


class Flatten(Module):
    """From (n, ...) to (n, features)."""

    def forward(self, x: Any) -> Any:
        if _is_sparse(x):
            return x
        if not isinstance(x, Tensor):
            # Python floats stay float64, in case the next layer is.
            x = Tensor(x if isinstance(x, np.ndarray) else np.asarray(x))
        if x.ndim == 0:
            raise ValueError("Flatten needs a batch of rows, but its input is a scalar")
        return x if x.ndim == 2 else x.reshape(x.shape[0], math.prod(x.shape[1:]))


class Dropout(Module):
    """In training, zero each element with probability `p`, and scale the rest to keep the mean.

    The layer has its own stream of random numbers, seeded when it is built and saved with the
    model. A deep copy gets a new stream, unless an optimizer is copied with it.
    """

    def __init__(self, p: float = 0.5, *, seed: int | None = None) -> None:
        self.probability = Dial("the dropout probability", [p], below=1)
        self.random_state = buffer((2,), np.float64, lambda _: _new_stream(seed), Buffer)

    @property
    def p(self) -> float:
        """It can be set at any step, with no new compilation."""
        return float(self.probability.value.item())

    @p.setter
    def p(self, value: float | Tensor) -> None:
        self.probability.set(value)

    def forward(self, x: Any) -> Tensor:
        x = as_tensor(x)
        if not self.training:
            return x
        dtype = float_dtype(x)
        p = self.probability.tensors[0][dtype]
        chance = rand(x.shape, dtype=dtype, generator=Generator.on(self.random_state))
        return x * where(chance < p, 0.0, 1 / (1 - p))

    def __deepcopy__(self, memo: dict[Any, Any]) -> Dropout:
        twin = super().__deepcopy__(memo)
        _copies[self] = number = _copies.get(self, 0) + 1
        seeds = np.random.default_rng([*Generator.on(self.random_state).get_state(), number])
        reseed_copy(memo, twin.random_state, _new_stream(int(seeds.integers(2**53))))
        return twin


# How often each Dropout has been copied. This gives each copy its own seed, with no random draw.
_copies: WeakKeyDictionary[Dropout, int] = WeakKeyDictionary()


def _new_stream(seed: int | None) -> tuple[int, int]:
    """The state of a Generator: its key, and the number of draws so far."""
    return check_seed(int(random.numpy_generator().integers(2**53)) if seed is None else seed), 0


class PerFeature(Module):
    """A layer with parameters of its own for each of the `n_features` on its input's last axis."""

    n_features = checked(check_count, fixed=True)
    dtype = checked(check_dtype, fixed=True)

    def _input(self, x: Any) -> Tensor:
        return _check_width(self, cast(x, self.dtype), self.n_features)


class _Norm(PerFeature):
    """What both normalisations have: a learned scale and shift for each feature."""

    eps = checked(check_number, 0, math.inf, "()")

    def __init__(self, n_features: int, eps: float = 1e-5, dtype: DTypeLike = np.float32) -> None:
        self.n_features, self.eps, self.dtype = n_features, eps, dtype
        self.weight = new_parameter((self.n_features,), dtype, 1)
        self.bias = new_parameter((self.n_features,), dtype)


class LayerNorm(_Norm):
    """Give each row mean 0 and variance 1 over its last axis, then scale and shift."""

    def forward(self, x: Any) -> Tensor:
        x = self._input(x)
        return standardize(x, (x.ndim - 1,), self.eps) * self.weight + self.bias


class BatchNorm(_Norm):
    """Give each feature of (n, n_features) mean 0 and variance 1 over the batch, then scale and
    shift.

    Training keeps running averages of both statistics, which eval mode uses in their place. So
    does a training batch of one row, which has no variance of its own. `momentum` is the share of
    each new batch in the averages.
    """

    momentum = checked(check_number, 0, 1, "[]")

    def __init__(
        self,
        n_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__(n_features, eps, dtype)
        self.momentum = momentum
        if 0.5 < momentum < 1 and not is_loading():
            raise ValueError(
                f"momentum is the new batch's share here, as in PyTorch: for Keras's {momentum:g}, "
                f"pass {1 - momentum:g}. If you mean {momentum:g}, set layer.momentum afterwards."
            )
        self.running_mean = buffer((self.n_features,), dtype, 0, Buffer)
        self.running_var = buffer((self.n_features,), dtype, 1, Buffer)

    def forward(self, x: Any) -> Tensor:
        x = self._input(x)
        if x.ndim != 2:
            raise ValueError(f"BatchNorm expects (rows, features), but got the shape {x.shape}")
        rows = x.shape[0]
        if self.training and rows > 1:
            # The rows have the mean taken out as a constant. `drift` is 0, but has the mean's
            # derivatives, and is added once for each feature rather than for each element. The
            # backward pass then needs two sums over the batch, not four.
            mean = x.mean(axis=0)
            centred, drift = x - mean.detach(), mean - mean.detach()
            variance = (centred**2).mean(axis=0) - drift**2
            with no_grad():
                old, new = 1 - self.momentum, self.momentum
                self.running_mean[...] = old * self.running_mean + new * mean
                self.running_var[...] = old * self.running_var + new * rows / (rows - 1) * variance
            gain = self.weight / (variance + self.eps).sqrt()
            return centred * gain + (self.bias - drift * gain)
        gain = self.weight / (self.running_var + self.eps).sqrt()
        return (x - self.running_mean) * gain + self.bias
