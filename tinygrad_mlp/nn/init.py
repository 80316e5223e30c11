"""Initial weights. Each function takes the shape (n_in, n_out) and returns a float64 array.

They draw from the generator that `tm.manual_seed` seeds.
"""

import math
from collections.abc import Callable

import numpy as np

from ..arguments import check_choice
from ..kernels.storage import Array
from ..tensor import random

Shape = tuple[int, int]
Initialiser = Callable[[Shape], Array]


def glorot_uniform(shape: Shape) -> Array:
    """Variance 2 / (n_in + n_out), which keeps both passes at a steady size under tanh."""
    return _uniform(shape, 2 / sum(shape))


def glorot_normal(shape: Shape) -> Array:
    return _normal(shape, 2 / sum(shape))


def he_uniform(shape: Shape) -> Array:
    """Variance 2 / n_in, which makes up for the half that ReLU removes."""
    return _uniform(shape, 2 / shape[0])


def he_normal(shape: Shape) -> Array:
    return _normal(shape, 2 / shape[0])


def lecun_uniform(shape: Shape) -> Array:
    """Variance 1 / n_in, which keeps the variance of the input."""
    return _uniform(shape, 1 / shape[0])


def lecun_normal(shape: Shape) -> Array:
    return _normal(shape, 1 / shape[0])


def orthogonal(shape: Shape) -> Array:
    """Orthonormal columns, or rows if there are fewer of those."""
    q, r = np.linalg.qr(_normal((max(shape), min(shape)), 1))
    q *= np.copysign(1, np.diagonal(r))  # QR's sign convention would bias the draw
    return q if shape[0] >= shape[1] else q.T


def normal(shape: Shape) -> Array:
    """Variance 1, for the vectors of an Embedding."""
    return _normal(shape, 1)


def zeros(shape: Shape) -> Array:
    return np.zeros(shape)


def _uniform(shape: Shape, variance: float) -> Array:
    bound = math.sqrt(3 * variance)
    return random.numpy_generator().uniform(-bound, bound, shape)


def _normal(shape: Shape, variance: float) -> Array:
    return random.numpy_generator().normal(0, math.sqrt(variance), shape)


INITIALISERS: dict[str, Initialiser] = {
    function.__name__: function
    for function in (
        *(glorot_uniform, glorot_normal, he_uniform, he_normal, lecun_uniform, lecun_normal),
        *(normal, orthogonal, zeros),
    )
}


def initialiser(init: str | Initialiser) -> Initialiser:
    return init if callable(init) else INITIALISERS[check_choice("init", init, INITIALISERS)]
