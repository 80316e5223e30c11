"""Pickles that outlive the layout of the package: they hold public names and a version."""

from collections.abc import Callable
from importlib import import_module
from inspect import getmembers, isfunction
from types import MemberDescriptorType
from typing import Any, SupportsIndex
from weakref import WeakValueDictionary

VERSION = 2  # Pickles of version 1 hold no number.

_ROOT = "tinygrad_mlp"
PUBLIC_PACKAGES = ("nn", "optim", "scalar", "estimators", "study")
_CLASSES: dict[str, type] = {}
# The blank objects that `unpickle` has made and `upgraded` has not seen yet, by id. The mark is not
# in the state, which a user's subclass may replace with anything.
_BEGUN: WeakValueDictionary[int, Any] = WeakValueDictionary()

Upgrade = Callable[[Any, dict[str, Any]], dict[str, Any]]
_UPGRADES: dict[str, Upgrade] = {}


def stable_name(cls: type) -> str | None:
    """Such as "nn.Linear" or "Trainer", whichever file defines it. None for a user's class."""
    root, package, *_ = [*cls.__module__.split("."), ""]
    if root != _ROOT:
        return None
    return f"{package}.{cls.__name__}" if package in PUBLIC_PACKAGES else cls.__name__


class Picklable:
    """A base for every class whose objects can be pickled. `copy` goes the same way."""

    __slots__ = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if (name := stable_name(cls)) is not None:
            _CLASSES[name] = cls

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        reduced: Any = super().__reduce_ex__(2)
        if getattr(reduced[0], "__name__", None) != "__newobj__":
            return reduced  # the class has its own `__reduce__`
        _, (cls, *args), *contents = reduced
        name = stable_name(cls) or ""
        return unpickle, (VERSION, name if _CLASSES.get(name) is cls else cls, *args), *contents

    def __setstate__(self, state: Any) -> None:
        for name, value in upgraded(self, state).items():
            if isinstance(getattr(type(self), name, None), MemberDescriptorType):
                object.__setattr__(self, name, value)  # a slot of a subclass
            else:
                vars(self)[name] = value


def upgrades(name: str) -> Callable[[Upgrade], Upgrade]:
    """Register the function that turns the named class's state of version 1 into today's."""
    return lambda upgrade: _UPGRADES.setdefault(name, upgrade)


def upgraded(instance: object, state: Any) -> dict[str, Any]:
    """What `__setstate__` was given, as today's `__getstate__` would give it."""
    is_new = _BEGUN.pop(id(instance), None) is not None
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    state = {**(attributes or {}), **slots}
    for cls in () if is_new else reversed(type(instance).__mro__):
        if upgrade := _UPGRADES.get(stable_name(cls) or ""):
            state = upgrade(instance, state)
    return state


def unpickle(version: int, kind: Any, *args: Any) -> Any:
    """A blank object of the class `kind`, which a pickle then fills in."""
    if version > VERSION:
        raise ValueError(
            f"this pickle is of version {version}, and this release reads up to version "
            f"{VERSION}: upgrade tinygrad_mlp"
        )
    if isinstance(kind, str):
        if kind not in _CLASSES and (package := kind.partition(".")[0]) in PUBLIC_PACKAGES:
            import_module(f"{_ROOT}.{package}")
        if kind not in _CLASSES:
            raise ValueError(f"this pickle holds a {kind}, which is unknown: upgrade tinygrad_mlp")
        kind = _CLASSES[kind]
    blank = kind.__new__(kind, *args)
    _BEGUN[id(blank)] = blank
    return blank


def publish(*owners: Any) -> None:
    """Have pickles name the public functions of these packages or classes by their paths there."""
    for owner in owners:
        is_class = isinstance(owner, type)
        for name, function in getmembers(owner, isfunction):
            if not name.startswith("_"):
                function.__module__ = _ROOT if is_class else owner.__name__
                function.__qualname__ = f"{owner.__name__}.{name}" if is_class else name
