"""From graph to kernels: a compiled step before and after each pass."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from itertools import pairwise

from ..compiler import PASSES, Jitted
from ..training import Trainer
from .text import Report

_PURPOSES = {run.__name__: (inspect.getdoc(run) or "").partition("\n")[0] for run in PASSES}


@dataclass(frozen=True, repr=False)
class Stages(Report):
    """The listing as "captured", and after each pass, by its name. `str()` gives them in order."""

    listings: dict[str, str]

    def __str__(self) -> str:
        captured = self.listings["captured"]
        parts = [f"== captured: {_length(captured)} instructions\n{captured}"]
        for (_, before), (name, after) in pairwise(self.listings.items()):
            if after == before:
                parts.append(f"== {name}: no change")
            else:
                change = f"{_length(before)} -> {_length(after)} instructions"
                parts.append(f"== {name}: {change}\n{_PURPOSES[name]}\n{after}")
        return "\n\n".join(parts)


def stages(step: Jitted | Trainer) -> Stages:
    """The program of the last call of a `tm.jit` function, or of a Trainer's last step."""
    if isinstance(step, Trainer):
        step = step.steps.train
    if not isinstance(step, Jitted):
        raise TypeError(f"stages takes a tm.jit function or a Trainer, not a {type(step).__name__}")
    if step.program is None:
        raise ValueError(f"there is no program to show, since the step {step.explain()}")
    return Stages(dict(step.program.stages()))


def _length(listing: str) -> int:
    return sum(line.split()[0].isdigit() for line in listing.splitlines())
