"""Find the op that first made a NaN or an infinity."""

from __future__ import annotations

import linecache
import os
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..autograd.events import ChainRuleStep, observer
from ..autograd.modes import setting
from ..autograd.ops import Op
from ..autograd.value import Value
from .tensor import Tensor

_PACKAGE = Path(__file__).parent.parent


def detect_anomaly() -> Any:
    """Raise a FloatingPointError at the first op that makes a NaN or an infinity, in either pass.

    Use it in a `with` block or as a decorator. It is slow, since it looks at every result.
    """
    return setting(observer, _Detector())


class _Detector:
    def forward(self, out: Any, op: Op, inputs: Sequence[Any]) -> None:
        out.origin = _users_line()
        fault = _fault(out)
        if fault is None:
            return
        given = fault in map(_fault, inputs)
        if given and fault == "an infinity":  # such as a mask of -inf, which is there on purpose
            return
        verb = "was given" if given else "made"
        raise FloatingPointError(f"'{op.name}' {verb} {fault} in the forward pass, {out.origin}")

    def backward(self, step: ChainRuleStep) -> None:
        if fault := _fault(step.total):
            origin = getattr(step.node, "origin", "outside detect_anomaly() or in a backward pass")
            raise FloatingPointError(
                f"the derivative of '{step.op.name}' ({step.formula}) made {fault} in the backward "
                f"pass. The op ran {origin}"
            )


def _fault(x: Any) -> str | None:
    if isinstance(x, Tensor):
        x = x.numpy()
    elif isinstance(x, Value):
        x = x.data
    elif not isinstance(x, float):
        return None
    return "a NaN" if np.isnan(x).any() else "an infinity" if np.isinf(x).any() else None


def _users_line() -> str:
    for frame, line in traceback.walk_stack(None):
        file = frame.f_code.co_filename
        if not file.startswith(f"{_PACKAGE}{os.sep}"):
            return f"at {file}:{line}: {linecache.getline(file, line).strip()}"
    return "in tinygrad_mlp"
