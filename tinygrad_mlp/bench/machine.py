"""What a reader must know of the machine to judge a run."""

import os
import platform
import re
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_info

from ..kernels import machine
from ..kernels.settings import get_num_threads, instruction_set
from .workloads import has_real_images

_PACKAGES = ("tinygrad_mlp", "numpy", "scikit-learn")
_OPTIONAL_PEERS = ("jax", "torch", "keras", "onnxruntime", "autograd", "micrograd")
_BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def _cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    found = re.search(r"cpu family\s*: (.+)\nmodel\s*: (.+)\nmodel name\s*: (.+)", text)
    return f"{found[3]} (family {found[1]}, model {found[2]})" if found else platform.machine()


def describe() -> dict[str, Any]:
    installed = {package.name: package.version for package in distributions()}
    pools = [pool for pool in threadpool_info() if pool["internal_api"] != "tinygrad_mlp"]
    blas = [pool for pool in pools if pool["user_api"] == "blas"]
    return {
        "cpu": _cpu_name(),
        "system": platform.system(),
        "instruction_set": instruction_set(),
        "threads": get_num_threads(),
        "blas": sorted({f"{p['internal_api']} {p.get('architecture', '')}".strip() for p in blas}),
        "blas_overrides": [name for name in _BLAS_OVERRIDES if name in os.environ],
        "real_images": has_real_images(),
        "versions": {"Python": platform.python_version()}
        | {name: installed[name] for name in _PACKAGES + _OPTIONAL_PEERS if name in installed},
    }


def state(dtype: str) -> dict[str, Any]:
    """How the cores do right now. On a shared machine this changes from minute to minute."""
    return {
        "kernels": f"{instruction_set()} {dtype}",
        "peak_gflops": machine.peak_gflops(dtype, get_num_threads()),
    }
