"""`tm.load`."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from inspect import signature
from typing import Any

from ..arguments import check_choice
from ..kernels.storage import Array
from ..nn import Module
from ..nn.members import set_arrays
from ..state import Stateful
from ..training import Trainer
from . import estimators, models, optimizers
from .file import Description, FilePath, part_of, reading
from .migrations.files import most_state_bytes, upgrade_file, upgrade_state
from .values import Codec, NeedsCode


def load(
    path: FilePath, model: Module | None = None, *, check_layers: bool = True, **own: Any
) -> Any:
    """The model, Trainer or estimator that `tm.save` wrote. No code from the file is ever run.

    So what is your own code must be passed: `model`, a new instance of your Module, and any
    argument of the Trainer, such as `loss`, `metrics`, `optimizer` or `schedule`. Models,
    optimizers and schedules that are passed get the saved state, unless the file is refused.
    With `check_layers=False`, `model` may have other classes and settings than were saved.
    """
    if model is not None and not isinstance(model, Module):
        raise TypeError(f"model must be an instance of an nn.Module, not {model!r}")
    with reading(path) as (description, arrays), ExitStack() as undo:
        upgrade_file(description, arrays, model)
        kind = check_choice("its kind", description["kind"], ("model", "trainer", "estimator"))
        if kind == "model" and own:
            raise ValueError(f"it holds a model and no Trainer, so {', '.join(own)} has no use")
        if kind == "trainer" and (unknown := own.keys() - signature(Trainer).parameters):
            raise ValueError(f"it holds a Trainer, which takes no {', '.join(sorted(unknown))}")
        if kind == "estimator" and description["model"] is None:
            if model is not None:
                raise ValueError("it holds a whole estimator, so a model has no use")
            return estimators.build_estimator(description, None, arrays, own)
        model = _model(description["model"], part_of(arrays, "model"), model, check_layers)
        resumes = kind == "trainer" and check_layers
        _assign(models.attribute_changes(description["model"], model, resumes), undo)

        result: Any = model
        parts: dict[str, Stateful] = {"model": model}
        if kind == "trainer":
            max_bytes = most_state_bytes(description, arrays)
            parts |= _optimizer_and_schedule(description, model, own, max_bytes, undo)
            result = _trainer(description, arrays, own | parts)
        elif kind == "estimator":
            result = estimators.build_estimator(description, model, arrays, own)
        states = {role: upgrade_state(description, arrays, role, parts[role]) for role in parts}
        for role, part in parts.items():
            models.check_tensors(part, states[role], f"the stored tensors do not fit the {role}")
        set_arrays(model, Codec(arrays).decode(description["model"]["arrays"]))
        undo.pop_all()

    for role, part in parts.items():
        part.load_state_dict(states[role])
    return result


def _assign(changes: Iterable[tuple[Any, ...]], undo: ExitStack) -> None:
    for holder, name, value in changes:
        before = getattr(holder, name)
        try:
            setattr(holder, name, value)
        except AttributeError:  # it is fixed once the holder is built
            kind = type(holder).__name__
            raise ValueError(f"its {kind} has {name}={value!r}, not {before!r}") from None
        undo.callback(setattr, holder, name, before)


def _model(
    description: Description, stored: Mapping[str, Array], given: Module | None, check_layers: bool
) -> Module:
    if given is None:
        return models.build_model(description, stored)
    complaint = f"the stored tensors do not fit the model, a {type(given).__name__}"
    models.check_tensors(given, stored, complaint)
    if check_layers:
        try:
            models.check_same_layers(description, given)
        except ValueError as error:
            raise ValueError(f"{error}. If that is meant, pass check_layers=False") from None
    return given


def _optimizer_and_schedule(
    description: Description, model: Module, own: dict[str, Any], max_bytes: int, undo: ExitStack
) -> dict[str, Stateful]:
    saved = description["optimizer"]
    if (optimizer := own.get("optimizer")) is None:
        optimizer = optimizers.build_optimizer(saved, model, max_bytes)
    else:
        paths = {key: saved[key] for key in ("parameters", "groups") if key in saved}
        if (
            not isinstance(optimizer, Stateful)
            or optimizers.parameter_paths(optimizer, model) != paths
        ):
            raise ValueError(f"the optimizer that is passed must hold the model's {paths}")
        undo.callback(optimizer.load_state_dict, optimizer.state_dict())
        _assign(optimizers.setting_changes("optimizer", saved, optimizer), undo)
    if (saved := description["schedule"]) is None:
        return {"optimizer": optimizer}
    if (schedule := own.get("schedule")) is None:
        schedule = optimizers.build("schedule", saved, optimizer, model, max_bytes)
    else:
        _assign(optimizers.setting_changes("schedule", saved, schedule), undo)
    return {"optimizer": optimizer, "schedule": schedule}


def _trainer(description: Description, arrays: dict[str, Array], given: dict[str, Any]) -> Trainer:
    settings = dict(given)
    for name, value in description["settings"].items():
        try:
            if name not in settings:
                settings[name] = Codec(arrays).decode(value)
        except NeedsCode as function:
            raise ValueError(
                f"its Trainer used your function {function} in {name}, and a file holds no code. "
                f"Pass it again: tm.load(path, {name}=...)"
            ) from None
    trainer = Trainer(**settings)
    trainer.restore(Codec(arrays).decode(description["progress"]))
    return trainer
