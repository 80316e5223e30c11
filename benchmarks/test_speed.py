"""A benchmark fails if a contender crashes, does not learn or computes something else.

A missed target is reported, and fails nothing.
"""

from dataclasses import asdict

import figures
import pytest

from tinygrad_mlp.bench import report


def test_ratio(case, session):
    if failures := report.failures(session.measure(case)):
        pytest.fail("\n".join(failures), pytrace=False)


def test_scaling(scaled_case, session):
    session.measure_scaling(scaled_case)


@pytest.mark.parametrize(
    "name", ["startup", "compiling", "small_fits", "memory", "growth", "sharing", "accuracy"]
)
def test_figure(name, session):
    session.record["figures"] += map(asdict, getattr(figures, name)())
