"""What each instruction of a piece of Python code takes from outside its own frame."""

from __future__ import annotations

import dis
import sys
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import Literal, NamedTuple

UseKind = Literal["global", "variable", "attribute", "method", "import", "exception", "unknown"]

_LOAD_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_KINDS: dict[str, UseKind] = {
    **dict.fromkeys(("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL"), "global"),
    **dict.fromkeys(("LOAD_DEREF", "STORE_DEREF", "DELETE_DEREF"), "variable"),
    **dict.fromkeys((*_LOAD_ATTRIBUTE, "STORE_ATTR", "DELETE_ATTR"), "attribute"),
    "IMPORT_NAME": "import",
}


class Use(NamedTuple):
    """A variable is one of a closure. A method is an attribute that is only called."""

    kind: UseKind
    name: str
    then: str | None = None  # the attribute that is taken from it next: "sqrt" in `np.sqrt`
    is_write: bool = False


@lru_cache(maxsize=512)
def uses_of(code: CodeType) -> dict[int, Use]:
    """The uses in `code`, by the offsets at which a trace function sees them."""
    instructions, offsets = [], [list[int]()]
    for instruction in dis.get_instructions(code):
        offsets[-1].append(instruction.offset)
        if instruction.opname != "EXTENDED_ARG":  # a prefix, which Python may report instead
            instructions.append(instruction)
            offsets.append([])
    uses = {}
    for (this, following), places in zip(pairwise(instructions), offsets, strict=False):
        then = following.argval if following.opname in _LOAD_ATTRIBUTE else None
        if this.opname in _KINDS:
            kind = "method" if _loads_method(this) else _KINDS[this.opname]
            use = Use(kind, this.argval, then, not this.opname.startswith("LOAD"))
        elif this.opname == "MATCH_CLASS":  # it reads attributes that no instruction names
            use = Use("attribute", "__dict__")
        elif this.opcode in dis.hasname:
            use = Use("unknown", this.opname)
        else:
            continue
        uses.update(dict.fromkeys(places, use))
    return uses


def _loads_method(instruction: dis.Instruction) -> bool:
    if sys.version_info >= (3, 12):
        return instruction.opname in _LOAD_ATTRIBUTE and bool((instruction.arg or 0) & 1)
    return instruction.opname == "LOAD_METHOD"


@lru_cache(maxsize=512)
def handles_exceptions(code: CodeType) -> bool:
    """Whether `code` has a `try` block. A `with` block does not count."""
    names = [instruction.opname for instruction in dis.get_instructions(code)]
    return any(
        this == "SETUP_FINALLY" or (this == "PUSH_EXC_INFO" and following != "WITH_EXCEPT_START")
        for this, following in pairwise(names)
    )
