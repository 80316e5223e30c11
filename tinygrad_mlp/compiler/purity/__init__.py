"""Whether a call may be replayed, and under which guard. The one entry point is `PurityCheck`."""

from .check import PurityCheck, located
from .known import WRAPPERS, is_value
from .objects import Found

__all__ = ["WRAPPERS", "Found", "PurityCheck", "is_value", "located"]
