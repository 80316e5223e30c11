"""The replays of one function: a bounded store, which also decides when to capture again."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..autograd import Tensor, modes
from ..kernels import door
from ..kernels.sparse import SparseRows
from .purity import known
from .replay import Replay, capture

MAX_SIGNATURES = 32
MAX_REPLAYS = 8  # for each signature
FREE_CAPTURES = 8  # of one signature, before it has to pay for them
REPLAYS_PER_CAPTURE = 8  # which pay for one
LONGEST_WAIT = 1024  # calls between two tries at a signature that never pays

_ARRAYS, _SEQUENCES = (Tensor, np.ndarray), (list, tuple)


class Shelf:
    """The replays for one signature: the shapes of the arguments, and the modes."""

    def __init__(self, debt: float) -> None:
        self.replays: tuple[Replay, ...] = ()  # replaced whole, so other threads need no lock
        self.debt = debt  # captures that replays have not paid for
        self.waited = 0  # calls with no replay, since the last capture
        self.obstacle: str | None = None  # why the last capture failed
        self.difference = "its signature"  # what failed the last guard

    def settle(self) -> float:
        for replay in self.replays:
            self.debt = max(self.debt - replay.replays / REPLAYS_PER_CAPTURE, 0)
            replay.replays = 0
        return self.debt

    def is_worth_capturing(self) -> bool:
        """Once the free captures are spent, each further one waits twice as long as the last."""
        overdraft = self.settle() + 1 - FREE_CAPTURES
        if self.waited < min(2**overdraft, LONGEST_WAIT):
            return False
        self.debt = min(self.debt + 1, FREE_CAPTURES + LONGEST_WAIT.bit_length())
        self.waited = 0
        return True

    def keep(self, replays: Sequence[Replay]) -> None:
        self.settle()
        self.replays = tuple(replays)


class Cache:
    def __init__(self, patience: int) -> None:
        self.patience = patience
        self.captures = 0
        self.latest: Replay | None = None  # what the last call used or made
        self.reason = "it has not been called yet"  # why there is no `latest`
        self._loops: dict[Hashable, weakref.ref[Replay]] = {}  # the last, by the batches' layout
        self._shelves: dict[Hashable, Shelf] = {}  # the least recently used first

    def find(
        self, purpose: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Shelf, Replay | None, Any]:
        """The shelf for a call, the Replay on it that fits, if any, and what its guard gave."""
        shelf = self._shelf(_signature(purpose, args, kwargs))
        for replay in shelf.replays:
            verdict = replay.guard(purpose, function, args, kwargs)
            if type(verdict) is tuple:
                self.latest = replay
                return shelf, replay, verdict
            if replay is shelf.replays[0]:
                shelf.difference = verdict
        return shelf, None, None

    def run_for_real(
        self,
        shelf: Shelf,
        purpose: str,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        batch: Sequence[Any] = (),
    ) -> Any:
        """Run a call that has no Replay, and capture it if that seems worth the time."""
        shelf.waited += 1
        if shelf.waited <= self.patience and not shelf.obstacle:
            self.note_eager("it has not been called often enough to be worth compiling")
            return function(*args, **kwargs)
        if not shelf.is_worth_capturing():
            self.note_eager(shelf.obstacle or f"{shelf.difference} changes too often")
            return function(*args, **kwargs)
        self.note_eager("its last call raised an exception")
        self.captures += 1
        result, outcome = capture(purpose, function, args, kwargs, batch)
        if isinstance(outcome, str):
            shelf.obstacle = outcome
            self.note_eager(outcome)
        else:
            shelf.obstacle, self.latest = None, outcome
            shelf.keep([outcome, *shelf.replays][:MAX_REPLAYS])
            # A program holds its weights, so it must go when their Tensors do.
            drop = partial(_drop, weakref.ref(self), weakref.ref(shelf), id(outcome))
            outcome.state = [
                weakref.ref(x, drop) for ref in outcome.state if (x := ref()) is not None
            ]
        return result

    def must_run_eagerly(self) -> bool:
        if door.recorder.get() is not None:  # the capture of an outer call sees this one too
            return True
        if os.environ.get("TINYGRAD_MLP_JIT") == "0":
            self.note_eager("TINYGRAD_MLP_JIT is 0")
        elif modes.observer.get() is not None or modes.layer_watcher.get() is not None:
            self.note_eager("it is being watched, as by detect_anomaly or summary")
        else:
            return False
        return True

    def remember_loop(self, layout: Hashable, replay: Replay) -> None:
        if len(self._loops) >= MAX_SIGNATURES:
            self._loops = {}
        self._loops[layout] = weakref.ref(replay)

    def recall_loop(self, layout: Hashable) -> Replay | None:
        remembered = self._loops.get(layout)
        return remembered() if remembered else None

    def note_eager(self, reason: str) -> None:
        self.latest, self.reason = None, reason

    def _shelf(self, signature: Hashable) -> Shelf:
        shelf = self._shelves.pop(signature, None)
        if shelf is None:
            oldest = [*self._shelves][: 1 - MAX_SIGNATURES]
            evicted = filter(None, [self._shelves.pop(key, None) for key in oldest])
            # The debt is passed on, so that a cycle of too many shapes is not captured forever.
            shelf = Shelf(max((each.settle() for each in evicted), default=0))
        self._shelves[signature] = shelf
        return shelf


def _drop(cache_ref: weakref.ref[Cache], shelf_ref: weakref.ref[Shelf], key: int, _: Any) -> None:
    if (shelf := shelf_ref()) is not None:
        shelf.difference = "a Tensor that it uses, but is not given as a contiguous argument,"
        shelf.keep([replay for replay in shelf.replays if id(replay) != key])
    if (cache := cache_ref()) is not None and id(cache.latest) == key:
        cache.note_eager("a Tensor that its program used is gone")


def _signature(purpose: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable:
    """It only sorts replays onto shelves. Their guards decide."""
    shapes = map(_outline, (*args, *kwargs.values()))
    return purpose, modes.recording.get(), modes.evaluating.get(), *shapes


def _outline(value: Any) -> Hashable:
    if isinstance(value, _ARRAYS):
        return value.shape, value.dtype
    if isinstance(value, SparseRows):
        return value.shape
    if isinstance(value, _SEQUENCES):
        return tuple(x.shape for x in value[:8] if isinstance(x, _ARRAYS))
    is_object = known.author_of(type(value).__module__) != "python"
    return id(value) if is_object else None  # each model has a shelf of its own
