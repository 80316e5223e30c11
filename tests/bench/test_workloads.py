import draw
import numpy as np
import pytest

from tinygrad_mlp import nn
from tinygrad_mlp.bench.workloads import WORKLOADS, Workload


def test_flops_count_three_products_a_layer_but_two_for_the_first():
    assert Workload((2, 8, 3), batch=4, steps=10).flops == 2 * 4 * (2 * 16 + 3 * 24)
    validated = Workload((2, 8, 3), batch=4, steps=10, validated=True)
    assert validated.flops == 2 * 4 * (2 * 16 + 3 * 24) + 2 * 1 * (16 + 24)


def test_a_shortened_workload_is_scored_on_the_same_rows():
    whole = WORKLOADS["xor"]
    assert whole.shortened().rows < whole.rows
    np.testing.assert_array_equal(whole.shortened().scored_inputs(), whole.scored_inputs())


def test_synthetic_images_are_as_sparse_as_the_real_ones(monkeypatch):
    monkeypatch.delenv("TINYGRAD_MLP_DATA", raising=False)
    X, _ = WORKLOADS["mnist"].shortened(4).data()
    assert X.dtype == np.float32
    assert np.mean(X == 0) == pytest.approx(0.81, abs=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_a_draw_covers_every_option_within_its_ranges(seed):
    workloads = draw.draw(seed)
    assert workloads == draw.draw(seed) != draw.draw(seed + 1)
    assert len(workloads) == 30
    assert {len(w.layers) - 2 for w in workloads} == {1, 2, 3, 4, 5, 6}
    assert {w.activation for w in workloads} == set(draw.ACTIVATIONS)
    assert {w.loss for w in workloads} == set(nn.losses.LOSSES)
    assert {w.optimizer for w in workloads} == set(draw.OPTIMIZERS)
    assert {w.norm for w in workloads} == {None, "batch", "layer"}
    assert {w.dtype for w in workloads} == {"float32", "float64"}
    assert {w.steps for w in workloads} >= {1, 1000}
    assert {bool(w.dropout) for w in workloads} == {False, True}
    assert all(3 <= width <= 1500 for w in workloads for width in w.layers[:-1])
    assert all(1 <= w.batch <= 1024 and w.validated for w in workloads)
