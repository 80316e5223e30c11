"""Several inputs or targets, as a flat list of arrays and the way to put them together again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

# How parts are grouped: None for one part alone, the length of a tuple, or the keys of a dict.
Grouping = None | int | tuple[str, ...]


def parts_of(data: Any, name: str) -> tuple[dict[str, Any], Grouping]:
    """The parts of `data`, each under the name that error messages give it, and their grouping.

    A dict or a tuple of arrays has several. A tuple of anything else is one, like a list.
    """
    if not hasattr(data, "shape") and isinstance(data, Mapping):  # the second test is slow
        if not data or not all(isinstance(key, str) for key in data):
            raise ValueError(f"as a dict, {name} needs strings for keys, not {[*data]!r:.60}")
        keys = tuple(sorted(data))
        return {f"{name}[{key!r}]": data[key] for key in keys}, keys
    if isinstance(data, tuple) and data and all(getattr(part, "shape", ()) for part in data):
        return {f"{name}[{i}]": part for i, part in enumerate(data)}, len(data)
    return {name: data}, None


def grouped(parts: Sequence[Any], grouping: Grouping) -> Any:
    """The reverse of `parts_of`."""
    if grouping is None:
        return parts[0]
    return tuple(parts) if isinstance(grouping, int) else dict(zip(grouping, parts, strict=True))


def count_of(grouping: Grouping) -> int:
    return 1 if grouping is None else grouping if isinstance(grouping, int) else len(grouping)


@dataclass(frozen=True)
class Layout:
    """What a flat batch holds: the inputs, then the targets, then weights if it is `weighted`."""

    inputs: Grouping
    targets: Grouping = 0
    weighted: bool = False

    def unpack(self, batch: Sequence[Any]) -> tuple[tuple[Any, ...], Any, Any]:
        """The arguments of the model, the target or targets, and the weights or None."""
        count = count_of(self.inputs)
        inputs = grouped(batch[:count], self.inputs)
        target = grouped(batch[count : count + count_of(self.targets)], self.targets)
        arguments = inputs if isinstance(self.inputs, int) else (inputs,)
        return arguments, target, batch[-1] if self.weighted else None
