"""Regression on a noisy sine, and the choices of gradient descent: its rate, its end, its start."""

import matplotlib.pyplot as plt
import numpy as np
from common import read_options, save_plot

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim, study

options = read_options(__doc__)
X = np.linspace(-3, 3, 200)[:, None]
y = np.sin(X) + np.random.default_rng(0).normal(0, 0.1, X.shape)
print(f"The noise alone has a mean squared error of {np.mean((y - np.sin(X)) ** 2):.4f}")
figure, (fits, rates) = plt.subplots(1, 2, figsize=(10, 3.8), layout="tight")


def new_trainer(model, lr, **settings):
    return tm.Trainer(model, "mse", optim.SGD(model.parameters(), lr), metrics=["r2"], **settings)


def same_start(lr):
    """Tanh units and one linear output, from the same weights each time."""
    tm.manual_seed(options.seed)
    return new_trainer(nn.MLP([1, 16, 1], "tanh"), lr)


print("A fixed rate keeps jumping about the minimum, and a decaying one settles")
for name in ("fixed", "decaying"):
    trainer = same_start(lr=0.1)
    if name == "decaying":
        trainer.schedule = optim.InverseTimeLR(trainer.optimizer, decay=0.01)
    history = trainer.fit(X, y, epochs=1000, batch_size=10, validation_data=(X, y), verbose=False)
    late = history["val_loss"][-100:]
    print(f"  {name}: error {min(late):.4f} to {max(late):.4f} over the last 100 epochs")
    rates.semilogy(history.epoch, history["val_loss"], linewidth=0.7, label=f"{name} rate")
print(f"  R2 of the last model: {trainer.evaluate(X, y)['r2']:.3f}")
rates.set(xlabel="epoch", ylabel="mean squared error")
rates.legend()
fits.scatter(X, y, s=6, color="0.6", label="data")
fits.plot(X, tm.predict(trainer.model, X), color="C1", label="1-16-1, decaying rate")

print("Three ways to stop full-batch descent")
rules = {
    "after 2,000 steps": {"max_steps": 2000},
    "on a change in loss under 1e-6": {"callbacks": [tm.StopOnSmallChange(1e-6)]},
    "on a step shorter than 3e-4": {"callbacks": [tm.StopOnSmallStep(3e-4)]},
}
for name, rule in rules.items():
    trainer = same_start(lr=0.05)
    trainer.fit(X, y, epochs=100_000, batch_size=len(X), verbose=False, **rule)
    print(f"  {name}: {trainer.steps_done:,} steps, error {trainer.logs['loss']:.4f}")

print("Gradients explode through ten layers whose weights start too large")
for clip_norm in (None, 1.0):
    tm.manual_seed(options.seed)
    deep = nn.MLP([1, *[32] * 10, 1], init=lambda shape: 3 * nn.init.glorot_uniform(shape))
    trainer = new_trainer(deep, lr=0.01, clip_norm=clip_norm)
    verdict = study.gradient_flow(deep, X, y, "mse").verdict
    try:
        history = trainer.fit(X, y, epochs=1000, verbose=False)
        outcome = f"error {history['loss'][0]:.3g} to {history['loss'][-1]:.3g}"
    except tm.DivergenceError as error:
        outcome = str(error)
    print(f"  clip_norm={clip_norm} ({verdict} at the start): {outcome}")

print("Six ReLU units often end in a poor minimum, so restart and keep the best")
runs = []


def small_trainer():
    runs.append(new_trainer(nn.MLP([1, 6, 1], "relu"), lr=0.05))
    return runs[-1]


best = tm.best_of_restarts(small_trainer, X, y, restarts=8, epochs=300, verbose=False)
print("  errors:", *(f"{run.logs['loss']:.3f}" for run in runs), f"- kept {best.logs['loss']:.3f}")
worst = max(runs, key=lambda run: run.logs["loss"])
for name, run, colour in (("best", best, "C2"), ("worst", worst, "C3")):
    fits.plot(X, tm.predict(run.model, X), "--", color=colour, label=f"1-6-1, {name} of 8")
fits.set(xlabel="x", ylabel="y", ylim=(-1.4, 2.2))
fits.legend(ncols=2, fontsize=9)
save_plot(figure, "gradient_descent")
