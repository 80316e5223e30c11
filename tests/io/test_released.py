"""What the first release saved or pickled still opens, gives the same outputs and trains on.

`write_released.py` wrote the files, and what that release made of them.
"""

import json
import pickle
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import numpy as np
import pytest

from tinygrad_mlp import optim

FOLDER = Path(__file__).parent / "released"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())

# The pickles name the user's classes by this module.
spec = spec_from_file_location("released_code", FOLDER.with_name("released_code.py"))
released_code = sys.modules[spec.name] = module_from_spec(spec)
spec.loader.exec_module(released_code)

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning"),
]


@pytest.fixture(autouse=True)
def forgetful_lbfgs(monkeypatch):
    """That release began each step of L-BFGS afresh, which its figures reflect."""
    step = optim.LBFGS.step

    def fresh_step(optimizer, *args, **options):
        optimizer.forget()
        return step(optimizer, *args, **options)

    monkeypatch.setattr(optim.LBFGS, "step", fresh_step)


def check(name, thing):
    figures = released_code.use(Path(name).stem, thing)
    assert figures.keys() == EXPECTED[name].keys()
    for key, expected in EXPECTED[name].items():
        tolerance = 1e-4 if key.startswith("then") else 2e-6
        actual = released_code.sampled(figures[key])
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=key)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_released_file_opens_predicts_and_trains_on(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check(name, released_code.opened(FOLDER / name))


@pytest.mark.parametrize("name", [name for name in EXPECTED if not name.endswith("safetensors")])
def test_a_released_pickle_can_be_pickled_again(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check(name, pickle.loads(pickle.dumps(released_code.opened(FOLDER / name))))
