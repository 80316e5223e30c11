"""Schedules for a run whose number of steps is known."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..arguments import check_count, check_number
from ..state import Dial, buffer, checked, is_loading
from ..tensor import Tensor, minimum, where
from .optimizer import Optimizer
from .schedules import Schedule

Curve = Callable[[float], float]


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
