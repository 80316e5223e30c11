"""What a piece of Python code could touch, read off its bytecode."""

from __future__ import annotations

import dis
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from types import CodeType

_GLOBAL = {"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL"}
_LOAD_ATTRIBUTE = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"}
_ATTRIBUTE = _LOAD_ATTRIBUTE | {"STORE_ATTR", "DELETE_ATTR"}
_LOAD = _LOAD_ATTRIBUTE | {"LOAD_GLOBAL", "LOAD_DEREF"}

# With one of these, code can get at an attribute without spelling its name.
_REFLECTION = {"__delattr__", "__dict__", "__getattr__", "__getstate__", "__setattr__"}
# And with one of these, at memory or objects that no guard watches.
_BACK_DOORS = {
    "_array", "__array_interface__", "__base__", "__bases__", "__builtins__", "__closure__",
    "__code__", "__defaults__", "__getattribute__", "__globals__", "__kwdefaults__", "__mro__",
    "__subclasses__", "ctypes", "gi_frame", "mro", "tb_frame",
}  # fmt: skip


@dataclass
class Mentions:
    """The names in one code object. Every branch counts, whether or not it ran."""

    globals: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    uncalled: set[str] = field(default_factory=set)  # attributes that it does more than call
    # `np.sqrt` gives ("np", "sqrt"), and a bare `np` gives ("np", None).
    dotted: set[tuple[str, str | None]] = field(default_factory=set)
    reflects: bool = False
    obstacle: str | None = None

    def update(self, other: Mentions) -> None:
        self.attributes |= other.attributes
        self.uncalled |= other.uncalled
        self.dotted |= other.dotted
        self.reflects |= other.reflects


@lru_cache(maxsize=256)
def mentions_of(code: CodeType) -> Mentions:
    found = Mentions()
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for this, following in pairwise(instructions):
        if this.opname in _GLOBAL:
            found.globals.add(this.argval)
        elif this.opname in _ATTRIBUTE:
            found.attributes.add(this.argval)
            if not _loads_method(this):
                found.uncalled.add(this.argval)
        elif this.opname == "IMPORT_NAME":
            found.obstacle = f"imports {this.argval}"
        elif this.opcode in dis.hasname and found.obstacle is None:
            found.obstacle = f"uses the instruction {this.opname}, which jit does not know"
        if this.opname in _LOAD:
            attribute = following.argval if following.opname in _LOAD_ATTRIBUTE else None
            found.dotted.add((this.argval, attribute))
        if _starts_handler(this.opname, following.opname) or code.co_name == "__exit__":
            found.obstacle = "handles exceptions, which a replay could not"
    for name in _BACK_DOORS & found.attributes:
        found.obstacle = f"uses .{name}"
    matches = any(each.opname == "MATCH_CLASS" for each in instructions)
    found.reflects = matches or not _REFLECTION.isdisjoint(found.attributes)
    return found


def _loads_method(instruction: dis.Instruction) -> bool:
    if sys.version_info >= (3, 12):
        return instruction.opname == "LOAD_ATTR" and bool((instruction.arg or 0) & 1)
    return instruction.opname == "LOAD_METHOD"


def _starts_handler(this: str, following: str) -> bool:
    """Whether these two instructions belong to a `try`, as opposed to a `with`."""
    return this == "SETUP_FINALLY" or (this == "PUSH_EXC_INFO" and following != "WITH_EXCEPT_START")


def nested_in(code: CodeType) -> Iterator[CodeType]:
    """The lambdas, comprehensions and inner functions that `code` defines."""
    return (constant for constant in code.co_consts if isinstance(constant, CodeType))
