"""Profilers, debuggers and coverage tools see a captured call as they see any other."""

import cProfile
import io
import pdb
import profile
import pstats
import sys

import numpy as np
import pytest

import tinygrad_mlp as tm
from tinygrad_mlp import nn
from tinygrad_mlp.compiler.purity import bytecode, tracer

ROWS = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)


class Net(nn.Linear):
    debug = False

    def forward(self, x):
        if self.debug:
            print(x)
        return super().forward(x)


def afterwards():
    pass


def fit():
    tm.Trainer(Net(4, 1), "mse").fit(ROWS, ROWS[:, :1], epochs=3, verbose=False)
    jitted = tm.jit(lambda x: inside(x), strict=True)
    jitted(ROWS), jitted(ROWS)
    afterwards()


def inside(x):
    return tm.Tensor(x)


@pytest.mark.parametrize("module", [profile, cProfile])
def test_a_profile_is_whole(module, replayed):
    profiler = module.Profile()
    with replayed():
        profiler.runcall(fit)
    stats = pstats.Stats(profiler).stats
    ours = {name: row for (file, _, name), row in stats.items() if file == __file__}
    assert [ours[name][0] for name in ("fit", "inside", "afterwards")] == [1, 1, 1]
    assert [name for *_, name in ours["afterwards"][-1]] == ["fit"]


def test_pyinstrument_stays_on(replayed):
    profiler = pytest.importorskip("pyinstrument").Profiler(interval=1e-5)
    with replayed(), profiler:
        hook = sys.getprofile()
        fit()
        assert sys.getprofile() is hook
    assert "fit" in profiler.output_text(show_all=True)


def traced(function, *args):
    events, previous = [], sys.gettrace()

    def trace(frame, event, _):
        if frame.f_code.co_filename == __file__:
            events.append((event, frame.f_lineno))
        return trace

    sys.settrace(trace)
    try:
        function(*args)
        assert sys.gettrace() is trace
    finally:
        sys.settrace(previous)
    return events


def test_a_tracer_gets_the_events_of_an_eager_call():
    model = Net(4, 1).requires_grad_(False)
    jitted = tm.jit(model, strict=True)
    assert traced(jitted, ROWS) == traced(model, ROWS) != []
    assert jitted.program is not None


def test_coverage_records_a_captured_call():
    coverage = pytest.importorskip("coverage").Coverage(None, include=[__file__], config_file=False)
    jitted = tm.jit(Net(4, 1).requires_grad_(False), strict=True)
    coverage.start()
    try:
        jitted(ROWS), jitted(ROWS), afterwards()
    finally:
        coverage.stop()
    lines, first = set(coverage.get_data().lines(__file__)), Net.forward.__code__.co_firstlineno
    assert lines & {*range(first + 1, first + 4)} == {first + 1, first + 3}
    assert afterwards.__code__.co_firstlineno + 1 in lines and jitted.replays == 1


@pytest.mark.filterwarnings("ignore::tinygrad_mlp.EagerWarning")
@pytest.mark.parametrize("leave", ["continue", "clear\ny\ncontinue"])
def test_a_debugger_can_stop_inside_and_leaves_nothing_stale(leave, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda _: "y")
    model = Net(4, 1).requires_grad_(False)
    jitted, output, previous = tm.jit(model), io.StringIO(), sys.gettrace()
    line = Net.forward.__code__.co_firstlineno + 1
    commands = f"break {__file__}:{line}\ncontinue\np x.shape\n{leave}\n".replace("y\n", "")
    debugger = pdb.Pdb(stdin=io.StringIO(commands), stdout=output, nosigint=True, readrc=False)
    try:
        debugger.runcall(lambda: jitted(ROWS))
    finally:
        debugger.clear_all_breaks()
        sys.settrace(previous)
    assert "(3, 4)" in output.getvalue()
    model.debug = True
    jitted(ROWS)
    assert "print" in jitted.explain()


@pytest.mark.filterwarnings("ignore::tinygrad_mlp.EagerWarning")
def test_a_call_from_a_debuggers_prompt_is_not_trusted():
    factor, results, previous = [1], [], sys.gettrace()
    jitted = tm.jit(lambda x: x * factor[0])

    def prompt(frame, event, _):  # Python reports nothing while a trace function runs
        results.append(jitted(tm.Tensor(10.0)).item())

    sys.settrace(prompt)
    try:
        afterwards()
    finally:
        sys.settrace(previous)
    assert "debugger" in jitted.explain()
    factor[0] = 2
    assert results == [10] and jitted(tm.Tensor(10.0)).item() == 20


def test_a_python_whose_bytecode_is_not_understood_compiles_nothing(monkeypatch):
    monkeypatch.setattr(tracer, "_is_tested", False)
    monkeypatch.setattr(tracer, "uses_of", lambda code: {})
    jitted = tm.jit(lambda x: x * 2)
    with pytest.warns(tm.EagerWarning, match="new Python"):
        assert jitted(tm.Tensor(1.0)).item() == 2
    monkeypatch.setattr(tracer, "uses_of", bytecode.uses_of)
    jitted(tm.Tensor(1.0))
    assert jitted.program is not None
