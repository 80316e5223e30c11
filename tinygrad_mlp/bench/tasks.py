"""What is timed besides training, and the form in which a contender offers its work."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..kernels.storage import Array
from .workloads import Workload


@dataclass(frozen=True)
class Trial:
    """A contender that is ready to be timed."""

    run: Callable[[], object]
    answer: Callable[[], float]  # the loss as it stands, or a checksum of the result
    count: int = 1  # the steps or ops in one run

    def seconds(self, least: float) -> float:
        """The time of one step, from as many runs as fill `least` seconds."""
        run, runs, start = self.run, 0, time.perf_counter()
        while True:
            run()
            runs += 1
            if (elapsed := time.perf_counter() - start) >= least:
                return elapsed / runs / self.count


def computation(run: Callable[[], Any], count: int = 1) -> Trial:
    """A trial whose `run` returns the same array each time."""

    def checksum() -> float:
        values = np.abs(np.asarray(run(), np.float64)).ravel()
        return float(np.average(values, weights=np.arange(values.size) % 7 + 1))

    return Trial(run, checksum, count)


@dataclass(frozen=True)
class Product:
    """(m, k) @ (k, n). `layout` has a "T" for each operand that is stored transposed."""

    m: int
    k: int
    n: int
    dtype: str
    layout: str

    def __str__(self) -> str:
        return f"{self.m}x{self.k}x{self.n} {self.dtype} {self.layout}"

    @property
    def flops(self) -> float:
        return 2 * self.m * self.k * self.n

    def operands(self) -> list[Array]:
        rng = np.random.default_rng(0)
        a, b = rng.standard_normal((self.m, self.k)), rng.standard_normal((self.k, self.n))
        return [
            x.astype(self.dtype, order="F" if letter == "T" else "C")
            for x, letter in zip((a, b), self.layout, strict=True)
        ]


@dataclass(frozen=True)
class Activation:
    function: str
    size: int
    dtype: str

    def __str__(self) -> str:
        return f"{self.function} {self.size} {self.dtype}"

    def operand(self) -> Array:
        return np.random.default_rng(0).normal(0, 3, self.size).astype(self.dtype)


@dataclass(frozen=True)
class Prediction:
    """The outputs of a workload's untrained model for its first rows."""

    workload: Workload
    rows: int

    def __str__(self) -> str:
        return "-".join(map(str, self.workload.layers))

    @property
    def flops(self) -> float:
        return 2 * self.rows * self.workload.weight_count

    def inputs(self) -> Array:
        return self.workload.data()[0][: self.rows]
