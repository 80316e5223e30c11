"""Turns a function of Tensors into a flat program of kernel calls. Start reading at `jit.py`."""

from .backend.program import PASSES, Program
from .fallback import EagerWarning
from .jit import Jitted, jit
from .loop import BatchLoop, checked_order, take_batch
from .purity import unguarded

__all__ = [
    "PASSES",
    "BatchLoop",
    "EagerWarning",
    "Jitted",
    "Program",
    "checked_order",
    "jit",
    "take_batch",
    "unguarded",
]
