"""Layers, models and losses."""

from ..tensor import spelling
from . import init
from .activations import (
    ACTIVATIONS,
    ELU,
    GELU,
    SELU,
    Blend,
    Exp,
    Identity,
    Lambda,
    LeakyReLU,
    LogSoftmax,
    Mish,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from .containers import MLP, Sequential
from .embeddings import Embedding, PeriodicEmbedding, Scale
from .layers import BatchNorm, Dropout, Flatten, LayerNorm, Linear
from .losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber,
    mae,
    mse,
)
from .module import Buffer, Module, Parameter
from .perceptron import Perceptron

# The layers that `cls(**arguments_of(layer))` builds again, so that a file need hold no code.
LAYERS: dict[str, type[Module]] = {
    layer.__name__: layer
    for layer in (
        *(Linear, Perceptron, Flatten, Dropout, BatchNorm, LayerNorm),
        *(Embedding, PeriodicEmbedding, Scale, Blend, *ACTIVATIONS.values()),
    )
}

__getattr__ = spelling.refusal_in("nn")

__all__ = [
    "ELU",
    "GELU",
    "MLP",
    "SELU",
    "BatchNorm",
    "Blend",
    "Buffer",
    "Dropout",
    "Embedding",
    "Exp",
    "Flatten",
    "Identity",
    "Lambda",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "Mish",
    "Module",
    "Parameter",
    "Perceptron",
    "PeriodicEmbedding",
    "ReLU",
    "Scale",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Tanh",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "huber",
    "init",
    "mae",
    "mse",
]
