"""Our side of every case, through the public API and with its defaults."""

from collections.abc import Callable
from functools import partial

import tinygrad_mlp as tm

from .. import nn, optim
from .tasks import (
    Activation,
    Chain,
    Perceptron,
    Prediction,
    Product,
    ScalarNetwork,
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


def _optimizer(workload: Workload, model: nn.Module) -> optim.Optimizer:
    return _OPTIMIZERS[workload.optimizer](model.parameters(), lr=workload.rate)


def build_trainer(workload: Workload, model: nn.Module) -> tm.Trainer:
    metrics = [workload.metric] if workload.validated else []
    optimizer = _optimizer(workload, model)
    return tm.Trainer(model, loss=workload.loss, optimizer=optimizer, metrics=metrics)


def _score(workload: Workload, model: nn.Module) -> float:
    for module in model.modules():
        module.train(not isinstance(module, nn.Dropout))
    with tm.no_grad():
        outputs = model(tm.Tensor(workload.scored_inputs()))
    model.train()
    return workload.score(outputs.numpy())


def fit(workload: Workload, build: Callable[[Workload], nn.Module] = build_model) -> Trial:
    model = build(workload)
    run = partial(
        build_trainer(workload, model).fit,
        *workload.data(),
        epochs=workload.epochs,
        batch_size=workload.batch,
        validation_data=workload.validation_data(),
    )
    return Trial(run, partial(_score, workload, model), workload.epochs * workload.steps)


def eager_step(workload: Workload, compiled: bool = False) -> Trial:
    model = build_model(workload)
    optimizer = _optimizer(workload, model)
    batches = [(tm.Tensor(x), tm.Tensor(y)) for x, y in workload.batches()]

    def step(x: tm.Tensor, y: tm.Tensor) -> tm.Tensor:
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    function = tm.jit(step) if compiled else step

    def run() -> None:
        for x, y in batches:
            function(x, y)

    return Trial(run, partial(_score, workload, model), workload.steps)


jit_step = partial(eager_step, compiled=True)


def perceptron(task: Perceptron) -> Trial:
    model, (X, y) = nn.Perceptron(task.features, task.outputs), task.data()
    run = partial(model.fit, X, y, epochs=5, lr=1.0)
    return Trial(run, lambda: task.score(tm.predict(model, X)), 5 * task.rows)


def chain(task: Chain) -> Trial:
    x = tm.Tensor(task.operand(), requires_grad=True)
    return computation(lambda: tm.grad(task.apply(x, tm.Tensor.tanh), [x])[0], task.ops)


def scalar(task: ScalarNetwork) -> Trial:
    return task.trial(tm.Value)


def predict(task: Prediction) -> Trial:
    model, x = build_model(task.workload), task.inputs()
    return computation(lambda: tm.predict(model, x))


def matmul(task: Product) -> Trial:
    a, b = task.operands()
    return computation(lambda: tm.kernels.matmul(a, b))


def activation(task: Activation) -> Trial:
    function, x = getattr(tm.kernels, task.function), task.operand()
    return computation(lambda: function(x))
