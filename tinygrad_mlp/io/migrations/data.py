"""`tm.batches` of version 1."""

from typing import Any

from ...pickling import upgrades
from .paths import Remnant


@upgrades("batches")
def _batches(blank: Any, state: dict[str, Any]) -> dict[str, Any]:
    # A long list or a large frame was wrapped in an object of a class that is gone.
    inputs = [vars(x)["data"] if isinstance(x, Remnant) else x for x in state.pop("inputs")]
    X = inputs[0] if len(inputs) == 1 else tuple(inputs)
    return {"X": X, "y": state.pop("target"), "sample_weight": None, "allow_missing": False} | state
