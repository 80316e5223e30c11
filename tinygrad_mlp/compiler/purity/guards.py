"""Guards: the conditions under which a program may be replayed, as a flat list of steps for C++.

A guard finds each object again from the call's arguments. So it holds no model alive, and it
accepts any model that is built like the one that was captured.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable
from functools import partial
from itertools import chain
from types import MemberDescriptorType
from typing import Any

from ...kernels.programs import run_guard
from .known import is_value, items_of, same_value

MISSING = object()

# In the order of csrc/bindings/guard.cpp, which says what each one does.
_OPERATIONS = "same attribute slot item items len type vars distinct tuple call".split()  # noqa: SIM905
_NO_TEST, _IS, _EQUALS = range(3)


class Variable(int):
    """The result of an earlier step. Any other operand is a constant."""


PURPOSE, FUNCTION, ARGS, KWARGS = map(Variable, range(4))


class GuardWriter:
    def __init__(self) -> None:
        self.steps: list[list[int]] = []  # operation, two operands, test, expected, path
        self._lists = array("i")  # the operands of the operations that take any number
        self._constants: list[Any] = [MISSING, same_value, items_of, "an attribute"]

    def compute(self, operation: str, *operands: Any) -> Variable:
        numbers = [*map(self._number, operands)]
        if operation in ("distinct", "tuple", "call"):
            self._lists.extend(numbers)
            numbers = [len(self._lists) - len(numbers), len(numbers)]
        self.steps.append([_OPERATIONS.index(operation), numbers[0], numbers[-1], _NO_TEST, 0, 0])
        return Variable(KWARGS + len(self.steps))

    def field(self, holder: Variable, cls: type, name: str) -> Variable:
        """An attribute of an instance of `cls`. A slot is read faster."""
        if type(slot := getattr(cls, name, None)) is MemberDescriptorType:
            return self.compute("slot", holder, slot)
        return self.compute("attribute", holder, name)

    def require(self, variable: Variable, expected: Any, path: str) -> None:
        """`variable` must be the very object that is expected, or equal plain data."""
        if variable != KWARGS + len(self.steps) or not self.steps or self.steps[-1][3]:
            self.compute("same", variable)
        test = _EQUALS if is_value(expected) else _IS
        self.steps[-1][3:] = test, self._number(expected), self._number(path)

    def require_that(self, path: str, operation: str, *operands: Any) -> None:
        self.require(self.compute(operation, *operands), True, path)

    def finish(self, *results: Variable) -> Callable[..., Any]:
        """`guard(purpose, function, args, kwargs)` gives `results`, or the path that differs."""
        self.compute("tuple", *results)
        steps = array("i", chain.from_iterable(self.steps)).tobytes()
        return partial(run_guard, steps, self._lists.tobytes(), tuple(self._constants))

    def _number(self, operand: Any) -> int:
        if type(operand) is Variable:
            return operand
        self._constants.append(operand)
        return -len(self._constants)
