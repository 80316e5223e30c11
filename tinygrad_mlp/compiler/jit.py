"""`jit`: run a function once for real, and replay its kernel calls for as long as that is the same.

purity.py   may this call be replayed, and under which guards?
tape.py     the kernel calls that it made
replay.py   their program, with the results and the `.grad`s that it leaves
cache.py    which replay fits a call, and when to capture another
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from numpy.typing import DTypeLike

from ..kernels.storage import Array
from .backend.program import Feed, Profile, Program
from .batches import BatchLoop, checked_order
from .cache import Cache
from .purity import known
from .replay import CALL, Replay


def jit(function: Callable[..., Any]) -> Jitted:
    """Compile a function or a method. It gives what it would give eagerly, only sooner.

    Its results are copies, with no graph. What cannot be compiled runs eagerly, and `.explain()`
    says why.
    """
    if not callable(function):
        raise TypeError(f"jit takes a function, not {type(function).__name__}")
    return function if isinstance(function, Jitted) else Jitted(function)


class Jitted:
    """What `jit` returns. With `patience`, that many calls run eagerly before each capture."""

    def __init__(
        self, function: Callable[..., Any], patience: int = 0, *, warn: bool = True
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._bound: tuple[Any, ...] = ()  # a method's `self`
        self._cache = Cache(patience)

    def sibling(self) -> Jitted:
        """Another Jitted of this function, with its own `explain()`."""
        return Jitted(self._function, self.patience)

    @property
    def patience(self) -> int:
        return self._cache.patience

    @patience.setter
    def patience(self, calls: int) -> None:
        self._cache.patience = calls

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(self._bound + args, kwargs)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function, cache = self._function, self._cache
        if (replay := cache.latest) is not None:
            verdict = replay.guard(CALL, function, args, kwargs)
            if type(verdict) is tuple:
                return replay.run(verdict[0], verdict[1])
        if cache.must_run_eagerly():
            return function(*args, **kwargs)
        shelf, replay, verdict = cache.find(CALL, function, args, kwargs)
        if replay is not None:
            return replay.run(*verdict)
        return cache.run_for_real(shelf, CALL, function, args, kwargs)

    def over_batches(
        self,
        sources: Sequence[Feed],
        dtypes: Sequence[DTypeLike],
        batch_size: int,
        *,
        order: Array | None = None,
        args: Sequence[Any] = (),
        collect: bool = False,
        on_progress: Callable[[int], None] | None = None,
    ) -> Any:
        """Call `function(*args, *batch)` on each batch of rows, the short last one included.

        A batch has `Tensor(source[rows], dtype=dtype)` for each source, where `rows` is the next
        slice of `order`, or of all rows. With `collect`, the function returns a Tensor or a tuple
        of Tensors, with a row for each of the batch's, and they come back joined, as NumPy arrays.
        `on_progress(steps_done)` is called between two steps, every 50 ms or so, and at the end.
        """
        loop = self._loop(sources, dtypes, batch_size, collect, on_progress, set())
        order = None if order is None else checked_order(order, loop.length, "order")
        result = loop.run((*self._bound, *args), order)
        if on_progress is not None and (rows := loop.length if order is None else len(order)):
            on_progress(-(-rows // loop.batch_size))
        return result

    def loop(
        self,
        sources: Sequence[Feed],
        dtypes: Sequence[DTypeLike],
        batch_size: int,
        collect: bool = True,
        on_progress: Callable[[int], None] | None = None,
        undisturbed: bool = False,
    ) -> BatchLoop:
        """As `over_batches`, for a caller that makes many passes over the same sources."""
        loop = self._loop(sources, dtypes, batch_size, collect, on_progress, set())
        loop.always_checks = True
        return loop

    def _loop(
        self,
        sources: Sequence[Feed],
        dtypes: Sequence[DTypeLike],
        batch_size: int,
        collect: bool,
        on_progress: Callable[[int], None] | None,
        checked: set[Replay],
    ) -> BatchLoop:
        """For a caller that makes many passes over the same sources."""
        batches = sources, dtypes, batch_size
        return BatchLoop(self._cache, self._function, *batches, collect, on_progress, checked)

    @property
    def program(self) -> Program | None:
        """The program of the last call, or None if that call could not be compiled."""
        replay = self._cache.latest
        return None if replay is None else replay.program

    @property
    def captures(self) -> int:
        """How many calls have been captured so far."""
        return self._cache.captures

    def profile(self, *args: Any, repeats: int = 100, **kwargs: Any) -> Profile:
        """Time each instruction of the program for these arguments, and undo what that changed.

        If there is no such program yet, the function is first called as usual, at most twice.
        """
        for calls in range(3):  # a step's first call finds no `.grad`s, so the next one differs
            if calls:
                self(*args, **kwargs)
            _, replay, verdict = self._cache.find(CALL, self._function, self._bound + args, kwargs)
            if replay is not None:
                return replay.program.runner(replay.bound).profile(verdict[0], repeats)
        raise RuntimeError(f"there is no program to time, as it {self.explain()}")

    def explain(self) -> str:
        """The listing of `program`, or the reason why there is none."""
        program = self.program
        return f"runs eagerly: {self._cache.reason}" if program is None else str(program)

    def __get__(self, instance: object, owner: type | None = None) -> Jitted:
        if instance is None or not hasattr(self._function, "__get__"):
            return self
        bound = object.__new__(Jitted)
        bound.__dict__ = self.__dict__ | {"_bound": (instance,)}
        return bound

    def __reduce__(self) -> Any:
        """Programs hold addresses, so a copy starts with none."""
        if self._bound:
            return getattr, (*self._bound, self._function.__name__)
        name = getattr(self._function, "__qualname__", "")
        try:
            is_decorator = attrgetter(name)(sys.modules[self.__module__]) is self
        except (AttributeError, KeyError):
            is_decorator = False
        return name if is_decorator else (Jitted, (self._function, self._cache.patience))

    def __repr__(self) -> str:
        return f"jit({self._function!r})"


known.WRAPPERS[Jitted] = ("_function", "_bound")
