"""The instruction set and the number of threads that the kernels use."""

import operator
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from .cores import default_num_threads
from .extension import native


def set_num_threads(count: int) -> None:
    """Use up to `count` threads, the caller's included. Results do not depend on the count."""
    native.set_num_threads(_checked(count))


def get_num_threads() -> int:
    """The most threads that a kernel uses, when this Python thread calls it."""
    return native.get_num_threads()


@contextmanager
def thread_limit(count: int) -> Iterator[None]:
    """Use at most `count` threads for the kernels that this Python thread calls."""
    before = native.set_own_thread_limit(_checked(count))
    try:
        yield
    finally:
        native.set_own_thread_limit(before)


def _checked(count: int) -> int:
    if not 1 <= operator.index(count) <= native.max_threads:
        raise ValueError(f"the thread count must be from 1 to {native.max_threads}, not {count}")
    return count


def instruction_set() -> str:
    """The kernels in use: "avx512", "avx2", "neon" or "baseline"."""
    return native.instruction_set()


def available_instruction_sets() -> list[str]:
    """The instruction sets that this CPU and OS can run, fastest first."""
    return native.available_instruction_sets()


def show_config() -> None:
    """Print what a bug report or a benchmark needs to know of this installation."""
    from importlib.metadata import version

    print(
        f"tinygrad_mlp {version('tinygrad_mlp')}\n"
        f"instruction set: {instruction_set()} (of {', '.join(available_instruction_sets())})\n"
        f"threads: {get_num_threads()}\n"
        f"compiler: {native.compiler}\n"
        f"Python {platform.python_version()}, NumPy {np.__version__}, {platform.platform()}"
    )


def _choose_instruction_set() -> str:
    available = available_instruction_sets()
    name = os.environ.get("TINYGRAD_MLP_ISA") or available[0]
    if name not in available:
        raise ImportError(f"TINYGRAD_MLP_ISA is {name!r}, but this machine runs only {available}")
    return name


native.use_instruction_set(_choose_instruction_set())
set_num_threads(min(default_num_threads(), native.max_threads))
