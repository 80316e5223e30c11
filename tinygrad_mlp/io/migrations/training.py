"""Trainers, histories and callbacks of version 1."""

from typing import Any

from ...pickling import upgrades
from ...training.position import Position
from ...training.run import blank_state

_DROPPED = ("_dtype", "_compiled", "_checked_optimizer", "objective")


@upgrades("Trainer")
def _(blank: Any, state: dict[str, Any]) -> dict[str, Any]:
    state = {name: value for name, value in state.items() if name not in _DROPPED}
    state = blank_state(state.pop("seed")) | state
    state["position"] = Position("rows", state.pop("epoch_rows"), state.pop("rows_done"))
    state["left_out"] = [tensor for tensor in state.pop("_bystanders") if tensor.requires_grad]
    return state | {
        "_paired": (state["model"], state["optimizer"]),
        "_loss_weights": None,
        "ema": None,
    }


@upgrades("Checkpoint")
@upgrades("EarlyStopping")
def _monitoring(blank: Any, state: dict[str, Any]) -> dict[str, Any]:
    """They kept the direction, and not the `mode` that gives it."""
    return state | {"mode": "min" if state["_sign"] > 0 else "max"}
