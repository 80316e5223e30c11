"""Whether a call may be replayed, and under which guard. The one entry point is `PurityCheck`."""

from .check import PurityCheck
from .guards import PURPOSE, Variable
from .known import WRAPPERS, is_value
from .objects import Found
from .tracer import unguarded

__all__ = ["PURPOSE", "WRAPPERS", "Found", "PurityCheck", "Variable", "is_value", "unguarded"]
