"""micrograd."""

from micrograd.engine import Value
from small_steps import ScalarNetwork

from tinygrad_mlp.bench.tasks import Trial


def scalar(task: ScalarNetwork) -> Trial:
    return task.trial(Value)
