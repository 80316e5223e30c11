"""Saving and loading, export to ONNX, and weights to and from PyTorch."""

from . import migrations as migrations
from .checkpoint import Checkpoint
from .export import export_onnx, onnx_model, onnx_of
from .loading import load
from .pytorch import from_torch, to_torch
from .saving import save
from .scikit_learn import from_sklearn

__all__ = [
    "Checkpoint",
    "export_onnx",
    "from_sklearn",
    "from_torch",
    "load",
    "onnx_model",
    "onnx_of",
    "save",
    "to_torch",
]
