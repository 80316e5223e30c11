"""Which of the data that a call can reach is an input to its program, and which is state.

An input is copied in at each replay, so any data of its shape will do. State is used where it
lies, so its guard asks for the very same array. Arguments and `.grad`s are inputs, unless they
are strided or share memory with something else: a copy would then hide a difference.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from itertools import combinations

import numpy as np

from ..kernels.sparse import SparseRows
from ..kernels.storage import Array, has_layout, owner
from ..tensor import Tensor
from .purity.arrays import PLAIN_ARRAYS, WatchedArray
from .purity.reach import Found, Reach, Refusal
from .tape import Tape

_DATA = (Tensor, SparseRows, np.ndarray)
_MOST_VIEWS = 100  # of one storage, as inputs: each pair of them must be compared


def array_of(found: Found) -> Array:
    value = found.value
    if isinstance(value, Tensor):
        return value._array
    return value.rows if isinstance(value, SparseRows) else np.asarray(value)


def storage_of(found: Found) -> int:
    return id(owner(array_of(found)))


def input_expression(found: Found) -> str:
    """How the guard gets what the runner takes."""
    return found.variable + "._array" * isinstance(found.value, Tensor)


def choose_inputs(
    reach: Reach, tape: Tape, batch: Collection[int]
) -> tuple[list[Found], list[Found]]:
    """Guard all the data, and return the inputs and the state.

    `batch` has the ids of the arguments that a loop over batches gathers: it feeds no others.
    """
    data = [found for found in reach.found.values() if isinstance(found.value, _DATA)]
    sharing = defaultdict(list)
    for found in data:
        sharing[storage_of(found)].append(found)

    inputs: list[Found] = []
    unused: list[Found] = []
    state: list[Found] = []
    for group in sharing.values():
        is_replaceable = _are_replaceable(group)
        for found in group:
            is_used = tape.touched(array_of(found)) and array_of(found).size > 0
            if id(found.value) in batch:
                inputs.append(found)
            elif not is_replaceable or (is_used and batch and found.name != "_grad"):
                state.append(found)
            else:
                (inputs if is_used else unused).append(found)

    for found in state:
        _guard_state(reach, found)
    for found in inputs + unused:
        _guard_shape(reach, found, found in inputs)
    for found in data:
        if isinstance(found.value, Tensor):
            _guard_history(reach, tape, found)
    brought = [found for found in inputs if id(found.value) not in batch]  # a batch is always new
    _guard_against_aliases(reach, tape, brought, unused, state)

    strays = [x for x in tape.state() if id(x) not in sharing and x.size and not tape.wrote(x)]
    if strays and any(not isinstance(found.value, Tensor) for found in inputs + unused):
        raise Refusal("it uses an array that NumPy may have computed from an argument")
    return inputs, state


def _are_replaceable(group: list[Found]) -> bool:
    """Whether the next call may bring other data in place of these, which share a storage."""
    for found in group:
        is_watched = type(found.value) is WatchedArray  # the engine only ever copies one
        is_packed = type(found.value) not in PLAIN_ARRAYS and array_of(found).flags.c_contiguous
        if not (found.passed and (is_watched or is_packed)):
            return False
    pairs = combinations(map(array_of, group), 2)
    return len(group) <= _MOST_VIEWS and not any(np.shares_memory(a, b) for a, b in pairs)


def _guard_state(reach: Reach, found: Found) -> None:
    if type(found.value) is WatchedArray:
        raise Refusal(f"the argument {found.path} shares its memory with other data that it uses")
    if isinstance(found.value, Tensor):
        reach.guards.require_identical(input_expression(found), found.value._array, found.path)
    else:
        reach.guards.require_identical(found.variable, found.value, found.path)


def _guard_shape(reach: Reach, found: Found, is_input: bool) -> None:
    guards, value = reach.guards, found.value
    name = guards.bind(input_expression(found))
    shape = guards.constant(value.shape)
    if isinstance(value, SparseRows):
        conditions = [f"{name}.shape == {shape}"]
    else:
        packed = is_input and isinstance(value, Tensor)  # the order of a sum depends on the layout
        layout = f"{name}, {shape}, {guards.constant(value.dtype)}, {packed}"
        conditions = [f"{guards.constant(has_layout)}({layout})"]
    if type(value) is WatchedArray:
        conditions.insert(0, f"type({name}) in {guards.constant(PLAIN_ARRAYS)}")
    guards.require(" and ".join(conditions), found.path)


def _guard_history(reach: Reach, tape: Tape, found: Found) -> None:
    """A replay cannot follow a Tensor back to whatever made it before the call."""
    tensor, guards = found.value, reach.guards
    if tensor._op is not None and tape.walked:
        raise Refusal(f"its backward pass could go through {found.path}, into an earlier graph")
    if (tape.walked and tensor._tracked) or "is_leaf" in reach.user.attributes:
        guards.require(
            f"{found.variable}._op is {'not ' * (tensor._op is not None)}None", found.path
        )
    if any(owner(x._array) is owner(tensor._array) for x in tape.logits_wanted):
        if tensor._logits is not None:
            raise Refusal(f"it needs the logits that {found.path} came from: pass those instead")
        guards.require(f"{found.variable}._logits is None", found.path)


def _guard_against_aliases(
    reach: Reach, tape: Tape, inputs: list[Found], unused: list[Found], state: list[Found]
) -> None:
    """What was apart when it was captured must be apart at each replay, where that matters."""
    guards = reach.guards
    tensors = [found for found in inputs + unused if isinstance(found.value, Tensor)]
    arguments = [found for found in tensors if found.name != "_grad"]
    if len(arguments) > 1:
        ids = ", ".join(f"id({found.variable})" for found in arguments)
        guards.require(f"len({{{ids}}}) == {len(arguments)}", "which arguments are the same")

    owner_of, fixed = guards.constant(owner), guards.constant({*map(storage_of, state)})
    storages = {found: f"id({owner_of}({found.variable}._array))" for found in tensors}
    writes = any(map(tape.wrote, tape.state()))
    for found in tensors:
        if found in arguments or (writes and found in inputs):
            guards.require(f"{storages[found]} not in {fixed}", found.path)
    used = [found for found in tensors if found in inputs]
    if any(tape.wrote(array_of(found)) for found in used):
        count = len({*map(storage_of, used)})
        if count < len(used):
            raise Refusal("it writes to an argument that shares its memory with another")
        every = ", ".join(storages[found] for found in used)
        guards.require(f"len({{{every}}}) == {count}", "which arguments share memory")
