"""A model as a description, and back. Only the classes listed here are ever built from a file."""

from collections.abc import Iterator
from typing import Any

from .. import nn
from ..arguments import check_choice
from ..nn.activations import ACTIVATIONS
from ..state import Stateful, check_shapes
from ..tensor import Tensor
from .file import Spec

Node = dict[str, Any]

_CONTAINERS = {"Sequential": nn.Sequential, "MLP": nn.MLP}
_LAYERS: dict[str, type[nn.Module]] = {
    layer.__name__: layer
    for layer in (
        *(nn.Linear, nn.Perceptron, nn.Flatten, nn.Dropout, nn.BatchNorm, nn.LayerNorm),
        *ACTIVATIONS.values(),
    )
}
# The file supplies these values, so loading should not spend the user's random numbers on them.
_NO_DRAW: dict[str, dict[str, Any]] = {"Linear": {"init": "zeros"}, "Dropout": {"seed": 0}}


def specs_of(holder: Stateful) -> dict[str, Spec]:
    return {name: (tensor.dtype.name, tensor.shape) for name, tensor in holder.named_tensors()}


def describe_model(model: nn.Module) -> Node:
    """Its "layers" are None unless they are all built in, and account for all its Tensors."""
    paths = {id(x): path for path, x in (*model.named_modules(), *model.named_tensors())}
    try:
        layers: Node | None = _describe(model, paths, set())
        _check_layers(layers, specs_of(model))
    except (KeyError, ValueError):
        layers = None
    return {
        "class": type(model).__name__,
        "layers": layers,
        "trainable": [path for path, tensor in model.named_tensors() if tensor.requires_grad],
        "eval": [path for path, module in model.named_modules() if not module._training],
        "feature_names": model.feature_names,
    }


def build_model(description: Node, stored: dict[str, Spec]) -> nn.Module:
    """The described model, with blank weights. Nothing is allocated unless `stored` agrees."""
    if description["layers"] is None:
        raise ValueError(
            f"its model, a {description['class']}, is not made of built-in layers alone, and a "
            "file holds no code. Build the model, and pass it: tm.load(path, model)"
        )
    _check_layers(description["layers"], stored)
    return _build(description["layers"], {}, {})


def read_flags(description: Node, model: nn.Module) -> list[tuple[object, str, Any]]:
    """The modes, freezing and column names to give `model`, as arguments for `setattr`."""
    tensors, modules = dict(model.named_tensors()), dict(model.named_modules())
    trainable, in_eval = set(description["trainable"]), set(description["eval"])
    if any(tensors[path].dtype.kind != "f" for path in trainable):
        raise ValueError("its description has a tensor of integers as trainable")
    names = description["feature_names"]
    if names is not None and (type(names) is not list or any(type(n) is not str for n in names)):
        raise ValueError("its feature names are not a list of strings")
    return [
        *((tensor, "requires_grad", path in trainable) for path, tensor in tensors.items()),
        *((module, "_training", path not in in_eval) for path, module in modules.items()),
        (model, "feature_names", names),
    ]


def _describe(module: nn.Module, paths: dict[int, str], seen: set[int]) -> Node:
    path, name = paths[id(module)], type(module).__name__
    if id(module) in seen:
        return {"same_as": path}
    seen.add(id(module))
    if type(module) is not (_CONTAINERS | _LAYERS)[name] or "forward" in vars(module):
        raise KeyError(name)
    if isinstance(module, nn.Sequential):
        return {"path": path, "class": name, "layers": [_describe(m, paths, seen) for m in module]}
    settings = {k: str(v) if k == "dtype" else v for k, v in module._settings().items()}
    tensors = {k: paths[id(v)] for k, v in vars(module).items() if isinstance(v, Tensor)}
    return {"path": path, "class": name, "settings": settings, "tensors": tensors}


def _check_layers(layers: Any, stored: dict[str, Spec]) -> None:
    complaint = "its description disagrees with the stored tensors"
    described: dict[str, Spec] = {}
    for path, spec in _described_tensors(layers):
        if described.setdefault(path, spec) != spec:
            raise ValueError(f"{complaint}: {path!r} is both {described[path]} and {spec}")
    check_shapes(described, stored, complaint)


def _described_tensors(node: Node) -> Iterator[tuple[str, Spec]]:
    """The path and spec of each Tensor that building `node` would allocate."""
    if "same_as" in node:
        return
    name = check_choice("a layer's class", node["class"], _CONTAINERS | _LAYERS)
    if name in _CONTAINERS:
        for layer in node["layers"]:
            yield from _described_tensors(layer)
        return
    specs = _layer_specs(name, node["settings"])
    if set(node["tensors"]) != set(specs):
        raise ValueError(f"a {name} has the tensors {list(specs)}, not {list(node['tensors'])}")
    for attribute, spec in specs.items():
        yield node["tensors"][attribute], spec


def _layer_specs(name: str, settings: Node) -> dict[str, Spec]:
    if name in ("Linear", "Perceptron"):
        dtype, n_in, n_out = settings["dtype"], settings["n_in"], settings["n_out"]
        bias = {"bias": (dtype, (n_out,))} if settings.get("bias", True) else {}
        return {"weight": (dtype, (n_in, n_out)), **bias}
    if name in ("LayerNorm", "BatchNorm"):
        statistics = ["running_mean", "running_var"] if name == "BatchNorm" else []
        spec = settings["dtype"], (settings["n_features"],)
        return dict.fromkeys(["weight", "bias", *statistics], spec)
    return {"random_state": ("float64", (2,))} if name == "Dropout" else {}


def _build(node: Node, modules: dict[str, nn.Module], tensors: dict[str, Tensor]) -> nn.Module:
    """`modules` and `tensors` hold what has been built so far, by path, for sharing."""
    if "same_as" in node:
        return modules[node["same_as"]]
    name = node["class"]
    module: Any
    if name in _CONTAINERS:
        module = object.__new__(_CONTAINERS[name])  # an MLP is saved as the layers that it made
        nn.Sequential.__init__(module, *(_build(n, modules, tensors) for n in node["layers"]))
    else:
        module = _LAYERS[name](**node["settings"], **_NO_DRAW.get(name, {}))
        for attribute, path in node["tensors"].items():
            setattr(module, attribute, tensors.setdefault(path, getattr(module, attribute)))
    modules[node["path"]] = module
    return module
