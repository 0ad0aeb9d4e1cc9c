"""A user's metric: scikit-learn's scorers and scoring names, and plain functions."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from sklearn import metrics as sk
from sklearn.linear_model import LinearRegression, LogisticRegression

from vipcop_remote import VipcopError
from vipcop_remote.core.metrics import choose_metric, task_of

pytestmark = pytest.mark.filterwarnings("error")

WORDS = np.array(["fraud", "ok"], object)
BITS = np.array([0, 1])
THREE = np.array(["a", "b", "c"], object)
SEEDS = st.integers(0, 999)


def fitted_classifier(classes, seed=0):
    """A real estimator, the rows that it learned from, and their class codes."""
    rng = np.random.default_rng(seed)
    codes = np.arange(90) % len(classes)
    x = rng.normal(size=(90, 2)) + codes[:, None]
    return LogisticRegression().fit(x, classes[codes]), x, codes


def fitted_regressor(seed):
    rng = np.random.default_rng(seed)
    x = rng.random((50, 2))
    y = 5 + x[:, 0] + rng.random(50)
    return LinearRegression().fit(x, y), x, y


def names_for(task):
    return [name for name in sk.get_scorer_names() if task_of(name) == task]


@pytest.mark.parametrize("name", names_for("regression"))
@settings(max_examples=2)
@given(SEEDS)
def test_a_regression_name_has_scikit_learns_value(name, seed):
    model, x, y = fitted_regressor(seed)
    assert choose_metric(name, y, None)(y, model.predict(x)) == pytest.approx(sk.get_scorer(name)(model, x, y))


@pytest.mark.parametrize("name", [name for name in names_for("classification") if not name.endswith("_samples")])
@settings(max_examples=2)
@given(SEEDS)
def test_a_classification_name_has_scikit_learns_value(name, seed):
    for_two = name in ("f1", "precision", "recall", "jaccard", "roc_auc", "average_precision") or "ratio" in name
    classes = BITS if for_two else np.array([3, 5, 8])
    model, x, y = fitted_classifier(classes, seed)
    expected = sk.get_scorer(name)(model, x, classes[y])
    assert choose_metric(name, y, classes)(y, model.predict_proba(x)) == pytest.approx(expected)


@pytest.mark.parametrize(
    "scorer",
    [
        sk.make_scorer(sk.fbeta_score, beta=2, pos_label="fraud"),
        sk.make_scorer(sk.average_precision_score, response_method="predict_proba", pos_label="fraud"),
        sk.make_scorer(partial(sk.average_precision_score, pos_label="fraud"), response_method="predict_proba"),
        sk.make_scorer(sk.brier_score_loss, response_method="predict_proba", greater_is_better=False, pos_label="ok"),
        sk.get_scorer("roc_auc"),
        lambda model, x, y: model.predict_proba(x)[y == "fraud", 0].mean(),
    ],
)
@settings(max_examples=3)
@given(SEEDS)
def test_a_scorer_has_the_value_that_it_gives_a_real_estimator(scorer, seed):
    model, x, y = fitted_classifier(WORDS, seed)
    metric = choose_metric(scorer, y, WORDS)
    assert metric.greater_is_better
    assert metric(y, model.predict_proba(x)) == pytest.approx(scorer(model, x, WORDS[y]))


@pytest.mark.parametrize("name", ["f1_macro", "neg_log_loss", "roc_auc_ovr"])
def test_a_name_and_its_scorer_are_recorded_as_the_name(name):
    y = np.arange(9) % 3
    assert choose_metric(name, y, THREE).recorded == name
    assert choose_metric(sk.get_scorer(name), y, THREE).recorded == name


def test_a_negated_loss_is_not_taken_for_a_score_up_to_one():
    assert not choose_metric("neg_mean_absolute_error", np.arange(9.0), None).is_score


@pytest.mark.parametrize(("classes", "positive"), [(WORDS, "fraud"), (np.array([1, 2]), 1), (np.array([2, 4]), 4)])
def test_f1_is_about_the_label_one_or_else_the_rarer_word_or_the_larger_number(classes, positive):
    y = np.array([0, 0, 1, 1, 1])
    said = np.array([0, 1, 1, 1, 1])
    expected = sk.f1_score(classes[y], classes[said], pos_label=positive)
    assert choose_metric("f1", y, classes)(y, np.eye(2)[said]) == pytest.approx(expected)


def cost(y, said):
    return 10 * np.sum((y == 1) & (said == 0)) + np.sum((y == 0) & (said == 1))


@pytest.mark.parametrize(
    ("function", "classes", "takes", "higher"),
    [
        (partial(sk.average_precision_score, pos_label="fraud"), WORDS, 0, True),
        (partial(sk.average_precision_score, pos_label="ok"), WORDS, 1, True),
        (partial(sk.average_precision_score, pos_label=0), BITS, 0, True),
        (sk.average_precision_score, np.array([1, 2]), 0, True),
        (partial(sk.brier_score_loss, pos_label="fraud"), WORDS, 0, False),
        (partial(sk.f1_score, pos_label="fraud"), WORDS, "labels", True),
        (partial(sk.f1_score, average="macro"), THREE, "labels", True),
        (partial(sk.roc_auc_score, multi_class="ovo"), THREE, "all", True),
        (sk.roc_auc_score, WORDS, 1, True),
        (sk.roc_auc_score, np.array([False, True]), 1, True),
        (sk.log_loss, THREE, "all", False),
        (sk.precision_score, BITS, "labels", True),
        (sk.adjusted_rand_score, WORDS, "labels", True),
        (sk.matthews_corrcoef, WORDS, "labels", True),
        (sk.mean_absolute_error, np.array([1, 2, 3]), "labels", False),
        (cost, BITS, "labels", False),
        (lambda y, p: 5 * np.sum((y == "fraud") & (p != "fraud")), WORDS, "labels", False),
        (lambda y, p: sk.log_loss(y, p), WORDS, "all", False),
        (lambda y, p: sk.roc_auc_score(y == "ok", p), WORDS, 1, True),
        (lambda y, p: 1 - sk.roc_auc_score(y, p), BITS, 1, False),
        (lambda y, p: np.mean((y - p) ** 2), BITS, 1, False),
        (lambda y, p: cost(y, p > 0.2), BITS, 1, False),
        (lambda y, p: y[np.argsort(-p)[:180]].mean(), BITS, 1, True),
    ],
)
def test_a_plain_function_is_given_what_it_is_written_for(function, classes, takes, higher):
    model, x, y = fitted_classifier(classes)
    p = model.predict_proba(x)
    prediction = {"labels": model.predict(x), "all": p, 0: p[:, 0], 1: p[:, 1]}[takes]
    metric = choose_metric(function, y, classes)
    assert metric.greater_is_better == higher
    assert metric(y, p) == pytest.approx(function(classes[y], prediction))


@pytest.mark.parametrize(
    ("function", "classes", "why"),
    [
        (lambda y, p: sk.average_precision_score(y, p, pos_label="fraud"), WORDS, "looks for the class 'fraud'"),
        (lambda y, p: sk.average_precision_score(y, p, pos_label=0), BITS, "looks for the class 0"),
        (lambda y, p: sk.roc_auc_score(y == "fraud", p), WORDS, "looks for the class 'fraud'"),
        (lambda y, p: cost(y == "fraud", p > 0.2), WORDS, "looks for the class 'fraud'"),
        (lambda y, p: np.sum(10 * y * (1 - p) + (1 - y) * p), BITS, "labels as well as probabilities"),
        (lambda y, p: np.mean(p == 1) - np.mean(y), BITS, "more or less is better"),
        (lambda y, p: np.mean(p - y), None, "more or less is better"),
    ],
)
def test_a_function_in_doubt_is_refused_and_a_scorer_is_asked_for(function, classes, why):
    with pytest.raises(VipcopError, match=f"{why}.*make_scorer"):
        choose_metric(function, np.arange(20) % 2, classes)


@pytest.mark.parametrize(
    ("metric", "classes", "why"),
    [
        ("f1", THREE, "f1_macro"),
        ("f1_samples", THREE, "cannot be used"),
        ("neg_mean_gamma_deviance", None, "strictly positive"),
        (sk.make_scorer(sk.zero_one_loss), BITS, "greater_is_better=False"),
        (sk.make_scorer(sk.hinge_loss, response_method="decision_function"), BITS, "decision_function"),
        (lambda model, x, y: x["amount"][model.predict(x) == y].sum(), BITS, "cannot read it"),
        (lambda model, x, y: model.predict_proba(x)[model.predict(x) == y].sum(), BITS, "only one"),
    ],
)
def test_a_scorer_that_cannot_work_is_refused(metric, classes, why):
    with pytest.raises(VipcopError, match=why):
        choose_metric(metric, np.arange(20) % 2, classes)


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(VipcopError, match="Did you mean f1_macro"):
        task_of("f1-macro")


@pytest.mark.parametrize(
    ("function", "floor"),
    [
        (sk.mean_squared_log_error, 0),
        (sk.mean_gamma_deviance, 0.5),
        (sk.mean_poisson_deviance, 0.5),
        (sk.mean_absolute_percentage_error, -3),
        (lambda y, p: np.mean(np.log(p / y) ** 2), 0.5),
    ],
)
def test_a_prediction_below_a_metrics_range_is_raised_into_it(function, floor):
    y = np.array([0.5, 2, 30, 400])
    metric = choose_metric(function, y, None)
    assert not metric.greater_is_better
    assert metric(y, np.array([-3, 0.1, 20, 500])) == pytest.approx(function(y, np.array([floor, 0.1, 20, 500])))


def test_counts_with_zeros_suit_the_poisson_deviance():
    assert task_of(sk.mean_poisson_deviance) == "regression"
    assert not choose_metric(sk.mean_poisson_deviance, np.array([0.0, 0, 0, 1, 7]), None).greater_is_better


@pytest.mark.parametrize("metric", ["roc_auc_ovo", partial(sk.roc_auc_score, multi_class="ovr")])
def test_rows_that_lack_a_class_are_scored_over_the_classes_present(metric):
    y = np.array([0, 0, 2, 2])
    p = np.array([[0.6, 0.3, 0.1], [0.2, 0.3, 0.5], [0.3, 0.3, 0.4], [0.1, 0.3, 0.6]])
    assert choose_metric(metric, y, THREE)(y, p) == 0.75


def test_a_division_by_zero_is_no_value_rather_than_an_error():
    def precision(y, said):
        return int(np.sum(y & said)) / int(np.sum(said))

    y = np.array([0, 1])
    assert np.isnan(choose_metric(precision, y, BITS)(y, np.array([[0.9, 0.1], [0.8, 0.2]])))


def test_an_edit_that_the_made_up_answers_never_reach_is_still_seen():
    def capped_at(cap):
        return lambda y, p: min(np.abs(y - p).mean(), cap)

    first, again, edited = (choose_metric(capped_at(cap), np.arange(9.0), None).recorded for cap in (99, 99, 500))
    assert first == again
    assert first != edited
