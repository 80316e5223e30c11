"""Fashion-MNIST with the training loop written out, as in PyTorch."""

import numpy as np
from common import read_options, save_plot

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim


class Network(nn.Module):
    def __init__(self):
        self.first = nn.Linear(784, 300)
        self.second = nn.Linear(300, 100)
        self.last = nn.Linear(100, 10)

    def forward(self, x):
        x = self.first(x.flatten(1)).relu()
        x = self.second(x).relu()
        # A loss that expects logits would apply softmax again, and learn badly. Here the result
        # remembers its logits, and cross_entropy uses those.
        return self.last(x).softmax()


options = read_options(__doc__, epochs=100)
(X, y), _ = tm.datasets.fashion_mnist()
X = X.astype("float32") / 255
batches = tm.batches(X[:48_000], y[:48_000], batch_size=8, shuffle=True)
X_val, y_val = tm.Tensor(X[48_000:]), y[48_000:]

model = Network()
optimizer = optim.SGD(model.parameters(), lr=0.001)


@tm.jit  # without it the results are the same, only slower
def step(x, labels):
    optimizer.zero_grad()
    loss = nn.cross_entropy(model(x), labels)
    loss.backward()
    optimizer.step()
    return loss


history = tm.History()
for epoch in range(1, options.epochs + 1):
    model.train()
    losses = [step(x, labels).item() for x, labels in batches]
    model.eval()
    with tm.no_grad():
        output = model(X_val)
        val_loss = nn.cross_entropy(output, y_val).item()
        accuracy = (output.argmax(axis=1) == y_val).mean().item()
    logs = {"loss": np.mean(losses), "val_loss": val_loss, "val_accuracy": accuracy}
    history.append(logs, epoch, epoch * len(batches))
    print(f"epoch {epoch}:", ", ".join(f"{name} {value:.4f}" for name, value in logs.items()))

print(f"validation accuracy {accuracy:.2%}, loss {val_loss:.4f} (published: 81%, 1.66)")
save_plot(history.plot()[0].figure, "fashion_mnist_by_hand")
