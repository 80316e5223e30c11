"""A model, its data and its training, described apart from any library."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tinygrad_mlp.kernels.storage import Array

Weights = Mapping[str, Any]
Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Ops:
    """What the models need beyond the operators and methods that all the libraries share."""

    tanh: Callable[[Any], Any]
    sigmoid: Callable[[Any], Any]
    relu: Callable[[Any], Any]
    sin: Callable[[Any], Any]
    cos: Callable[[Any], Any]
    exp: Callable[[Any], Any]
    minimum: Callable[[Any, Any], Any]
    join: Callable[[list[Any], int], Any]  # parts, axis
    lookup: Callable[[Any, Any], Any]  # table, codes
    layer_norm: Callable[[Any, Any, Any], Any]  # x, scale, shift
    cross_entropy: Callable[[Any, Any], Any]  # logits and labels give one loss a row
    noise: Callable[[Any], Any]  # standard normal numbers, in the shape of its argument
    scan: Callable[[Any, Any, Any], Any]  # state = f(state, item), for each item along axis 0
    laplacian: Callable[[Any, Any], Any]  # of f, which gives one number a row, at the rows of x


@dataclass(frozen=True)
class Kind:
    """A subclass gives the shapes of its weights, its data, its forward pass and its loss.

    The first letter of a weight's name says how it starts: w, a matrix that rows are multiplied
    by, as Glorot's; b at 0; g at 1; and any other from a standard normal distribution.
    """

    batch: int = 128
    steps: int = 100  # in one epoch
    epochs: int = 5  # in one call of `fit`
    optimizer: str = "adam"
    rate: float = 0.001

    dtype: ClassVar[str] = "float32"
    products: ClassVar[int] = 1  # how often a row meets each matrix in the forward pass
    tables: ClassVar[tuple[str, ...]] = ()  # weights that only the input of that place looks up

    def shapes(self) -> Shapes:
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, rows: int) -> tuple[Array, ...]:
        """The inputs, then the target."""
        raise NotImplementedError

    def forward(self, ops: Ops, p: Weights, *inputs: Any) -> Any:
        raise NotImplementedError

    def losses(self, ops: Ops, output: Any, target: Any) -> Any:
        """One loss a row. By default, the mean squared error."""
        return ((output - target) ** 2).mean(1)

    def __str__(self) -> str:
        return f"{type(self).__doc__}; batch {self.batch}, {self.optimizer}"

    @property
    def flops(self) -> float:
        """Three products for each one of the forward pass."""
        size = sum(math.prod(shape) for name, shape in self.shapes().items() if name[0] == "w")
        return 6 * self.batch * self.products * size

    def weights(self) -> dict[str, Array]:
        rng = np.random.default_rng(0)

        def start(name: str, shape: tuple[int, ...]) -> Array:
            if name[0] == "w":
                return rng.uniform(-1, 1, shape) * (6 / sum(shape[-2:])) ** 0.5
            return np.full(shape, name[0] == "g") if name[0] in "bg" else rng.normal(size=shape)

        return {
            name: start(name, shape).astype(self.dtype) for name, shape in self.shapes().items()
        }

    def data(self) -> list[Array]:
        columns = self.draw(np.random.default_rng(1), self.batch * self.steps)
        return [a.astype(self.dtype if a.dtype.kind == "f" else np.int64) for a in columns]

    def score(self, ops: Ops, p: Weights, convert: Callable[[Array], Any]) -> float:
        """The mean loss on the first rows. Give `ops` no noise, and all contenders agree on it."""
        *inputs, target = (convert(column[:512]) for column in self.data())
        return self.losses(ops, self.forward(ops, p, *inputs), target).mean().item()


def dense_shapes(*widths: int, prefix: str = "") -> Shapes:
    """The weights w0, b0, w1, b1... of a stack of layers, with `prefix` after the first letter."""
    shapes: Shapes = {}
    for i in range(len(widths) - 1):
        shapes |= {f"w{prefix}{i}": widths[i : i + 2], f"b{prefix}{i}": (widths[i + 1],)}
    return shapes


def dense(
    p: Weights, x: Any, activation: Callable[[Any], Any], depth: int, prefix: str = ""
) -> Any:
    """Apply the `depth` layers of `dense_shapes`, with no activation after the last."""
    for i in range(depth):
        x = (activation(x) if i else x) @ p[f"w{prefix}{i}"] + p[f"b{prefix}{i}"]
    return x
