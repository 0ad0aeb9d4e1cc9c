import numpy as np
import pytest
from hypothesis import given, strategies as st
from sklearn import metrics as reference

from vipcop_remote import VipcopError
from vipcop_remote.core.metrics import METRICS, choose_metric


@given(st.integers(0, 999), st.integers(2, 5), st.integers(10, 80))
def test_metrics_equal_scikit_learns_even_with_ties(seed, classes, rows):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(rows) % classes)
    p = rng.integers(1, 4, (rows, classes)).astype(float)
    p /= p.sum(1, keepdims=True)
    scores, truth = (p[:, 1], y) if classes == 2 else (p, np.eye(classes)[y])
    expected = {
        "roc_auc": reference.roc_auc_score(truth, scores),
        "average_precision": reference.average_precision_score(truth, scores),
        "balanced_accuracy": reference.balanced_accuracy_score(y, p.argmax(1)),
        "accuracy": reference.accuracy_score(y, p.argmax(1)),
        "log_loss": reference.log_loss(y, p),
    }
    assert {name: METRICS[name](y, p) for name in expected} == pytest.approx(expected)
    assert METRICS["rmse"](y, p[:, 0]) == pytest.approx(reference.root_mean_squared_error(y, p[:, 0]))
    assert METRICS["mae"](y, p[:, 0]) == pytest.approx(reference.mean_absolute_error(y, p[:, 0]))


@given(st.integers(0, 999), st.integers(2, 4), st.sampled_from(list(METRICS)))
def test_a_sample_given_as_counts_scores_as_its_rows_do(seed, classes, name):
    rng, metric = np.random.default_rng(seed), METRICS[name]
    y, p = np.append([0, 1], rng.integers(classes, size=10)), rng.dirichlet(np.ones(classes), 12).round(1)
    p, counts = p[:, 0] if metric.task == "regression" else p, rng.integers(3, size=(5, 12)) + (np.arange(12) < 2)
    samples = (np.repeat(np.arange(12), each) for each in counts)
    assert metric.measure(y, p, counts * 1.0) == pytest.approx([metric(y[rows], p[rows]) for rows in samples])


def test_only_the_classes_present_are_scored():
    y, p = np.array([0, 0, 2, 2]), np.array([[0.6, 0.3, 0.1]] * 2 + [[0.1, 0.3, 0.6]] * 2)
    assert METRICS["roc_auc"](y, p) == METRICS["balanced_accuracy"](y, p) == METRICS["average_precision"](y, p) == 1


def test_between_two_words_the_rarer_is_the_positive_class():
    y, p = np.array([0, 1, 1, 1]), np.array([[0.6, 0.4], [0.7, 0.3], [0.1, 0.9], [0.2, 0.8]])
    assert choose_metric("average_precision", y, np.array(["fraud", "ok"], object))(y, p) == 0.5


@pytest.mark.parametrize(
    ("function", "higher", "on_labels"),
    [
        (reference.f1_score, True, True),
        (reference.roc_auc_score, True, False),
        (reference.log_loss, False, False),
        (lambda y, p: p[np.arange(len(y)), y].mean(), True, False),
        (lambda y, p: (y != p).mean(), False, True),
    ],
)
def test_a_users_function_gets_the_form_it_needs_and_its_direction_is_found(function, higher, on_labels):
    metric = choose_metric(function, np.arange(20) % 2, np.array([0, 1]))
    assert (metric.greater_is_better, metric.on_labels) == (higher, on_labels)


def test_a_function_that_cannot_measure_is_refused():
    assert not choose_metric(reference.mean_squared_error, np.arange(9.0), None).greater_is_better
    with pytest.raises(VipcopError, match="right answer from a wrong one"):
        choose_metric(lambda y, p: 1.0, np.arange(20) % 2, np.array([0, 1]))
