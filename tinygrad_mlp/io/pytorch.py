"""Weights to and from PyTorch, which names layers its own way and transposes a Linear's weight."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from .. import nn
from ..kernels.storage import Array
from ..nn.members import search
from ..tensor import Tensor

M = TypeVar("M", bound=nn.Module)
Layers = dict[str, dict[str, Any]]  # by a layer's path, its tensors by their own names

_BATCH_COUNT = "num_batches_tracked"  # PyTorch's BatchNorm has it, and ours does not


def from_torch(source: Any, model: M, *, names: Mapping[str, str] | None = None) -> M:
    """Copy the weights of a PyTorch module or `state_dict` into `model`, and return it.

    Layers are paired by their shapes. Several of one shape must have the same names on both sides,
    or names that differ only in numbers, or be listed in `names`, which maps ours to PyTorch's.
    """
    ours, theirs = _our_layers(model), _their_layers(source)
    state, transposed = model.state_dict(), _transposed(model)
    for our_path, their_path in _pairs(ours, theirs, names or {}).items():
        for name in ours[our_path]:
            path, array = _joined(our_path, name), _as_array(theirs[their_path][name])
            state[path] = array.T if path in transposed else array
    model.load_state_dict(state)
    return model


def to_torch(
    model: nn.Module, target: Any = None, *, names: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """The weights of `model` as a PyTorch `state_dict`, under our own paths.

    Given a PyTorch module as `target`, it copies them into that, pairing layers as `from_torch`
    does, and returns that module's `state_dict`.
    """
    import torch

    ours = _our_layers(model)
    if target is None:
        paths = {path: path for path in ours}
    else:
        paths = _pairs(ours, _their_layers(target), names or {})
    state = {
        _joined(paths[path], name): torch.from_numpy(array.copy())
        for path, layer in ours.items()
        for name, array in layer.items()
    }
    if target is not None:
        target.load_state_dict(state, strict=False)  # it also lists shared layers again
        return dict(target.state_dict())
    norms = [path for path, layer in model.named_modules() if isinstance(layer, nn.BatchNorm)]
    return state | {_joined(path, _BATCH_COUNT): torch.tensor(0) for path in norms}


def _our_layers(model: nn.Module) -> Layers:
    """In PyTorch's layout, and without the random streams, which it does not keep in a model."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a Module of tinygrad_mlp, not a {type(model).__name__}")
    streams = {member.path for member in search(model, Tensor) if member.is_random_state}
    transposed = _transposed(model)
    return _by_layer(
        {
            path: tensor.raw.T if path in transposed else tensor.raw
            for path, tensor in model.named_tensors()
            if path not in streams
        }
    )


def _transposed(model: nn.Module) -> set[str]:
    weights = {id(layer.weight) for layer in model.modules() if isinstance(layer, nn.Linear)}
    return {path for path, tensor in model.named_tensors() if id(tensor) in weights}


def _their_layers(source: Any) -> Layers:
    """A tensor that PyTorch lists again, because it is shared, is listed once, as ours are."""
    state = source.state_dict() if hasattr(source, "named_buffers") else source
    if not isinstance(state, Mapping) or not all(hasattr(x, "shape") for x in state.values()):
        raise TypeError(f"expected a PyTorch module, or a dict of tensors, not {source!r:.60}")
    firsts: dict[Any, str] = {}
    for path, tensor in state.items():
        address = tensor.data_ptr() if hasattr(tensor, "data_ptr") else 0
        if not path.endswith(_BATCH_COUNT):
            firsts.setdefault((address, tensor.shape, tensor.stride()) if address else path, path)
    return _by_layer({path: state[path] for path in firsts.values()})


def _by_layer(state: Mapping[str, Any]) -> Layers:
    layers: Layers = defaultdict(dict)
    for path, tensor in state.items():
        layer, _, name = path.rpartition(".")
        layers[layer][name] = tensor
    return dict(layers)


def _pairs(ours: Layers, theirs: Layers, names: Mapping[str, str]) -> dict[str, str]:
    """PyTorch's path for each of our layers."""
    if not names.keys() <= ours.keys() or len(theirs.keys() & names.values()) < len(names):
        raise ValueError(f"names must map paths among {[*ours]} to distinct ones among {[*theirs]}")
    for our_path, their_path in names.items():
        if (form := _form(ours[our_path])) != (other := _form(theirs[their_path])):
            raise ValueError(f"{our_path!r} needs {form}, but PyTorch's {their_path!r} has {other}")
    alike: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, (layers, named) in enumerate([(ours, names), (theirs, names.values())]):
        for path in sorted(layers.keys() - named, key=_in_numerical_order):
            alike[_form(layers[path])][side].append(path)
    if unpaired := [(form, *paths) for form, paths in alike.items() if len({*map(len, paths)}) > 1]:
        differences = (f"{form} is in our {a} and in PyTorch's {b}" for form, a, b in unpaired[:5])
        raise ValueError(f"the layers differ. In PyTorch's layout, {'; '.join(differences)}")
    pairs = dict(names)
    for our_paths, their_paths in alike.values():
        if not _are_in_one_order(our_paths, their_paths):
            raise ValueError(
                f"our {our_paths} and PyTorch's {their_paths} have equal shapes, so say which is "
                f"which, as in names={ {our_paths[0]: their_paths[0]} }"
            )
        pairs.update(zip(our_paths, their_paths, strict=True))
    return pairs


def _are_in_one_order(ours: list[str], theirs: list[str]) -> bool:
    """Whether the names are equal but for a prefix, such as "module.", or are only numbered."""
    prefixes = {
        b.removesuffix(a) if b.endswith(a) else b for a, b in zip(ours, theirs, strict=True)
    }
    stems = [{re.sub(r"\d+", "", path) for path in paths} for paths in (ours, theirs)]
    return len(prefixes) == 1 or all(len(stem) == 1 for stem in stems)


def _in_numerical_order(path: str) -> list[Any]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path)]


def _form(layer: Mapping[str, Any]) -> str:
    return str({name: tuple(layer[name].shape) for name in sorted(layer)})


def _joined(layer: str, name: str) -> str:
    return f"{layer}.{name}" if layer else name


def _as_array(tensor: Any) -> Array:
    """By way of float64 on the CPU, since NumPy lacks PyTorch's devices and some of its floats."""
    if hasattr(tensor, "is_floating_point"):
        tensor = tensor.detach().cpu()
        tensor = tensor.double() if tensor.is_floating_point() else tensor
    return np.asarray(tensor)
