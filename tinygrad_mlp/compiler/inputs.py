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
from .arrays import PLAIN_ARRAYS, ArrayArgument
from .purity import Found
from .tape import Tape

_MOST_VIEWS = 100  # of one storage, as inputs: each pair of them must be compared

# Each array, by the expression that gives the guard its counterpart.
Arrays = dict[str, Array]


def guard_data(tape: Tape, batch: Collection[int]) -> tuple[Arrays, Arrays]:
    """Guard the Tensors and the array arguments, and return the inputs and the state.

    `batch` has the ids of the arguments that a loop over batches gathers: it feeds no others.
    """
    check, guards = tape.check, tape.check.guards
    sharing = defaultdict(list)
    for found in check.found.values():
        if isinstance(found.value, Tensor):
            sharing[id(owner(found.value.raw))].append(found)
    copied = {
        found
        for group in sharing.values()
        if _may_be_copied(tape, group) and not batch
        for found in group
    }

    inputs: Arrays = {}
    state: Arrays = {}
    alike = defaultdict(list)
    for found in [*check.found.values()]:
        value, name, path = found.value, found.variable, found.path
        if type(value) is ArrayArgument:
            layout = _has_layout(tape, name, value.array, False)
            guards.require(f"type({name}) in {guards.constant(PLAIN_ARRAYS)} and {layout}", path)
            if tape.depends_on_strides:
                guards.require(f"{name}.strides == {value.array.strides}", path)
            if value.recorded is not None:
                inputs[name] = value.recorded
        elif type(value) is SparseRows and found.is_passed and (id(value) in batch or not batch):
            guards.require(f"{name}.shape == {value.shape}", path)
            inputs[name] = value.rows
        elif type(value) is SparseRows:
            guards.require_identical(name, value, path)
        elif isinstance(value, Tensor):
            is_tracked = tape.before.get((found, "tracked"), value.tracked)
            guards.require(f"{name}.tracked is {is_tracked}", path)
            alike[type(value), value.shape, value.dtype, is_tracked].append(found)
            is_used = tape.touched(value.raw) and value.size > 0
            if id(value) in batch or (found in copied and is_used):
                array = guards.bind(f"{name}.raw")
                guards.require(_has_layout(tape, array, value.raw, True), path)
                inputs[array] = value.raw
            elif is_used:
                state[f"{name}.raw"] = value.raw
            else:
                guards.require(_has_layout(tape, f"{name}.raw", value.raw, False), path)

    for group in alike.values():  # a runner sees to it that separate storages of state stay so
        is_apart = all(f"{found.variable}.raw" in state for found in group) and all(
            len(sharing[id(owner(found.value.raw))]) == 1 for found in group
        )
        if not is_apart:
            variables = [found.variable for found in group if id(found.value) not in batch]
            guards.require_distinct(variables, "which Tensors are the same")
    return inputs, state


def _may_be_copied(tape: Tape, group: list[Found]) -> bool:
    """Whether copies would do for these Tensors, which share a storage."""
    arrays = [found.value.raw for found in group]
    return (
        all(found.is_passed and not found.value.long_lived for found in group)
        and all(array.flags.c_contiguous for array in arrays)  # the order of a sum depends on it
        and not tape.wrote(arrays[0])
        and len(group) <= _MOST_VIEWS
        and not any(np.shares_memory(a, b) for a, b in combinations(arrays, 2))
    )


def _has_layout(tape: Tape, name: str, array: Array, is_packed: bool) -> str:
    constant = tape.check.guards.constant
    layout = f"{constant(array.shape)}, {constant(array.dtype)}, {is_packed}"
    return f"{constant(has_layout)}({name}, {layout})"
