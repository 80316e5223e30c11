from functools import partial

import numpy as np
import pytest
import scipy.special
from sklearn import metrics

import tinygrad_mlp as tm
from tinygrad_mlp import nn

NAMES = ["accuracy", "precision", "recall", "f1", "auc"]
generator = np.random.default_rng(0)
SCORES = generator.normal(size=(301, 4)).round(1) + 0.05  # rounded, so that the AUC meets ties
NOISY = SCORES + generator.normal(size=SCORES.shape)


def expected(actual, predicted, average, auc):
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        actual, predicted, average=average, zero_division=0
    )
    return dict(zip(NAMES, [np.mean(actual == predicted), precision, recall, f1, auc], strict=True))


def check(trainer, X, y, figures):
    """Training, in batches that hide nothing, and evaluation both give the whole set's figures."""
    trainer.fit(X, y, batch_size=3, verbose=False)
    for logs in (trainer.logs, trainer.evaluate(X, y)):
        assert {name: logs[name] for name in figures} == pytest.approx(figures, abs=1e-6)


def test_logits_are_cut_at_zero(passthrough):
    trainer = passthrough("binary_cross_entropy_with_logits", ["accuracy"])
    assert trainer.evaluate([[0.2], [-0.3], [0.4], [2]], [1, 0, 1, 1])["accuracy"] == 1.0


@pytest.mark.parametrize(
    ("loss", "last", "given_probabilities"),
    [
        ("binary_cross_entropy_with_logits", None, False),
        ("binary_cross_entropy_with_logits", nn.Sigmoid(), False),
        ("binary_cross_entropy", nn.Sigmoid(), False),
        ("binary_cross_entropy", None, True),
        ("mse", nn.Sigmoid(), False),
        ("mse", None, True),
    ],
)
def test_one_output(passthrough, loss, last, given_probabilities):
    z, y = SCORES[:, :1], NOISY[:, 0] > 0.5
    X = scipy.special.expit(z) if given_probabilities else z
    figures = expected(y, z[:, 0] > 0, "binary", metrics.roc_auc_score(y, z))
    check(passthrough(loss, NAMES, last), X, y, figures)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    ("loss", "last", "one_hot"),
    [
        ("cross_entropy", None, False),
        ("cross_entropy", nn.Softmax(), True),
        ("binary_cross_entropy_with_logits", None, True),
        ("mse", nn.Softmax(), True),
    ],
)
def test_one_class_a_row(passthrough, classes, loss, last, one_hot):
    X, y = NOISY[:, :classes], SCORES[:, :classes].argmax(axis=1)
    auc = metrics.roc_auc_score(np.eye(classes)[y], scipy.special.softmax(X, axis=1))
    figures = expected(y, X.argmax(axis=1), "binary" if classes == 2 else "macro", auc)
    check(passthrough(loss, NAMES, last), X, np.eye(classes)[y] if one_hot else y, figures)


@pytest.mark.parametrize("labels", [2, 4])
def test_several_labels_a_row(passthrough, labels):
    X, y = SCORES[:, :labels], NOISY[:, :labels] > 0.5
    figures = expected(y, X > 0, "macro", metrics.roc_auc_score(y, X))
    check(passthrough("binary_cross_entropy_with_logits", NAMES), X, y, figures)


def test_a_class_that_is_absent_or_never_predicted(passthrough):
    X, y = np.eye(4)[[0, 0, 3, 3]], np.array([0, 1, 3, 3])
    check(passthrough("cross_entropy", ["f1"]), X, y, {"f1": (2 / 3 + 0 + 1) / 3})
    assert np.isnan(passthrough("cross_entropy", ["auc"]).evaluate(X, [1] * 4)["auc"])


@pytest.mark.parametrize("target", [NOISY[:, 0] + 1000, NOISY, np.ones(301)])
def test_regression(passthrough, target):
    X = SCORES[:, : target[0].size] + target.mean()
    figures = {
        "mae": metrics.mean_absolute_error(target, X),
        "mse": metrics.mean_squared_error(target, X),
        "r2": metrics.r2_score(target, X),
    }
    check(passthrough("huber", list(figures)), X, target, figures)


def test_a_users_metrics(passthrough):
    def bias(output, target):
        return (output - target).mean()

    def above(output, target):
        return output > target

    def in_numpy(output, target):
        return float(np.mean(output.numpy() * target.numpy()))

    X, y = SCORES[:, :1], NOISY[:, :1]
    figures = {"bias": np.mean(X - y), "above": np.mean(y < X), "in_numpy": np.mean(X * y)}
    check(passthrough("mse", [bias, above, in_numpy]), X, y[:, 0], figures)


@pytest.mark.parametrize("last", [None, nn.Softmax()])
def test_the_auc_sees_margins_at_which_probabilities_round_to_one(passthrough, last):
    trainer = passthrough("cross_entropy", ["auc"], last)
    for start in (20, 2000):
        X = [[0, start + 2 * row] for row in range(4)]
        assert trainer.evaluate(X, [0, 0, 1, 1])["auc"] == 1


def test_the_auc_sees_tiny_probabilities(passthrough):
    trainer = passthrough("binary_cross_entropy", ["auc"])
    assert trainer.evaluate([[1e-30], [1e-25], [1e-20]], [0, 1, 1])["auc"] == 1


@pytest.mark.parametrize("name", NAMES)
def test_a_regression_has_no_classes(passthrough, name):
    with pytest.raises(ValueError, match="need classes"):
        passthrough("mse", [name]).evaluate(np.full((5, 1), 100), [1, 2, 3, 4, 5])


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy_with_logits"])
def test_a_classifiers_errors_are_those_of_its_probabilities(passthrough, loss):
    trainer, y = passthrough(loss, ["mse"]), np.eye(4)[NOISY.argmax(axis=1)]
    brier = np.mean((trainer.predict_proba(SCORES) - y) ** 2)
    assert trainer.evaluate(SCORES, y)["mse"] == pytest.approx(brier)


def test_a_users_metric_gets_one_hot_rows_as_they_were_given(passthrough):
    def hits(output, target):
        return output.argmax(axis=-1) == target.argmax(axis=-1)

    trainer = passthrough("cross_entropy", ["accuracy", hits])
    logs = trainer.evaluate(SCORES, np.eye(4)[NOISY.argmax(axis=1)])
    assert logs["hits"] == logs["accuracy"] > 0.4


P = scipy.special.softmax(NOISY, axis=1)
LABELS, FLAGS = SCORES.argmax(axis=1), (SCORES > 0).astype(int)
# For each kind of model: its loss, outputs and targets, and what each metric should be given.
SCIKIT_CASES = {
    "classes": ("cross_entropy", NOISY, LABELS, {
        metrics.balanced_accuracy_score: P.argmax(axis=1),
        metrics.cohen_kappa_score: P.argmax(axis=1),
        metrics.log_loss: P,
        metrics.hinge_loss: NOISY,
        partial(metrics.roc_auc_score, multi_class="ovo"): P,
        partial(metrics.top_k_accuracy_score, k=2): P,
    }),
    "two classes": ("cross_entropy", NOISY[:, :2], FLAGS[:, 1], {
        metrics.matthews_corrcoef: NOISY[:, :2].argmax(axis=1),
        metrics.average_precision_score: NOISY[:, 1] - NOISY[:, 0],
        metrics.brier_score_loss: scipy.special.softmax(NOISY[:, :2], axis=1)[:, 1],
    }),
    "one logit": ("binary_cross_entropy_with_logits", NOISY[:, :1], FLAGS[:, 0], {
        partial(metrics.fbeta_score, beta=2): NOISY[:, 0] > 0,
        metrics.roc_auc_score: NOISY[:, 0],
        metrics.log_loss: scipy.special.expit(NOISY[:, 0]),
        metrics.mean_absolute_error: scipy.special.expit(NOISY[:, 0]),
    }),
    "probabilities": ("binary_cross_entropy", P, FLAGS, {
        metrics.hamming_loss: P > 0.5,
        metrics.label_ranking_average_precision_score: P,
    }),
    "regression": ("mse", NOISY[:, :1], SCORES[:, 0], {
        metrics.median_absolute_error: NOISY[:, 0],
        metrics.max_error: NOISY[:, 0],
        metrics.explained_variance_score: NOISY[:, 0],
    }),
}  # fmt: skip


@pytest.mark.parametrize("case", SCIKIT_CASES)
def test_scikit_learns_metrics_cover_the_whole_set(passthrough, replayed, case):
    loss, X, y, given = SCIKIT_CASES[case]
    trainer = passthrough(loss, list(given))
    with replayed():
        trainer.fit(X, y, validation_data=(X, y), verbose=False)
    assert "host" not in trainer.explain()
    for metric, predicted in given.items():
        name, expected = getattr(metric, "func", metric).__name__, metric(y, predicted)
        assert [trainer.logs[name], trainer.logs[f"val_{name}"]] == pytest.approx([expected] * 2)


def test_early_stopping_can_watch_one_of_scikit_learns(make_trainer, blobs):
    X, y = blobs
    trainer = make_trainer(
        metrics=[metrics.balanced_accuracy_score], mlp={"output_activation": "softmax"}
    )
    trainer.optimizer.lr, name = 0.1, "val_balanced_accuracy_score"
    callbacks = [tm.EarlyStopping(name, patience=3)]
    history = trainer.fit(X, np.eye(3)[y], epochs=99, validation_data=blobs, callbacks=callbacks)
    assert trainer.epochs_done < 99
    predicted = tm.predict(trainer.model, X).argmax(axis=1)
    assert metrics.balanced_accuracy_score(y, predicted) == pytest.approx(max(history[name]))


def test_a_scorer_is_no_metric(passthrough):
    with pytest.raises(ValueError, match=r"sklearn\.metrics\.f1_score"):
        passthrough("mse", [metrics.get_scorer("r2")])


def test_scikit_learn_is_told_of_a_class_that_no_row_has(passthrough):
    y = LABELS % 3
    logs = passthrough("cross_entropy", [metrics.log_loss]).evaluate(NOISY, y)
    assert logs["log_loss"] == pytest.approx(logs["loss"])
