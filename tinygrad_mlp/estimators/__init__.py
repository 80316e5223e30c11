"""scikit-learn's MLPs and Perceptron, trained by the engine. Only the import changes."""

from .classifier import MLPClassifier
from .perceptron import Perceptron
from .regressor import MLPRegressor
from .to_onnx import register_when_imported

register_when_imported()

__all__ = ["MLPClassifier", "MLPRegressor", "Perceptron"]
