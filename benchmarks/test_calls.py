"""Single calls of the kernels and of eager ops, timed by pytest-benchmark in this process.

Save a run with `--benchmark-autosave`, and compare a change with it by `--benchmark-compare`.
"""

import numpy as np
import pytest
import scipy.special
import small_steps

import tinygrad_mlp as tm
from tinygrad_mlp.bench import cases
from tinygrad_mlp.bench.workloads import WORKLOADS

LIBRARIES = {"ours": tm.kernels, "NumPy": np}
EXACT = {"sigmoid": scipy.special.expit, "tanh": np.tanh, "exp": np.exp}
OPS = {
    "add": lambda x: x + x,
    "tanh": lambda x: x.tanh(),
    "matmul": lambda x: x @ x,
    "row sums": lambda x: x.sum(axis=1),
    "slice": lambda x: x[1:],
}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("task", [case.task for case in cases.matmul(["float32"], ["NN"])], ids=str)
def test_matmul(benchmark, task, library):
    a, b = task.operands()
    benchmark.group = f"matmul {task}"
    np.testing.assert_allclose(benchmark(LIBRARIES[library].matmul, a, b), a @ b, atol=1e-3)


@pytest.mark.parametrize(
    "task", [case.task for case in cases.activations([], ["float32"])], ids=str
)
def test_activation(benchmark, task):
    x = task.operand()
    benchmark.group = f"activations of {task.size:,} numbers"
    result = benchmark(getattr(tm.kernels, task.function), x)
    np.testing.assert_allclose(result, EXACT[task.function](x), rtol=1e-6)


@pytest.mark.parametrize("name", OPS)
def test_an_eager_op_and_its_gradient(benchmark, name):
    x = tm.Tensor(np.eye(4, dtype=np.float32), requires_grad=True)
    benchmark.group = "eager ops on 16 numbers, forward and backward"
    (gradient,) = benchmark(lambda: tm.grad(OPS[name](x).sum(), [x]))
    assert gradient.numpy().any()


@pytest.mark.parametrize("name", ["xor", "mnist"])
def test_eager_steps(benchmark, name):
    trial = small_steps.eager_step(WORKLOADS[name].shortened())
    before = trial.answer()
    benchmark.group = f"{trial.count} eager steps"
    benchmark(trial.run)
    assert trial.answer() < before
