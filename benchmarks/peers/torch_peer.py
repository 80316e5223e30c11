"""PyTorch: index slices and no DataLoader, fused optimizers, eager or under `torch.compile`."""

from collections.abc import Callable
from functools import partial

import torch
from small_steps import Chain
from torch import Tensor, nn, optim
from torch.nn import functional

from tinygrad_mlp.bench.tasks import Activation, Trial, computation
from tinygrad_mlp.bench.workloads import Workload

torch.set_flush_denormal(True)  # as our kernels and JAX's do

_ACTIVATIONS = {
    "relu": partial(nn.ReLU, inplace=True),
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "softplus": nn.Softplus,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
}
_LOSSES = {
    "cross_entropy": functional.cross_entropy,
    "binary_cross_entropy": functional.binary_cross_entropy_with_logits,
    "binary_cross_entropy_with_logits": functional.binary_cross_entropy_with_logits,
    "mse": functional.mse_loss,
    "mae": functional.l1_loss,
    "huber": functional.huber_loss,
}
OPTIMIZERS = {
    "sgd": partial(optim.SGD, fused=True),
    "momentum": partial(optim.SGD, momentum=0.9, fused=True),
    "nesterov": partial(optim.SGD, momentum=0.9, nesterov=True, fused=True),
    "adam": partial(optim.Adam, fused=True),
    "adamw": partial(optim.AdamW, fused=True),
    "rmsprop": partial(optim.RMSprop, foreach=True),
}


class _Learner:
    def __init__(self, workload: Workload) -> None:
        torch.manual_seed(0)
        torch.set_default_dtype(getattr(torch, workload.dtype))
        self.workload, self.model = workload, nn.Sequential()
        for i, weight in enumerate(workload.weights()):
            if i and workload.norm:
                norm = nn.BatchNorm1d if workload.norm == "batch" else nn.LayerNorm
                self.model.append(norm(len(weight)))
            if i:
                self.model.append(_ACTIVATIONS[workload.activation]())
            if i and workload.dropout:
                self.model.append(nn.Dropout(workload.dropout))
            linear = nn.Linear(*weight.shape)
            linear.load_state_dict(
                {"weight": torch.from_numpy(weight.T), "bias": torch.zeros(weight.shape[1])}
            )
            self.model.append(linear)
        self.optimizer = OPTIMIZERS[workload.optimizer](self.model.parameters(), lr=workload.rate)
        self.logs: Callable[[Tensor, Tensor], list[Tensor]] = self._logs

    def _logs(self, x: Tensor, y: Tensor) -> list[Tensor]:
        """The loss, and the metric if the workload has one."""
        z = self.model(x)
        loss = _LOSSES[self.workload.loss](z, y)
        if not self.workload.validated:
            return [loss]
        z = z.detach()
        if self.workload.metric == "mae":
            return [loss, functional.l1_loss(z, y)]
        right = z.argmax(1) == y if self.workload.loss == "cross_entropy" else (z > 0) == y
        return [loss, right.mean(dtype=z.dtype)]

    def step(self, x: Tensor, y: Tensor) -> list[Tensor]:
        self.optimizer.zero_grad()
        logs = self.logs(x, y)
        logs[0].backward()
        self.optimizer.step()
        return logs

    @torch.inference_mode()
    def validate(self, x: Tensor, y: Tensor) -> list[Tensor]:
        self.model.eval()
        logs = self.logs(x, y)
        self.model.train()
        return logs

    @torch.no_grad()
    def score(self) -> float:
        z = torch.from_numpy(self.workload.scored_inputs())
        for layer in self.model:
            z = z if isinstance(layer, nn.Dropout) else layer(z)
        if self.workload.loss == "binary_cross_entropy":
            z = z.sigmoid()
        return self.workload.score(z)


def fit(workload: Workload, compiled: bool = False) -> Trial:
    workload = workload.shortened()
    learner = _Learner(workload)
    X, y = map(torch.from_numpy, workload.data())
    validation = [torch.from_numpy(a) for a in workload.validation_data() or ()]
    if compiled:
        torch.compiler.reset()
        learner.logs = torch.compile(learner.logs, fullgraph=True, dynamic=False)
        learner.logs(X[: workload.batch].clone(), y[: workload.batch].clone())[0].backward()

    def epoch() -> list[float]:
        steps = [
            [log.item() for log in learner.step(X.index_select(0, rows), y.index_select(0, rows))]
            for rows in torch.randperm(len(X)).view(workload.steps, -1)
        ]
        logs = [sum(column) / len(column) for column in zip(*steps, strict=True)]
        if validation:
            logs += [log.item() for log in learner.validate(*validation)]
        return logs

    return Trial(epoch, learner.score, workload.steps)


compiled_fit = partial(fit, compiled=True)


def eager_step(workload: Workload) -> Trial:
    learner = _Learner(workload)
    batches = [(torch.from_numpy(x), torch.from_numpy(y)) for x, y in workload.batches()]

    def run() -> None:
        for x, y in batches:
            learner.step(x, y)

    return Trial(run, learner.score, workload.steps)


def chain(task: Chain) -> Trial:
    x = torch.tensor(task.operand(), requires_grad=True)
    return computation(lambda: torch.autograd.grad(task.apply(x, torch.tanh), x)[0], task.ops)


def activation(task: Activation) -> Trial:
    function, x = getattr(torch, task.function), torch.from_numpy(task.operand())
    return computation(lambda: function(x))
