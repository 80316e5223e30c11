"""The learning curves."""

from __future__ import annotations

import math
from typing import Any


class History(dict[str, list[float]]):
    """A list of values for each figure, such as "loss" and "val_accuracy", with one for each check.

    `epoch` and `step` say when each check was made, counting from 1 through every call of `fit`.
    A figure that was not measured at some check is NaN there, so the lists have one length.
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
            ax.set(xlabel="epoch" if by_epoch else "step", ylabel=name)
            ax.locator_params(axis="x", integer=True)
            ax.legend()
        return axes
