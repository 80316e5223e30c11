"""Opens the pickles of version 1: `paths` finds their classes, and the rest upgrade their state.

An upgrade gets the blank object and its old state, and returns what today's `__getstate__` would.
Those of the base classes run first, and the objects inside the state are already upgraded.
"""

from . import data, estimators, nn, paths, tensor, training

__all__ = ["data", "estimators", "nn", "paths", "tensor", "training"]

paths.install()
