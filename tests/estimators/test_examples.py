import re
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_raw_table(run_python):
    output = run_python((EXAMPLES / "raw_table.py").read_text(encoding="utf-8"))
    assert float(re.search(r"balanced accuracy (\S+)", output)[1]) > 0.8
    header, *rows = (line.split()[-3:] for line in output.splitlines()[-4:])
    likeliest = [header[row.index(max(row, key=float))] for row in rows]
    assert likeliest == ["kept", "fraud", "returned"]


def test_dask_search_equals_the_serial_one(run_python):
    pytest.importorskip("distributed")
    output = run_python((EXAMPLES / "dask_search.py").read_text(encoding="utf-8"))
    assert float(re.search(r"Dask: accuracy (\S+) .* processes used: 2\n", output)[1]) > 0.9
    assert "every score equals the serial one" in output
