"""One member of the bag, and the bag. The member follows RealMLP (arXiv 2407.04491)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ... import nn
from ...kernels.storage import Array
from ...pickling import Picklable
from ...tensor import Tensor, concatenate, maximum, minimum, no_grad
from .features import Features

_VECTOR_WIDTH = 8  # of a level of a large category
_MOST_WITH_WAVES = 200  # numbers; in a wider table the waves would cost more than the layers


@dataclass(frozen=True)
class MemberRecipe(Picklable):
    """The shape of a member, and how it is trained."""

    hidden_layer_sizes: tuple[int, ...]
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    dropout: float
    label_smoothing: float
    wave_scale: float


class TableNetwork(nn.Module):
    """Learned waves of the ranks and vectors for the codes, beside the features; then an MLP."""

    def __init__(self, features: Features, n_outputs: int, recipe: MemberRecipe) -> None:
        self.n_waved = features.n_ranked if features.n_ranked <= _MOST_WITH_WAVES else 0
        self.waves = self.vectors = None
        width = max(features.n_features, 1)
        if self.n_waved:
            self.waves = nn.PeriodicEmbedding(
                self.n_waved, scale=recipe.wave_scale, keep_input=False
            )
            width += self.n_waved * self.waves.width
        if features.n_embedded:
            self.vectors = nn.Embedding(features.n_levels, _VECTOR_WIDTH)
            width += features.n_embedded * _VECTOR_WIDTH
            with no_grad():  # a level that training never saw must add nothing
                self.vectors.weight[features.unseen_codes] = 0
        layers: list[nn.Module] = [nn.Scale(width)]
        for n_in, n_out in pairwise([width, *recipe.hidden_layer_sizes]):
            layers += [nn.Linear(n_in, n_out, init="lecun_normal"), nn.Blend("mish", n_out)]
            layers += [nn.Dropout(recipe.dropout)] if recipe.dropout else []
            width = n_out
        self.body = nn.Sequential(*layers, nn.Linear(width, n_outputs, init="lecun_normal"))

    def forward(self, features: Tensor, codes: Tensor | None = None) -> Tensor:
        return self.body(self._joined(features, codes))

    def _joined(self, features: Tensor, codes: Tensor | None = None) -> Tensor:
        parts = [features]
        if self.waves is not None:
            parts.append(self.waves(features[:, : self.n_waved]))
        if self.vectors is not None:
            parts.append(self.vectors(codes).flatten(1))
        return concatenate(parts, axis=1) if len(parts) > 1 else features

    @no_grad()
    def start_from(self, inputs: Sequence[Array], rng: np.random.Generator) -> None:
        """Give each unit a variance of 1 on these rows, and put its kink among them."""
        x = self._joined(*map(Tensor, inputs))
        for layer in self.body:
            if isinstance(layer, nn.Linear):
                assert layer.bias is not None
                z = layer(x).numpy()
                spread = np.where(z.std(axis=0) > 1e-4, z.std(axis=0), 1)
                rows = rng.integers(len(z), size=(5, layer.n_out))
                mixture = rng.dirichlet(np.ones(5), layer.n_out).T
                kinks = (np.take_along_axis(z, rows, axis=0) * mixture).sum(axis=0)
                layer.weight[...] = layer.weight / spread
                layer.bias[...] = -(z.mean(axis=0) if layer is self.body[-1] else kinks) / spread
            x = x if isinstance(layer, nn.Dropout) else layer(x)

    def groups(self, recipe: MemberRecipe) -> list[dict[str, Any]]:
        """The parameter groups. A matrix moves as if its products were divided by sqrt(n_in)."""
        rate, decay = recipe.learning_rate, recipe.weight_decay
        groups: list[dict[str, Any]] = [{"params": self.body[0].parameters(), "lr": 6 * rate}]
        offsets = []
        for layer in self.body[1:]:
            if isinstance(layer, nn.Linear):
                root = layer.n_in**0.5
                groups.append(
                    {"params": [layer.weight], "lr": rate / root, "weight_decay": decay * root}
                )
            offsets += [parameter for parameter in layer.parameters() if parameter.ndim == 1]
        groups.append({"params": offsets, "lr": rate / 10, "weight_decay": 0.0})
        for layer, share in [(self.waves, 0.1), (self.vectors, 1)]:
            if layer is not None:
                groups.append({"params": layer.parameters(), "lr": rate * share})
        return groups


class Bag(nn.Module):
    """From a table's matrix to the mean of what the members predict, in float64.

    For classes that is a probability of each. For numbers, `scaling` has a column for each output,
    and rows for its mean, its deviation, and the least and the greatest target.
    """

    def __init__(self, features: Features, scaling: Array | None) -> None:
        self.features = features
        self.members: list[TableNetwork] = []
        self.scaling = None if scaling is None else nn.Buffer(scaling)

    def forward(self, matrix: Tensor) -> Tensor:
        inputs = self.features(matrix)
        first, *others = (self.finished(member(*inputs)) for member in self.members)
        return sum(others, first) / len(self.members)

    def finished(self, output: Tensor) -> Tensor:
        """One member's prediction, from its output."""
        output = output.astype(np.float64)
        if self.scaling is None:
            return output.softmax()
        mean, deviation, least, greatest = self.scaling
        return minimum(maximum(output * deviation + mean, least), greatest)
