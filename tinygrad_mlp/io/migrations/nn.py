"""Modules, optimizers and schedules of version 1."""

from typing import Any

from ...nn import Module, Parameter
from ...nn.members import search
from ...pickling import upgrades
from ...tensor import Tensor


@upgrades("nn.Module")
def _module(blank: Module, state: dict[str, Any]) -> dict[str, Any]:
    """A plain Tensor that required gradients was learned, as only a Parameter is now."""
    for _, value, *_ in search(state, Module, descend=False):
        if type(value) is Tensor and value.is_leaf and value.requires_grad:
            value.__class__ = Parameter
    return state
