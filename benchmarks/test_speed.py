"""A benchmark fails if a contender crashes, does not learn or computes something else.

A missed target is reported, and fails nothing.
"""

from dataclasses import asdict

import figures
import pytest

from tinygrad_mlp.bench import report
from tinygrad_mlp.bench.harness import Match

# Our side runs in a worker, so pytest-benchmark reads a clock that advances by our time for a step.
our_seconds = [0.0]


@pytest.mark.benchmark(timer=lambda: sum(our_seconds))
def test_ratio(case, session, benchmark):
    match = Match(session, case)

    def play_round():
        match.play_round()
        our_seconds.extend(match.ours.seconds[-1:])

    benchmark.group = case.group
    benchmark.pedantic(play_round, rounds=case.rounds)
    benchmark.extra_info = match.finish()
    if failures := report.failures(benchmark.extra_info):
        pytest.fail("\n".join(failures), pytrace=False)


@pytest.mark.parametrize("name", ["startup", "memory", "growth", "sharing", "accuracy"])
def test_figure(name, session):
    session.record["figures"] += map(asdict, getattr(figures, name)())
