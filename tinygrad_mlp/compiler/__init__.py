"""Turns a function of Tensors into a flat program of kernel calls. Start reading at `jit.py`."""

from .jit import Jitted, jit

__all__ = ["Jitted", "jit"]
