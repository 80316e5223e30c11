"""Lets `skl2onnx.to_onnx` convert the estimators, without importing skl2onnx for anyone else.

skl2onnx finds a converter by the exact class, in a table of its own. So the classes are entered
there as soon as it has been imported. Its converters for scikit-learn's classes do the work.
"""

from __future__ import annotations

import sys
from importlib.util import find_spec
from pkgutil import resolve_name
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.preprocessing import LabelBinarizer

from .. import nn
from ..io import onnx_model
from .base import dense
from .classifier import MLPClassifier
from .perceptron import Perceptron
from .regressor import MLPRegressor

_ORIGINALS = {
    MLPClassifier: "sklearn.neural_network:MLPClassifier",
    MLPRegressor: "sklearn.neural_network:MLPRegressor",
    Perceptron: "sklearn.linear_model:Perceptron",
}
_NAMES = {
    nn.Identity: "identity",
    nn.ReLU: "relu",
    nn.Sigmoid: "logistic",
    nn.Softmax: "softmax",
    nn.Tanh: "tanh",
}


def register_when_imported() -> None:
    if "skl2onnx" in sys.modules:
        _register()
    else:
        sys.meta_path.insert(0, _ImportWatcher())


class _ImportWatcher:
    """Finds skl2onnx as the other finders would, and registers once its module has run."""

    is_finding = False

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> Any:
        if name != "skl2onnx" or self.is_finding:
            return None
        self.is_finding = True
        try:
            spec: Any = find_spec(name)
        finally:
            self.is_finding = False
        if spec is not None:
            run = spec.loader.exec_module

            def run_and_register(module: ModuleType) -> None:
                run(module)
                if module.__name__ == name:  # a loader may serve many modules
                    _register()

            spec.loader.exec_module = run_and_register
        return spec


def _register() -> None:
    from skl2onnx import get_model_alias, update_registered_converter
    from skl2onnx.common._registration import get_converter, get_shape_calculator

    def convert(scope: Any, operator: Any, container: Any) -> None:
        operator = _as_original(scope, operator, container)
        get_converter(get_model_alias(type(operator.raw_operator)))(scope, operator, container)

    for ours, original in _ORIGINALS.items():
        alias = get_model_alias(resolve_name(original))
        shapes, options = get_shape_calculator(alias), get_converter(alias).get_allowed_options()
        update_registered_converter(
            ours, f"Tinygrad{ours.__name__}", shapes, convert, options=options
        )


def _as_original(scope: Any, operator: Any, container: Any) -> Any:
    """`operator`, with a scikit-learn estimator that has the same weights in the place of ours."""
    estimator = operator.raw_operator
    original = resolve_name(_ORIGINALS[type(estimator)])()
    names = ("inputs", "outputs", "input_full_names", "output_full_names")
    operator = SimpleNamespace(raw_operator=original, **{n: getattr(operator, n) for n in names})
    if is_classifier(estimator):
        original.classes_ = estimator.classes_
    if isinstance(estimator, Perceptron):
        original.coef_ = np.array(dense(estimator.coef_))
        original.intercept_ = np.array(estimator.intercept_, ndmin=1)
        return operator

    *hidden, last = [type(x) for x in estimator.model_ if not isinstance(x, nn.Dropout)]
    activation = hidden[1] if len(hidden) > 1 else nn.Identity
    is_plain = hidden == [nn.Linear, activation] * (len(hidden) // 2) + [nn.Linear]
    if is_plain and {activation, last} <= _NAMES.keys():
        original.activation, original.out_activation_ = _NAMES[activation], _NAMES[last]
        original.coefs_, original.intercepts_ = estimator.coefs_, estimator.intercepts_
    else:  # the engine exports the network, and the original only passes its outputs on
        operator.inputs = [_exported(estimator.model_, scope, operator.inputs[0], container)]
        original.activation = original.out_activation_ = "identity"
        original.coefs_ = [np.eye(estimator.n_outputs_)]
        original.intercepts_ = [np.zeros(estimator.n_outputs_)]
    original.n_layers_ = len(original.coefs_) + 1
    if is_classifier(estimator):
        y = np.eye(2) if estimator._is_multilabel else estimator.classes_
        original._label_binarizer = LabelBinarizer().fit(y)
    return operator


def _exported(model: nn.Module, scope: Any, rows: Any, container: Any) -> Any:
    """Add the graph of `model` to `container`, and return the variable for its output on `rows`."""
    from onnx.compose import add_prefix

    exported = onnx_model(model)
    version = exported.opset_import[0].version
    if container.target_opset < version:
        raise ValueError(f"these layers need a target_opset of {version} or more")
    graph = add_prefix(exported, scope.get_unique_variable_name("network") + "_").graph
    (given,), (result,) = graph.input, graph.output
    container.add_node("Cast", rows.full_name, given.name, to=given.type.tensor_type.elem_type)
    container.initializers.extend(graph.initializer)
    container.nodes.extend(graph.node)
    container.node_domain_version_pair_sets.add(("", version))
    return SimpleNamespace(full_name=result.name, type=rows.type)
