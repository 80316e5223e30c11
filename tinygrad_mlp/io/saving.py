"""`tm.save`."""

from typing import Any

from ..nn import Module
from ..training import Trainer
from .estimators import describe_estimator, is_estimator, own_model
from .file import Description, FilePath, write
from .models import describe_model
from .trainers import describe_trainer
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
