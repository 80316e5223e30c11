"""Modules, optimizers and schedules of version 1."""

from typing import Any

from ...nn import Dropout, Module, Parameter
from ...nn.members import search
from ...optim import LBFGS, SGD, Adam, Optimizer, RMSprop, zeros_for
from ...pickling import upgrades
from ...state import Dial
from ...tensor import Tensor


@upgrades("nn.Module")
def _module(blank: Module, state: dict[str, Any]) -> dict[str, Any]:
    """A plain Tensor that required gradients was learned, as only a Parameter is now."""
    for _, value, *_ in search(state, descend=False):
        if type(value) is Tensor and value.is_leaf and value.requires_grad:
            value.__class__ = Parameter
    return {"train_mode" if name == "_training" else name: state[name] for name in state}


@upgrades("optim.Optimizer")
def _optimizer(blank: Optimizer, state: dict[str, Any]) -> dict[str, Any]:
    """The rate and a built-in method's weight decay became Dials."""
    rate = Dial("lr", [state.pop("rate").item()])
    state["_rates"] = [rate.tensors[0][parameter.dtype] for parameter in state["parameters"]]
    state["dials"], state["_group_of"] = {"lr": rate}, {}
    if isinstance(blank, SGD | Adam | RMSprop):
        decay = Dial("weight_decay", [state.pop("weight_decay")])
        decay.is_unused = not decay.value.item()
        state["_decay"] = state["dials"]["weight_decay"] = decay
    return state


@upgrades("optim._WithMomentum")
def _with_momentum(blank: Optimizer, state: dict[str, Any]) -> dict[str, Any]:
    """The velocities did not follow a change of momentum."""
    for parameter, own in zip(state["parameters"], state["state"], strict=True):
        velocity = own.pop("velocity", None)
        if state["momentum"]:
            own |= zeros_for(parameter, "velocity") if velocity is None else {"velocity": velocity}
    return state


@upgrades("optim.Adam")
def _adam(blank: Adam, state: dict[str, Any]) -> dict[str, Any]:
    """All parameters shared one count of steps."""
    for beta in (1, 2):
        power = state.pop(f"beta{beta}_power").item()
        for parameter, own in zip(state["parameters"], state["state"], strict=True):
            own[f"correction{beta}"] = Tensor(1 - power, dtype=parameter.dtype)
    return state


@upgrades("optim.LBFGS")
def _lbfgs(blank: LBFGS, state: dict[str, Any]) -> dict[str, Any]:
    """It had no memory."""
    return vars(LBFGS(state["parameters"], history_size=state["history_size"])) | state


@upgrades("nn.Dropout")
def _dropout(blank: Module, state: dict[str, Any]) -> dict[str, Any]:
    """Its probability was a plain number."""
    state["probability"] = Dropout(state.pop("p"), seed=0).probability
    return state
