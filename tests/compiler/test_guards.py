"""The C++ that runs a guard takes any objects and any bytes, and keeps nothing."""

import random
import sys
from array import array

import pytest

from tinygrad_mlp.compiler.purity.guards import ARGS, MISSING, GuardWriter
from tinygrad_mlp.kernels.programs import run_guard


class Slotted:
    __slots__ = ("full", "void")


def computed(operation, *operands):
    guards = GuardWriter()
    result = guards.finish(guards.compute(operation, *operands))(None, None, (), {})
    return result if type(result) is str else result[0]


def test_each_operation_is_pythons():
    holder = Slotted()
    holder.full = 3
    assert [computed("slot", holder, slot) for slot in (Slotted.full, Slotted.void)] == [3, MISSING]
    assert computed("slot", object(), Slotted.full) is computed("slot", holder, 1) is MISSING
    assert [computed("attribute", holder, name) for name in ("full", "other")] == [3, MISSING]
    assert [computed("item", x, 1) for x in ({1: 2}, {}, [0, 2], [])] == [2, MISSING] * 2
    assert [computed("items", x) for x in ({1: 2, 3: 4}, {5})] == [[2, 4, 1, 3], [5]]
    assert (computed("len", "abc"), computed("type", 1)) == (3, int)
    assert computed("vars", computed) is vars(computed)
    assert computed("len", 1) == computed("vars", holder) == "an attribute"
    many = [object() for _ in range(20)]
    assert computed("distinct", *many) is True and computed("distinct", *many, many[3]) is False
    assert computed("tuple", *many) == (*many,) and computed("call", max, 1, 2) == 2


def test_ctrl_c_passes_through_and_no_reference_is_kept():
    def interrupt(_):
        raise KeyboardInterrupt

    guards, value = GuardWriter(), object()
    guards.compute("call", interrupt, guards.compute("item", ARGS, 0))
    before = sys.getrefcount(value)
    with pytest.raises(KeyboardInterrupt):
        guards.finish()(None, None, (value,), {})
    assert sys.getrefcount(value) == before


def test_random_steps_stay_within_their_operands():
    chance = random.Random(0)
    constants = MISSING, max, list, "error", Slotted.full, {1: 2}, [1], "a", 1, 2**70
    outcomes = set()
    for _ in range(5000):
        steps, lists = ([chance.randint(-11, 12) for _ in range(size)] for size in (20, 8))
        code = [array("i", numbers).tobytes() for numbers in (steps, lists)]
        outcomes.add(type(run_guard(*code, constants, None, Slotted(), (1,), {})))
    assert {str, tuple, dict} <= outcomes
