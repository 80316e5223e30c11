"""What a run carries from one fit to the next, as long as that is the same run."""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Callable, Iterable, Sized
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..arguments import check_count, check_number
from ..compiler import take_batch
from ..data import Block, Stream
from ..pickling import Picklable
from ..state import buffer
from ..tensor import Tensor
from .scalars import spread_rows

_SAMPLED_ROWS = 64
_SAMPLED_BATCHES = 4


@dataclass(eq=False)
class Memory(Picklable):
    of_callbacks: dict[str, dict[str, Any]] = field(default_factory=dict)
    unlogged: dict[str, Any] = field(default_factory=dict)  # the rows since the last regular entry
    weights_seen: list[float] = field(default_factory=list)  # see `MeanWeights.count`
    # Room for the weighted means inside a loss of the user's own; see `steps._running_totals`.
    inner_weights: Tensor = field(default_factory=lambda: buffer((16, 2), np.float64))
    data_checksum: int | None = None
    model_checksum: int | None = None  # of the weights that the last fit left, and their loss

    def __post_init__(self) -> None:
        self.names: dict[int, str] = {}  # by id, for the callbacks of this fit that have asked
        self._inherited: dict[str, dict[str, Any]] = {}
        self._iterables: list[Callable[[], Any]] = []  # those of the last fit

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"names": {}, "_inherited": {}, "_iterables": []}

    def as_plain(self) -> dict[str, Any]:
        plain = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return plain | {"inner_weights": self.inner_weights.raw}

    @classmethod
    def from_plain(cls, saved: dict[str, Any]) -> Memory:
        memory = cls(**saved)
        memory.inner_weights = buffer((16, 2), np.float64, saved.get("inner_weights"))
        memory.of_callbacks = {name: dict(kept) for name, kept in dict(memory.of_callbacks).items()}
        memory.weights_seen = [check_number("a weight", x) for x in memory.weights_seen]
        for checksum in {memory.data_checksum, memory.model_checksum} - {None}:
            check_count("a checksum", checksum, 0)
        unlogged = dict(memory.unlogged)
        memory.unlogged = unlogged and {
            "summaries": {
                name: [*map(float, x)] for name, x in dict(unlogged["summaries"]).items()
            },
            "figures": {name: float(x) for name, x in dict(unlogged["figures"]).items()},
            "lr": unlogged["lr"] and float(unlogged["lr"]),
            "is_due": bool(unlogged["is_due"]),
        }
        return memory

    def of(self, callback: Any) -> dict[str, Any]:
        if id(callback) not in self.names:
            name = f"{type(callback).__name__} of {getattr(callback, 'monitor', None)}"
            while name in self.of_callbacks:
                name += " again"
            self.names[id(callback)], self.of_callbacks[name] = name, self._inherited.pop(name, {})
        return self.of_callbacks.setdefault(self.names[id(callback)], {})

    def forget(self) -> None:
        self.of_callbacks, self.unlogged, self.weights_seen = {}, {}, []
        self.inner_weights[...] = 0.0

    def are_others(self, iterables: list[Any]) -> bool:
        """Whether the last fit had other iterables, which nothing but their identity can tell."""
        last, self._iterables = self._iterables, [*map(_reference, iterables)]
        return any(before() is not now for before, now in zip(last, iterables, strict=False))

    def open(self, model_checksum: Callable[[], int]) -> None:
        """At the start of a fit, whose callbacks inherit the last ones' if the model is as left."""
        if self.of_callbacks and self.model_checksum not in (None, model_checksum()):
            self.of_callbacks = {}
        self._inherited, self.of_callbacks, self.names = self.of_callbacks, {}, {}
        self.model_checksum = None

    def close(self, model_checksum: Callable[[], int]) -> None:
        self.of_callbacks = {name: kept for name, kept in self.of_callbacks.items() if kept}
        self._inherited, self.names = {}, {}
        self.model_checksum = model_checksum() if self.of_callbacks else None


def _reference(thing: Any) -> Callable[[], Any]:
    try:
        return weakref.ref(thing)
    except TypeError:
        return lambda: thing


def data_checksum(penalty_name: str, *sets: Block | Stream | None) -> int:
    """A number that tells other data from these, by a sample of their rows.

    An iterable that is not a list can be read only once for each epoch, so just its length counts.
    """
    parts: list[Any] = [[*penalty_name.encode(), 0]]
    for data in sets:
        blocks = [data] if isinstance(data, Block) else []
        if isinstance(data, Stream) and isinstance(batches := data.batches, Sized):
            parts.append(len(batches))
            if isinstance(batches, list | tuple):
                stride = len(batches) // _SAMPLED_BATCHES + 1
                blocks = [data.block(batch, 1) for batch in batches[::stride]]
        for block in blocks:
            batch = take_batch(block.sources, block.dtypes, spread_rows(block, _SAMPLED_ROWS))
            parts += [block.rows, *(x.raw if isinstance(x, Tensor) else x.shape for x in batch)]
    return checksum(parts)


def checksum(parts: Iterable[Any]) -> int:
    result = 0
    for part in parts:
        result = zlib.crc32(np.ascontiguousarray(part).data, result)
    return result
