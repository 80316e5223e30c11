"""Learning-rate schedules.

Each one turns the current rate into the next. So a rate that is set by hand carries on from there,
and two schedules on one optimizer multiply.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arguments import check_choice, check_count, check_number, check_text
from ..state import Dial, buffer, checked, is_loading
from ..tensor import Tensor, where
from .optimizer import ClosedSettings, Optimizer, replayed
from .patience import Patience, sign_of


class Schedule(ClosedSettings):
    """A subclass writes `next_rate`, in Tensor ops, so that `step()` compiles.

    `interval` tells a Trainer when to call `step()`: after each "epoch", or after each "step".
    """

    interval = checked(check_choice, ("epoch", "step"))

    def __init__(self, optimizer: Optimizer, interval: str = "epoch") -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                "a schedule needs an optimizer that has a learning rate, such as optim.SGD(...), "
                f"not {optimizer!r}"
            )
        self.optimizer, self.interval = optimizer, interval
        self.count = buffer((), np.float64)

    def next_rate(self, rate: Tensor, t: Tensor) -> Tensor:
        """The rate for interval t + 1, from that of interval t. Both are float64 and 0-d."""
        raise NotImplementedError(f"{type(self).__name__} must define next_rate()")

    def step(self) -> None:
        _replayed_advance(self)

    def _advance(self) -> None:
        self.optimizer.lr = self.next_rate(self.optimizer.dials["lr"].value, self.count)
        self.count += 1

    def named_tensors(self) -> list[tuple[str, Tensor]]:
        """The rate is the schedule's state too, since building a schedule may change it."""
        return [*super().named_tensors(), ("optimizer.rate", self.optimizer.dials["lr"].value)]

    def upgraded(self, state: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"optimizer.rate": self.optimizer.dials["lr"].value, **state}

    def _loaded_dials(self) -> list[Dial]:
        return [self.optimizer.dials["lr"]]


_replayed_advance = replayed(lambda schedule: schedule._advance())


class StepLR(Schedule):
    """lr * gamma^(t // step_size)"""

    step_size = checked(check_count)
    gamma = checked(check_number)

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, *, interval: str = "epoch"
    ) -> None:
        super().__init__(optimizer, interval)
        self.step_size, self.gamma = step_size, gamma
        self.last_drop = buffer((), np.float64)

    def next_rate(self, rate: Tensor, t: Tensor) -> Tensor:
        due = t + 1 - self.last_drop >= self.step_size
        self.last_drop[...] = where(due, t + 1, self.last_drop)
        return where(due, rate * self.gamma, rate)


class ExponentialLR(Schedule):
    """lr * gamma^t"""

    gamma = checked(check_number)

    def __init__(self, optimizer: Optimizer, gamma: float, *, interval: str = "epoch") -> None:
        super().__init__(optimizer, interval)
        self.gamma = gamma

    def next_rate(self, rate: Tensor, t: Tensor) -> Tensor:
        return rate * self.gamma


class InverseTimeLR(Schedule):
    """lr / (1 + decay * t)^power"""

    decay = checked(check_number)
    power = checked(check_number)

    def __init__(
        self, optimizer: Optimizer, decay: float, power: float = 1.0, *, interval: str = "epoch"
    ) -> None:
        super().__init__(optimizer, interval)
        self.decay, self.power = decay, power

    def next_rate(self, rate: Tensor, t: Tensor) -> Tensor:
        ratio = (1 + self.decay * t) / (1 + self.decay * (t + 1))
        return rate * (ratio if self.power == 1 else ratio**self.power)


class CosineAnnealingLR(Schedule):
    """A straight climb to lr at t = warmup, then half a cosine down to eta_min at t = T_max.

    The climb starts from lr / (warmup + 1), which is set at once. After T_max the rate stays put.
    """

    eta_min = checked(check_number)
    warmup = checked(check_count, 0, fixed=True)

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
        self.warmup, self.T_max, self.eta_min = warmup, T_max, eta_min
        if not is_loading():
            optimizer.lr = optimizer.lr / (self.warmup + 1)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "T_max":
            value = check_count("T_max, which includes the warm-up,", value, self.warmup + 1)
        super().__setattr__(name, value)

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
    counted. A Trainer passes `step` the entry `monitor` of its history. With no `mode`, that name
    tells whether lower or higher is better.
    """

    interval = checked(check_choice, ("epoch",))
    mode = checked(check_choice, ("min", "max"), fixed=True)
    factor = checked(check_number, 0, 1, "()")
    patience = checked(check_count, 0)
    threshold = checked(check_number, 0, 1)
    cooldown = checked(check_count, 0)
    min_lr = checked(check_number)
    monitor = checked(check_text, fixed=True)

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str | None = None,
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        *,
        cooldown: int = 0,
        min_lr: float = 0.0,
        monitor: str = "val_loss",
    ) -> None:
        super().__init__(optimizer)
        sign = sign_of(monitor, mode)
        self.monitor, self.mode = monitor, "min" if sign > 0 else "max"
        self.factor, self.patience, self.threshold = factor, patience, threshold
        self.cooldown, self.min_lr = cooldown, min_lr
        self.best = buffer((), np.float64, sign * math.inf)
        self.stalled = buffer((), np.float64)
        self.last_cut = buffer((), np.float64, -math.inf)

    def step(self, value: float | Tensor) -> None:  # type: ignore[override]
        """Count one epoch, whose monitored value was `value`."""
        sign, best, stalled = sign_of(self.monitor, self.mode), self.best, self.stalled
        wait = Patience(sign, self.threshold, True, best=best.item(), stalled=int(stalled))
        wait.offer(float(value.item() if isinstance(value, Tensor) else value))
        self.count += 1
        is_cooling = self.count.item() - self.last_cut.item() <= self.cooldown
        is_due = wait.stalled > self.patience and not is_cooling
        best[...], stalled[...] = wait.best, 0 if is_cooling or is_due else wait.stalled
        if is_due:
            lr = self.optimizer.lr
            self.optimizer.lr = max(lr * self.factor, min(lr, self.min_lr))
            self.last_cut[...] = self.count
