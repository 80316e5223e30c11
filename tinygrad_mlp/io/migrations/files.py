"""Turns a safetensors file or a `state_dict` of version 1 into today's."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...kernels.storage import Array
from ...nn import Module
from ...optim import LBFGS, SGD, Adam, RMSprop, Schedule
from ...state import Stateful, upgraded_state
from ...tensor import Tensor
from ..file import Description, part_of
from ..models import describe_model
from ..values import Codec


def upgrade_file(description: Description, arrays: dict[str, Array], model: Module | None) -> None:
    """In place. Where the file says nothing, the `model` that the user passed is taken as it is."""
    arrays |= part_of(arrays, "trainer")  # "$array" gave the name without this prefix
    for role in ("optimizer", "schedule"):
        if description.get(role) and description[role]["settings"] is None:
            description[role] |= {"own": True, "settings": {}}
    saved = description["model"]
    saved["arrays"], saved["plain"] = {}, []
    if saved["layers"] is not None:
        saved["modules"] = dict(_entries(saved["layers"]))
    elif model is None:
        saved["modules"] = {"": {"class": saved["class"], "own": True}}
    else:
        saved["modules"] = describe_model(model, Codec())["modules"]
        were_saved = _ids_in_plain_containers(model, set())
        for path, tensor in model.named_tensors():
            if id(tensor) not in were_saved:
                arrays[f"model.{path}"] = tensor.numpy()
                saved["trainable"] += [path] * tensor.requires_grad


def upgrade_stored_state(state: dict[str, Array], part: Stateful) -> dict[str, Array]:
    """As `upgraded_state`. In a file, the velocities also did not follow a change of momentum."""
    if isinstance(part, SGD | RMSprop):
        stored = {name: state.pop(name) for name in list(state) if name.endswith(".velocity")}
        for name, tensor in part.named_tensors():
            if name.endswith(".velocity"):
                state[name] = stored.get(name, np.zeros(tensor.shape, tensor.dtype))
    return dict(upgraded_state(part, state))


@upgraded_state.register(SGD)
@upgraded_state.register(RMSprop)
@upgraded_state.register(Adam)
def _method(optimizer: Any, old: Mapping[str, Any]) -> Mapping[str, Any]:
    """The weight decay was not state, and Adam kept one pair of powers for all parameters."""
    state = {"weight_decay": np.array(optimizer.weight_decay), **old}
    for beta in (1, 2) if isinstance(optimizer, Adam) else ():
        if (power := state.pop(f"beta{beta}_power", None)) is not None:
            for index, parameter in enumerate(optimizer.parameters):
                state[f"{index}.correction{beta}"] = np.array(1 - power, parameter.dtype)
    return state


@upgraded_state.register
def _lbfgs(optimizer: LBFGS, state: Mapping[str, Any]) -> Mapping[str, Any]:
    """It kept no memory."""
    return state or {name: np.zeros(tensor.shape) for name, tensor in optimizer.named_tensors()}


@upgraded_state.register
def _schedule(schedule: Schedule, state: Mapping[str, Any]) -> Mapping[str, Any]:
    """Only its optimizer kept the rate. Its own Tensor stands in, so either may be loaded first."""
    return {"optimizer.rate": schedule.optimizer.dials["lr"].value, **state}


def _entries(node: dict[str, Any]) -> Iterator[tuple[str, Description]]:
    """Version 1 nested its layers."""
    if "same_as" in node:
        return
    entry = {key: value for key, value in node.items() if key != "path"}
    if "layers" in node:
        entry["layers"] = [layer.get("path", layer.get("same_as")) for layer in node["layers"]]
    yield node["path"], entry
    for layer in node.get("layers", ()):
        yield from _entries(layer)


def _ids_in_plain_containers(value: Any, found: set[int]) -> set[int]:
    """Version 1 looked for Tensors only in Modules, dicts, lists and tuples."""
    if id(value) not in found and isinstance(value, Module | Tensor | dict | list | tuple):
        found.add(id(value))
        members = vars(value) if isinstance(value, Module) else value
        if not isinstance(members, Tensor):
            for member in members.values() if isinstance(members, dict) else members:
                _ids_in_plain_containers(member, found)
    return found
