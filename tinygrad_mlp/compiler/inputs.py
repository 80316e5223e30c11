"""Which of the data that a call can reach is an input to its program, and which is state.

An input is copied in at each replay. State is used where it lies: a runner is pointed at it before
each replay, and declines unless it is laid out, and shares memory, as it did in the capture.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from itertools import combinations

import numpy as np

from ..kernels.sparse import SparseRows
from ..kernels.storage import Array, has_layout, owner
from ..tensor import Tensor
from .arrays import ArrayArgument
from .fallback import Refusal
from .purity import Found, Variable
from .tape import Tape

_MOST_VIEWS = 100  # of one storage, as inputs: each pair of them must be compared

# Each array, by the variable in which the guard has its counterpart.
Arrays = dict[Variable, Array]


def guard_data(tape: Tape, batch: Collection[int]) -> tuple[Arrays, Arrays]:
    """Guard the Tensors and the array arguments, and return the inputs and the state.

    `batch` has the ids of the arguments that a loop over batches gathers: it feeds no others.
    """
    check, guards = tape.check, tape.check.guards
    sharing = defaultdict(list)
    for found in check.found.values():
        if isinstance(found.value, Tensor):
            sharing[id(owner(found.value.raw))].append(found)
    copied = {found for group in sharing.values() if _may_be_copied(tape, group) for found in group}

    inputs: Arrays = {}
    state: Arrays = {}
    alike = defaultdict(list)
    for found in check.found.values():
        value, variable, path = found.value, found.variable, found.path
        if type(value) is ArrayArgument:
            if not value.belongs_to(tape):
                raise Refusal(f"it keeps the array argument {path} of an earlier call", path)
            guards.require(guards.compute("type", variable), type(value.array), path)
            _require_layout(tape, variable, value.array, False, path)
            if tape.depends_on_strides:
                strides = guards.compute("attribute", variable, "strides")
                guards.require(strides, value.array.strides, path)
            if value.recorded is not None:
                inputs[variable] = value.recorded
        elif type(value) is SparseRows and (id(value) in batch or id(value) in tape.passed):
            guards.require(guards.compute("attribute", variable, "shape"), value.shape, path)
            inputs[variable] = value.rows
        elif type(value) is SparseRows:
            guards.require(variable, value, path)
        elif isinstance(value, Tensor):
            is_tracked = tape.before.get((found, "tracked"), value.tracked)
            guards.require(tape.field(found, "tracked"), is_tracked, path)
            array, is_used = tape.field(found, "raw"), tape.touched(value.raw) and value.size > 0
            is_input = id(value) in batch or (found in copied and is_used)
            if is_input:
                inputs[array] = value.raw
            if is_used and not is_input:
                state[array] = value.raw
            else:
                _require_layout(tape, array, value.raw, is_input, path)
            # A runner sees to it that the separate storages of its state stay separate.
            is_apart = array in state and len(sharing[id(owner(value.raw))]) == 1
            if id(value) not in batch:
                alike[type(value), value.shape, value.dtype, is_tracked].append(
                    (variable, is_apart)
                )

    for group in alike.values():
        variables, are_apart = zip(*group, strict=True)
        if len(group) > 1 and not all(are_apart):
            guards.require_that("which Tensors are the same", "distinct", *variables)
    return inputs, state


def _may_be_copied(tape: Tape, group: list[Found]) -> bool:
    """Whether copies would do for these Tensors, which share a storage."""
    arrays = [found.value.raw for found in group]
    return (
        all(id(found.value) in tape.passed and not found.value.long_lived for found in group)
        and all(array.flags.c_contiguous for array in arrays)  # the order of a sum depends on it
        and not tape.wrote(arrays[0])
        and len(group) <= _MOST_VIEWS
        and not any(np.shares_memory(a, b) for a, b in combinations(arrays, 2))
    )


def _require_layout(tape: Tape, variable: Variable, like: Array, packed: bool, path: str) -> None:
    tape.check.guards.require_that(
        path, "call", has_layout, variable, like.shape, like.dtype, packed
    )
