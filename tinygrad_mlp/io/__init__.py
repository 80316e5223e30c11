"""Saving, loading and export to ONNX."""

from . import migrations as migrations
from .checkpoint import Checkpoint
from .export import export_onnx
from .loading import load
from .saving import save

__all__ = ["Checkpoint", "export_onnx", "load", "save"]
