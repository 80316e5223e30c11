"""Learning-rate schedules.

Each one turns the current rate into the next. So a rate that is set by hand carries on from there,
and two schedules on one optimizer multiply.
"""

import math

import numpy as np

from ..arguments import check_choice, check_count, check_number, check_text
from ..state import Stateful, buffer
from ..tensor import Tensor, where
from .optimizer import Optimizer


class Schedule(Stateful):
    """A subclass writes `next_rate`, in Tensor ops, so that `step()` compiles.

    `interval` tells a Trainer when to call `step()`: after each "epoch", or after each "step".
    """

    def __init__(self, optimizer: Optimizer, interval: str = "epoch") -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                "a schedule needs an optimizer that has a learning rate, such as optim.SGD(...), "
                f"not {optimizer!r}"
            )
        self.optimizer = optimizer
        self.interval = check_choice("interval", interval, ("epoch", "step"))
        self.count = buffer((), np.float64)

    def next_rate(self, rate: Tensor, t: Tensor) -> Tensor:
        """The rate for interval t + 1, from that of interval t. Both are float64 and 0-d."""
        raise NotImplementedError(f"{type(self).__name__} must define next_rate()")

    def step(self) -> None:
        self.optimizer.lr = self.next_rate(self.optimizer.rate, self.count)
        self.count += 1


class StepLR(Schedule):
    """lr * gamma^(t // step_size)"""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, *, interval: str = "epoch"
    ) -> None:
        super().__init__(optimizer, interval)
        self.step_size = check_count("step_size", step_size)
        self.gamma = check_number("gamma", gamma)
        self.last_drop = buffer((), np.float64)

    def next_rate(self, rate: Tensor, t: Tensor) -> Tensor:
        due = t + 1 - self.last_drop >= self.step_size
        self.last_drop[...] = where(due, t + 1, self.last_drop)
        return where(due, rate * self.gamma, rate)


class ExponentialLR(Schedule):
    """lr * gamma^t"""

    def __init__(self, optimizer: Optimizer, gamma: float, *, interval: str = "epoch") -> None:
        super().__init__(optimizer, interval)
        self.gamma = check_number("gamma", gamma)

    def next_rate(self, rate: Tensor, t: Tensor) -> Tensor:
        return rate * self.gamma


class InverseTimeLR(Schedule):
    """lr / (1 + decay * t)^power"""

    def __init__(
        self, optimizer: Optimizer, decay: float, power: float = 1.0, *, interval: str = "epoch"
    ) -> None:
        super().__init__(optimizer, interval)
        self.decay = check_number("decay", decay)
        self.power = check_number("power", power)

    def next_rate(self, rate: Tensor, t: Tensor) -> Tensor:
        ratio = (1 + self.decay * t) / (1 + self.decay * (t + 1))
        return rate * (ratio if self.power == 1 else ratio**self.power)


class CosineAnnealingLR(Schedule):
    """A straight climb to lr at t = warmup, then half a cosine down to eta_min at t = T_max.

    The climb starts from lr / (warmup + 1), which is set at once. After T_max the rate stays put.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        T_max: int,
        eta_min: float = 0.0,
        warmup: int = 0,
        *,
        interval: str = "epoch",
    ) -> None:
        super().__init__(optimizer, interval)
        self.warmup = check_count("warmup", warmup, 0)
        self.T_max = check_count("T_max, which includes the warm-up,", T_max, self.warmup + 1)
        self.eta_min = check_number("eta_min", eta_min)
        optimizer.lr = optimizer.lr / (self.warmup + 1)

    def next_rate(self, rate: Tensor, t: Tensor) -> Tensor:
        # (1 + cos(pi x)) / 2 = sin(pi (1 - x) / 2)^2, which stays exact as it nears zero.
        angle = math.pi / 2 / (self.T_max - self.warmup)
        left = self.T_max - t
        ratio = (angle * (left - 1)).sin() / (angle * left).sin()
        falling = where(left > 0, self.eta_min + (rate - self.eta_min) * (ratio * ratio), rate)
        return where(t < self.warmup, rate * (t + 2) / (t + 1), falling) if self.warmup else falling


class ReduceLROnPlateau(Schedule):
    """Multiply the rate by `factor` once more than `patience` epochs in a row bring no new best.

    A new best must beat the old by the share `threshold`. After a cut, `cooldown` epochs are not
    counted. A Trainer passes `step` the entry `monitor` of its history.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        *,
        cooldown: int = 0,
        min_lr: float = 0.0,
        monitor: str = "val_loss",
    ) -> None:
        super().__init__(optimizer)
        self.mode = check_choice("mode", mode, ("min", "max"))
        self.factor = check_number("factor", factor, 0, 1, "()")
        self.patience = check_count("patience", patience, 0)
        self.threshold = check_number("threshold", threshold, 0, 1)
        self.cooldown = check_count("cooldown", cooldown, 0)
        self.min_lr = check_number("min_lr", min_lr)
        self.monitor = check_text("monitor", monitor)
        self.best = buffer((), np.float64, math.inf if mode == "min" else -math.inf)
        self.stalled = buffer((), np.float64)
        self.last_cut = buffer((), np.float64, -math.inf)

    def step(self, value: float | Tensor) -> None:  # type: ignore[override]
        """Count one epoch, whose monitored value was `value`."""
        value = value.item() if isinstance(value, Tensor) else float(value)
        best = self.best.item()
        gain = best - value if self.mode == "min" else value - best
        self.count += 1
        self.stalled += 1
        if gain == math.inf or gain > self.threshold * abs(best):
            self.best[...] = value
            self.stalled[...] = 0
        if self.count.item() - self.last_cut.item() <= self.cooldown:
            self.stalled[...] = 0
        if self.stalled.item() > self.patience:
            lr = self.optimizer.lr
            self.optimizer.lr = max(lr * self.factor, min(lr, self.min_lr))
            self.last_cut[...] = self.count
            self.stalled[...] = 0
