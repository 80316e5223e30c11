"""Solve a damped oscillator with a network whose loss holds its own second derivative.

    u'' + 2 d u' + w^2 u = 0,    u(0) = 1,    u'(0) = 0,    for t from 0 to 1

The network never sees the solution. Each step differentiates three times: twice by t, for the
equation, and once by the weights. `tm.jit` compiles all of it into one program.
"""

import argparse
import time

import numpy as np

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim

DAMPING, FREQUENCY = 1.0, 10.0


def exact(t: np.ndarray) -> np.ndarray:
    w = np.sqrt(FREQUENCY**2 - DAMPING**2)
    return np.exp(-DAMPING * t) * (np.cos(w * t) + DAMPING / w * np.sin(w * t))


def solution(model: nn.Module, t: tm.Tensor) -> tm.Tensor:
    """1 + tanh(w t)^2 f(t) meets both initial conditions, whatever the network f is."""
    return 1 + (FREQUENCY * t).tanh() ** 2 * model(4 * t - 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    tm.manual_seed(options.seed)
    model = nn.MLP([1, 32, 32, 1], activation="tanh")
    optimizer = optim.Adam(model.parameters(), lr=0.01)
    schedule = optim.CosineAnnealingLR(optimizer, options.steps, interval="step")

    @tm.jit
    def step() -> tm.Tensor:
        t = tm.rand(128, 1, requires_grad=True)
        u = solution(model, t)
        # Each row of u depends on its own t alone, so the gradient of the sum is du/dt by row.
        (velocity,) = tm.grad(u.sum(), [t], create_graph=True)
        (acceleration,) = tm.grad(velocity.sum(), [t], create_graph=True)
        residual = (acceleration + 2 * DAMPING * velocity) / FREQUENCY**2 + u
        loss = (residual**2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        return loss.detach()

    start = time.perf_counter()
    for done in range(1, options.steps + 1):
        loss = step()
        if done % max(options.steps // 5, 1) == 0:
            print(f"step {done:6}   mean squared residual {loss:.2e}")
    how = "compiled" if step.program else step.explain()
    print(f"{time.perf_counter() - start:.1f} s, {how}")

    t = np.linspace(0, 1, 1001)[:, None]
    error = np.abs(solution(model, tm.Tensor(t)).numpy() - exact(t))
    print(f"error against the exact solution: largest {error.max():.1e}, mean {error.mean():.1e}")


if __name__ == "__main__":
    main()
