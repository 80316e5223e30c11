"""HIPS autograd."""

import autograd
import autograd.numpy
from small_steps import Chain

from tinygrad_mlp.bench.tasks import Trial, computation


def chain(task: Chain) -> Trial:
    gradient, x = autograd.grad(task.apply), task.operand()
    return computation(lambda: gradient(x, autograd.numpy.tanh), task.ops)
