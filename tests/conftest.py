import contextlib
import os
import subprocess
import sys
import textwrap
import warnings

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture
def large_data():
    """Skip a test that needs MNIST, Fashion-MNIST or the Wisconsin data, rather than download."""
    if not os.environ.get("TINYGRAD_MLP_DATA"):
        pytest.skip("set TINYGRAD_MLP_DATA to the folder that holds the data sets")


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="run long tests at their full size")
    parser.addoption(
        "--deadline", type=float, default=300, help="seconds until `run_python` counts as hung"
    )


@pytest.fixture
def thorough(request):
    return request.config.getoption("--thorough")


@pytest.fixture
def replayed(monkeypatch):
    """`with replayed():` fails unless compiled programs ran in the block, and nothing fell back."""
    from tinygrad_mlp.compiler import EagerWarning
    from tinygrad_mlp.compiler.backend.program import Runner

    @contextlib.contextmanager
    def block(at_least=1):
        steps, run, run_batches = [], Runner.run, Runner.run_batches

        def counted_run(*args, **kwargs):
            steps.append(1)
            return run(*args, **kwargs)

        def counted_batches(*args, **kwargs):
            steps.append(run_batches(*args, **kwargs))
            return steps[-1]

        with monkeypatch.context() as patch, warnings.catch_warnings():
            warnings.simplefilter("error", EagerWarning)
            patch.setattr(Runner, "run", counted_run)
            patch.setattr(Runner, "run_batches", counted_batches)
            yield
        assert sum(steps) >= at_least, f"{sum(steps)} steps were replayed, not {at_least}"

    return block


@pytest.fixture
def run_python(tmp_path, request):
    """Run code in a new interpreter, where a crash or a hang fails one test. Returns its output."""
    deadline = request.config.getoption("--deadline")

    def run(code, *, timeout=deadline, **environment):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(code), encoding="utf-8")
        result = subprocess.run(
            [sys.executable, "-X", "faulthandler", script],
            env=os.environ | environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        # Windows carries on after a fault in a thread's clean-up, and only faulthandler tells.
        assert "access violation" not in result.stderr, result.stderr
        return result.stdout.strip()

    return run
