"""A Trainer, with its optimizer and schedule, as a description, and back."""

from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy as np

from .. import nn, optim
from ..arguments import check_choice
from ..state import arguments_of, unfilled
from ..training import Trainer
from .file import Description
from .values import Codec, NeedsCode

_BUILT_IN: dict[str, dict[str, Any]] = {
    "optimizer": {method.__name__: method for method in optim.OPTIMIZERS.values()},
    "schedule": optim.SCHEDULES,
}


def describe_trainer(trainer: Trainer, codec: Codec) -> Description:
    """All but its model, and the values of its optimizer's and schedule's Tensors."""
    settings = trainer.settings()  # first, since it checks them
    optimizer, schedule = trainer.optimizer, trainer.schedule
    return {
        "optimizer": _describe("optimizer", optimizer) | _parameter_paths(optimizer, trainer.model),
        "schedule": None if schedule is None else _describe("schedule", schedule),
        "settings": codec.encode(settings, "settings"),
        "progress": codec.encode(trainer.progress(), "progress"),
    }


def _describe(role: str, part: object) -> Description:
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


def _parameter_paths(optimizer: Any, model: nn.Module) -> Description:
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


def build_trainer(
    description: Description,
    codec: Codec,
    model: nn.Module,
    own: dict[str, Any],
    assign: Callable[[object, str, Any], None],
) -> Trainer:
    """`own` has the arguments that the user passed, and `assign` changes their attributes."""
    if unknown := own.keys() - signature(Trainer).parameters:
        raise ValueError(f"it holds a Trainer, which takes no {', '.join(sorted(unknown))}")
    arguments = {
        name: value for name, value in own.items() if value is not None or name not in _BUILT_IN
    }
    stored = sum(array.nbytes for array in codec.arrays.values())
    # Version 1 did not store the memory of L-BFGS, which is many times the size of the weights.
    with unfilled(stored + 2**12 if description["version"] > 1 else 1000 * stored + 2**28):
        for role in _BUILT_IN:
            if (entry := description[role]) is not None and role in arguments:
                _adopt(role, entry, arguments[role], model, assign)
            elif entry is not None:
                arguments[role] = _build(role, entry, model, arguments.get("optimizer"))
    for name in description["settings"].keys() - arguments.keys():
        try:
            arguments[name] = codec.decode(description["settings"][name])
        except NeedsCode as function:
            raise ValueError(
                f"its Trainer used your function {function} in {name}, and a file holds no code. "
                f"Pass it again: tm.load(path, {name}=...)"
            ) from None
    trainer = Trainer(model, **arguments)
    trainer.restore(codec.decode(description["progress"]))
    return trainer


def _build(role: str, entry: Description, model: nn.Module, optimizer: Any) -> Any:
    if entry.get("own"):
        raise ValueError(
            f"its {role}, a {entry['class']}, is not built in, and a file holds no code. "
            f"Build it, and pass it with what it works on: tm.load(path, model, {role}=...)"
        )
    cls = _BUILT_IN[role][check_choice(f"the {role}'s class", entry["class"], _BUILT_IN[role])]
    settings, tensors = Codec().decode(entry["settings"]), dict(model.named_tensors())
    if "model" in signature(cls).parameters:  # to schedule its dropout
        settings["model"] = model
    if role == "schedule":
        return cls(optimizer, **settings)
    parameters = [tensors[path] for path in entry["parameters"]]
    groups = [{"params": [tensors[path] for path in paths]} for paths in entry.get("groups", ())]
    optimizer = cls(groups or parameters, **settings)
    if groups:  # the order of the parameters, which numbers their state, may not be the groups'
        optimizer.set_parameters(parameters)
    return optimizer


def _adopt(role: str, entry: Description, part: Any, model: nn.Module, assign: Any) -> None:
    """Check an optimizer or a schedule that the user passed, and give it the saved settings."""
    if (name := type(part).__name__) != entry["class"]:
        raise ValueError(f"its {role} is a {entry['class']}, but a {name} was passed")
    paths = {key: entry[key] for key in ("parameters", "groups") if key in entry}
    if paths and _parameter_paths(part, model) != paths:
        raise ValueError(f"the optimizer that is passed must hold the model's {paths}")
    saved = Codec().decode(entry["settings"])
    for key, present in _settings(part).items():
        if saved.get(key, present) != present:
            assign(part, key, saved[key])
