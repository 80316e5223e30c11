import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import load_breast_cancer

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim, scalar, study

RNG = np.random.default_rng(0)
X = RNG.normal(size=(700, 6))  # more than one batch
Y = (X[:, 0] > 0).astype(int)


@pytest.fixture(autouse=True)
def seeded():
    tm.manual_seed(0)


def flow_of(model):
    return study.gradient_flow(model, X, Y, "cross_entropy")


def test_figures_match_backpropagation_in_numpy():
    model = nn.MLP([6, 5, 4, 1], ["relu", "tanh"], dtype=np.float64)
    model[0].bias.data[:2] = -100
    model[2].weight.data[...] = 3 * model[2].weight.numpy()
    w1, b1, w2, b2, w3, b3 = (p.numpy() for p in model.parameters())
    h1 = np.maximum(X @ w1 + b1, 0)
    h2 = np.tanh(h1 @ w2 + b2)
    out = h2 @ w3 + b3
    d3 = 2 * (out - Y[:, None])
    d2 = d3 @ w3.T * (1 - h2**2)
    d1 = d2 @ w2.T * (h1 > 0)

    flow = study.gradient_flow(model, X, Y, "mse")

    assert flow.loss == pytest.approx(np.mean((out[:, 0] - Y) ** 2))
    assert [(x.name, x.activation, x.units) for x in flow.layers] == [
        ("0", "relu", 5),
        ("2", "tanh", 4),
        ("4", None, 1),
    ]
    for layer, x, h, d in zip(flow.layers, (X, h1, h2), (h1, h2, out), (d1, d2, d3), strict=True):
        assert layer.activation_size == pytest.approx(np.sqrt(np.mean(h**2)))
        assert layer.signal == pytest.approx(np.sqrt(np.mean(np.sum(d**2, axis=1))))
        assert layer.weight_gradient == pytest.approx(np.linalg.norm(x.T @ d / len(X)))
    assert [x.dead for x in flow.layers] == [pytest.approx(0.4), None, None]
    assert 0 < flow.layers[1].saturated == pytest.approx(np.mean(np.abs(h2) > 0.98))
    assert list(pd.DataFrame(flow.layers)["units"]) == [5, 4, 1]


@pytest.mark.parametrize("activation, verdict", [("sigmoid", "vanishing"), ("relu", "healthy")])
def test_the_breast_cancer_networks(large_data, activation, verdict):
    X, y = tm.datasets.wisconsin()
    model = nn.MLP([9, 1024, 1024, 2048, 2048, 2048, 2], activation, "sigmoid")
    flow = study.gradient_flow(model, X[:128], np.eye(2)[y[:128]], "binary_cross_entropy")
    assert flow.verdict == verdict


@pytest.mark.parametrize("activation, verdict", [("sigmoid", "vanishing"), ("relu", "healthy")])
def test_deep_networks_on_bundled_data(activation, verdict):
    X, y = load_breast_cancer(return_X_y=True)
    model = nn.MLP([30, *[64] * 5, 2], activation)
    flow = study.gradient_flow(model, X / X.max(axis=0), y, "cross_entropy")
    assert flow.verdict == verdict
    assert str(flow).splitlines()[-1].startswith(verdict)


@pytest.mark.parametrize("dead, verdict", [(4, "healthy"), (18, "dead"), (20, "dead")])
def test_dead_units(dead, verdict):
    model = nn.MLP([6, 20, 2])
    model[0].bias.data[:dead] = -100
    flow = flow_of(model)
    assert (flow.layers[0].dead, flow.verdict) == (pytest.approx(dead / 20), verdict)


@pytest.mark.parametrize("scale", [1, 1e20])
def test_large_weights_explode(scale):
    model = nn.MLP([6, *[32] * 5, 2], init=lambda shape: scale * RNG.normal(size=shape))
    assert flow_of(model).verdict == "exploding"


def test_batch_norm_is_seen_to_cure_a_vanishing_gradient():
    assert flow_of(nn.MLP([6, *[32] * 6, 2], "sigmoid")).verdict == "vanishing"
    assert flow_of(nn.MLP([6, *[32] * 6, 2], "sigmoid", norm="batch")).verdict == "healthy"


def test_large_inputs_before_a_normalisation_are_no_vanishing_gradient():
    flow = study.gradient_flow(nn.MLP([6, 32, 2], norm="batch"), 1000 * X, Y, "cross_entropy")
    assert flow.layers[0].signal < flow.layers[1].signal / 100
    assert flow.verdict == "healthy"


@pytest.mark.parametrize("logit", [12, 200])
def test_squared_error_stalls_on_a_confidently_wrong_output(logit):
    model = nn.MLP([6, 1], output_activation="sigmoid", init="zeros")
    model[0].bias.data[...] = logit
    assert study.gradient_flow(model, X, np.ones(700), "mse").verdict == "healthy"
    assert study.gradient_flow(model, X, np.zeros(700), "mse").verdict == "vanishing"
    assert study.gradient_flow(model, X, np.zeros(700), "binary_cross_entropy").verdict == "healthy"


def test_activations_are_found_in_a_hand_written_forward():
    class Tied(nn.Module):
        def __init__(self):
            self.w = nn.Parameter(RNG.normal(size=(4, 6)))
            self.side, self.gate, self.head = nn.Linear(6, 4), nn.Linear(4, 4), nn.Linear(4, 2)

        def forward(self, x):
            a, b = x @ self.w.T, self.side(x)
            return self.head(self.gate(a.relu() + b.silu()).gelu())

    found = [(x.name, x.activation, x.saturated) for x in flow_of(Tied()).layers]
    names = [("w", "relu"), ("side", "silu"), ("gate", "gelu"), ("head", None)]
    assert found == [(*pair, None) for pair in names]


def test_weights_on_the_left_give_the_same_figures():
    class ByColumn(nn.Module):
        def __init__(self, first, second):
            self.first, self.second = (nn.Parameter(x.weight.numpy().T) for x in (first, second))
            self.mask = tm.ones(2)

        def forward(self, x):
            return (self.second @ (self.first @ x.T).relu()).T * self.mask

    model = nn.MLP([6, 5, 2])
    model[0].weight.data[:, 0] = 0
    other = ByColumn(model[0], model[2])
    pending = other(tm.ones(1, 6)).sum()
    tables = [pd.DataFrame(flow_of(x).layers).drop(columns="name") for x in (model, other)]
    pd.testing.assert_frame_equal(*tables)
    pending.backward()  # no buffer has been written to


def test_frozen_layers_have_no_gradient():
    model = nn.MLP([6, 4, 2])
    model[0].requires_grad_(False)
    flow = flow_of(model)
    assert (flow.layers[0].signal, flow.layers[0].weight_gradient) == (None, None)
    assert flow.verdict == "healthy"
    with pytest.raises(ValueError, match="requires_grad"):
        flow_of(model.requires_grad_(False))


@pytest.mark.parametrize("convert", [pd.DataFrame, np.ndarray.tolist, scipy.sparse.csr_matrix])
def test_data_in_other_containers(convert):
    model = nn.MLP([6, 4, 2])
    with tm.no_grad():
        assert str(study.gradient_flow(model, convert(X), list(Y), nn.cross_entropy)) == str(
            flow_of(model)
        )


def test_a_scalar_network_gives_the_gradient_of_its_values():
    model = scalar.MLP([6, 3, 1], "tanh")
    (sum((model(x)[0] - y) ** 2 for x, y in zip(X[:9], Y[:9], strict=True)) / 9).backward()
    expected = np.linalg.norm([[w.grad for w in n.weights] for n in model.layers[0].neurons])
    flow = study.gradient_flow(model, X[:9], Y[:9], "mse")
    assert flow.layers[0].weight_gradient == pytest.approx(expected)


def test_recording_leaves_training_bit_for_bit():
    def run(*callbacks):
        tm.manual_seed(1)
        model = nn.MLP([6, 8, 2], dropout=0.3, norm="batch")
        trainer = tm.Trainer(model, optimizer=optim.SGD(model.parameters(), 0.1))
        for _ in range(2):
            trainer.fit(X, Y, epochs=2, batch_size=100, callbacks=callbacks, verbose=False)
        assert all(p.grad is None for p in model.parameters())
        return model.state_dict()

    recorder = study.GradientFlowRecorder(X, Y, every=2)
    with pytest.raises(ValueError, match="nothing has been recorded"):
        recorder.plot()
    np.testing.assert_equal(run(recorder), run())
    assert recorder.steps == [0, 14, 28]
    assert recorder.flows[-1].loss < recorder.flows[0].loss
    first, _ = recorder.plot().lines
    assert list(first.get_ydata()) == [flow.layers[0].signal for flow in recorder.flows]
    assert len(recorder.plot("dead").lines) == 1


def test_two_networks_share_a_plot():
    flows = [flow_of(nn.MLP([6, *[16] * 6, 2], name)) for name in ("relu", "sigmoid")]
    ax = flows[0].plot(label="a")
    assert flows[1].plot(label="b", ax=ax) is ax
    assert [text.get_text() for text in ax.get_legend().texts] == ["healthy (a)", "vanishing (b)"]
    assert list(ax.lines[1].get_ydata()) == [layer.signal for layer in flows[1].layers]
    with pytest.raises(ValueError, match="figure must be one of"):
        flows[0].plot("loss")


@pytest.mark.parametrize(
    "loss",
    [
        partial(nn.cross_entropy, class_weight=[1, 9]),
        lambda output, target: nn.cross_entropy(output, target).sqrt(),
    ],
)
def test_the_figures_are_those_of_all_the_rows_at_once(loss):
    order = np.argsort(Y)
    model = nn.MLP([6, 5, 2], dtype=np.float64)
    flow = study.gradient_flow(model, X[order], Y[order], loss)
    whole = loss(model(X), Y)
    assert flow.loss == pytest.approx(whole.item())
    (gradient,) = tm.grad(whole, [model[0].weight])
    assert flow.layers[0].weight_gradient == pytest.approx(gradient.norm().item())


class Noisy(nn.MLP):
    def forward(self, x):
        return super().forward(x + tm.randn_like(x))


def test_a_recorder_changes_no_random_number_and_is_not_changed_by_a_cut():
    def train(callbacks, *steps):
        tm.manual_seed(0)
        trainer = tm.Trainer(Noisy([6, 5, 2]))
        for count in steps:
            trainer.fit(X, Y, batch_size=100, max_steps=count, callbacks=callbacks, verbose=False)
        return trainer.model[0].weight.tolist()

    whole, cut = study.GradientFlowRecorder(X, Y), study.GradientFlowRecorder(X, Y)
    assert train([], 21) == train([whole], 21) == train([cut], 10, 11)
    assert whole.steps == cut.steps == [0, 7, 14, 21]
    assert whole.flows == cut.flows == pickle.loads(pickle.dumps(cut)).flows
