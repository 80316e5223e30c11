"""The learning curves."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..pickling import Picklable


class History(Picklable, dict[str, list[float]]):
    """A list of values for each figure, such as "loss" and "val_accuracy", with one for each entry.

    `epoch` and `step` say when each entry was made, counting from 1 through every call of `fit`.
    A figure that was not measured for some entry is NaN there, so the lists have one length.
    """

    def __init__(self) -> None:
        self.epoch: list[int] = []
        self.step: list[int] = []

    def append(self, logs: dict[str, float], epoch: int, step: int) -> None:
        entries = len(self.step)
        try:
            for name in logs:
                if name not in self:
                    self[name] = [math.nan] * entries
                self[name].append(logs[name])
            if len(self) > len(logs):
                for name in self.keys() - logs.keys():
                    self[name].append(math.nan)
            self.epoch.append(epoch)
            self.step.append(step)
        except BaseException:  # Ctrl-C must not leave half an entry
            for values in self.values():
                del values[entries:]
            del self.epoch[entries:], self.step[entries:]
            raise

    def as_arrays(self) -> dict[str, Any]:
        """The history as `Trainer.progress` holds it."""
        return {
            "history": {name: np.array(values, np.float64) for name, values in self.items()},
            "history_epoch": np.array(self.epoch, np.int64),
            "history_step": np.array(self.step, np.int64),
        }

    @classmethod
    def from_arrays(cls, saved: dict[str, Any]) -> History:
        epoch, step = (np.asarray(saved[name]) for name in ("history_epoch", "history_step"))
        curves = {str(name): np.asarray(c, float) for name, c in dict(saved["history"]).items()}
        if any(values.shape != (step.size,) for values in (epoch, step, *curves.values())):
            raise ValueError("the curves of the history must be lists of one length")
        if step.size and any(t.dtype.kind not in "iu" or t.min() < 1 for t in (epoch, step)):
            raise ValueError("the epochs and steps of the history must be integers from 1")
        history = cls()
        history.update({name: values.tolist() for name, values in curves.items()})
        history.epoch, history.step = epoch.tolist(), step.tolist()
        return history

    def plot(self, axes: Any = None) -> Any:
        """Draw each figure, for training and validation, on axes of its own, and return them."""
        import matplotlib.pyplot as plt

        names = list(dict.fromkeys(name.removeprefix("val_") for name in self))
        if not names:
            raise ValueError("the history is empty: call fit first")
        if axes is None:
            size = (4.5 * len(names), 3.5)
            axes = plt.subplots(1, len(names), figsize=size, squeeze=False, layout="tight")[1][0]
        by_epoch = self.epoch == list(range(1, len(self.epoch) + 1))
        times = self.epoch if by_epoch else self.step
        for ax, name in zip(axes, names, strict=True):
            for key, label in ((name, "training"), (f"val_{name}", "validation")):
                if key in self:
                    ax.plot(times, self[key], marker="." if len(times) < 50 else "", label=label)
            ax.set_xlabel("epoch" if by_epoch else "step")
            ax.set_ylabel(name, parse_math=False)
            ax.locator_params(axis="x", integer=True)
            ax.legend()
        return axes
