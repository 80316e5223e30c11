"""Our side of every case, through the public API and with its defaults."""

from collections.abc import Callable
from functools import partial

import tinygrad_mlp as tm

from .. import nn, optim
from .tasks import (
    Activation,
    Prediction,
    Product,
    Trial,
    computation,
)
from .workloads import Workload

_OPTIMIZERS: dict[str, Callable[..., optim.Optimizer]] = {
    "sgd": optim.SGD,
    "momentum": partial(optim.SGD, momentum=0.9),
    "nesterov": partial(optim.SGD, momentum=0.9, nesterov=True),
    "adam": optim.Adam,
    "adamw": optim.AdamW,
    "rmsprop": optim.RMSprop,
}


def build_model(workload: Workload) -> nn.Module:
    tm.manual_seed(0)
    model = nn.MLP(
        workload.layers,
        activation=workload.activation,
        output_activation="sigmoid" if workload.loss == "binary_cross_entropy" else None,
        dropout=workload.dropout,
        norm=workload.norm,
        dtype=workload.dtype,
    )
    matrices = [parameter for parameter in model.parameters() if len(parameter.shape) == 2]
    with tm.no_grad():
        for matrix, start in zip(matrices, workload.weights(), strict=True):
            matrix[...] = start
    return model


def build_optimizer(workload: Workload, model: nn.Module) -> optim.Optimizer:
    return _OPTIMIZERS[workload.optimizer](model.parameters(), lr=workload.rate)


def build_trainer(workload: Workload, model: nn.Module) -> tm.Trainer:
    metrics = [workload.metric] if workload.validated else []
    optimizer = build_optimizer(workload, model)
    return tm.Trainer(model, loss=workload.loss, optimizer=optimizer, metrics=metrics)


def score(workload: Workload, model: nn.Module) -> float:
    for module in model.modules():
        module.train(not isinstance(module, nn.Dropout))
    with tm.no_grad():
        outputs = model(tm.Tensor(workload.scored_inputs()))
    model.train()
    return workload.score(outputs.numpy())


def fit(workload: Workload) -> Trial:
    model = build_model(workload)
    run = partial(
        build_trainer(workload, model).fit,
        *workload.data(),
        epochs=workload.epochs,
        batch_size=workload.batch,
        validation_data=workload.validation_data(),
    )
    return Trial(run, partial(score, workload, model), workload.epochs * workload.steps)


def predict(task: Prediction) -> Trial:
    model, x = build_model(task.workload), task.inputs()
    return computation(lambda: tm.predict(model, x))


def matmul(task: Product) -> Trial:
    a, b = task.operands()
    return computation(lambda: tm.kernels.matmul(a, b))


def activation(task: Activation) -> Trial:
    function, x = getattr(tm.kernels, task.function), task.operand()
    return computation(lambda: function(x))
