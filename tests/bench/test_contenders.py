"""Every contender computes the same model as we do, and learns.

Each runs in its own process, as in the benchmark: the peers change global settings.
"""

from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec

import pytest
import suite
from draw import draw
from kinds.models import KINDS
from perceptrons import Perceptron
from small_steps import Chain, ScalarNetwork

from tinygrad_mlp.bench import tasks, worker
from tinygrad_mlp.bench.cases import NUMPY, OURS, SKLEARN
from tinygrad_mlp.bench.workloads import Workload

# One full batch an epoch, so that each library's own shuffle makes no difference.
SGD = Workload((5, 7, 6, 3), batch=32, steps=1, rate=0.05, epochs=1)
ADAM = replace(SGD, optimizer="adam")
DRAWN = [
    replace(w, layers=(5, 7, 3), batch=32, steps=1, rate=0.02, epochs=1, dropout=0.0)
    for w in draw(seed=0, count=8)
]


@pytest.fixture(scope="module")
def answers():
    """A function that gives a contender's answers before and after three runs."""
    with closing(worker.Worker(one_core=True)) as process:

        def answers(contender, job, task):
            if not find_spec(contender.package):
                pytest.skip(f"{contender.package} is not installed")
            first = process.call(worker.prepare, f"{contender.module}:{contender.job or job}", task)
            for _ in range(3):
                process.call(worker.take_turn, 0)
            return first, process.call(worker.answer)

        yield answers


def ours_for(job):
    return suite.OUR_STEPS if job in ("jit_step", "eager_step", "chain", "scalar") else OURS


def name(value):
    return getattr(value, "name", str(value))


@pytest.mark.parametrize(
    ("peer", "job", "workload"),
    [(peer, "fit", w) for peer in (NUMPY, suite.JAX, suite.TORCH) for w in (SGD, ADAM)]
    + [(SKLEARN, "fit", SGD), (suite.KERAS, "fit", SGD)]
    + [(suite.JAX, "jit_step", ADAM), (suite.TORCH, "eager_step", ADAM)]
    + [(peer, "fit", w) for peer in (suite.JAX, suite.TORCH) for w in DRAWN],
    ids=name,
)
def test_a_peer_follows_our_loss(answers, peer, job, workload):
    first, last = answers(peer, job, workload)
    assert last < first
    assert (first, last) == pytest.approx(answers(ours_for(job), job, workload), rel=2e-4)


@pytest.mark.parametrize(
    ("peer", "job", "task"),
    [(peer, "predict", tasks.Prediction(SGD, 4)) for peer in (NUMPY, SKLEARN, suite.ONNX)]
    + [(peer, "chain", Chain(30)) for peer in (suite.TORCH, suite.AUTOGRAD)]
    + [(p, "activation", tasks.Activation("sigmoid", 99, "float32")) for p in (NUMPY, suite.TORCH)]
    + [(NUMPY, "matmul", tasks.Product(3, 4, 5, "float64", "TN"))]
    + [(suite.MICROGRAD, "scalar", ScalarNetwork(Workload((2, 4, 1), 5, 1, loss="mse")))],
    ids=name,
)
def test_a_peer_gives_our_result(answers, peer, job, task):
    assert answers(peer, job, task) == pytest.approx(answers(ours_for(job), job, task), rel=1e-5)


@pytest.mark.parametrize("contender", [suite.OUR_PERCEPTRON, suite.NUMPY_PERCEPTRON], ids=name)
def test_the_perceptrons_learn(answers, contender):
    first, last = answers(contender, "fit", Perceptron(4, 2, rows=200))
    assert last < 0.2 < first


@pytest.mark.parametrize("peer", suite.PEERS_KINDS, ids=name)
@pytest.mark.parametrize("kind", KINDS)
def test_a_peer_follows_our_loss_on_each_kind_of_model(answers, peer, kind):
    task = replace(KINDS[kind], batch=8, steps=1, epochs=1)
    first, last = answers(peer, "kind_fit", task)
    our_first, our_last = answers(suite.OUR_KINDS, "kind_fit", task)
    assert first == pytest.approx(our_first, rel=1e-5)
    assert last < first
    if kind == "autoencoder":  # each library draws its own noise
        assert our_last < our_first
    else:
        assert last == pytest.approx(our_last, rel=1e-3)
