"""Optimizers and schedules as descriptions, and back."""

from typing import Any

import numpy as np

from .. import nn, optim
from ..arguments import check_choice
from ..state import arguments_of
from .file import Description
from .values import decode, encode

_BUILT_IN: dict[str, dict[str, Any]] = {
    "optimizer": {method.__name__: method for method in optim.OPTIMIZERS.values()},
    "schedule": optim.SCHEDULES,
}


def describe(role: str, part: object) -> Description:
    """`role` is "optimizer" or "schedule"."""
    name = type(part).__name__
    entry = {"class": name, "settings": encode(_settings(part), "settings", {})}
    return entry if _BUILT_IN[role].get(name) is type(part) else entry | {"own": True}


def _settings(part: object) -> dict[str, Any]:
    """The constructor's arguments that are plain values. The rest are state, or code."""
    return {name: value for name, value in arguments_of(part).items() if _is_plain(value)}


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return value is None or np.isscalar(value)


def build(role: str, description: Description, subject: object) -> Any:
    """The described optimizer of the parameters `subject`, or schedule of that optimizer."""
    if description.get("own"):
        raise ValueError(
            f"its {role}, a {description['class']}, is not built in, and a file holds no code. "
            f"Build it, and pass it with what it works on: tm.load(path, model, {role}=...)"
        )
    classes = _BUILT_IN[role]
    name = check_choice(f"the {role}'s class", description["class"], classes)
    return classes[name](subject, **decode(description["settings"], {}))


def setting_changes(role: str, description: Description, part: object) -> list[tuple[Any, ...]]:
    """What gives a `part` that the user passed the saved settings, as arguments for `setattr`."""
    if (name := type(part).__name__) != description["class"]:
        raise ValueError(f"its {role} is a {description['class']}, but a {name} was passed")
    saved, present = decode(description["settings"], {}), _settings(part)
    return [
        (part, key, saved[key]) for key in present if saved.get(key, present[key]) != present[key]
    ]


def parameter_paths(optimizer: Any, model: nn.Module) -> list[str]:
    """Where in `model` each of the optimizer's parameters is."""
    paths = {id(tensor): path for path, tensor in model.named_tensors()}
    if any(id(parameter) not in paths for parameter in optimizer.parameters):
        raise ValueError(
            "the optimizer holds a parameter that is not in the model: keep everything that is "
            "learned in attributes of the model"
        )
    return [paths[id(parameter)] for parameter in optimizer.parameters]
