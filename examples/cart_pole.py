"""Balance a pole on a cart with a policy gradient (REINFORCE).

The policy pushes the cart left or right 50 times a second. An episode ends when the pole leans by
12 degrees or the cart leaves its track. Each update plays a batch of episodes side by side, and
makes an action more likely if its episode then lasted longer than the others did.
"""

import argparse

import numpy as np

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim

GRAVITY, CART_MASS, POLE_MASS, HALF_POLE, PUSH, TICK = 9.8, 1.0, 0.1, 0.5, 10.0, 0.02
HALF_TRACK, MAX_ANGLE = 2.4, np.radians(12)
EPISODES, MAX_STEPS, DISCOUNT = 32, 200, 0.99


def advance(state: np.ndarray, action: np.ndarray) -> np.ndarray:
    """One Euler step. A row of `state` is the position, the angle, and their velocities."""
    _, angle, velocity, spin = state.T
    mass, sin, cos = CART_MASS + POLE_MASS, np.sin(angle), np.cos(angle)
    drive = (np.where(action == 1, PUSH, -PUSH) + POLE_MASS * HALF_POLE * spin**2 * sin) / mass
    turn = (GRAVITY * sin - drive * cos) / (HALF_POLE * (4 / 3 - POLE_MASS * cos**2 / mass))
    acceleration = drive - POLE_MASS * HALF_POLE * turn * cos / mass
    return state + TICK * np.stack([velocity, spin, acceleration, turn], axis=1)


def play(act, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The states, the actions, and whether the episode still ran, each by step and episode.

    An episode that has ended stays as padding, so the update sees one shape and compiles once.
    """
    states = np.zeros((MAX_STEPS, EPISODES, 4), np.float32)
    actions = np.zeros((MAX_STEPS, EPISODES), np.int64)
    running = np.zeros((MAX_STEPS, EPISODES), bool)
    state, upright = rng.uniform(-0.05, 0.05, (EPISODES, 4)), np.ones(EPISODES, bool)
    for step in range(MAX_STEPS):
        states[step], actions[step], running[step] = state, act(state).numpy(), upright
        state = np.where(upright[:, None], advance(state, actions[step]), state)
        upright = (abs(state[:, 0]) < HALF_TRACK) & (abs(state[:, 1]) < MAX_ANGLE)
        if not upright.any():
            break
    return states, actions, running


def advantages(running: np.ndarray) -> np.ndarray:
    """How far the reward after each action, 1 a step, beats the mean of the running episodes."""
    steps_left = running[::-1].cumsum(axis=0)[::-1]
    returns = (1 - DISCOUNT**steps_left) / (1 - DISCOUNT)
    baseline = returns.sum(axis=1, keepdims=True) / running.sum(axis=1, keepdims=True).clip(1)
    return ((returns - baseline) * running).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    tm.manual_seed(options.seed)
    rng = np.random.default_rng(options.seed)
    policy = nn.MLP([4, 32, 2], activation="tanh")
    optimizer = optim.Adam(policy.parameters(), lr=0.02)

    @tm.jit
    @tm.no_grad()
    def act(state):
        return tm.multinomial(policy(state).softmax(), 1)[:, 0]

    @tm.jit
    def learn(states, actions, advantage):
        # The cross-entropy of the action that was taken is minus its log-probability.
        surprise = nn.cross_entropy(policy(states), actions, reduction="none")
        (surprise * advantage).mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    for update in range(options.updates + 1):
        states, actions, running = play(act, rng)
        if update % 10 == 0 or update == options.updates:
            print(f"update {update:3}: {running.sum(axis=0).mean():5.1f} of {MAX_STEPS} steps")
        learn(states.reshape(-1, 4), actions.ravel(), advantages(running).ravel())


if __name__ == "__main__":
    main()
