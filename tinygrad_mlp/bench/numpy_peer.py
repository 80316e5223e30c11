"""NumPy by hand: in place, with every buffer allocated once."""

import numpy as np

from ..kernels.storage import Array
from .tasks import Activation, Prediction, Product, Trial, computation
from .workloads import Workload


def _forward(weights: list[Array], biases: list[Array], x: Array, outputs: list[Array]) -> Array:
    for weight, bias, output in zip(weights, biases, outputs, strict=True):
        x = np.matmul(x, weight, out=output)
        x += bias
        if output is not outputs[-1]:
            np.maximum(x, 0, out=x)
    return x


def _layer_buffers(workload: Workload, rows: int) -> list[Array]:
    return [np.empty((rows, width), workload.dtype) for width in workload.layers[1:]]


class _Network:
    """ReLU layers and cross-entropy. The parameters are one vector, so an update is a few calls."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        start = workload.weights()
        parts = start + [np.zeros_like(weight[0]) for weight in start]
        self.parameters = np.concatenate([part.ravel() for part in parts])
        self.gradient, self.mean, self.square = np.zeros((3, self.parameters.size), workload.dtype)
        self.updates = 0

        def views(vector: Array) -> tuple[list[Array], list[Array]]:
            pieces = np.split(vector, np.cumsum([part.size for part in parts[:-1]]))
            shaped = [piece.reshape(part.shape) for piece, part in zip(pieces, parts, strict=True)]
            return shaped[: len(start)], shaped[len(start) :]

        self.weights, self.biases = views(self.parameters)
        self.weight_gradients, self.bias_gradients = views(self.gradient)
        self.outputs = _layer_buffers(workload, workload.batch)
        self.deltas = _layer_buffers(workload, workload.batch)
        self.row_starts = np.arange(workload.batch) * workload.layers[-1]
        self.ones = np.ones(workload.batch, workload.dtype)

    def backpropagate(self, x: Array, labels: Array, scale: float) -> Array:
        """Store `scale` times the summed gradient. Returns the probabilities of the labels."""
        delta = _forward(self.weights, self.biases, x, self.outputs)
        delta -= np.maximum.reduce(delta, axis=1, keepdims=True)
        np.exp(delta, out=delta)
        delta /= np.add.reduce(delta, axis=1, keepdims=True)
        flat, chosen = delta.ravel(), self.row_starts + labels
        likelihoods = flat[chosen]
        flat[chosen] = likelihoods - 1
        delta *= scale
        for i in range(len(self.weights) - 1, -1, -1):
            below = self.outputs[i - 1] if i else x
            np.matmul(below.T, delta, out=self.weight_gradients[i])
            np.dot(self.ones, delta, out=self.bias_gradients[i])
            if i:
                delta = np.matmul(delta, self.weights[i].T, out=self.deltas[i - 1])
                delta *= below > 0
        return likelihoods

    def sgd(self, x: Array, labels: Array) -> Array:
        likelihoods = self.backpropagate(x, labels, self.workload.rate / len(x))
        self.parameters -= self.gradient
        return likelihoods

    def adam(self, x: Array, labels: Array) -> Array:
        """The moments are kept as plain decaying sums; their factors go into two scalars."""
        likelihoods = self.backpropagate(x, labels, 1 / len(x))
        self.updates += 1
        root = ((1 - 0.999**self.updates) / 0.001) ** 0.5
        scratch = self.gradient
        self.mean *= 0.9
        self.mean += scratch
        scratch *= scratch
        self.square *= 0.999
        self.square += scratch
        np.sqrt(self.square, out=scratch)
        scratch += 1e-8 * root
        np.divide(self.mean, scratch, out=scratch)
        scratch *= self.workload.rate * root * 0.1 / (1 - 0.9**self.updates)
        self.parameters -= scratch
        return likelihoods


def fit(workload: Workload) -> Trial:
    network, rng = _Network(workload), np.random.default_rng(0)
    step = getattr(network, workload.optimizer)
    X, y = workload.data()

    def epoch() -> float:
        order = rng.permutation(len(X)).reshape(workload.steps, -1)
        likelihoods = [step(X.take(rows, axis=0), y[rows]) for rows in order]
        return -np.log(likelihoods).mean()

    def loss() -> float:
        x = workload.scored_inputs()
        buffers = _layer_buffers(workload, len(x))
        return workload.score(_forward(network.weights, network.biases, x, buffers))

    return Trial(epoch, loss, workload.steps)


def predict(task: Prediction) -> Trial:
    weights, x = task.workload.weights(), task.inputs()
    biases = [np.zeros_like(weight[:1]) for weight in weights]
    buffers = _layer_buffers(task.workload, task.rows)
    return computation(lambda: _forward(weights, biases, x, buffers))


def matmul(task: Product) -> Trial:
    a, b = task.operands()
    return computation(lambda: a @ b)


def _sigmoid(x: Array) -> Array:
    result = np.negative(x)
    np.exp(result, out=result)
    result += 1
    return np.reciprocal(result, out=result)


def activation(task: Activation) -> Trial:
    function = _sigmoid if task.function == "sigmoid" else getattr(np, task.function)
    x = task.operand()
    return computation(lambda: function(x))
