"""How far to go along a direction: the search of Moré and Thuente (1994), as in L-BFGS-B."""

import math
from collections.abc import Callable
from typing import NamedTuple

# A step must gain this share of what the first slope promises, and flatten the slope to this share.
_ENOUGH_GAIN, _ENOUGH_FLATTENING = 1e-3, 0.9
_NARROWEST = 0.1  # a bracket this narrow, as a share of the step, is not worth searching
_MOST_TRIALS = 20


class LinePoint(NamedTuple):
    """The loss at a step along the direction, and its derivative along it."""

    step: float
    loss: float
    slope: float

    def tilted(self, slope: float) -> "LinePoint":
        return LinePoint(self.step, self.loss - self.step * slope, self.slope - slope)


def line_search(try_step: Callable[[float], LinePoint], start: LinePoint, step: float) -> bool:
    """Try steps, from `step` on, and say whether the last is a good one."""
    promise = _ENOUGH_GAIN * start.slope
    best = other = start  # once `is_bracketed`, a minimum lies between these two
    is_bracketed, is_tilted = False, True
    low, high = 0.0, 5 * step
    widths = [math.inf, math.inf]
    for _ in range(_MOST_TRIALS):
        trial = try_step(step)
        if not math.isfinite(trial.loss + trial.slope):
            step = best.step + (step - best.step) / 10
            continue
        gains = trial.loss <= start.loss + step * promise
        if gains and abs(trial.slope) <= _ENOUGH_FLATTENING * -start.slope:
            return True
        if is_bracketed and step == best.step:
            return step > 0
        is_tilted = is_tilted and not (gains and trial.slope >= 0)
        tilt = promise if is_tilted and not gains and trial.loss <= best.loss else 0.0
        a, b, c = best.tilted(tilt), trial.tilted(tilt), other.tilted(tilt)
        step = _next_step(a, b, c if is_bracketed else None, low, high)
        if b.loss > a.loss:
            other, is_bracketed = trial, True
        elif b.slope * a.slope < 0:
            best, other, is_bracketed = trial, best, True
        else:
            best = trial
        if not is_bracketed:
            low, high = step + 1.1 * (step - best.step), step + 4 * (step - best.step)
            continue
        low, high = sorted((best.step, other.step))
        if high - low >= 0.66 * widths[-2]:  # the bracket shrinks too slowly
            step = (low + high) / 2
        widths.append(high - low)
        if not low < step < high or high - low <= _NARROWEST * high:
            step = best.step
    return False


def _next_step(
    best: LinePoint, trial: LinePoint, other: LinePoint | None, low: float, high: float
) -> float:
    """Choose between the minima of the cubic and the parabola that fit two trials."""
    span = trial.step - best.step
    limit = high if span > 0 else low
    cubic = _cubic_minimum(trial, best)

    def distance(step: float) -> float:
        return abs(step - trial.step)

    if trial.loss > best.loss:
        parabola = best.step + span / 2 * best.slope / (
            best.slope - (trial.loss - best.loss) / span
        )
        is_nearer = abs(cubic - best.step) < abs(parabola - best.step)
        return cubic if is_nearer else (cubic + parabola) / 2
    if trial.slope * best.slope >= 0 and abs(trial.slope) >= abs(best.slope):
        return limit if other is None else _cubic_minimum(trial, other)
    parabola = trial.step - span * trial.slope / (trial.slope - best.slope)
    if trial.slope * best.slope < 0:
        return max(parabola, cubic, key=distance)
    if not (cubic - trial.step) * span > 0:  # the cubic has no minimum ahead
        cubic = limit
    if other is None:
        return min(max(low, max(parabola, cubic, key=distance)), high)
    return min(parabola, cubic, trial.step + 0.66 * (other.step - trial.step), key=distance)


def _cubic_minimum(a: LinePoint, b: LinePoint) -> float:
    """Where the cubic with the losses and slopes of `a` and `b` has its minimum, or NaN."""
    span = b.step - a.step
    theta = 3 * (a.loss - b.loss) / span + a.slope + b.slope
    square = theta * theta - a.slope * b.slope
    gamma = math.copysign(math.sqrt(square), span) if square > 0 else math.nan
    return a.step + span * (gamma - a.slope + theta) / (2 * gamma - a.slope + b.slope or math.nan)
