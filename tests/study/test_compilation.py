import pytest

import tinygrad_mlp as tm
from tinygrad_mlp import nn, study


def test_the_stages_lead_from_the_kernel_calls_to_the_program_that_runs():
    layer = nn.Linear(3, 2).requires_grad_(False)

    @tm.jit
    def forward(x):
        x.exp()
        return layer(x).relu()

    for _ in range(3):
        forward(tm.ones(4, 3))
    stages = study.stages(forward)
    assert "exp" in stages.listings["captured"]
    assert "exp" not in stages.listings["drop_dead_code"]
    assert list(stages.listings.values())[-1] == forward.explain()
    for heading in ("captured: 4 instructions", "drop_dead_code: 4 -> 3", "fuse: 3 -> 1"):
        assert f"== {heading}" in str(stages)
    assert "== merge_softmaxes: no change" in str(stages)


def test_a_step_with_no_program_says_why():
    step = tm.jit(lambda x: x.item())
    step(tm.ones(1))
    with pytest.raises(ValueError, match="runs eagerly"):
        study.stages(step)
    with pytest.raises(TypeError, match="not a function"):
        study.stages(lambda: None)
