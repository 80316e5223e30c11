"""Train on scikit-learn's bundled handwritten digits. It needs no network."""

import time

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tinygrad_mlp as tm
from tinygrad_mlp import nn

X, y = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(X / 16, y, random_state=0)

tm.manual_seed(0)
model = nn.MLP([64, 128, 64, 10], activation="relu")
trainer = tm.Trainer(model, loss="cross_entropy", optimizer="adam", metrics=["accuracy"])

start = time.perf_counter()
trainer.fit(X, y, epochs=100, batch_size=32)
seconds = time.perf_counter() - start

accuracy = trainer.evaluate(X_test, y_test)["accuracy"]
print(f"test accuracy {accuracy:.1%}, after {trainer.steps_done:,} steps in {seconds:.2f} s")
