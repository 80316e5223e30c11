"""`tm.save`."""

from typing import Any

from ..kernels.storage import Array
from ..nn import Module
from . import file, optimizers
from .models import describe_model
from .values import encode


def save(source: Any, path: file.FilePath) -> None:
    """Write a model, or a Trainer with all that it needs to resume, as a safetensors file.

    If the write fails or is killed, a file that was already at `path` stays whole.
    """
    is_model = isinstance(source, Module)
    if not is_model and not hasattr(source, "progress"):
        raise TypeError(
            f"save(source, path) takes an nn.Module or a Trainer, not a {type(source).__name__}"
        )
    model = source if is_model else source.model
    description: dict[str, Any] = {"kind": "model", "model": describe_model(model)}
    states: dict[str, dict[str, Array]] = {"model": model.state_dict()}
    if not is_model:
        optimizer, schedule = source.optimizer, source.schedule
        states |= {"optimizer": optimizer.state_dict(), "trainer": {}}
        if schedule is not None:
            states["schedule"] = schedule.state_dict()
        description |= {
            "kind": "trainer",
            "optimizer": optimizers.describe("optimizer", optimizer)
            | {"parameters": optimizers.parameter_paths(optimizer, model)},
            "schedule": None if schedule is None else optimizers.describe("schedule", schedule),
            "settings": encode(source.settings(), states["trainer"]),
            "progress": encode(source.progress(), states["trainer"]),
        }
    arrays = {f"{part}.{name}": a for part, state in states.items() for name, a in state.items()}
    file.write(path, description, arrays)
