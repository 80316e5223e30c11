"""The limits of this machine, against which a benchmark's figures are read."""

from numpy.typing import DTypeLike

from .extension import native


def peak_gflops(dtype: DTypeLike, threads: int) -> float:
    """The best rate of multiply-adds in registers, over 12 short bursts on `threads` threads."""
    return max(native.measure_gflops(dtype, threads) for _ in range(12))


def core_round_trip_ns() -> float:
    """How long a flag takes to reach another core and come back. NaN with only one core."""
    return native.core_round_trip_ns()
