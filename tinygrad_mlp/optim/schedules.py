"""Learning-rate schedules.

Each one turns the current rate into the next. So a rate that is set by hand carries on from there,
and two schedules on one optimizer multiply.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..arguments import check_choice, check_count, check_number, check_text
from ..state import Dial, buffer, checked, is_loading
from ..tensor import Tensor, minimum, where
from .optimizer import ClosedSettings, Optimizer, replayed
from .patience import Patience, sign_of

Curve = Callable[[float], float]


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


class OneCycleLR(Schedule):
    """Half a cosine up to `max_lr` over the share `pct_start` of the steps, and another down.

    It starts from max_lr / div_factor, which is set at once, and ends `final_div_factor` times
    lower than that, where it stays.
    """

    max_lr = checked(check_number, 0, math.inf, "()", fixed=True)
    total_steps = checked(check_count, 2, fixed=True)
    pct_start = checked(check_number, 0, 1, "[]", fixed=True)
    div_factor = checked(check_number, 0, math.inf, "()", fixed=True)
    final_div_factor = checked(check_number, 0, math.inf, "()", fixed=True)

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float,
        total_steps: int,
        *,
        pct_start: float = 0.3,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        interval: str = "step",
    ) -> None:
        super().__init__(optimizer, interval)
        self.max_lr, self.total_steps, self.pct_start = max_lr, total_steps, pct_start
        self.div_factor, self.final_div_factor = div_factor, final_div_factor
        if not is_loading():
            optimizer.lr = self.max_lr * self._share(self.count).item()

    def next_rate(self, rate: Tensor, t: Tensor) -> Tensor:
        return rate * (self._share(t + 1) / self._share(t))

    def _share(self, t: Tensor) -> Tensor:
        """The share of `max_lr` at step t."""
        last = self.total_steps - 1
        peak, first = self.pct_start * self.total_steps - 1, 1 / self.div_factor
        t = minimum(t, last)
        is_rising = t < peak
        distance = where(is_rising, (peak - t) / (peak or 1), (t - peak) / (last - peak or 1))
        floor = where(is_rising, 0 * t + first, first / self.final_div_factor)
        return floor + (1 - floor) * ((math.pi * distance).cos() + 1) / 2


def _is_given(name: str, curve: Any) -> bool:
    """A file says only which curves there were. Their values are in its state."""
    if not (curve is None or callable(curve) or (is_loading() and isinstance(curve, bool))):
        raise TypeError(f"{name} must be a function of the progress, given when it is built")
    return bool(curve)


class ProgressSchedule(Schedule):
    """Scale the rate, the weight decay and the `model`'s dropout by functions of the progress.

    Each function takes t / total_steps, a float from 0 to 1, and gives a factor for the value that
    the setting has now. It is called here, once for each step, so it may be any Python: the steps
    only look its results up, and a file holds them. After `total_steps` the values stay put.
    """

    total_steps = checked(check_count, fixed=True)
    lr = checked(_is_given, fixed=True)
    weight_decay = checked(_is_given, fixed=True)
    dropout = checked(_is_given, fixed=True)

    def __init__(
        self,
        optimizer: Optimizer,
        total_steps: int,
        lr: Curve | None = None,
        *,
        weight_decay: Curve | None = None,
        dropout: Curve | None = None,
        model: Any = None,
        interval: str = "step",
    ) -> None:
        super().__init__(optimizer, interval)
        self.total_steps, self.lr = total_steps, lr
        self.weight_decay, self.dropout = weight_decay, dropout
        curves = {"lr": lr, "weight_decay": weight_decay, "dropout": dropout}
        curves = {name: curve for name, curve in curves.items() if curve}
        if not curves:
            raise ValueError("give a function of the progress as lr, weight_decay or dropout")
        # Each setting, with its curve's column in `factors` and the value that the curve scales.
        self._tracks = [
            (dial, column, buffer((), np.float64, dial.value.item()))
            for column, name in enumerate(curves)
            for dial in _dials(name, optimizer, model)
        ]
        for dial, _, _ in self._tracks:
            dial.is_unused = False  # a run may be loaded at a step where the factor is 0
        shape = self.total_steps + 1, len(curves)
        self.factors = buffer(shape, np.float64, lambda _: _tabulate(curves, total_steps))
        if not is_loading():
            factors = self.factors.numpy()
            for dial, column, base in self._tracks:
                highest = base.item() * float(factors[:, column].max())
                check_number(f"{dial.name}, at its highest,", highest, 0, dial.below)
            for dial, column, base in self._tracks:
                dial.set(base * factors[0, column])

    def _advance(self) -> None:
        rows = minimum(self.count + np.array([0.0, 1.0]), self.total_steps).astype(np.int64)
        before, after = self.factors[rows]
        self.count += 1
        for dial, column, base in self._tracks:
            # A value that was set by hand carries on from there, as under the other schedules.
            factor = before[column]
            by_hand = dial.value / where(factor > 0, factor, 1.0)
            base[...] = where(dial.value == base * factor, base, by_hand)
            dial.set(base * after[column])

    def named_tensors(self) -> list[tuple[str, Tensor]]:
        named = super().named_tensors()
        for index, (dial, _, base) in enumerate(self._tracks):
            named += [(f"{index}.base", base), (f"{index}.value", dial.value)]
        return named

    def _loaded_dials(self) -> list[Dial]:
        return super()._loaded_dials() + [dial for dial, _, _ in self._tracks]


def _dials(name: str, optimizer: Optimizer, model: Any) -> list[Dial]:
    if name != "dropout":
        dials = [optimizer.dials[name]] if name in optimizer.dials else []
    elif model is None:
        raise ValueError("to schedule dropout, pass the model that has it, as model=")
    else:
        kept = (getattr(module, "probability", None) for module in model.modules())
        dials = [dial for dial in kept if isinstance(dial, Dial)]
    if not dials or (not is_loading() and not any(dial.value.item() for dial in dials)):
        raise ValueError(f"the function for {name} scales its present value, but there is none")
    return dials


def _tabulate(curves: Mapping[str, Any], steps: int) -> Any:
    table = np.empty((steps + 1, len(curves)))
    for column, (name, curve) in enumerate(curves.items()):
        table[:, column] = [float(curve(step / steps)) for step in range(steps + 1)]
        if len(bad := np.flatnonzero(~np.isfinite(table[:, column]) | (table[:, column] < 0))):
            check_number(f"{name}({bad[0] / steps:g})", float(table[bad[0], column]))
    return table
