"""micrograd."""

from micrograd.engine import Value

from tinygrad_mlp.bench.tasks import ScalarNetwork, Trial


def scalar(task: ScalarNetwork) -> Trial:
    return task.trial(Value)
