"""The limits of this machine, against which a benchmark's figures are read."""

import math
from collections.abc import Callable

from numpy.typing import DTypeLike

from .extension import native


def peak_gflops(dtype: DTypeLike, threads: int) -> float:
    """The best rate of multiply-adds in registers, over 12 short bursts on `threads` threads."""
    return max(native.measure_gflops(dtype, threads) for _ in range(12))


def core_round_trip_ns() -> float:
    """How long a flag takes to reach another core and come back. NaN with only one core."""
    return native.core_round_trip_ns()


def simulated_step_seconds(
    run: Callable[[], object], threads: int, round_trip_ns: float | None = None
) -> float:
    """How long the compiled steps in `run()` would take on `threads` cores like this one.

    The steps really run, and give their usual results. Each thread's calls are timed one after
    another, and the waits and the moved cache lines are added at the price that follows from
    `round_trip_ns`, which is measured if it is not given. All the threads' data passes through one
    core's caches here, and nothing competes for memory.
    """
    if round_trip_ns is None and math.isnan(round_trip_ns := core_round_trip_ns()):
        raise RuntimeError("there is no second core to measure, so give round_trip_ns")
    native.start_simulation(threads, round_trip_ns)
    try:
        run()
    finally:
        seconds = native.end_simulation()
    return seconds
