"""A model as a user would write it: the built-in MLP's layers, with skip connections."""

from functools import partial
from itertools import pairwise

import tinygrad_mlp as tm
from tinygrad_mlp import nn
from tinygrad_mlp.bench import ours
from tinygrad_mlp.bench.workloads import Workload


class Residual(nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.activation = nn.activations.ACTIVATIONS[workload.activation]()
        self.stem, *self.blocks, self.head = (nn.Linear(*s) for s in pairwise(workload.layers))

    def forward(self, x: tm.Tensor) -> tm.Tensor:
        x = self.activation(self.stem(x))
        for block in self.blocks:
            x = x + self.activation(block(x))
        return self.head(x)


fit = partial(ours.fit, build=Residual)
