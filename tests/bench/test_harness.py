import json
import os
import re
from contextlib import closing
from dataclasses import replace

import pytest

from tinygrad_mlp.bench import report
from tinygrad_mlp.bench.__main__ import main
from tinygrad_mlp.bench.cases import NUMPY, Case, Contender
from tinygrad_mlp.bench.harness import Session
from tinygrad_mlp.bench.tables import scaling_tables
from tinygrad_mlp.bench.worker import Worker, WorkerError
from tinygrad_mlp.bench.workloads import Workload

SMALL = Workload((5, 7, 3), batch=8, steps=4)
CASE = Case("training", "small", "fit", SMALL, [NUMPY], 2, learns=True, rounds=2)


@pytest.fixture(scope="module")
def session():
    with closing(Session()) as session:
        yield session


def test_every_contender_takes_its_turns(session):
    absent = Contender("Absent", "absent", "a_package_that_is_not_installed")
    result = session.measure(replace(CASE, peers=[NUMPY, absent]))
    assert report.failures(result) == []
    assert [len(entry["seconds"]) for entry in [result["ours"], *result["peers"]]] == [2, 2, 2]
    assert [peer["one_core"] for peer in result["peers"]] == [False, True]
    assert "Not installed: Absent" in report.markdown(session.record)


def test_a_contender_that_does_not_learn_has_no_time(session):
    result = session.measure(replace(CASE, task=replace(SMALL, rate=0.0), rounds=1))
    assert ["did not learn" in failure for failure in report.failures(result)] == [True] * 3
    assert report.rows(session.record)[-1].verdict == "no result"


def test_a_peer_with_another_model_has_no_time(session):
    relu_only = replace(CASE, task=replace(SMALL, activation="tanh"), rounds=1)
    result = session.measure(relu_only)
    assert result["ours"]["error"] is None
    assert all("computes something else" in peer["error"] for peer in result["peers"])


def test_an_earlier_run_stands_in_for_the_peers_of_the_same_task_only(session):
    peers = session.measure(CASE)["peers"]
    with closing(Session(earlier=session.record)) as later:
        assert later.measure(CASE)["peers"] == peers
        assert not later.measure(replace(CASE, task=replace(SMALL, batch=9)))["peers_are_earlier"]
    assert "for tuning only" in report.worst_first(later.record)


def test_a_worker_reports_an_exception_and_its_own_end():
    with closing(Worker()) as process:
        with pytest.raises(WorkerError, match="invalid literal"):
            process.call(int, "seven")
        assert process.call(print, "noise on its standard output") is None
        with pytest.raises(WorkerError, match="status 3"):
            process.call(os._exit, 3)


def timed(name, ours, peers, **fields):
    """The record of a case with made-up times. The peak is 100 GFLOP/s."""
    return {
        **dict.fromkeys(["id", "name", "detail"], name),
        **dict.fromkeys(["mean", "flops", "capped_by_peak"]),
        "group": "training",
        "round_trips_ns": [80] * len(ours),
        "target": 2,
        "ours": {"seconds": ours, "error": None},
        "peers": [{"name": name, "seconds": seconds, "error": None} for name, seconds in peers],
        "state": {"kernels": "avx2 float32", "peak_gflops": 100},
        **fields,
    }


def test_the_ratio_is_against_the_best_median_of_any_peer():
    peers = [("A", [9, 9, 1]), ("B", [8, 8, 8]), ("B", [5, 6, 7])]
    (row,) = report.rows({"cases": [timed("case", [1, 2, 9], peers, flops=100e9)]})
    assert (row.ratio, row.fastest_peer, row.share_of_peak, row.verdict) == (3, "B", 0.5, "met")


@pytest.mark.parametrize(("peer_share", "target"), [(0.1, 2), (0.5, 1.5), (0.9, 0.95)])
def test_the_target_of_a_drawn_case_yields_to_the_peak(peer_share, target):
    case = timed("case", [7], [("A", [1 / peer_share])], flops=100e9, capped_by_peak=True)
    assert report.rows({"cases": [case]})[0].target == pytest.approx(target)


def test_near_and_far_rounds_are_reported_side_by_side_and_none_is_dropped():
    case = timed("case", [1, 4, 4], [("A", [8])], round_trips_ns=[80, 400, 450])
    (row,) = report.rows({"cases": [case]})
    assert (row.ratio, row.near, row.far) == (2, "8.00x (1)", "2.00x (2)")


def test_the_gain_of_threads_is_held_against_its_targets():
    case = {
        "group": "training",
        "name": "case",
        "seconds": {"1": [4e-4, 4e-4], "2": [2e-4, 3.2e-4]},
        "round_trips_ns": [80, 400],
        "simulated": {"1": 4e-4, "2": 2e-4, "4": 1.25e-4, "16": 1e-4},
    }
    gains, targets = scaling_tables([case], every_case=True).values()
    assert re.findall(r"[\d.]+x", gains) == ["2.00x", "1.25x", "2.00x", "3.20x", "4.00x"]
    # Sixteen threads have under 50 microseconds each, so no target.
    assert re.findall(r"(\d\.\d\d) +\| [\d.]+ +\| \**(\w+)", targets) == [
        ("2.00", "met"),
        ("1.25", "missed"),
        ("1.53", "met"),  # 1.538, rounded down
        *[("0.80", "met")] * 2,
    ]


def test_a_geometric_mean_has_its_own_target():
    cases = [timed(str(time), [1], [("A", [time])], mean=["all", 2.5]) for time in (1, 4)]
    mean = report.rows({"cases": cases})[-1]
    assert (mean.ratio, mean.verdict) == (pytest.approx(2), "**missed**")


def test_the_command_saves_a_run_and_reports_it_again(tmp_path, capsys, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.delenv("TINYGRAD_MLP_DATA", raising=False)
    saved, chart = tmp_path / "run.json", tmp_path / "run.svg"
    main(["-k", "xor", "64x64x64", "--json", str(saved)])
    printed = capsys.readouterr().out
    assert "synthetic" in printed
    assert "16, simulated" in printed
    assert [case["group"] for case in json.loads(saved.read_text())["cases"]] == [
        "training",
        "matmul",
    ]
    main(["--load", str(saved), "--chart", str(chart)])
    assert capsys.readouterr().out == printed
    assert "<svg" in chart.read_text()

    record = json.loads(saved.read_text())
    for trip, is_assumed in [(80, False), (float("nan"), True)]:
        for case in record["scaling"]:
            case["round_trips_ns"] = [trip] * len(case["round_trips_ns"])
        assert ("simulations assume 100 ns" in report.markdown(record)) == is_assumed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-k", "nothing"], "matches none of training-xor"),
        (["--load", __file__], "not a saved run"),
        (["--json", "no/such/folder/run.json"], "there is no folder"),
    ],
)
def test_the_command_refuses_bad_arguments_before_it_times_anything(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert message in capsys.readouterr().err
