"""Measurements that have a limit and no peer: start-up, memory, growth, sharing and accuracy."""

import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import scipy.special
from joblib import Parallel, delayed

import tinygrad_mlp as tm
from tinygrad_mlp.bench import ours, worker
from tinygrad_mlp.bench.worker import Worker
from tinygrad_mlp.bench.workloads import WORKLOADS, Workload


@dataclass
class Figure:
    group: str
    name: str
    value: float
    unit: str
    limit: float | None = None
    note: str = ""
    bound: str = "at most"  # or "at least"


def _in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    with closing(Worker()) as process:
        return process.call(function, *args)


def _python_seconds(setup: str, statement: str) -> float:
    """The median time of a statement in an interpreter that has run nothing but `setup`."""
    code = f"from time import perf_counter as now; {setup}; t = now(); {statement}; print(now()-t)"
    command = [sys.executable, "-I", "-c", code]
    return median(
        float(subprocess.run(command, capture_output=True, check=True).stdout) for _ in range(7)
    )


def startup() -> Iterator[Figure]:
    extra = _python_seconds("import numpy", "import tinygrad_mlp")
    yield Figure("Start-up", "import, beyond NumPy's", extra * 1e3, " ms", 100)
    setup = (
        "import numpy as np, tinygrad_mlp as tm; model = tm.nn.MLP([784, 128, 64, 10]);"
        "X, y = np.random.rand(128, 784).astype('float32'), np.arange(128) % 10"
    )
    fit = "tm.Trainer(model, loss='cross_entropy', optimizer='adam')"
    fit += ".fit(X, y, epochs=1, batch_size=128, verbose=False)"
    note = (
        "a Trainer and a fit of one mnist batch, capture and compilation included; no progress bar"
    )
    yield Figure("Start-up", "first step", _python_seconds(setup, fit) * 1e3, " ms", 20, note)


def _seconds(function: Callable[..., Any], *args: Any) -> float:
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def _compile_seconds(calls: int) -> float:
    """The first two calls of a jitted function that makes this many kernel calls."""
    weight = tm.Tensor(np.eye(8, dtype=np.float32) / 2)

    @tm.jit(strict=True)
    def unrolled(x: tm.Tensor) -> tm.Tensor:
        for _ in range(calls // 4):
            x = x + 0.01 * (x @ weight).tanh()
        return x

    return _seconds(lambda: [unrolled(tm.ones(16, 8)) for _ in range(2)])


def compiling() -> Iterator[Figure]:
    for calls, limit in [(2000, None), (20_000, 2), (60_000, None)]:
        seconds = _in_new_process(_compile_seconds, calls)
        yield Figure("Compiling", f"compiling {calls:,} kernel calls", seconds, " s", limit)


_SMALL = Workload((20, 64, 64, 3), batch=32, steps=25, optimizer="adam", rate=0.001, epochs=100)


def _small_fits(count: int, workload: Workload = _SMALL) -> None:
    """Each trains a new model, as the folds of a cross-validation do."""
    for _ in range(count):
        trainer = tm.Trainer(tm.nn.MLP(workload.layers))
        trainer.fit(*workload.data(), epochs=workload.epochs, batch_size=32, verbose=False)


def _start_seconds() -> float:
    """How much longer a new model's first step takes than a later fit's."""
    X, y = replace(_SMALL, steps=1).data()
    extra = []
    for _ in range(41):
        fit = partial(tm.Trainer(tm.nn.MLP(_SMALL.layers)).fit, X, y, verbose=False)
        extra.append(_seconds(fit) - _seconds(fit))
    return median(extra[1:])


def small_fits() -> Iterator[Figure]:
    group, note = "Many small fits", f"{_SMALL}"
    start = _in_new_process(_start_seconds) * 1e3
    yield Figure(group, "starting a new model of a known shape", start, " ms", 1, note)
    with closing(Worker(one_core=True)) as alone, Parallel(n_jobs=2) as parallel:
        jobs = [delayed(_small_fits)(10)] * 2
        gains = [alone.call(_seconds, _small_fits, 20) / _seconds(parallel, jobs) for _ in range(6)]
    name = "20 small fits through joblib, two cores over one"
    yield Figure(group, name, median(gains[1:]), "x", 1.9, note, "at least")


def _megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) * 1024 / 1e6


def watch_memory() -> Callable[[], float]:
    """A function that gives the most megabytes that the process has added since this call."""
    Path("/proc/self/clear_refs").write_text("5")  # Linux forgets the peak so far
    before = _megabytes("VmRSS")
    return lambda: _megabytes("VmHWM") - before


def _fit_cost(workload: Workload) -> tuple[float, float]:
    """The seconds of a warm epoch, and the most megabytes held beyond the model and the data."""
    (X, y), model = workload.data(), ours.build_model(workload)
    added = watch_memory()
    trainer, seconds = ours.build_trainer(workload, model), []
    for _ in range(4):
        start = time.perf_counter()
        trainer.fit(X, y, epochs=1, batch_size=workload.batch)
        seconds.append(time.perf_counter() - start)
    return median(seconds[1:]), added()


def _memory_figure(group: str, name: str, workload: Workload, megabytes: float) -> Figure:
    copies = 2 + 2 * (workload.optimizer == "adam")  # gradients, best weights, optimizer state
    parameters = workload.weight_count + sum(workload.layers[1:])
    floats = copies * parameters + workload.batch * sum(workload.layers)
    needed = (4 * floats + 32 * workload.rows) / 1e6
    note = f"50 MB over the {needed:.1f} MB of state, gradients, activations and rows"
    return Figure(group, name, megabytes, " MB", needed + 50, note)


def memory() -> Iterator[Figure]:
    for name in ("tabular", "mnist", "wide"):
        _, megabytes = _in_new_process(_fit_cost, WORKLOADS[name])
        yield _memory_figure("Memory", f"added by fit on {name}", WORKLOADS[name], megabytes)


def growth() -> Iterator[Figure]:
    base = Workload((100, 128, 128, 10), batch=128, steps=200, optimizer="adam", rate=0.001)
    variants = {
        "base": base,
        "10x the rows": replace(base, steps=10 * base.steps),
        "10x the width": replace(base, layers=(100, 1280, 1280, 10)),
    }
    for name, workload in variants.items():
        seconds, megabytes = _in_new_process(_fit_cost, workload)
        arithmetic = workload.flops * workload.steps / (base.flops * base.steps)
        note = f"{workload}, {workload.rows:,} rows: {arithmetic:.0f}x the arithmetic"
        yield Figure("Growth", f"{name}: an epoch", seconds * 1e3, " ms", note=note)
        yield _memory_figure("Growth", f"{name}: memory added", workload, megabytes)


def _slowest_together(processes: list[Worker], seconds: float = 0.5) -> float:
    for process in processes:
        process.send(worker.take_turn, seconds)
    return max([process.receive() for process in processes])


def sharing() -> Iterator[Figure]:
    """Two trainings at once, each with its default threads, against one alone on one thread."""
    with closing(Worker(one_core=True)) as alone, closing(Worker()) as a, closing(Worker()) as b:
        for name in ("mnist", "fashion", "wide"):
            for process in (alone, a, b):
                process.call(worker.prepare, f"{ours.__name__}:fit", WORKLOADS[name].shortened())
                process.call(worker.take_turn, 0)
            ratio = median(_slowest_together([a, b]) / _slowest_together([alone]) for _ in range(3))
            note = "the slower of the two, over one training alone on one thread"
            yield Figure("Two trainings at once", f"{name}, two at once", ratio, "x", 1.3, note)


def accuracy() -> Iterator[Figure]:
    rng = np.random.default_rng(0)
    points = rng.choice([-1, 1], 1_000_000) * np.geomspace(1e-6, 80, 1_000_000)
    for name, exact in {"sigmoid": scipy.special.expit, "tanh": np.tanh, "exp": np.exp}.items():
        for dtype, wider in [("float32", np.float64), ("float64", np.longdouble)]:
            x = points.astype(dtype)
            expected = exact(x.astype(wider))
            error = (getattr(tm.kernels, name)(x) - expected) / np.spacing(expected.astype(dtype))
            worst = float(np.abs(error).max())
            yield Figure("Worst error of the activations", f"{name} {dtype}", worst, " ulp", 4)
