"""`tm.from_sklearn`. It reads attributes alone, so it does not import scikit-learn."""

from typing import Any

import numpy as np

from .. import nn


def from_sklearn(estimator: Any) -> nn.MLP:
    """The network of scikit-learn's fitted MLPClassifier or MLPRegressor, copied, in eval mode.

    It gives what a regressor's `predict` or a classifier's `predict_proba` gives. With two classes
    it has one column, for the second.
    """
    if not hasattr(estimator, "out_activation_"):
        raise ValueError(
            f"from_sklearn takes a fitted MLPClassifier or MLPRegressor, not {estimator!r:.60}. "
            "Of a Pipeline or a search, pass the MLP itself: pipeline[-1], search.best_estimator_."
        )
    if hasattr(estimator, "model_"):
        raise ValueError("this is one of our own estimators: its Module is estimator.model_")
    weights = [np.asarray(weight) for weight in estimator.coefs_]
    names = estimator.activation, estimator.out_activation_
    model = nn.MLP(
        [len(weights[0]), *(weight.shape[1] for weight in weights)],
        *["sigmoid" if name == "logistic" else name for name in names],
        init="zeros",
        dtype=np.result_type(np.float32, *weights),
    )
    linears = [layer for layer in model if isinstance(layer, nn.Linear)]
    for layer, weight, bias in zip(linears, weights, estimator.intercepts_, strict=True):
        layer.load_state_dict({"weight": weight, "bias": bias})
    if hasattr(estimator, "feature_names_in_"):
        model.feature_names = estimator.feature_names_in_.tolist()
    return model.eval()
