"""No file holds a value of the training data, even if it is written in the middle of an epoch."""

import pickle

import numpy as np
import pytest

import tinygrad_mlp as tm
from tinygrad_mlp import estimators, nn

rng = np.random.default_rng(0)
X = rng.uniform(1, 2, (40, 3)).astype(np.float32)
AMOUNTS, WEIGHTS = rng.uniform(1, 2, (2, 40)).astype(np.float32)
COLUMNS = dict(zip("abc", X.T, strict=True))


def leaks(content):
    """The values that appear in `content`, as bytes or as text."""
    return [
        value
        for value in (*X.ravel(), *AMOUNTS, *WEIGHTS)
        for form in (
            value,
            np.float64(value),
            np.array(value, ">f8"),
            str(value),
            repr(float(value)),
        )
        if (form.encode() if isinstance(form, str) else form.tobytes()) in content
    ]


def test_the_search_finds_a_leak():
    for leak in (X[3], [float(AMOUNTS[5])], str(WEIGHTS[0])):
        assert leaks(pickle.dumps(leak))


class Centred(nn.Module):
    def __init__(self):
        rows = X
        self.layer, self.centre = nn.Linear(3, 1), lambda x: x - rows.mean()

    def forward(self, x):
        return self.layer(self.centre(x))


FORMS = {
    "array": lambda: X,
    "pandas": lambda: pytest.importorskip("pandas").DataFrame(COLUMNS),
    "polars": lambda: pytest.importorskip("polars").DataFrame(COLUMNS),
    "arrow": lambda: pytest.importorskip("pyarrow").table(COLUMNS),
}


@pytest.mark.parametrize("form", [*FORMS, "batches", "list of batches"])
def test_a_trainers_files(form, tmp_path):
    if form == "batches":
        data = {"X": tm.batches(X, AMOUNTS, 8, sample_weight=WEIGHTS)}
    elif form == "list of batches":
        data = {"X": [(X[i::5], AMOUNTS[i::5], WEIGHTS[i::5]) for i in range(5)]}
    else:
        data = {"X": FORMS[form](), "y": AMOUNTS, "sample_weight": WEIGHTS, "batch_size": 8}
    trainer = tm.Trainer(nn.MLP([3, 4, 1], norm="batch"), "mse", metrics=["r2", "mae"])
    callbacks = [tm.EarlyStopping(), tm.Checkpoint(tmp_path / "checkpoint")]
    options = {"validation_data": (X, AMOUNTS), "callbacks": callbacks, "verbose": False}
    trainer.fit(**data, max_steps=7, **options)
    tm.save(trainer, tmp_path / "run")
    (tmp_path / "pickle").write_bytes(pickle.dumps((trainer, callbacks)))
    assert {path.name: leaks(path.read_bytes()) for path in tmp_path.iterdir()} == {
        name: [] for name in ("checkpoint", "run", "pickle")
    }
    pytest.importorskip("onnx")
    tm.export_onnx(trainer, tmp_path / "onnx")
    assert not leaks((tmp_path / "onnx").read_bytes())


def test_data_that_a_function_in_the_model_has_closed_over(tmp_path):
    tm.save(Centred(), tmp_path / "model")
    assert not leaks((tmp_path / "model").read_bytes())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        estimators.MLPRegressor(max_iter=2, early_stopping=True, warm_start=True),
        estimators.MLPRegressor(max_iter=2, solver="lbfgs"),
        estimators.MLPClassifier(max_iter=2, solver="sgd"),
        estimators.NetClassifier(nn.Linear, max_iter=2, early_stopping=True),
        estimators.Perceptron(max_iter=2, early_stopping=True),
    ],
)
def test_an_estimators_files(estimator, tmp_path):
    y = AMOUNTS if isinstance(estimator, estimators.MLPRegressor) else AMOUNTS > 1.5
    tm.save(estimator.fit(X, y, sample_weight=WEIGHTS), tmp_path / "file")
    assert not leaks(pickle.dumps(estimator) + (tmp_path / "file").read_bytes())
