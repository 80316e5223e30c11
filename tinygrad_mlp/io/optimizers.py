"""Optimizers and schedules as descriptions, and back."""

from inspect import signature
from typing import Any

import numpy as np

from .. import nn, optim
from ..arguments import check_choice
from ..state import arguments_of, unfilled
from .file import Description
from .values import Codec

_BUILT_IN: dict[str, dict[str, Any]] = {
    "optimizer": {method.__name__: method for method in optim.OPTIMIZERS.values()},
    "schedule": optim.SCHEDULES,
}


def describe(role: str, part: object) -> Description:
    """`role` is "optimizer" or "schedule"."""
    name = type(part).__name__
    entry = {"class": name, "settings": Codec().encode(_settings(part))}
    return entry if _BUILT_IN[role].get(name) is type(part) else entry | {"own": True}


def _settings(part: object) -> dict[str, Any]:
    """The constructor's arguments that are plain values. The rest are state, or code."""
    return {name: value for name, value in arguments_of(part).items() if _is_plain(value)}


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return value is None or np.isscalar(value)


def build(
    role: str, description: Description, subject: object, model: nn.Module, max_bytes: int
) -> Any:
    """The described optimizer of the parameters `subject`, or schedule of that optimizer."""
    if description.get("own"):
        raise ValueError(
            f"its {role}, a {description['class']}, is not built in, and a file holds no code. "
            f"Build it, and pass it with what it works on: tm.load(path, model, {role}=...)"
        )
    classes = _BUILT_IN[role]
    name = check_choice(f"the {role}'s class", description["class"], classes)
    settings = Codec().decode(description["settings"])
    if "model" in signature(classes[name]).parameters:  # to schedule its dropout
        settings["model"] = model
    with unfilled(max_bytes):
        return classes[name](subject, **settings)


def build_optimizer(description: Description, model: nn.Module, max_bytes: int) -> Any:
    tensors = dict(model.named_tensors())
    parameters = [tensors[path] for path in description["parameters"]]
    if "groups" not in description:
        return build("optimizer", description, parameters, model, max_bytes)
    groups = [{"params": [tensors[path] for path in paths]} for paths in description["groups"]]
    optimizer = build("optimizer", description, groups, model, max_bytes)
    optimizer.set_parameters(parameters)  # their order, which numbers their state, may be another
    return optimizer


def setting_changes(role: str, description: Description, part: object) -> list[tuple[Any, ...]]:
    """What gives a `part` that the user passed the saved settings, as arguments for `setattr`."""
    if (name := type(part).__name__) != description["class"]:
        raise ValueError(f"its {role} is a {description['class']}, but a {name} was passed")
    saved, present = Codec().decode(description["settings"]), _settings(part)
    return [
        (part, key, saved[key]) for key in present if saved.get(key, present[key]) != present[key]
    ]


def parameter_paths(optimizer: Any, model: nn.Module) -> Description:
    """Where in `model` the optimizer's "parameters" are, and those of any "groups"."""
    paths = {id(tensor): path for path, tensor in model.named_tensors()}
    if any(id(parameter) not in paths for parameter in optimizer.parameters):
        raise ValueError(
            "the optimizer holds a parameter that is not in the model: keep everything that is "
            "learned in attributes of the model"
        )
    found: Description = {"parameters": [paths[id(w)] for w in optimizer.parameters]}
    if len(groups := getattr(optimizer, "param_groups", ())) > 1:
        found["groups"] = [[paths[id(w)] for w in group["params"]] for group in groups]
    return found
