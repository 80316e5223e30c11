"""Saving and loading, export to ONNX, and weights to and from PyTorch."""

# ruff: noqa: F401

from . import migrations
from .checkpoint import Checkpoint
from .export import export_onnx, onnx_model, onnx_of
from .pytorch import from_torch, to_torch
from .saving import load, save
from .scikit_learn import from_sklearn
