"""Generators: repeatable, independent, saved, compiled, and distinct in forked workers."""

import copy
import os
import pickle
import threading
from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from scipy import stats

import tinygrad_mlp as tm
from tinygrad_mlp import nn

SAMPLERS = [
    lambda **given: tm.rand(5, **given),
    lambda **given: tm.randn(5, **given),
    lambda **given: tm.randn_like(tm.zeros(5, dtype=np.float64), **given),
    lambda **given: tm.randint(0, 10**6, (5,), **given),
    lambda **given: tm.randperm(20, **given),
    lambda **given: tm.multinomial(tm.ones(9, 50), 1, **given),
    lambda **given: tm.multinomial(tm.ones(50), 9, **given),
    lambda **given: tm.multinomial(tm.ones(50), 9, True, **given),
]
each_sampler = pytest.mark.parametrize("sample", SAMPLERS)


@each_sampler
@pytest.mark.parametrize("seed", [0, np.int32(7), 2**100])
def test_a_generator_repeats_and_leaves_the_default_alone(sample, seed):
    tm.manual_seed(seed)
    first, second = tm.Generator(seed), tm.Generator(seed)
    draws = [sample(generator=first).tolist() for _ in range(2)]
    assert draws[0] != draws[1]
    assert draws == [sample().tolist() for _ in range(2)]
    with second.as_default():
        assert draws == [sample().tolist() for _ in range(2)]
    assert sample(generator=first.manual_seed(seed)).tolist() == draws[0]
    assert sample(generator=tm.Generator(seed + 2**53 * (seed == 0) + 1)).tolist() != draws[0]


def through_its_state(generator):
    other = tm.Generator(1)
    other.set_state(generator.get_state())
    return other


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g)), through_its_state]
)
def test_a_copy_goes_on_from_the_same_place_by_itself(clone):
    generator = tm.Generator(3)
    tm.rand(2, generator=generator)
    other = clone(generator)
    assert tm.rand(4, generator=other).tolist() == tm.rand(4, generator=generator).tolist()


def test_the_default_covers_initial_weights_and_holds_in_its_own_thread():
    def weights():
        with tm.Generator(5).as_default():
            return nn.Linear(3, 3).weight.tolist(), nn.Linear(3, 3).weight.tolist()

    assert weights() == weights() and weights()[0] != weights()[1]
    generator = tm.Generator(5)
    with generator.as_default():
        thread = threading.Thread(target=tm.rand, args=(3,))
        thread.start()
        thread.join()
    assert generator.get_state()[1] == 0


@each_sampler
def test_compiled_draws_follow_whichever_generator_is_given_or_default(sample):
    given = tm.jit(lambda generator: sample(generator=generator), strict=True)
    default = tm.jit(lambda: sample(), strict=True)
    for seed in range(3):
        ours, theirs = tm.Generator(seed), tm.Generator(seed)
        for _ in range(3):
            assert given(ours).tolist() == sample(generator=theirs).tolist()
            with ours.as_default():
                assert default().tolist() == sample(generator=theirs).tolist()
    assert given.replays and default.replays


@pytest.mark.parametrize("seed", [-1, 1.5, "1", True])
def test_a_bad_seed_is_refused(seed):
    for use in (tm.Generator, tm.manual_seed):
        with pytest.raises(ValueError, match="seed must be"):
            use(seed)


@pytest.mark.parametrize("state", [[1], [1, -1], [0.5, 0], [2**53, 0], "ab", None, [np.nan, 0]])
def test_a_bad_state_is_refused_and_changes_nothing(state):
    generator = tm.Generator(0)
    with pytest.raises(ValueError, match="two integers"):
        generator.set_state(state)
    assert generator.get_state() == tm.Generator(0).get_state()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_workers_differ_unless_their_parent_was_seeded(run_python):
    code = """
        import multiprocessing
        import tinygrad_mlp as tm

        def draw():
            return tm.nn.Linear(1, 1).weight.item(), tm.rand(dtype="float64").item()

        def in_a_worker():
            with multiprocessing.get_context("fork").Pool(1) as pool:
                return pool.apply(draw)

        draw()
        print([len(set(kind)) for kind in zip(*[in_a_worker() for _ in range(3)])])
        tm.manual_seed(0)
        draw()
        print(in_a_worker() == draw())
    """
    assert run_python(code).split("\n") == ["[3, 3]", "True"]


def test_every_permutation_is_as_likely():
    generator = tm.Generator(0)
    counts = Counter(tuple(tm.randperm(3, generator=generator).tolist()) for _ in range(1200))
    assert counts.keys() == {*permutations(range(3))}
    assert stats.chisquare([*counts.values()]).pvalue > 1e-3
    assert tm.randperm(0).shape == (0,) and tm.randperm(1).dtype == np.int64


@pytest.mark.parametrize(("rows", "count"), [(20_000, 1), (1, 20_000), (100, 200)])
@pytest.mark.parametrize("scale", [1, 1e307])
def test_draws_follow_the_weights(rows, count, scale):
    weights = np.array([0, 1, 0, 0, 6, 3, 10, 0, 0])
    drawn = tm.multinomial([weights * scale] * rows, count, True, generator=tm.Generator(0))
    counts = np.bincount(drawn.numpy().ravel(), minlength=9)
    assert drawn.shape == (rows, count) and not counts[weights == 0].any()
    assert stats.chisquare(counts[weights > 0], 1000 * weights[weights > 0]).pvalue > 1e-3


def test_draws_without_replacement_follow_the_weights_that_are_left():
    p = [0.5, 0.3, 0.2, 0.0]
    drawn = tm.multinomial(np.tile(p, (10_000, 1)), 2, generator=tm.Generator(0))
    counts, pairs = Counter(map(tuple, drawn.tolist())), [*permutations(range(3), 2)]
    expected = [10_000 * p[i] * p[j] / (1 - p[i]) for i, j in pairs]
    assert stats.chisquare([counts[pair] for pair in pairs], expected).pvalue > 1e-3


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1], "not negative"),
        ([1, np.nan, 1], "finite"),
        ([0, 0, 0], "above 0"),
        ([0, 1, 0], "without replacement"),
    ],
)
def test_bad_weights_are_refused_in_a_replay_too(weights, message):
    draw = tm.jit(lambda weights: tm.multinomial(weights, 2), strict=True)
    for _ in range(3):
        draw(tm.ones(3))
    with pytest.raises(ValueError, match=message):
        draw(tm.Tensor(weights, dtype=np.float32))
