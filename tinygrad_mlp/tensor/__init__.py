"""The engine's public surface. The layers above import it from here."""

import sys
from functools import partial

from ..autograd import array_ops, elementwise, indexing, random
from ..autograd.anomaly import detect_anomaly
from ..autograd.constructors import arange, eye, full, linspace, ones, ones_like, zeros, zeros_like
from ..autograd.custom import custom_op
from ..autograd.derivatives import grad, gradcheck, hessian, jacobian
from ..autograd.events import Listener, Walk
from ..autograd.functions import (
    check_logits,
    check_range,
    check_values,
    concatenate,
    huber,
    maximum,
    minimum,
    one_hot,
    stack,
    standardize,
    take_along_axis,
    where,
)
from ..autograd.graph import ChainRuleStep, Local, Node, Observer, Op, Pullback, Rule, history, walk
from ..autograd.logits import (
    binary_cross_entropy_rows,
    cross_entropy_rows,
    log_softmax_rows,
    logits_of,
    remember_logits,
    remembered_logits,
)
from ..autograd.modes import (
    MODES,
    current_watcher,
    enable_grad,
    evaluating,
    layer_watcher,
    listener,
    no_grad,
    observer,
    recording,
    setting,
)
from ..autograd.random import (
    Generator,
    check_seed,
    current_generator,
    manual_seed,
    rand,
    randint,
    randn,
    randn_like,
)
from ..autograd.tensor import (
    Tensor,
    as_float,
    as_tensor,
    float_dtype,
    long_lived_zeros,
    retype,
    wrap,
)
from ..autograd.value import Value
from .spelling import TensorPackage, refuse_function

explain_missing_name = partial(refuse_function, Tensor)
sys.modules[__name__].__class__ = TensorPackage

__all__ = [
    "MODES",
    "ChainRuleStep",
    "Generator",
    "Listener",
    "Local",
    "Node",
    "Observer",
    "Op",
    "Pullback",
    "Rule",
    "Tensor",
    "Value",
    "Walk",
    "arange",
    "array_ops",
    "as_float",
    "as_tensor",
    "binary_cross_entropy_rows",
    "check_logits",
    "check_range",
    "check_seed",
    "check_values",
    "concatenate",
    "cross_entropy_rows",
    "current_generator",
    "current_watcher",
    "custom_op",
    "detect_anomaly",
    "elementwise",
    "enable_grad",
    "evaluating",
    "explain_missing_name",
    "eye",
    "float_dtype",
    "full",
    "grad",
    "gradcheck",
    "hessian",
    "history",
    "huber",
    "indexing",
    "jacobian",
    "layer_watcher",
    "linspace",
    "listener",
    "log_softmax_rows",
    "logits_of",
    "long_lived_zeros",
    "manual_seed",
    "maximum",
    "minimum",
    "no_grad",
    "observer",
    "one_hot",
    "ones",
    "ones_like",
    "rand",
    "randint",
    "randn",
    "randn_like",
    "random",
    "recording",
    "remember_logits",
    "remembered_logits",
    "retype",
    "setting",
    "stack",
    "standardize",
    "take_along_axis",
    "walk",
    "where",
    "wrap",
    "zeros",
    "zeros_like",
]
