"""Draw the README's picture: python docs/images/backprop.py"""

from pathlib import Path

import numpy as np

import tinygrad_mlp as tm
from tinygrad_mlp import study


def named(label, tensor):
    tensor.label = label
    return tensor


X = tm.Tensor([[0, 0], [0, 1], [1, 0], [1, 1]], dtype=np.float64, label="X")
T = tm.Tensor([[0], [1], [1], [0]], dtype=np.float64, label="T")
W, b, V = (
    tm.Tensor(values, requires_grad=True, dtype=np.float64, label=label)
    for label, values in {"W": [[2, -1], [1, -2]], "b": [-0.5, 2], "V": [[1], [0.5]]}.items()
)
H = named("H", (X @ W + b).tanh())
Y = named("Y", (H @ V).sigmoid())
study.draw(((Y - T) ** 2).sum()).save(Path(__file__).with_suffix(".svg"))
