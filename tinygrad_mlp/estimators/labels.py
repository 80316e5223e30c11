"""Class labels of any kind, as positions in `classes_`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets, type_of_target, unique_labels

from ..data import checked_weights
from ..kernels.storage import Array


def classes_in(y: Array) -> Array:
    """The sorted labels of a vector, or the numbers of the columns of a matrix of 0s and 1s."""
    # scikit-learn's checks take as long as a small fit, and have nothing to say of a few integers.
    if y.ndim == 1 and y.dtype.kind in "iubU" and 2 * len(classes := np.unique(y)) <= len(y):
        return classes
    check_classification_targets(y)
    if y.ndim == 2 and type_of_target(y) != "multilabel-indicator":
        raise ValueError("y has several columns, so each must hold only 0 and 1")
    return unique_labels(y)


def check_several(classes: Array) -> None:
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes}: it needs at least two")


def class_targets(y: Array, classes: Array, is_multilabel: bool, name: str) -> Array:
    """The position of each row's class, or else a boolean for each of its labels."""
    shape = (len(y), len(classes)) if is_multilabel else (len(y),)
    if y.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, not {y.shape}")
    if not is_multilabel:
        return encode(y, classes, name)
    if not np.isin(y, (-1, 0, 1)).all():
        raise ValueError(f"{name} has several columns, so each must hold only 0 and 1")
    return y > 0


def encode(y: Array, classes: Array, name: str = "y") -> Array:
    """The position of each label among the sorted `classes`."""
    try:
        codes = classes.searchsorted(y)
        known = classes.take(codes, mode="clip") == y
    except TypeError:  # text among numbers, or the reverse
        known = np.zeros(len(y), bool)
    if not known.all():
        row = int(known.argmin())
        raise ValueError(
            f"{name}[{row}] is {y[row : row + 1].tolist()[0]!r}, which is not among the "
            f"classes {classes}"
        )
    return codes


def declared_classes(estimator: Any, classes: Any) -> Array:
    """The classes of a `partial_fit`. The first call names them, and later ones may repeat them."""
    if isinstance(estimator.class_weight, str) and estimator.class_weight == "balanced":
        raise ValueError(
            'partial_fit never sees all the rows, so class_weight cannot be "balanced": pass a '
            "dict, such as one made with sklearn.utils.compute_class_weight"
        )
    known = getattr(estimator, "classes_", None)
    if known is None:
        if classes is None:
            raise ValueError("the first call to partial_fit needs classes: every label to come")
        return unique_labels(classes)
    if classes is not None and {*np.asarray(classes).tolist()} != {*known.tolist()}:
        raise ValueError(f"classes is {classes!r}, but the earlier calls had the classes {known}")
    return known


def strata(codes: Array, classes: Array) -> Array:
    """`codes`, if each class has the two rows that a stratified split needs."""
    if lone := classes[np.bincount(codes, minlength=len(classes)) == 1].tolist():
        raise ValueError(
            f"early_stopping needs each class in training and in validation, but the classes "
            f"{lone} have only 1 member: give them more rows, or turn early_stopping off"
        )
    return codes


def weights_by_class(class_weight: Any, classes: Array, codes: Array, dtype: np.dtype) -> Array:
    """A weight for each class. `class_weight` is None, "balanced", or a dict by label."""
    if class_weight is None:
        return np.ones(len(classes), dtype)
    if codes.ndim > 1:
        raise ValueError("class_weight needs one class for each row: use sample_weight")
    if isinstance(class_weight, Mapping):
        class_weight = dict(class_weight)
    elif not isinstance(class_weight, str) or class_weight != "balanced":
        raise ValueError(f'class_weight must be a dict, "balanced" or None, not {class_weight!r}')
    weights = compute_class_weight(class_weight, classes=classes, y=classes[codes])
    return checked_weights(weights, "class_weight", dtype).astype(dtype)
