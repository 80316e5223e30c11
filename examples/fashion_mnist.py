"""Classify pictures of clothes, with two ReLU layers, then smaller ones, then sigmoids."""

from common import read_options, save_plot

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim, study
from tinygrad_mlp.datasets import FASHION_MNIST_CLASSES

options = read_options(__doc__, epochs=30)
(X, y), (X_test, y_test) = tm.datasets.fashion_mnist()
X, X_test = X.astype("float32") / 255, X_test.astype("float32") / 255
axes = study.plot_images(X, y, class_names=FASHION_MNIST_CLASSES)
save_plot(axes[0].figure, "fashion_mnist_samples")


def train(sizes, activation, comparison):
    model = nn.Sequential(nn.Flatten(), nn.MLP(sizes, activation, output_activation="softmax"))
    optimizer = optim.SGD(model.parameters(), lr=0.01)
    trainer = tm.Trainer(model, "cross_entropy", optimizer, metrics=["accuracy"])
    trainer.fit(
        X[:48_000],
        y[:48_000],
        epochs=options.epochs,
        batch_size=32,
        validation_data=(X[48_000:], y[48_000:]),
    )
    test = trainer.evaluate(X_test, y_test)
    print(
        f"{'-'.join(map(str, sizes))}, {activation}: test accuracy {test['accuracy']:.2%}, "
        f"loss {test['loss']:.4f} ({comparison})"
    )
    return trainer


trainer = train([784, 300, 100, 10], "relu", "published: 88.3%, 0.3325")
print(trainer.model.summary((28, 28)))
save_plot(trainer.history.plot()[0].figure, "fashion_mnist_curves")
axes = study.plot_misclassified(trainer, X_test, y_test, class_names=FASHION_MNIST_CLASSES)
save_plot(axes[0].figure, "fashion_mnist_mistakes")

train([784, 50, 25, 10], "relu", "reference: 86.6% to 87.1%")
train([784, 300, 100, 10], "sigmoid", "no published figure")
