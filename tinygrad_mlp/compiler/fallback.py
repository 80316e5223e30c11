"""Why a call runs eagerly, and the line of the user's code that is the cause."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import traceback
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Literal

LIBRARY = __name__.partition(".")[0]
_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PYTHON = sys.stdlib_module_names | {"numpy", "pandas", "polars", "scipy", "typing_extensions"}

Line = tuple[str, int]  # a file and a line number


class EagerWarning(UserWarning):
    """A function that was meant to be compiled runs eagerly: rightly, but slowly."""


class EagerError(EagerWarning, RuntimeError):
    """What `strict=True` raises in place of the warning."""


class Refusal(Exception):
    """A call cannot be replayed.

    `path` names the object at fault. A refusal `may_pass` if the call only set something up.
    """

    def __init__(self, reason: str, path: str = "", may_pass: bool = False) -> None:
        self.reason, self.path, self.may_pass = reason, path, may_pass
        self.line: Line | None = None

    def located(self, lines: Mapping[str, Line], running: Sequence[Line] = ()) -> Refusal:
        """A copy that points at the last name in its path, at the running line, or at the call."""
        copy = Refusal(self.reason, self.path, self.may_pass)  # a traceback would hold frames
        named = [lines[name] for name in re.findall(r"\w+", self.path) if name in lines]
        calls = ((frame.f_code.co_filename, number) for frame, number in traceback.walk_stack(None))
        outside = (line for line in calls if not line[0].startswith((_FOLDER, contextlib.__file__)))
        copy.line = next(chain(reversed(named), reversed(running), outside), None)
        return copy

    def __str__(self) -> str:
        return self.reason if self.line is None else "{} ({}:{})".format(self.reason, *self.line)


@functools.lru_cache(maxsize=1024)
def author_of(module: str | None) -> Literal["library", "python", "user"]:
    """Who wrote the module of this name. "python" is the standard library, NumPy and the like."""
    package = str(module).partition(".")[0]
    if package in _PYTHON or package.startswith("namedtuple_"):  # where a `__new__` is generated
        return "python"
    return "library" if package == LIBRARY else "user"
