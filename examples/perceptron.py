"""Rosenblatt's perceptron tells setosa from the other irises, by the size of their petals."""

import numpy as np
from common import read_options, save_plot
from sklearn.datasets import load_iris

import tinygrad_mlp as tm
from tinygrad_mlp import nn, study

read_options(__doc__)
iris = load_iris()
X, y = iris.data[:, 2:], (iris.target == 0).astype(int)

model = nn.Perceptron(2, step="heaviside")
report = model.fit(X, y, shuffle=True)
print(report, "Mistakes in each epoch:", report.mistakes)
print(f"training accuracy: {np.mean(tm.predict(model, X)[:, 0] == y):.0%} (published: 100%)")
print(f"a petal of 5.1 by 1.8 cm: class {tm.predict(model, [[5.1, 1.8]]).item():g} (published: 0)")

# With the sign function the targets are -1 and 1.
print("with sign:", nn.Perceptron(2, step="sign").fit(X, 2 * y - 1, shuffle=True))

ax = study.plot_decision_boundary(model, X, y, class_names=["other", "setosa"])
ax.set(xlabel="petal length (cm)", ylabel="petal width (cm)")
save_plot(ax.figure, "perceptron_boundary")
axes = study.plot_activations({"Heaviside": lambda z: z >= 0, "sign": lambda z: z.sign()})
save_plot(axes[0].figure, "perceptron_steps")
