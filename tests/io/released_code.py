"""A user's program: the classes that the files in `released/` name, and what it does with them.

It keeps to the manual of the release that wrote those files, so it runs there and here alike.
"""

import pickle

import joblib
import numpy as np

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim, scalar

X = np.sin(np.arange(240.0).reshape(60, 4) ** 2).astype(np.float32)
LABELS = (X[:, 0] > X[:, 1]).astype(int) + (X[:, 2] > 0.3)
AMOUNTS = X[:, 0] - 2 * X[:, 3]
COLUMNS = ["age", "height", "weight", "größe"]

learned = nn.Parameter  # The files were written with a plain Tensor, which was learned too.


class Skip(nn.Module):
    """It has a shared layer, a cycle, a Tensor that learns, and one that does not."""

    def __init__(self):
        self.body, self.head = nn.MLP([4, 5, 4], "tanh"), nn.Linear(4, 3)
        self.parts = {"again": self.body, "owner": [self]}
        self.gain = learned([1.5])
        self.shift = tm.Tensor([0.1, 0.2, 0.3, 0.4])
        self.unused = [nn.ReLU, tm.Tensor.relu, tm.maximum, nn.init.he_normal]

    def forward(self, x):
        x = x + self.shift
        return self.head(x + self.gain * self.parts["again"](x))

    @tm.jit
    def doubled(self, x):
        return 2 * self(x)


class Scaled(nn.Linear):
    def forward(self, x):
        return 3 * super().forward(x)


class SignSGD(optim.Optimizer):
    def init_state(self, parameter):
        return optim.zeros_for(parameter, "trace")

    def update(self, w, g, state, lr):
        state["trace"][...] = 0.5 * state["trace"] + g
        w -= lr * state["trace"].tanh()


class Halving(optim.Schedule):
    def next_rate(self, rate, t):
        return rate / 2


class Counter(tm.Callback):
    def __init__(self):
        self.epochs = 0

    def on_epoch_end(self, trainer, logs):
        self.epochs += 1


def own_loss(output, target):
    return nn.cross_entropy(output, target) * 2


def own_metric(output, target):
    return (output.reshape(-1) - target.reshape(-1)).abs().mean()


def cube(x):
    return x * x * x


@tm.jit
def square(x):
    return x * x


def opened(path):
    if path.suffix == ".joblib":
        return joblib.load(path)
    if path.suffix == ".pickle":
        with open(path, "rb") as file:
            return pickle.load(file)
    if path.stem == "trainer_own":
        model = Skip()
        optimizer = SignSGD(model.parameters(), 1.0)
        return tm.load(path, model, loss=own_loss, optimizer=optimizer, schedule=Halving(optimizer))
    if path.stem == "trainer_regression":
        return tm.load(path, metrics=["r2", "mae", "mse", own_metric])
    return tm.load(path, Skip()) if path.stem == "model_own" else tm.load(path)


def use(name, thing):
    """Figures by name. Those that begin with "then" come after more training."""
    return dict(globals()[f"use_{name.partition('_')[0]}"](name, thing))


def use_model(name, model):
    yield "outputs", tm.predict(model, X)
    yield "modes", [module.training for module in model.modules()]
    yield "learning", [tensor.requires_grad for tensor in model.parameters()]
    yield "columns", model.feature_names == COLUMNS
    targets = np.ones_like(tm.predict(model, X)) / 2
    trainer = tm.Trainer(model, "mse", "sgd")
    trainer.fit(X, targets, epochs=2, batch_size=20, shuffle=False, verbose=False)
    yield "then outputs", tm.predict(model, X)


def use_trainer(name, trainer):
    y = AMOUNTS if "regression" in name else LABELS
    yield "outputs", tm.predict(trainer.model, X)
    yield "columns", trainer.model.feature_names == COLUMNS
    yield "place", [trainer.epochs_done, trainer.steps_done]
    yield from trainer.evaluate(X, y).items()
    yield from ((f"logs {key}", value) for key, value in trainer.logs.items())
    yield from use_history(name, trainer.history)
    trainer.fit(X, y, epochs=2, batch_size=20, validation_data=(X, y), verbose=False)
    yield "then outputs", tm.predict(trainer.model, X)
    yield "then place", [trainer.epochs_done, trainer.steps_done]
    yield "then losses", trainer.history["val_loss"]


def use_history(name, history):
    yield "times", [history.epoch, history.step]
    yield from ((f"history {key}", list(values)) for key, values in history.items())


def use_optimizer(name, saved):
    model, optimizer, schedule = saved
    yield "outputs", tm.predict(model, X)
    yield "rate", getattr(optimizer, "lr", 0)
    descend(model, optimizer, schedule)
    yield "then outputs", tm.predict(model, X)
    yield "then rate", getattr(optimizer, "lr", 0)


def descend(model, optimizer, schedule):
    def closure():
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(X), LABELS)
        loss.backward()
        return loss

    for _ in range(3):
        if isinstance(optimizer, optim.LBFGS):
            optimizer.step(closure)
            continue
        closure()
        optimizer.step()
        if schedule is not None:
            schedule.step(*[1.0] * isinstance(schedule, optim.ReduceLROnPlateau))


def use_callbacks(name, callbacks):
    yield "best", [callbacks[0].best, callbacks[0].best_epoch]
    for index, callback in enumerate(callbacks):
        trainer = tm.Trainer(nn.MLP([4, 3], init="zeros"), optimizer="sgd", metrics=["accuracy"])
        options = {"validation_data": (X, LABELS), "shuffle": False, "verbose": False}
        trainer.fit(X, LABELS, epochs=5, callbacks=[callback], **options)
        yield f"then epochs {index}", trainer.epochs_done
    yield "then saved", tm.load("checkpoint.safetensors").epochs_done
    yield "then counted", callbacks[-1].epochs


def use_batches(name, saved):
    for index, batches in enumerate(saved):
        yield f"count {index}", len(batches)
        yield f"targets {index}", np.sort(np.concatenate([y.numpy() for _, y in batches]))
    yield "inputs", np.concatenate([x.numpy() for x, _ in saved[0]])
    trainer = tm.Trainer(nn.MLP([4, 3], init="zeros"))
    trainer.fit(saved[0], epochs=2, verbose=False)
    yield "then outputs", tm.predict(trainer.model, X)


def use_jitted(name, functions):
    for index, function in enumerate(functions):
        with tm.no_grad():
            yield f"outputs {index}", [function(tm.Tensor(X + k)).numpy() for k in range(3)]


def use_tensors(name, tensors):
    yield "shared", tensors[0] is tensors[-1]
    yield "kinds", [isinstance(tensor, nn.Parameter) for tensor in tensors]
    yield "label", tensors[0].label == "w"
    yield "learning", [tensor.requires_grad for tensor in tensors]
    yield "sizes", [tensor.dtype.itemsize for tensor in tensors]
    yield from ((f"values {index}", tensor.numpy()) for index, tensor in enumerate(tensors))
    (tensors[0] * tensors[0]).sum().backward()
    yield "then gradient", tensors[0].grad.numpy()


def use_values(name, saved):
    value, model = saved
    yield "value", [value.data, value.grad, value.label == "a"]
    (output,) = model([0.5, -1.0])
    yield "output", output.data
    yield "kind", isinstance(model, scalar.MLP)
    (output * value).backward()
    yield "then gradients", [parameter.grad for parameter in (value, *model.parameters())]


def use_estimator(name, estimator):
    y = AMOUNTS if "regressor" in name else LABELS
    scores = "decision_function" if "perceptron" in name else "predict_proba"
    predict = getattr(estimator, "predict" if "regressor" in name else scores)
    rows = X.astype(np.float64)
    if "unfitted" not in name:
        yield "outputs", predict(rows)
        yield "score", estimator.score(rows, y)
    for attribute in ("n_iter_", "t_", "loss_curve_", "validation_scores_", "coef_", "loss_"):
        if getattr(estimator, attribute, None) is not None:
            yield attribute, np.array(getattr(estimator, attribute))
    if "partial" in name:
        estimator.partial_fit(rows, y)
    else:
        estimator.fit(rows, y)
    yield "then outputs", predict(rows)


def sampled(figure):
    """The first numbers of a figure, which are enough to tell a model from any other."""
    return np.asarray(figure, np.float64).ravel()[:24]
