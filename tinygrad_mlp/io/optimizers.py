"""Optimizers and schedules as descriptions, and back."""

from typing import Any

from .. import nn, optim
from ..arguments import check_choice
from ..state import arguments_of
from .models import Node

_BUILT_IN: dict[str, dict[str, Any]] = {
    "optimizer": {method.__name__: method for method in optim.OPTIMIZERS.values()},
    "schedule": {
        schedule.__name__: schedule
        for schedule in (
            *(optim.StepLR, optim.ExponentialLR, optim.InverseTimeLR),
            *(optim.CosineAnnealingLR, optim.ReduceLROnPlateau),
        )
    },
}


def describe(role: str, part: object) -> Node:
    """`role` is "optimizer" or "schedule". The "settings" of a user's own class are None."""
    name = type(part).__name__
    if _BUILT_IN[role].get(name) is not type(part):
        return {"class": name, "settings": None}
    settings = arguments_of(part)
    settings.pop("optimizer", None)
    return {"class": name, "settings": settings}


def build(role: str, description: Node, subject: object) -> Any:
    """The described optimizer of the parameters `subject`, or schedule of that optimizer."""
    if description["settings"] is None:
        raise ValueError(
            f"its {role}, a {description['class']}, is not built in, and a file holds no code. "
            f"Build it, and pass it with what it works on: tm.load(path, model, {role}=...)"
        )
    classes = _BUILT_IN[role]
    name = check_choice(f"the {role}'s class", description["class"], classes)
    return classes[name](subject, **description["settings"])


def parameter_paths(optimizer: Any, model: nn.Module) -> list[str]:
    """Where in `model` each of the optimizer's parameters is."""
    paths = {id(tensor): path for path, tensor in model.named_tensors()}
    if any(id(parameter) not in paths for parameter in optimizer.parameters):
        raise ValueError(
            "the optimizer holds a parameter that is not in the model: keep everything that is "
            "learned in attributes of the model"
        )
    return [paths[id(parameter)] for parameter in optimizer.parameters]
