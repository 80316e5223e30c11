"""scikit-learn's MLPs and Perceptron on the engine, and estimators for tables and any Module."""

from .classifier import MLPClassifier
from .net import NetClassifier, NetRegressor
from .perceptron import Perceptron
from .regressor import MLPRegressor
from .tabular import TabularClassifier, TabularRegressor
from .to_onnx import register_when_imported

register_when_imported()

__all__ = [
    "MLPClassifier",
    "MLPRegressor",
    "NetClassifier",
    "NetRegressor",
    "Perceptron",
    "TabularClassifier",
    "TabularRegressor",
]
