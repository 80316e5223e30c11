"""Write the files in `released/`, and what the release itself makes of them.

Run it from an empty folder, with commit 61d6ea5 installed beside NumPy 1.26 and scikit-learn 1.7.
Later versions of those two read the pickles of earlier ones, but not the other way round.
"""

import json
import pickle
import warnings
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import released_code as own
from released_code import AMOUNTS, COLUMNS, LABELS, X
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim, scalar
from tinygrad_mlp.estimators import MLPClassifier, MLPRegressor, Perceptron

FOLDER = Path(__file__).parent / "released"

OPTIMIZERS = {
    "sgd": (optim.SGD, None),
    "nesterov": (
        partial(optim.SGD, lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.01),
        partial(optim.StepLR, step_size=2, gamma=0.5),
    ),
    "adam": (
        partial(optim.Adam, lr=0.02, betas=(0.8, 0.9), weight_decay=0.01),
        partial(optim.CosineAnnealingLR, T_max=20, eta_min=0.001, warmup=9, interval="step"),
    ),
    "adamw": (partial(optim.AdamW, lr=0.02), partial(optim.ExponentialLR, gamma=0.8)),
    "rmsprop": (optim.RMSprop, partial(optim.InverseTimeLR, decay=0.3, power=0.5)),
    "plateau": (
        partial(optim.RMSprop, momentum=0.5),
        partial(optim.ReduceLROnPlateau, patience=1, threshold=0.9, factor=0.5, cooldown=1),
    ),
    "lbfgs": (partial(optim.LBFGS, max_iter=2), None),
    "own": (partial(own.SignSGD, lr=0.05), own.Halving),
}


def fit(trainer, X=X, y=LABELS, **options):
    trainer.fit(X, y, batch_size=20, validation_data=(X, y), verbose=False, **options)
    return trainer


def models():
    shared = nn.Linear(4, 4)
    activations = nn.ReLU(), nn.LeakyReLU(0.2), nn.ELU(0.5), nn.GELU(), nn.SiLU(), nn.Softplus()
    activations += nn.Tanh(), nn.Identity(), nn.Exp(), nn.Sigmoid()
    layers = nn.Sequential(
        *(nn.Flatten(), shared, nn.BatchNorm(4, momentum=0.2), nn.Dropout(0.25), shared),
        *(nn.Sequential(*activations), nn.LayerNorm(4, eps=1e-3), nn.Linear(4, 3, bias=False)),
        *(nn.LogSoftmax(), nn.Softmax()),
    )
    layers(X)
    yield "layers", layers
    frozen = nn.MLP([4, 5, 3], "tanh", norm="layer", dtype=np.float64)
    frozen[0].requires_grad_(False)
    yield "frozen", frozen.eval()
    perceptron = nn.Perceptron(4, step="sign")
    perceptron.fit(X, np.sign(AMOUNTS), epochs=2)
    yield "perceptron", perceptron
    yield "own", own.Skip()


def with_optimizers():
    for name, (make_optimizer, make_schedule) in OPTIMIZERS.items():
        model = own.Skip() if name == "own" else nn.MLP([4, 5, 3], "tanh")
        optimizer = make_optimizer(model.parameters())
        yield name, model, optimizer, make_schedule and make_schedule(optimizer)


def trainers():
    for name, model, optimizer, schedule in with_optimizers():
        loss = own.own_loss if name == "own" else "cross_entropy"
        yield name, fit(tm.Trainer(model, loss, optimizer, schedule=schedule), epochs=2)
    model = nn.MLP([4, 5, 3], dropout=0.2, norm="batch", bias=False)
    trainer = tm.Trainer(model, metrics=["accuracy", "f1", "auc"], clip_norm=0.5)
    yield "mid_epoch", fit(trainer, pd.DataFrame(X, columns=COLUMNS), max_steps=7)
    trainer = tm.Trainer(
        nn.MLP([4, 1]),
        partial(nn.huber, delta=0.5),
        metrics=["r2", "mae", "mse", own.own_metric],
        clip_value=1,
    )
    yield "regression", fit(trainer, y=AMOUNTS, epochs=2)
    loss = partial(nn.cross_entropy, label_smoothing=0.1)
    yield "unfitted", tm.Trainer(nn.MLP([4, 3]), loss)


def estimators():
    rows = X.astype(np.float64)
    options = {"hidden_layer_sizes": (5,), "max_iter": 3, "random_state": 0, "batch_size": 20}
    for kind, make, y in (
        ("classifier", MLPClassifier, LABELS),
        ("regressor", MLPRegressor, AMOUNTS),
    ):
        make = partial(make, **options)
        for solver in ("adam", "sgd", "lbfgs"):
            yield f"{kind}_{solver}", make(solver=solver, warm_start=True).fit(rows, y)
        yield f"{kind}_early", make(early_stopping=True, warm_start=True).fit(rows, y)
        classes = {"classes": [0, 1, 2]} if kind == "classifier" else {}
        for solver in ("adam", "sgd"):
            extras = {"dropout": 0.2, "batch_norm": True} if solver == "sgd" else {}
            estimator = make(solver=solver, learning_rate="invscaling", **extras)
            yield f"{kind}_partial_{solver}", estimator.partial_fit(rows, y, **classes)
        yield f"{kind}_pipeline", make_pipeline(StandardScaler(), make()).fit(rows, y)
    yield "regressor_huber_partial", make(loss="huber").partial_fit(rows, AMOUNTS)
    yield "regressor_unfitted", make()
    make = partial(Perceptron, max_iter=3, random_state=0)
    yield "perceptron", make(warm_start=True).fit(rows, LABELS)
    yield "perceptron_early", make(early_stopping=True, penalty="l2").fit(rows, LABELS)
    yield "perceptron_partial", make(penalty="elasticnet").partial_fit(rows, LABELS, [0, 1, 2])
    yield "perceptron_pipeline", make_pipeline(StandardScaler(), make()).fit(rows, LABELS)


def others():
    yield "model_subclass", own.Scaled(4, 2)
    for name, *parts in with_optimizers():
        own.descend(*parts)
        yield f"optimizer_{name}", parts
    callbacks = [
        tm.EarlyStopping("val_accuracy", patience=1, min_delta=0.5),
        tm.Checkpoint("checkpoint.safetensors", monitor="val_loss"),
        *(tm.StopOnSmallChange(0.5), tm.StopOnSmallStep(10.0), own.Counter()),
    ]
    trainer = fit(tm.Trainer(nn.MLP([4, 3]), metrics=["accuracy"]), epochs=2, callbacks=callbacks)
    yield "callbacks", callbacks
    yield "history", trainer.history
    yield (
        "batches",
        [
            tm.batches(X, LABELS, 16, shuffle=False),
            tm.batches((X, X), AMOUNTS),
        ],
    )
    yield "jitted", [tm.jit(own.cube), own.square, own.Skip().doubled, tm.jit(nn.MLP([4, 2]))]
    weight = tm.Tensor(X[:3], requires_grad=True)
    weight.label = "w"
    weight.sum().backward()
    plain = [tm.Tensor(data) for data in (np.arange(3), X[:2] > 0, np.float64(2.5))]
    yield "tensors", [weight, nn.Parameter(X[:2]), tm.Tensor(X[:2]).T, *plain, weight]
    value = tm.Value(2.0)
    value.label, value.grad = "a", 0.5
    yield "values", [value, scalar.MLP([2, 3, 1], "tanh")]


def main():
    warnings.simplefilter("ignore")
    tm.manual_seed(0)
    own.learned = partial(tm.Tensor, requires_grad=True)
    things = {f"model_{name}": model for name, model in models()}
    things |= {f"trainer_{name}": trainer for name, trainer in trainers()}
    for name, thing in things.items():
        tm.save(thing, FOLDER / f"{name}.safetensors")
    things |= {f"estimator_{name}": estimator for name, estimator in estimators()} | dict(others())
    for name, thing in things.items():
        if name.endswith("pipeline"):
            joblib.dump(thing, FOLDER / f"{name}.joblib")
        else:
            (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(thing, protocol=4))
    lines = []
    for path in sorted(set(FOLDER.iterdir()) - {FOLDER / "expected.json"}):
        figures = own.use(path.stem, own.opened(path))
        figures = {key: own.sampled(value).round(7).tolist() for key, value in figures.items()}
        lines.append(f"{json.dumps(path.name)}: {json.dumps(figures)}")
    (FOLDER / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
