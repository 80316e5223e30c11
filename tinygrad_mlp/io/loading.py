"""`tm.load`."""

import inspect
from typing import Any

from ..arguments import check_choice
from ..nn import Module
from ..state import Stateful, check_shapes
from ..training import Trainer
from . import optimizers
from .file import FilePath, Reader, reading
from .models import build_model, read_flags, specs_of
from .values import NeedsCode, decode


def load(path: FilePath, model: Module | None = None, **own: Any) -> Any:
    """The model or the Trainer that `tm.save` wrote. No code from the file is ever run.

    So what is your own code must be passed: `model`, a new instance of your Module, and any
    argument of the Trainer, such as `loss`, `metrics`, `optimizer` or `schedule`. Models,
    optimizers and schedules that are passed get the saved state, unless the file is refused.
    """
    if model is not None and not isinstance(model, Module):
        raise TypeError(f"model must be an instance of an nn.Module, not {model!r}")
    inspect.signature(Trainer).bind_partial(model, **own)
    with reading(path) as file:
        kind = check_choice("its kind", file.description["kind"], ("model", "trainer"))
        if kind == "model" and own:
            raise ValueError(f"it holds a model and no Trainer, so {', '.join(own)} has no use")
        if model is None:
            model = build_model(file.description["model"], file.specs("model"))
        _check_fit(file, "model", model)
        flags = read_flags(file.description["model"], model)
        parts: dict[str, Stateful] = {"model": model}
        result = model if kind == "model" else _trainer(file, model, own, parts)
        states = {name: file.arrays(name) for name in parts}

    for name, part in parts.items():
        part.load_state_dict(states[name])
    for flag in flags:
        setattr(*flag)
    return result


def _check_fit(file: Reader, name: str, part: Stateful) -> None:
    complaint = f"the stored tensors do not fit the {name}, a {type(part).__name__}"
    check_shapes(specs_of(part), file.specs(name), complaint)


def _trainer(file: Reader, model: Module, own: dict[str, Any], parts: dict[str, Any]) -> Trainer:
    """Build the Trainer, and add its optimizer and schedule to `parts`, which get state later."""
    description, arrays = file.description, file.arrays("trainer")
    paths = description["optimizer"]["parameters"]
    if (optimizer := own.get("optimizer")) is None:
        tensors = dict(model.named_tensors())
        parameters = [tensors[path] for path in paths]
        optimizer = optimizers.build("optimizer", description["optimizer"], parameters)
    elif (
        not isinstance(optimizer, Stateful) or optimizers.parameter_paths(optimizer, model) != paths
    ):
        raise ValueError(f"the optimizer that is passed must hold the model's parameters {paths}")
    parts["optimizer"] = optimizer
    _check_fit(file, "optimizer", optimizer)

    schedule = own.get("schedule")
    if description["schedule"] is not None:
        schedule = schedule or optimizers.build("schedule", description["schedule"], optimizer)
        parts["schedule"] = schedule
        _check_fit(file, "schedule", schedule)

    settings: dict[str, Any] = own | {"optimizer": optimizer, "schedule": schedule}
    for name, value in description["settings"].items():
        try:
            if name not in settings:
                settings[name] = decode(value, arrays)
        except NeedsCode as function:
            raise ValueError(
                f"its Trainer used your function {function} in {name}, and a file holds no code. "
                f"Pass it again: tm.load(path, {name}=...)"
            ) from None
    trainer = Trainer(model, **settings)
    trainer.restore(decode(description["progress"], arrays))
    return trainer
