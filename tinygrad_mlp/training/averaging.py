"""A running average of the weights, which often predicts better than the last ones do."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..pickling import Picklable
from ..state import buffer
from ..tensor import Tensor, no_grad


class Average(Picklable):
    """Between steps, `show` puts the average in the model, whose own weights then wait here."""

    def __init__(self) -> None:
        self.started = buffer((), np.float64)  # 1 after the first step
        self.parameters: dict[str, Tensor] = {}
        self.means: dict[str, Tensor] = {}
        self.waiting: dict[str, Tensor] = {}
        self.is_shown = False

    def follow(self, parameters: dict[str, Tensor]) -> None:
        """Average just these from now on. One that is new starts from its present values."""
        self.parameters.clear()
        self.parameters.update(parameters)
        for kept in (self.means, self.waiting):
            for name in kept.keys() - parameters.keys():
                del kept[name]
            for name, p in parameters.items():
                if name not in kept or (kept[name].shape, kept[name].dtype) != (p.shape, p.dtype):
                    kept[name] = buffer(p.shape, p.dtype, p.raw)

    def update(self, decay: float) -> None:
        """After a step. As in PyTorch, the first one's weights are the first average."""
        with no_grad():
            share = 1 - decay * self.started
            for name, parameter in self.parameters.items():
                self.means[name] += share.astype(parameter.dtype) * (parameter - self.means[name])
            self.started[...] = 1.0

    def show(self) -> None:
        if not self.is_shown and self.started.item():
            with no_grad():
                for name, parameter in self.parameters.items():
                    self.waiting[name][...] = parameter
                    parameter[...] = self.means[name]
            self.is_shown = True

    def hide(self) -> None:
        """Undo `show`. A parameter that was changed since stays so, and its average restarts."""
        if self.is_shown:
            with no_grad():
                for name, parameter in self.parameters.items():
                    if (parameter.raw == self.means[name].raw).all():
                        parameter[...] = self.waiting[name]
                    else:
                        self.means[name][...] = parameter
            self.is_shown = False

    def as_plain(self) -> dict[str, Any]:
        return {
            "started": bool(self.started.item()),
            "is_shown": self.is_shown,
            "means": {name: tensor.raw for name, tensor in self.means.items()},
            "waiting": {name: tensor.raw for name, tensor in self.waiting.items()},
        }

    @classmethod
    def from_plain(cls, saved: dict[str, Any]) -> Average:
        average = cls()
        average.started[...] = float(saved["started"] is True)
        average.is_shown = saved["is_shown"] is True
        average.means, average.waiting = (
            {
                str(name): buffer(np.shape(x), np.asarray(x).dtype, x)
                for name, x in dict(saved[part]).items()
            }
            for part in ("means", "waiting")
        )
        return average
