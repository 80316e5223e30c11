import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, folder, deadline):
    command = [sys.executable, EXAMPLES / name]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=deadline)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_raw_table(tmp_path, deadline):
    output = run("raw_table.py", tmp_path, deadline)
    assert float(re.search(r"balanced accuracy (\S+)", output)[1]) > 0.8
    header, *rows = (line.split()[-3:] for line in output.splitlines()[-4:])
    likeliest = [header[row.index(max(row, key=float))] for row in rows]
    assert likeliest == ["kept", "fraud", "returned"]


def test_dask_search_equals_the_serial_one(tmp_path, deadline):
    pytest.importorskip("distributed")
    output = run("dask_search.py", tmp_path, deadline)
    assert float(re.search(r"Dask: accuracy (\S+) .* processes used: 2\n", output)[1]) > 0.9
    assert "every score equals the serial one" in output
