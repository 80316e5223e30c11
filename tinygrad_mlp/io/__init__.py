"""Saving, loading and export to ONNX."""

from ..archive import save
from .export import export_onnx
from .loading import load

__all__ = ["export_onnx", "load", "save"]
