"""One captured call: its guard, its program, and the Python effects that go with the program."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from ..autograd import Tensor, modes
from ..autograd.tensor import wrap
from ..kernels import door
from ..kernels.programs import modes_are
from ..kernels.storage import note_write, owner
from .backend.cache import compile_graph
from .backend.program import Runner
from .inputs import array_of, choose_inputs, input_expression
from .ir.capture import CaptureError
from .purity.arrays import unwatched, watched
from .purity.check import PurityCheck
from .purity.reach import WRITABLE_SLOTS, Found, Reach, Refusal
from .results import Outputs, Recipe, as_tensors
from .tape import Tape

# What becomes of a call's result. A loop over batches collects its rows, or discards it.
CALL, COLLECT, DISCARD = "call", "collect", "discard"

_MODES = (door.recorder, modes.observer, modes.layer_watcher, modes.recording, modes.evaluating)
_LEND_FROM_BYTES = 1 << 14  # a smaller `.grad` is copied faster than it is kept track of


def capture(
    purpose: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    batch: Sequence[Any] = (),
) -> tuple[Any, Replay | str]:
    """Run a call for real. Return its result, and its Replay or the reason why it has none."""
    views: dict[int, Any] = {}
    args, kwargs = watched(args, views), {k: watched(v, views) for k, v in kwargs.items()}
    tape, check, outputs = Tape(), PurityCheck(), Outputs()
    guards = check.reach.guards
    guards.require_identical("purpose", purpose, "the way it is called")
    now = guards.constant(_MODES), guards.constant(tuple([mode.get() for mode in _MODES]))
    guards.require(f"{guards.constant(modes_are)}({', '.join(now)})", "a mode")

    with closing(check.reach):
        with tape:
            result = check.run(function, args, kwargs, tape.on_call)
        try:
            if obstacle := check.obstacle or tape.obstacle:
                raise Refusal(obstacle)
            replay = Replay(purpose, result, check.reach, tape, outputs, {*map(id, batch)})
        except (Refusal, CaptureError) as refusal:
            return unwatched(result) if views else result, str(refusal)
        except RecursionError:
            return result, "its result is nested too deeply"
    if purpose == CALL:  # the first result is like all the later ones: a copy, with no graph
        copies = [np.array(x, order="C") for x in outputs.arrays[: replay.results]]
        result = replay.build(as_tensors(copies, outputs.logits))
    return result, replay


class Replay:
    """`guard` gives `(inputs, tensors)` for a call that this can repeat, and `run` takes them."""

    def __init__(
        self,
        purpose: str,
        result: Any,
        reach: Reach,
        tape: Tape,
        outputs: Outputs,
        batch: Collection[int],
    ) -> None:
        if purpose == CALL:
            self.build = outputs.for_caller(result, tape)
        else:
            kept = result if purpose == COLLECT else None
            self.build = outputs.recipe(kept, lambda tensor: outputs.add(tensor._array))
        self.results = len(outputs.arrays)  # how many of the outputs are for the caller
        self._logits = outputs.logits

        changed = _changed_slots(reach)
        self._effects: list[tuple[str, Recipe]] = [
            (slot, outputs.recipe(getattr(found.value, slot), lambda g: _add_grad(outputs, g)))
            for found, slot in changed
        ]
        gradients = range(self.results, len(outputs.arrays))

        tape.touch(outputs.arrays)
        inputs, state = choose_inputs(reach, tape, batch)
        self._lent = [i for i in gradients if outputs.arrays[i].nbytes >= _LEND_FROM_BYTES]
        if any(found.name == "_grad" for found in inputs):  # it needs the last ones
            self._lent = []
        self._copied_back = [
            (index, outputs.add(array_of(found)))
            for index, found in enumerate(inputs)
            if tape.wrote(array_of(found)) and id(found.value) not in batch
        ]
        graph, self.bound = tape.graph([*map(array_of, inputs)], outputs.arrays)
        self.program = compile_graph(graph)
        fed = "".join(f"{input_expression(found)}, " for found in inputs)
        affected = "".join(f"{found.variable}, " for found, _ in changed)
        self.guard = reach.guards.finish(f"({fed}), ({affected})")

        self.replays = 0
        self._has_effects = bool(self._effects or self._copied_back)
        self._is_one_tensor = (
            isinstance(result, Tensor) and len(outputs.arrays) == self.results == 1 and not changed
        )
        self.needs_python = self._has_effects or len(inputs) > len(batch)  # at each batch
        self.state = [weakref.ref(x.value) for x in state if isinstance(x.value, Tensor)]
        self.loop: Any = None  # what a loop over batches has worked out about it
        self._idle: list[Runner] = []
        self._spare: list[Runner] = []
        self._holders: list[int] = []

    def take_runner(self) -> Runner:
        """A runner that no other call is using. `give_back` makes it available again."""
        try:
            return self._idle.pop()
        except IndexError:
            return self.program.runner(self.bound)

    def give_back(self, runner: Runner) -> None:
        self._idle.append(runner)

    def run(self, inputs: Sequence[Any], tensors: Sequence[Tensor]) -> Any:
        self.replays += 1
        runner = self.take_runner()
        if lent := self._lent:
            runner = self._runner_to_lend_from(runner, tensors)
            runner.run(inputs)
            arrays = [x.view() if i in lent else x.copy() for i, x in enumerate(runner.outputs)]
        else:
            arrays = runner.run(inputs, True)
        self._idle.append(runner)
        if self._is_one_tensor:  # as for a prediction, where each Python call counts
            return wrap(arrays[0])
        made = as_tensors(arrays, self._logits)
        if self._has_effects:
            for target, source in self._copied_back:
                np.copyto(inputs[target], arrays[source])
                note_write(inputs[target])
            for tensor, (slot, recipe) in zip(tensors, self._effects):  # noqa: B905 (`strict` is slow)
                setattr(tensor, slot, recipe(made))
        return self.build(made)

    def _runner_to_lend_from(self, runner: Runner, tensors: Sequence[Tensor]) -> Runner:
        """Large gradients are handed over where they lie, so nobody may hold the previous ones."""
        for tensor, (slot, _) in zip(tensors, self._effects, strict=True):
            if slot == "_grad":
                tensor._grad = None
        if self._is_held(runner):
            # Two workspaces take turns for a caller who compares each step with the last.
            spare, self._spare = self._spare, [runner]
            runner = (
                spare.pop()
                if spare and not self._is_held(spare[0])
                else self.program.runner(self.bound)
            )
        return runner

    def _is_held(self, runner: Runner) -> bool:
        """Whether a view of a lent output is alive. Each one counts on the memory's owner."""
        holders = [sys.getrefcount(owner(runner.outputs[index])) for index in self._lent]
        self._holders = self._holders or holders  # the first runner has lent nothing yet
        return holders != self._holders


def _changed_slots(reach: Reach) -> list[tuple[Found, str]]:
    return [
        (found, slot)
        for found in reach.found.values()
        if isinstance(found.value, Tensor) and found.slots is not None
        for slot in found.slots.changed()
        if slot in WRITABLE_SLOTS
    ]


def _add_grad(outputs: Outputs, gradient: Tensor) -> int:
    if gradient._tracked:
        raise Refusal("it leaves a .grad that has a graph of its own")
    return outputs.add(gradient._array)
