"""Pauses Python's garbage collector, which all threads share, until the last of them is done."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pauses: set[object] = set()  # with no lock, which a fork could leave held
_was_running = False


@contextmanager
def collector_paused() -> Iterator[None]:
    global _was_running
    _pauses.add(pause := object())
    try:
        if gc.isenabled():
            _was_running = True
            gc.disable()
        yield
    finally:
        _pauses.discard(pause)
        _resume()


def _resume() -> None:
    global _was_running
    if _was_running and not _pauses:
        _was_running = False
        gc.enable()


def _forget_other_threads() -> None:
    _pauses.clear()
    _resume()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
