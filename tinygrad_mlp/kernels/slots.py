"""A quick constructor for a class with `__slots__`."""

from collections.abc import Callable
from typing import Any, TypeVar

from .extension import native

T = TypeVar("T")


def slot_filler(cls: type[T], first: str, **others: Any) -> Callable[..., T]:
    """A function `f(value)` that makes a `cls` with `value` in the slot `first`, and `others`.

    It runs no `__init__`. As `f(value, instance)`, it fills in that instance.
    """
    return native.slot_filler(cls, first, **others)
