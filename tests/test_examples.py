"""Each example runs to its end, cut short where it is long."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
pytestmark = pytest.mark.filterwarnings("error::tinygrad_mlp.EagerWarning")


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    def run(name, *arguments, plots):
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        assert len(list(tmp_path.glob("plots/*.png"))) == plots
        return capsys.readouterr().out

    return run


def first_accuracy(output):
    return float(re.search(r"accuracy ([\d.]+)%", output)[1])


def test_quickstart(run):
    assert first_accuracy(run("quickstart", plots=0)) > 96


def test_perceptron(run):
    output = run("perceptron", plots=2)
    assert "training accuracy: 100%" in output and "class 0" in output


def test_xor(run):
    output = run("xor", "--runs=2", plots=1)
    assert "4 units: all 4 in 2 of 2" in output and "rule: 4 of 4" not in output


def test_gradient_descent(run):
    output = run("gradient_descent", plots=1)
    assert float(re.search(r"R2 of the last model: (\S+)", output)[1]) > 0.95
    assert output.count("training diverged") == 1


def test_characters(run):
    output = run("characters", "--steps=1000", plots=0)
    loss, ideal = map(float, re.search(r"numerals (\S+), ideal (\S+)", output).groups())
    assert 0.95 * ideal < loss < 1.1 * ideal
    right, new = map(float, re.findall(r"([\d.]+)%", output))
    assert right > 85 and new > 20


def test_cart_pole(run):
    output = run("cart_pole", "--updates=30", plots=0)
    first, *_, last = map(float, re.findall(r"(\S+) of 200 steps", output))
    assert first < 50 and last > 180


def test_breast_cancer(run, large_data):
    output = run("breast_cancer", "--steps=2", plots=3)
    assert re.findall(r"^(healthy|vanishing):", output, re.MULTILINE) == ["healthy", "vanishing"]


@pytest.mark.parametrize(
    ("name", "plots", "accuracy"),
    [("mnist", 2, 93), ("fashion_mnist", 3, 75), ("fashion_mnist_by_hand", 1, 75)],
)
def test_one_epoch_on_images(run, large_data, name, plots, accuracy):
    assert first_accuracy(run(name, "--epochs=1", plots=plots)) > accuracy
