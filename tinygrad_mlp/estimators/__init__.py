"""scikit-learn's MLPs and Perceptron, trained by the engine. Only the import changes."""

from .classifier import MLPClassifier
from .perceptron import Perceptron
from .regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor", "Perceptron"]
