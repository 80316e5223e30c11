"""Reverse-mode automatic differentiation.

Read it in this order: graph, elementwise, value, array_ops, tensor. The rest builds on those.
"""

from . import random
from .anomaly import detect_anomaly
from .constructors import arange, eye, full, linspace, ones, ones_like, zeros, zeros_like
from .custom import custom_op
from .derivatives import grad, gradcheck, hessian, jacobian
from .functions import (
    concatenate,
    maximum,
    minimum,
    one_hot,
    stack,
    take_along_axis,
    where,
)
from .graph import Local, Pullback
from .logits import binary_cross_entropy_rows, cross_entropy_rows, logits_of
from .modes import enable_grad, no_grad
from .random import manual_seed, rand, randint, randn
from .tensor import Tensor, as_tensor
from .value import Value

__all__ = [
    "Local",
    "Pullback",
    "Tensor",
    "Value",
    "arange",
    "as_tensor",
    "binary_cross_entropy_rows",
    "concatenate",
    "cross_entropy_rows",
    "custom_op",
    "detect_anomaly",
    "enable_grad",
    "eye",
    "full",
    "grad",
    "gradcheck",
    "hessian",
    "jacobian",
    "linspace",
    "logits_of",
    "manual_seed",
    "maximum",
    "minimum",
    "no_grad",
    "one_hot",
    "ones",
    "ones_like",
    "rand",
    "randint",
    "randn",
    "random",
    "stack",
    "take_along_axis",
    "where",
    "zeros",
    "zeros_like",
]
