"""XOR defeats a single layer, and falls to a hidden one. Then one backward pass, by hand."""

import numpy as np
from common import read_options, save_plot

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim, study

options = read_options(__doc__, runs=100)
X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
targets = np.array([[0], [1], [1], [0]])
RATE = 2.0


def squared_error(y, t):
    """E = 1/2 sum (t - y)^2"""
    return 0.5 * ((t - y) ** 2).sum()


def correct(model):
    return int(np.sum((tm.predict(model, X) > 0.5) == targets))


def trained(hidden):
    model = nn.MLP([2, hidden, 1], activation="sigmoid", output_activation="sigmoid")
    trainer = tm.Trainer(model, squared_error, optim.SGD(model.parameters(), lr=RATE))
    trainer.fit(X, targets, epochs=1000, batch_size=4, verbose=False)
    return model


print("One layer")
for rule in ("rosenblatt", "delta"):
    layer = nn.Perceptron(2)
    layer.fit(X, targets, rule=rule)
    print(f"  {rule} rule: {correct(layer)} of 4 (published: at most 3)")

print("One hidden layer")
for hidden, reference in ((2, "about 80"), (4, "100")):
    models = [trained(hidden) for _ in range(options.runs)]
    solved = sum(correct(model) == 4 for model in models)
    print(f"  {hidden} units: all 4 in {solved} of {options.runs} runs (reference: {reference}%)")
save_plot(study.plot_decision_boundary(models[0], X, targets).figure, "xor_boundary")

print("One step on x = (1, 0), t = 1, with hidden weights w, output weights v and no biases")
x, t = np.array([1.0, 0.0]), 1.0
w0, v0 = np.array([[0.5, -0.3], [0.8, 0.2]]), np.array([0.4, -0.6])

z = 1 / (1 + np.exp(-x @ w0))
y = 1 / (1 + np.exp(-z @ v0))
delta = (y - t) * y * (1 - y)
dE_dv = delta * z
dE_dw = np.outer(x, delta * v0 * z * (1 - z))

# On scalars, each weight is a Value of its own.
w = [[tm.Value(weight) for weight in row] for row in w0]
v = [tm.Value(weight) for weight in v0]
zs = [(w[0][j] * x[0] + w[1][j] * x[1]).sigmoid() for j in range(2)]
output = (zs[0] * v[0] + zs[1] * v[1]).sigmoid()
error = 0.5 * (t - output) ** 2
error.backward()

# On tensors, each layer is one.
W, V = tm.Tensor(w0, requires_grad=True), tm.Tensor(v0, requires_grad=True)
Z = (x @ W).sigmoid()
Y = (Z @ V).sigmoid()
E = squared_error(Y, t)
E.backward()
with tm.no_grad():
    V -= RATE * V.grad

table = {
    "z = sigmoid(x w)": (z, [unit.data for unit in zs], Z.numpy()),
    "y = sigmoid(z v)": (y, output.data, Y.item()),
    "E = 1/2 (t - y)^2": (0.5 * (t - y) ** 2, error.data, E.item()),
    "dE/dv_j = (y - t) y (1 - y) z_j": (dE_dv, [each.grad for each in v], V.grad.numpy()),
    "dE/dw_ij = (y - t) y (1 - y) v_j z_j (1 - z_j) x_i": (
        dE_dw,
        [[each.grad for each in row] for row in w],
        W.grad.numpy(),
    ),
    "v -= rate * dE/dv": (v0 - RATE * dE_dv, [e.data - RATE * e.grad for e in v], V.numpy()),
}
for formula, results in table.items():
    print(f"  {formula}")
    for name, result in zip(("by hand", "Value", "Tensor"), results, strict=True):
        print(f"    {name:8}", *(f"{number + 0:9.6f}" for number in np.ravel(result)))
        np.testing.assert_allclose(result, results[0])
print("The engine agrees with the formulas.")
