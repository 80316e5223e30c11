"""Finds the classes and functions that pickles of version 1 name by the files that then held them.

Nothing is imported until a pickle asks. A module that is gone is made up, and one that still
exists is given a `__getattr__`, so neither needs a stub in the package.
"""

import sys
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from ...pickling import PUBLIC_PACKAGES

_PREFIX = "tinygrad_mlp."

# The modules of version 1 that defined public names, by their folders.
_FOLDERS = {
    "archive": "saving",
    "autograd": "anomaly constructors custom derivatives elementwise functions graph interop "
    "methods modes random tensor value",
    "compiler": "jit",
    "estimators": "classifier perceptron regressor",
    "io": "export loading",
    "nn": "activations containers layers losses module perceptron",
    "optim": "clipping lbfgs methods optimizer schedules",
    "training": "batches callbacks divergence history prediction restarts trainer",
}

# Internal names. Those that no longer exist become a `Remnant`, for an upgrade to read or drop.
_INTERNAL = {
    "estimators.formulas": "Adam Huber Momentum absolute_error logistic_log_loss poisson "
    "softmax_log_loss squared_error",
    "estimators.network": "Architecture Body Network",
    "training.metrics": "Metric _absolute_errors _auc _decisions _f_score _hits _mean _pairs _r2 "
    "_ranking _squared_errors _users_rows",
    "training.objective": "Objective Task",
    "training.sources": "Deferred",
    "training.trainer": "_CompiledSteps",
}

# The rest. An unbound method, such as `Tensor.relu`, named the base class that defined it.
_RENAMED = {
    **dict.fromkeys(("Arithmetic", "ArrayMethods", "Exportable"), "tinygrad_mlp:Tensor"),
    "_restore": "tinygrad_mlp.io.migrations.pickles:restore_tensor",
    "Jitted": "tinygrad_mlp.io.migrations.pickles:restore_jitted",
}
_FILES = [f"{folder}.{file}" for folder, files in _FOLDERS.items() for file in files.split()]
_MODULES = {_PREFIX + module for module in ("archive", *_INTERNAL, *_FILES)}


class Remnant:
    """Stands for an object of a class that is gone, and takes whatever attributes it had."""

    def __new__(cls, *arguments: Any) -> "Remnant":
        return super().__new__(cls)


def _find(module: str, name: str) -> Any:
    _, folder, *_ = module.split(".")
    if name in _INTERNAL.get(module.removeprefix(_PREFIX), "").split():
        return type(name, (Remnant,), {})
    if name in _RENAMED:
        return resolve_name(_RENAMED[name])
    package = sys.modules[_PREFIX + folder if folder in PUBLIC_PACKAGES else "tinygrad_mlp"]
    if name in getattr(package, "__all__", ()):
        return getattr(package, name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def _with_old_names(module: ModuleType) -> ModuleType:
    vars(module).setdefault("__getattr__", partial(_find, module.__name__))
    return module


class _Importer:
    """The finder of the modules of version 1, and the loader of those that are gone."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _MODULES:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or spec.loader is None:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        spec.loader.create_module = self.create_module  # type: ignore[method-assign]
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _with_old_names(ModuleType(spec.name))

    def exec_module(self, module: ModuleType) -> None:
        pass


def install() -> None:
    sys.meta_path.insert(0, _Importer())
    for name in _MODULES & sys.modules.keys():
        _with_old_names(sys.modules[name])
