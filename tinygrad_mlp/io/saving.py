"""`tm.save`."""

from typing import Any

from ..kernels.storage import Array
from ..nn import Module
from ..training import Trainer
from . import estimators, file, optimizers
from .models import describe_model
from .values import Codec


def save(source: Any, path: file.FilePath) -> None:
    """Write a model, an estimator, or a Trainer with all that it needs to resume, as safetensors.

    If the write fails or is killed, a file that was already at `path` stays whole.
    """
    arrays: dict[str, Array] = {}
    description: file.Description
    parts: dict[str, Any]
    if isinstance(source, Module):
        description, parts = {"kind": "model"}, {"model": source}
    elif isinstance(source, Trainer):
        description = _describe_run(source, arrays)
        parts = {"model": source.model, "optimizer": source.optimizer, "schedule": source.schedule}
    elif estimators.is_estimator(source):
        parts = {"model": estimators.own_model(source)}
        description = estimators.describe_estimator(source, parts["model"], arrays)
    else:
        raise TypeError(
            "save(source, path) takes an nn.Module, a Trainer or one of our estimators, "
            f"not a {type(source).__name__}"
        )
    description["model"] = (
        None if parts["model"] is None else describe_model(parts["model"], arrays)
    )
    for role, part in parts.items():
        if part is not None:
            arrays |= {f"{role}.{name}": tensor.raw for name, tensor in part.named_tensors()}
    file.write(path, description, arrays)


def _describe_run(trainer: Trainer, arrays: dict[str, Array]) -> file.Description:
    trainer.check_settings()  # the Trainer that `load` builds would refuse what this refuses
    optimizer, schedule = trainer.optimizer, trainer.schedule
    return {
        "kind": "trainer",
        "optimizer": optimizers.describe("optimizer", optimizer)
        | optimizers.parameter_paths(optimizer, trainer.model),
        "schedule": None if schedule is None else optimizers.describe("schedule", schedule),
        "settings": Codec(arrays).encode(trainer.settings(), "settings"),
        "progress": Codec(arrays).encode(trainer.progress(), "progress"),
    }
