"""Weights of rows and of classes."""

import sys
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from ..kernels.storage import Array
from ..tensor import Tensor, check_range, wrap
from .sources import as_array


def checked_weights(weights: Any, name: str, dtype: np.dtype) -> Array:
    """`weights` as a vector of finite numbers, none of them negative."""
    array = as_array(weights, name, dtype)
    if array.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must be a list of weights, but its shape is {array.shape}")
    array = array.reshape(-1)
    check_weights(wrap(array), name)
    return array


def check_weights(weights: Tensor, name: str) -> None:
    """Refuse a weight that is negative or not finite. Compiled code checks it at each replay."""
    message = name + "[{row}] is {value}, but a weight must be finite, and cannot be negative"
    check_range(weights, 0, sys.float_info.max, message)


def class_weights(class_weight: Any, labels: Array, classes: int, dtype: np.dtype) -> Array:
    """A weight for each class, from a list, a dict, or "balanced" and the training `labels`."""
    if isinstance(class_weight, str):
        if class_weight != "balanced":
            raise ValueError(
                f'class_weight must be a list, a dict or "balanced", not {class_weight!r}'
            )
        counts = np.bincount(labels, minlength=classes)
        class_weight = len(labels) / (np.count_nonzero(counts) * np.maximum(counts, 1))
    elif isinstance(class_weight, Mapping):
        for label in class_weight:
            if not isinstance(label, Integral) or not 0 <= int(label) < classes:
                raise ValueError(
                    f"class_weight names the class {label!r}, but the classes are "
                    f"0 to {classes - 1}"
                )
        class_weight = [class_weight.get(label, 1.0) for label in range(classes)]
    table = checked_weights(class_weight, "class_weight", dtype)
    if len(table) != classes:
        raise ValueError(f"class_weight has {len(table)} weights, but there are {classes} classes")
    return table.astype(dtype)
