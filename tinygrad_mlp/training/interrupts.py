"""Ctrl-C, held back until the run is between two steps."""

from __future__ import annotations

import _signal as signal  # `signal` adds only enums, whose lookups take longer than a small step
import threading
from typing import Any


class HeldInterrupt:
    """In a `with` block, Ctrl-C only sets `is_pending`. A second one raises at once, as usual."""

    def __init__(self) -> None:
        self.is_pending = self._is_installed = False

    def __enter__(self) -> None:
        if (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        ):
            self._is_installed = True
            signal.signal(signal.SIGINT, self._hold)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._is_installed and signal.getsignal(signal.SIGINT) == self._hold:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if error is None:
            self.release()

    def release(self) -> None:
        if self.is_pending:
            self.is_pending = False
            raise KeyboardInterrupt

    def _hold(self, *_: Any) -> None:
        self.release()
        self.is_pending = True
