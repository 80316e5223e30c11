"""The compiled extension module, with advice for a checkout that has not been built."""

import importlib
from typing import Any

try:
    native: Any = importlib.import_module("tinygrad_mlp.kernels._native")
except ModuleNotFoundError as error:
    raise ImportError(
        "tinygrad_mlp's C++ kernels are not built in this checkout. "
        "Run `pip install -e .` in the folder that holds pyproject.toml."
    ) from error
