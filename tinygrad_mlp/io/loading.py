"""`tm.load`."""

from contextlib import ExitStack
from functools import partial
from typing import Any

from ..arguments import check_choice
from ..nn import Module
from ..nn.members import set_arrays
from ..state import Stateful
from .estimators import build_estimator
from .file import FilePath, part_of, reading
from .migrations.files import upgrade_file, upgrade_state
from .models import check_tensors, model_for, set_attributes
from .trainers import build_trainer
from .values import Codec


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
        if is_old := description["version"] == 1:
            upgrade_file(description, arrays, model)
        kind = check_choice("its kind", description["kind"], ("model", "trainer", "estimator"))
        if kind == "estimator" and description["model"] is None and model is None:
            return build_estimator(description, None, arrays, own)
        if description["model"] is None or (kind == "model" and own):
            raise ValueError(f"it holds no Trainer, so {', '.join(own) or 'a model'} has no use")
        codec, assign = Codec(arrays), partial(_assign, undo)
        model = model_for(description["model"], part_of(arrays, "model"), model, check_layers)
        set_attributes(description["model"], model, kind == "trainer" and check_layers, assign)

        result: Any = model
        parts: dict[str, Stateful] = {"model": model}
        if kind == "estimator":
            result = build_estimator(description, model, arrays, own)
        elif kind == "trainer":
            if isinstance(
                given := own.get("optimizer"), Stateful
            ):  # its state follows its settings
                undo.callback(given.load_state_dict, given.state_dict())
            result = build_trainer(description, codec, model, own, assign)
            parts |= {
                role: getattr(result, role)
                for role in ("optimizer", "schedule")
                if description[role]
            }
        states: dict[str, Any] = {role: part_of(arrays, role) for role in parts}
        for role, part in parts.items():
            states[role] = upgrade_state(states[role], part) if is_old else states[role]
            check_tensors(part, states[role], f"the stored tensors do not fit the {role}")
        set_arrays(model, codec.decode(description["model"]["arrays"]))
        undo.pop_all()

    for role, part in parts.items():
        part.load_state_dict(states[role])
    return result


def _assign(undo: ExitStack, holder: object, name: str, value: Any) -> None:
    """Set an attribute, which is put back if the file is refused after all."""
    before = getattr(holder, name)
    try:
        setattr(holder, name, value)
    except AttributeError:  # it is fixed once the holder is built
        kind = type(holder).__name__
        raise ValueError(f"its {kind} has {name}={value!r}, not {before!r}") from None
    undo.callback(setattr, holder, name, before)
