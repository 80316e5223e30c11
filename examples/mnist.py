"""Classify handwritten digits, with one-hot targets and Adam."""

import matplotlib.pyplot as plt
import numpy as np
from common import read_options, save_plot

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim, study

options = read_options(__doc__, epochs=30)
(X, y), (X_test, y_test) = tm.datasets.mnist()
X, X_test = X.astype("float32") / 255, X_test.astype("float32") / 255
targets, test_targets = np.eye(10)[y], np.eye(10)[y_test]

figure, (digit, counts) = plt.subplots(1, 2, figsize=(8, 3), width_ratios=(1, 2), layout="tight")
study.plot_images(X, y, count=1, axes=[digit])
counts.bar(range(10), np.bincount(y))
counts.set(xlabel="digit", ylabel="training images", xticks=range(10))
save_plot(figure, "mnist_data")

model = nn.Sequential(nn.Flatten(), nn.MLP([784, 128, 64, 10], output_activation="softmax"))
print(model.summary((28, 28)))
optimizer = optim.Adam(model.parameters(), lr=0.001)
trainer = tm.Trainer(model, "cross_entropy", optimizer, metrics=["accuracy"])

# The test set is only watched: nothing is chosen by it.
history = trainer.fit(
    X, targets, epochs=options.epochs, batch_size=128, validation_data=(X_test, test_targets)
)
test = trainer.evaluate(X_test, test_targets)
print(f"test accuracy {test['accuracy']:.2%}, loss {test['loss']:.3f} (published: 97.7%, 0.127)")
save_plot(history.plot()[0].figure, "mnist_curves")
