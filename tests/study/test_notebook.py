"""What a real Jupyter kernel shows."""

import pytest

SETUP = """
%matplotlib inline
import tinygrad_mlp as tm
from tinygrad_mlp import nn, study
model, X, y = nn.MLP([2, 3, 2]), [[0, 1], [1, 0]], [0, 1]
loss = nn.cross_entropy(model(X), y)
trainer = tm.Trainer(model)
"""
CELLS = [
    ("study.explain(loss)", "text/plain", "Forward pass\n"),
    ("study.explain(tm.Value(2) * 3)", "text/plain", "Forward pass\n  p1 = 2"),
    ("study.draw(loss)", "image/svg+xml", "<svg"),
    ("study.draw(loss).html", "text/html", "<iframe"),
    ("study.gradient_flow(model, X, y, 'cross_entropy')", "text/plain", "layer  activation"),
    ("study.plot_network(model);", "image/png", "iVBOR"),
    ("trainer.fit(X, y, epochs=3, verbose=False); study.stages(trainer)", "text/plain", "== capt"),
]


def test_each_result_shows_itself():
    nbclient = pytest.importorskip("nbclient")
    pytest.importorskip("ipykernel")
    from nbformat.v4 import new_code_cell, new_notebook

    notebook = new_notebook(cells=[new_code_cell(code) for code, *_ in [(SETUP,), *CELLS]])
    nbclient.execute(notebook, timeout=120)
    for cell, (_, kind, start) in zip(notebook.cells[1:], CELLS, strict=True):
        assert cell.outputs[-1].data[kind].startswith(start)
