import os
import subprocess
import sys
import textwrap

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture
def large_data():
    """Skip a test that needs MNIST, Fashion-MNIST or the Wisconsin data, rather than download."""
    if not os.environ.get("TINYGRAD_MLP_DATA"):
        pytest.skip("set TINYGRAD_MLP_DATA to the folder that holds the data sets")


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="run long tests at their full size")


@pytest.fixture
def thorough(request):
    return request.config.getoption("--thorough")


@pytest.fixture
def run_python(tmp_path):
    """Run code in a new interpreter, where a crash or a hang fails one test. Returns its output."""

    def run(code, *, timeout=300, **environment):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(code))
        result = subprocess.run(
            [sys.executable, "-X", "faulthandler", script],
            env=os.environ | environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    return run
