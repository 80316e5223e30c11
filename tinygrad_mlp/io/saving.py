"""`tm.save` and `tm.load`."""

from contextlib import ExitStack
from functools import partial
from typing import Any

from ..arguments import check_choice
from ..nn import Module
from ..state import Stateful
from ..training import Trainer
from .arrays import set_arrays
from .estimators import build_estimator, describe_estimator, is_estimator, own_model
from .file import Description, FilePath, part_of, reading, write
from .migrations.files import upgrade_file, upgrade_stored_state
from .models import check_tensors, describe_model, model_for, new_tensors, set_attributes
from .trainers import build_trainer, describe_trainer
from .values import Codec


def save(source: Any, path: FilePath) -> None:
    """Write a model, an estimator, or a Trainer with all that it needs to resume, as safetensors.

    If the write fails or is killed, a file that was already at `path` stays whole.
    """
    codec = Codec()
    description: Description = {"kind": "model", "model": None}
    parts: dict[str, Any] = {"model": source}
    if isinstance(source, Trainer):
        description |= {"kind": "trainer", **describe_trainer(source, codec)}
        parts = {"model": source.model, "optimizer": source.optimizer, "schedule": source.schedule}
    elif is_estimator(source):
        parts = {"model": own_model(source)}
        description |= describe_estimator(source, parts["model"], codec.arrays)
    elif not isinstance(source, Module):
        raise TypeError(
            "save(source, path) takes an nn.Module, a Trainer or one of our estimators, "
            f"not a {type(source).__name__}"
        )
    if parts["model"] is not None:
        description["model"] = describe_model(parts["model"], codec)
    for role, part in parts.items():
        if part is not None:
            codec.arrays |= {f"{role}.{name}": tensor.raw for name, tensor in part.named_tensors()}
    write(path, description, codec.arrays)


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
        codec, assign, stored = Codec(arrays), partial(_assign, undo), part_of(arrays, "model")
        model = model_for(description["model"], stored, model, check_layers)
        set_attributes(description["model"], model, kind == "trainer" and check_layers, assign)

        result: Any = model
        states = []
        if kind == "estimator":
            result = build_estimator(description, model, arrays, own)
        elif kind == "trainer":
            if isinstance(given := own.get("optimizer"), Stateful):
                # A change of its settings, such as the momentum, changes its state too.
                undo.callback(given.load_state_dict, given.state_dict())
            result = build_trainer(description, codec, model, own, assign)
            for role in ("optimizer", "schedule"):
                if description[role]:
                    part, state = getattr(result, role), part_of(arrays, role)
                    state = upgrade_stored_state(state, part) if is_old else state
                    check_tensors(part, state, f"the stored tensors do not fit the {role}")
                    states.append((part, state))
        set_arrays(model, codec.decode(description["model"]["arrays"]) | new_tensors(model, stored))
        undo.pop_all()

    model.load_state_dict({name: stored.get(name, x) for name, x in model.named_tensors()})
    for part, state in states:
        part.load_state_dict(state)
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
