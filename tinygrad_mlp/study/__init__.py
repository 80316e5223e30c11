"""Backpropagation laid open. Everything here watches the engine's own backward walk."""

from .compilation import Stages, stages
from .drawing import Drawing, draw
from .explanation import Explanation, explain
from .flow import GradientFlow, GradientFlowRecorder, gradient_flow
from .plots import (
    plot_activations,
    plot_decision_boundary,
    plot_images,
    plot_misclassified,
    plot_network,
)

__all__ = [
    "Drawing",
    "Explanation",
    "GradientFlow",
    "GradientFlowRecorder",
    "Stages",
    "draw",
    "explain",
    "gradient_flow",
    "plot_activations",
    "plot_decision_boundary",
    "plot_images",
    "plot_misclassified",
    "plot_network",
    "stages",
]
