import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tinygrad_mlp as tm
from tinygrad_mlp.kernels import settings

V1_QUOTA, V1_PERIOD = "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"


@pytest.fixture
def many_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 64),
        ({"cpu.max": "200000 100000\n"}, 2),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": ""}, 64),
        ({V1_QUOTA: "200000\n", V1_PERIOD: "100000\n"}, 2),
        ({V1_QUOTA: "50000\n", V1_PERIOD: "100000\n"}, 1),
        ({V1_QUOTA: "-1\n", V1_PERIOD: "100000\n"}, 64),
    ],
)
def test_a_container_s_quota_limits_the_threads(many_cores, tmp_path, files, expected):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert settings.default_num_threads(tmp_path) == expected


@pytest.mark.parametrize(
    ("value", "expected"), [("1", 1), ("4,2", 4), ("999", 64), ("", 64), ("0", 64), ("many", 64)]
)
def test_omp_num_threads_limits_the_threads(many_cores, monkeypatch, tmp_path, value, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert settings.default_num_threads(tmp_path) == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_one_core_of_affinity_means_one_thread(run_python):
    code = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import tinygrad_mlp as tm
        print(tm.get_num_threads())
    """
    assert run_python(code, OMP_NUM_THREADS="") == "1"


@pytest.mark.parametrize("count", [0, -1, 257, 10**30, 1.5, "2", None])
def test_a_bad_thread_count_changes_nothing(count):
    before = tm.get_num_threads()
    with pytest.raises(ValueError if isinstance(count, int) else TypeError):
        tm.set_num_threads(count)
    assert tm.get_num_threads() == before


def test_the_environment_is_read_at_import(run_python):
    code = """
        from tinygrad_mlp.kernels import settings
        print(settings.instruction_set(), settings.get_num_threads())
    """
    assert run_python(code, TINYGRAD_MLP_ISA="baseline", OMP_NUM_THREADS="1") == "baseline 1"


def error_of_import(folder, **environment):
    """`-S` leaves out the hooks of an editable install, which would find the real package."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), **environment}
    command = [sys.executable, "-S", "-c", "import tinygrad_mlp"]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True).stderr.decode()


def test_an_unknown_instruction_set_is_refused():
    error = error_of_import(Path(tm.__file__).parents[1], TINYGRAD_MLP_ISA="mmx")
    assert "ImportError: TINYGRAD_MLP_ISA is 'mmx'" in error and "baseline" in error


def test_an_unbuilt_checkout_says_what_to_run(tmp_path):
    built = shutil.ignore_patterns("_native*")
    shutil.copytree(Path(tm.__file__).parent, tmp_path / "tinygrad_mlp", ignore=built)
    assert "pip install -e ." in error_of_import(tmp_path).splitlines()[-1]
