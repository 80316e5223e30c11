"""A process that holds one contender, so that no two libraries share a process or its threads."""

import os
import pickle
import pkgutil
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from ..kernels.machine import core_round_trip_ns
from .tasks import Trial

_START = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as worker; worker.serve()"
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class WorkerError(Exception):
    """A call failed in a worker. The first line says why, and a traceback follows."""


class Worker:
    """Calls importable functions in a new Python process, on one core or on all."""

    def __init__(self, one_core: bool = False, environment: Mapping[str, str] = {}) -> None:
        limits = dict.fromkeys(_THREAD_LIMITS, "1") if one_core else {}
        self.process: Any = subprocess.Popen(
            [sys.executable, "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # progress bars
            env={**os.environ, **limits, **environment},
        )
        if one_core and hasattr(os, "sched_setaffinity"):  # JAX heeds nothing else
            os.sched_setaffinity(self.process.pid, {max(os.sched_getaffinity(0))})

    def send(self, function: Callable[..., Any], *args: Any) -> None:
        pickle.dump((function, args), self.process.stdin)
        self.process.stdin.flush()

    def receive(self) -> Any:
        try:
            reply = pickle.load(self.process.stdout)
        except EOFError:
            raise WorkerError(f"the process ended with status {self.process.wait()}") from None
        if isinstance(reply, WorkerError):
            raise reply
        return reply

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        self.send(function, *args)
        return self.receive()

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not land among the replies
    while True:
        function, args = pickle.load(sys.stdin.buffer)
        try:
            reply = function(*args)
        except Exception as error:
            reply = WorkerError(f"{error!r}\n{traceback.format_exc()}")
        _wait_until_idle()
        pickle.dump(reply, replies)
        replies.flush()


def _wait_until_idle() -> None:
    """Thread pools spin for a while after their work, which would slow the next contender."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return


_trial: Trial


def prepare(function: str, task: object) -> float:
    """Build this worker's trial as `function(task)`, and give its answer before any run."""
    global _trial
    _trial = pkgutil.resolve_name(function)(task)
    return answer()


def answer() -> float:
    return _trial.answer()


def take_turn(least_seconds: float) -> float:
    return _trial.seconds(least_seconds)


def take_our_turn(least_seconds: float) -> tuple[float, float]:
    """Also the round trip between two cores, before they sleep: a host may move them then."""
    return take_turn(least_seconds), core_round_trip_ns()
