"""scikit-learn's MLPClassifier, from the same starting weights as the other contenders."""

import sys

import numpy as np
from sklearn.neural_network import MLPClassifier

from .tasks import Prediction, Trial, computation
from .workloads import Workload


def _classifier(workload: Workload) -> MLPClassifier:
    model = MLPClassifier(
        workload.layers[1:-1],
        solver=workload.optimizer,
        alpha=0,
        batch_size=workload.batch,
        learning_rate_init=workload.rate,
        momentum=0,
        max_iter=workload.epochs,
        n_iter_no_change=sys.maxsize,
        random_state=0,
    )
    X, y = workload.data()
    model.partial_fit(X[: workload.batch], y[: workload.batch], classes=range(workload.layers[-1]))
    weights = workload.weights()
    if workload.layers[-1] == 2:  # it gives two classes one logit: the difference of ours
        weights[-1] = np.diff(weights[-1])
    model.coefs_, model.intercepts_ = weights, [np.zeros_like(weight[0]) for weight in weights]
    return model.set_params(warm_start=True)


def fit(workload: Workload) -> Trial:
    workload = workload.shortened()
    model, (X, y) = _classifier(workload), workload.data()

    def loss() -> float:
        return workload.score(np.log(model.predict_proba(workload.scored_inputs()).clip(1e-30)))

    return Trial(lambda: model.fit(X, y), loss, workload.epochs * workload.steps)


def predict(task: Prediction) -> Trial:
    model, x = _classifier(task.workload), task.inputs()
    model.out_activation_ = "identity"  # logits, as the others give
    return computation(lambda: model.predict_proba(x))
