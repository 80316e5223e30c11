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

_PREFIX = "tinygrad_mlp."

# For each public package: the modules of version 1, and the names of that package that they held.
_PUBLIC = {
    "": {
        "archive.saving": "save",
        "autograd.anomaly": "detect_anomaly",
        "autograd.constructors": "arange eye full linspace ones ones_like zeros zeros_like",
        "autograd.custom": "custom_op",
        "autograd.derivatives": "grad gradcheck hessian jacobian",
        "autograd.functions": "concatenate maximum minimum one_hot stack take_along_axis where",
        "autograd.graph": "Local Pullback",
        "autograd.modes": "enable_grad no_grad",
        "autograd.random": "manual_seed rand randint randn",
        "autograd.value": "Value",
        "compiler.jit": "jit",
        "io.export": "export_onnx",
        "io.loading": "load",
        "training.batches": "batches",
        "training.callbacks": "Callback Checkpoint EarlyStopping StopOnSmallChange StopOnSmallStep",
        "training.divergence": "DivergenceError",
        "training.history": "History",
        "training.prediction": "predict",
        "training.restarts": "best_of_restarts",
        "training.trainer": "Trainer",
    },
    ".nn": {
        "nn.activations": "ELU Exp GELU Identity LeakyReLU LogSoftmax ReLU SiLU Sigmoid Softmax "
        "Softplus Tanh",
        "nn.containers": "MLP Sequential",
        "nn.layers": "BatchNorm Dropout Flatten LayerNorm Linear",
        "nn.losses": "binary_cross_entropy binary_cross_entropy_with_logits cross_entropy huber "
        "mae mse",
        "nn.module": "Module Parameter",
        "nn.perceptron": "Perceptron",
    },
    ".optim": {
        "optim.clipping": "clip_grad_norm_ clip_grad_value_",
        "optim.lbfgs": "LBFGS",
        "optim.methods": "Adam AdamW RMSprop SGD zeros_for",
        "optim.optimizer": "Optimizer",
        "optim.schedules": "CosineAnnealingLR ExponentialLR InverseTimeLR ReduceLROnPlateau "
        "Schedule StepLR",
    },
    ".estimators": {
        "estimators.classifier": "MLPClassifier",
        "estimators.perceptron": "Perceptron",
        "estimators.regressor": "MLPRegressor",
    },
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

# The rest, by module and name. An unbound method, such as `Tensor.relu`, names its own class.
_MOVED = {
    ("autograd.elementwise", "Arithmetic"): ":Tensor",
    ("autograd.interop", "Exportable"): ":Tensor",
    ("autograd.interop", "_restore"): ".io.migrations.tensor:restore_tensor",
    ("autograd.methods", "ArrayMethods"): ":Tensor",
    ("autograd.tensor", "Tensor"): ":Tensor",
    ("compiler.jit", "Jitted"): ".io.migrations.tensor:restore_jitted",
}
_MOVED |= {
    (module, name): f"{package}:{name}"
    for package, modules in _PUBLIC.items()
    for module, names in modules.items()
    for name in names.split()
}
_MODULES = {_PREFIX + module for module in ("archive", *_INTERNAL, *(m for m, _ in _MOVED))}


class Remnant:
    """Stands for an object of a class that is gone, with its `arguments` and its attributes."""

    arguments: tuple[Any, ...]

    def __new__(cls, *arguments: Any) -> "Remnant":
        remnant = super().__new__(cls)
        remnant.arguments = arguments
        return remnant


def _find(module: str, name: str) -> Any:
    old_module = module.removeprefix(_PREFIX)
    if (old_module, name) in _MOVED:
        return resolve_name("tinygrad_mlp" + _MOVED[old_module, name])
    if name in _INTERNAL.get(old_module, "").split():
        return type(name, (Remnant,), {})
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
