"""Whether a call may be replayed, and under which guard. The one entry point is `PurityCheck`."""

from .check import PurityCheck, located
from .known import WRAPPERS, is_value
from .reach import Found, Table

__all__ = ["WRAPPERS", "Found", "PurityCheck", "Table", "is_value", "located"]
