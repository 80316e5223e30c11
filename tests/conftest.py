import os

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture
def large_data():
    """Skip a test that needs MNIST, Fashion-MNIST or the Wisconsin data, rather than download."""
    if not os.environ.get("TINYGRAD_MLP_DATA"):
        pytest.skip("set TINYGRAD_MLP_DATA to the folder that holds the data sets")
