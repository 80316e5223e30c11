"""A run's random numbers. What happens beside the steps must not move the streams that they use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from ..pickling import Picklable
from ..tensor import Generator, Tensor

_TRAINING, _BATCHES, _CALLBACKS = range(3)


class Streams(Picklable):
    """Generators whose keys follow from `seed`. Only that of `training` has a place to remember."""

    def __init__(self, seed: int, draws: int = 0) -> None:
        self.training, self._aside, self._fixed = _blank(), _blank(), _blank()
        self.of_model: list[Tensor] = []  # the states of the model's own Generators
        self.start(seed, draws)

    def start(self, seed: int, draws: int = 0) -> None:
        self.seed = seed
        self.training.set_state([self._key(_TRAINING, 0), draws])

    def for_batch(self, step: int) -> AbstractContextManager[Any]:
        """For an iterable that makes the batch of `step`."""
        self._aside.set_state((self._key(_BATCHES, step), 0))
        return self._aside.as_default()

    def for_callbacks(self, step: int) -> AbstractContextManager[Any]:
        self._aside.set_state((self._key(_CALLBACKS, step), 0))
        return self._aside.as_default()

    def without_trace(self) -> AbstractContextManager[Any]:
        """The same numbers each time, and those that the model draws from its own are put back."""
        if self._fixed.state.raw[1]:
            self._fixed.set_state((0, 0))
        return self._putting_back(self._fixed) if self.of_model else self._fixed.as_default()

    def for_trial(self) -> AbstractContextManager[Any]:
        """As `without_trace`, but it may come in the midst of that, or in any thread."""
        return self._putting_back(_blank())

    @contextmanager
    def _putting_back(self, generator: Generator) -> Iterator[None]:
        before = [tensor.raw.tolist() for tensor in self.of_model]
        try:
            with generator.as_default():
                yield
        finally:
            for tensor, values in zip(self.of_model, before, strict=True):
                if tensor.raw.tolist() != values:
                    tensor.data[...] = values

    def _key(self, purpose: int, number: int) -> int:
        """The large odd factors keep the keys of nearby seeds far apart."""
        mixed = (self.seed + 1) * 0x9E3779B97F4A7C15 + (3 * number + purpose) * 0xBF58476D1CE4E5B9
        return mixed % 2**64 >> 11


def _blank() -> Generator:
    return Generator.on(Tensor([0, 0], dtype=np.float64))
