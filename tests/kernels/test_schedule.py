"""What each thread does in a step, where it waits, and that blocks of rows change no bit."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim
from tinygrad_mlp.kernels import machine
from tinygrad_mlp.kernels.extension import native
from tinygrad_mlp.kernels.storage import padded_zeros

NEAR, FAR = 80, 400  # round trips between cores, in ns


class Call(NamedTuple):
    instruction: int
    phase: int
    rows: tuple[int, int]
    columns: tuple[int, int]
    depths: tuple[int, int]
    waits: int


class TrainingStep:
    """A step of SGD on a stack of tanh layers, built from instructions."""

    def __init__(self, widths, batch):
        def zeros(*shape):
            return padded_zeros(shape, np.float32)

        self.program = program = native.Program()
        weights = [zeros(*shape) for shape in pairwise(widths)]
        values = [zeros(batch, width) for width in widths]
        gradients = [zeros(batch, width) for width in widths[:-1]] + values[-1:]
        layers = range(len(weights))
        for i in layers:
            program.add_matmul(
                values[i], weights[i], None, (None, values[i + 1]), (("tanh", 1, 0),)
            )
        for i in reversed(layers[1:]):
            program.add_matmul(gradients[i + 1], weights[i].T, gradients[i], (), ())
        descend = (("sub(_,mul(_,_))", 1, 1, 2, 0),)
        for i in layers:
            program.add_matmul(
                values[i].T, gradients[i + 1], None, (None, weights[i], 0.1), descend
            )
        self.first_update = 2 * len(weights) - 1

    def calls(self, threads, round_trip_ns=NEAR):
        (stage,) = self.program.schedule(threads, round_trip_ns)
        return [[Call(*call) for call in calls] for calls in stage]


def meetings(calls):
    return len({call.phase for call in calls if call.waits})


@pytest.mark.parametrize("round_trip_ns", [NEAR, FAR])
@pytest.mark.parametrize("threads", [2, 4, 8, 16])
def test_with_a_large_batch_threads_keep_their_rows_and_meet_twice(threads, round_trip_ns):
    step = TrainingStep([64, 64, 64, 64], batch=1024)
    schedule = step.calls(threads, round_trip_ns)
    assert len(schedule) == threads
    for thread, calls in enumerate(schedule):
        own = 1024 * thread // threads, 1024 * (thread + 1) // threads
        for call in calls:
            is_update = call.instruction >= step.first_update
            first, last = call.depths if is_update else call.rows
            assert own[0] <= first < last <= own[1] or (is_update and call.phase > 0)
        assert meetings(calls) <= 2


@pytest.mark.parametrize("round_trip_ns", [NEAR, FAR])
def test_with_a_small_batch_threads_keep_their_rows_of_large_weights(round_trip_ns):
    step = TrainingStep([768, 200, 10], batch=8)
    for calls, own in zip(step.calls(2, round_trip_ns), [(0, 384), (384, 768)], strict=True):
        assert calls[0].instruction == 0 and calls[0].depths == own
        assert [call.rows for call in calls if call.instruction == step.first_update] == [own]


def test_a_tiny_step_stays_on_one_thread():
    (calls,) = TrainingStep([2, 8, 2], batch=4).calls(16)
    assert [call.instruction for call in calls] == [0, 1, 2, 3, 4]


def test_one_thread_takes_a_large_batch_in_blocks():
    step = TrainingStep([32, 32, 32, 32], batch=65536)
    (calls,) = step.calls(1)
    assert [call.instruction for call in calls[:9]] == [*range(8), 0]
    assert calls[0].rows == calls[7].depths and calls[0].rows[1] <= 8192


@pytest.mark.parametrize("threads", [1, 2, 3, 6, 7, 64])
def test_the_calls_cover_each_product_once(threads):
    step, volumes = TrainingStep([300, 77, 500, 9], batch=3001), defaultdict(int)
    for calls in step.calls(threads):
        for call in calls:
            sizes = [last - first for first, last in (call.rows, call.columns, call.depths)]
            volumes[call.instruction, call.phase] += np.prod(sizes)
    layers = [300 * 77, 77 * 500, 500 * 9]
    expected = [3001 * size for size in (*layers, *layers[:0:-1], *layers)]
    assert {number for number, _ in volumes} == set(range(len(expected)))
    assert all(volume == expected[number] for (number, _), volume in volumes.items())


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize(
    "options", [{}, {"norm": "layer", "dropout": 0.1}, {"norm": "batch", "activation": "gelu"}]
)
def test_blocks_give_the_bits_of_eager_calls(options, threads, replayed):
    rng = np.random.default_rng(0)
    x, y = (
        tm.Tensor(rng.standard_normal((9001, 20), np.float32)),
        tm.Tensor(rng.integers(3, size=9001)),
    )

    def trained(wrap):
        tm.manual_seed(0)
        model = nn.MLP([20, 70, 130, 3], **options)
        optimizer = optim.Adam(model.parameters())

        @wrap
        def step(x, y):
            optimizer.zero_grad()
            nn.cross_entropy(model(x), y).backward()
            optimizer.step()

        machine.simulated_step_seconds(lambda: [step(x, y) for _ in range(5)], threads, NEAR)
        return [array.tobytes() for array in model.state_dict().values()]

    with replayed():
        compiled = trained(tm.jit)
    assert compiled == trained(lambda step: step)
