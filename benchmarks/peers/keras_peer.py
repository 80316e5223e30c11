"""Keras on its JAX back end, the fastest of its three on a CPU."""

import os

import numpy as np

from tinygrad_mlp.bench.tasks import Trial
from tinygrad_mlp.bench.workloads import Workload

os.environ["KERAS_BACKEND"] = "jax"
import keras


def fit(workload: Workload) -> Trial:
    workload = workload.shortened(400)
    X, y = workload.data()
    hidden = [keras.layers.Dense(width, workload.activation) for width in workload.layers[1:-1]]
    model = keras.Sequential(
        [keras.Input(X.shape[1:]), *hidden, keras.layers.Dense(workload.layers[-1])]
    )
    model.set_weights([a for w in workload.weights() for a in (w, np.zeros_like(w[0]))])
    optimizer = {"sgd": keras.optimizers.SGD, "adam": keras.optimizers.Adam}[workload.optimizer]
    model.compile(
        optimizer(workload.rate),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        jit_compile=True,
        steps_per_execution=min(workload.steps, 20),
    )
    return Trial(
        lambda: model.fit(X, y, batch_size=workload.batch, verbose=0),
        lambda: workload.score(model(workload.scored_inputs())),
        workload.steps,
    )
