"""A short, fixed stretch of each fuzzer in checks/."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECKS = Path(__file__).parents[2] / "checks"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and RLIMIT_AS")
@pytest.mark.parametrize("name", ["fuzz_extension.py", "fuzz_loader.py"])
def test_only_clean_errors_come_out(name):
    subprocess.run([sys.executable, CHECKS / name, "--first=0", "--cases=500"], check=True)
