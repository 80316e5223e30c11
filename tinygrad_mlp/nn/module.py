"""Module, the base of every layer and model, and Parameter."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from reprlib import recursive_repr
from typing import Any, TypeVar

from numpy.typing import DTypeLike

from ..autograd.modes import current_watcher, evaluating
from ..state import Stateful, arguments_of, buffer
from ..tensor import Tensor

M = TypeVar("M", bound="Module")


def cast(x: Any, dtype: DTypeLike) -> Tensor:
    """Any data as a Tensor of this dtype. A Tensor keeps its graph."""
    return x.astype(dtype) if isinstance(x, Tensor) else Tensor(x, dtype=dtype)


class Parameter(Tensor):
    """A Tensor that a Module learns. It is still listed by `parameters()` while it is frozen."""

    __slots__ = ()

    def __init__(
        self, data: Any, requires_grad: bool = True, dtype: DTypeLike | None = None
    ) -> None:
        super().__init__(data.detach() if isinstance(data, Tensor) else data, requires_grad, dtype)
        self._array = buffer(self.shape, self.dtype, self.numpy())._array


class Module(Stateful):
    """Subclass it, keep layers and Tensors in attributes, and write `forward`.

    Modules and Tensors are found in attributes, and in lists, tuples and dicts to any depth. One
    that is reachable in two ways is shared, and is listed once, under its first path.
    """

    _training = True
    feature_names: list[str] | None = None  # the columns of the DataFrame it was trained on

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward()")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        output = self.forward(*args, **kwargs) if kwargs else self.forward(*args)
        if (watcher := current_watcher()) is not None:
            watcher(self, output)
        return output

    def named_modules(self) -> list[tuple[str, Module]]:
        """This Module, whose path is "", and every Module inside it."""
        return [(path, value) for path, value in self._walk() if isinstance(value, Module)]

    def modules(self) -> list[Module]:
        return [module for _, module in self.named_modules()]

    def named_tensors(self) -> list[tuple[str, Tensor]]:
        """Parameters, and buffers such as running statistics. A tracked result is neither."""
        return [
            (path, value)
            for path, value in self._walk()
            if isinstance(value, Tensor) and value.is_leaf
        ]

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        return [
            (path, tensor)
            for path, tensor in self.named_tensors()
            if tensor.requires_grad or isinstance(tensor, Parameter)
        ]

    def parameters(self) -> list[Tensor]:
        """Every Parameter, frozen or not, and every other Tensor made with `requires_grad=True`."""
        return [parameter for _, parameter in self.named_parameters()]

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def requires_grad_(self: M, requires_grad: bool = True) -> M:
        """Freeze every parameter, or let it learn again."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    @property
    def training(self) -> bool:
        """False after `eval()`, and inside `predict` and `evaluate`."""
        return self._training and not evaluating.get()

    def train(self: M, mode: bool = True) -> M:
        for module in self.modules():
            module._training = bool(mode)
        return self

    def eval(self: M) -> M:
        return self.train(False)

    def summary(self, *input_shapes: Sequence[int]) -> str:
        """A table of the layers, with their output shapes and parameter counts.

        Give the shape of one row of each input. Without any, the first layer's width is used.
        """
        from .summary import summarise  # it needs the layers, which need this file

        return summarise(self, input_shapes)

    def _settings(self) -> dict[str, Any]:
        """The constructor arguments of a built-in layer, apart from its initial values."""
        return arguments_of(self)

    @recursive_repr()
    def __repr__(self) -> str:
        children = [
            f"\n  ({path}): " + repr(module).replace("\n", "\n  ")
            for path, module in self._walk(descend=False)[1:]
            if isinstance(module, Module)
        ]
        if children:
            return f"{type(self).__name__}({''.join(children)}\n)"
        settings = ", ".join(f"{name}={value}" for name, value in self._settings().items())
        return f"{type(self).__name__}({settings})"

    def _members(self) -> Iterable[tuple[Any, Any]]:
        return vars(self).items()

    def _walk(self, descend: bool = True) -> list[tuple[str, Module | Tensor]]:
        """The Modules and Tensors that can be reached from here, depth first, each once."""
        found: list[tuple[str, Module | Tensor]] = []
        seen: set[int] = set()
        pending: list[tuple[str, Any]] = [("", self)]
        while pending:
            path, value = pending.pop()
            if id(value) in seen:
                continue
            seen.add(id(value))
            members: Iterable[tuple[Any, Any]] = ()
            if isinstance(value, Module | Tensor):
                found.append((path, value))
            if isinstance(value, Module) and (descend or value is self):
                members = value._members()
            elif isinstance(value, dict):
                members = value.items()
            elif isinstance(value, list | tuple):
                members = enumerate(value)
            pending += [
                (f"{path}.{key}" if path else str(key), member)
                for key, member in members
                if isinstance(member, _SEARCHED)
            ][::-1]
        return found


_SEARCHED = (Module, Tensor, list, tuple, dict)
