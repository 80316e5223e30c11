"""`tm.save`."""

from ..kernels.storage import Array
from ..nn import Module
from ..state import Stateful
from ..training import Trainer
from . import file, optimizers
from .models import describe_model
from .values import encode


def save(source: Module | Trainer, path: file.FilePath) -> None:
    """Write a model, or a Trainer with all that it needs to resume, as a safetensors file.

    If the write fails or is killed, a file that was already at `path` stays whole.
    """
    if not isinstance(source, Module | Trainer):
        raise TypeError(
            f"save(source, path) takes an nn.Module or a Trainer, not a {type(source).__name__}"
        )
    model = source if isinstance(source, Module) else source.model
    arrays: dict[str, Array] = {}
    description = {"kind": "model", "model": describe_model(model, arrays)}
    parts: dict[str, Stateful] = {"model": model}
    if isinstance(source, Trainer):
        description |= _describe_run(source, arrays)
        parts["optimizer"] = source.optimizer
        if source.schedule is not None:
            parts["schedule"] = source.schedule
    for role, part in parts.items():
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
        "settings": encode(trainer.settings(), "settings", arrays),
        "progress": encode(trainer.progress(), "progress", arrays),
    }
