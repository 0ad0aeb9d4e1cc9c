"""Costs decide, a class that is never predicted is reported, and the top of a ranking is calibrated."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from vipcop_remote import Budget, ContextClassifier, VipcopError, VipcopWarning, load, optimize
from vipcop_remote.backend import Backend
from vipcop_remote.core.metrics import Costs, choose_metric
from vipcop_remote.search.curve import fit_curve


def risk_of(x):
    return 0.3 * expit(3 * x[:, 0] - 3)


def table(rows, seed):
    """No row is likelier to be a fraud than not."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2))
    return x, np.where(rng.uniform(size=rows) < risk_of(x), "fraud", "ok")


X, Y = table(6000, 0)
X_NEW, Y_NEW = table(6000, 1)


def cost_of(flags):
    return np.where(Y_NEW == "fraud", 10 * ~flags, flags).mean()


def test_the_search_the_decisions_and_the_verdict_follow_the_costs(tmp_path):
    options = {"costs": {"fraud": 10}, "max_rows": 200, "budget": Budget(calls=6), "run_dir": tmp_path}
    result = optimize(X, Y, **options)
    flags = result.predict(X_NEW) == "fraud"
    assert np.array_equal(flags, result.predict_proba(X_NEW)[:, 0] > 1 / 11)
    assert cost_of(flags) < 1.3 * cost_of(risk_of(X_NEW) > 1 / 11)
    assert (result.summary.metric, result.summary.greater_is_better) == ("cost", False)

    evaluation = load(tmp_path).evaluate(X_NEW, Y_NEW)
    assert evaluation.value == pytest.approx(cost_of(flags))
    assert evaluation.at_search == result.summary.check.value
    with pytest.raises(VipcopError, match="different costs"):
        optimize(X, Y, **options | {"costs": {"fraud": 5}})


def test_a_table_that_fits_whole_follows_the_costs_too():
    model = ContextClassifier(LogisticRegression(), costs={"fraud": 10}).fit(X[:900], Y[:900])
    assert np.array_equal(model.predict(X_NEW) == "fraud", model.predict_proba(X_NEW)[:, 0] > 1 / 11)


@pytest.mark.parametrize(
    ("classes", "name"),
    [([0, 1], "1"), ([0, 1], "1.0"), ([0.0, 1.0], "1"), ([False, True], "true"), (["a", "B"], "b")],
)
def test_a_class_is_named_as_a_command_line_would_write_it(classes, name):
    metric = choose_metric(Costs({name: 3}), np.array([0, 1]), np.array(classes))
    assert metric.costs == (1, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"costs": {"frau": 10}}, "no class. The classes are fraud, ok"),
        ({"costs": {"fraud": 10, "FRAUD": 2}}, "twice"),
        ({"costs": {"fraud": 0}}, "above 0"),
        ({"costs": ["fraud=much"]}, "above 0"),
        ({"costs": [1, 10]}, "a cost for each class"),
        ({"costs": pd.Series({"fraud": 10}), "metric": "accuracy"}, "either costs or a metric"),
        ({"costs": {"fraud": 10}, "task": "regression"}, "cost is for classification"),
        ({"metric": "cost"}, "needs costs"),
    ],
)
def test_bad_costs_are_refused(options, message):
    with pytest.raises(VipcopError, match=message):
        optimize(X[:200], Y[:200], **options)


class KnowsTheRisk(Backend):
    async def predict(self, request):
        return np.column_stack([risk_of(request.queries), 1 - risk_of(request.queries)])


def test_a_class_that_is_never_predicted_is_reported():
    result = optimize(X, Y, backend=KnowsTheRisk(), strategy="random", max_rows=200)
    assert "The class 'fraud' is never predicted" in " ".join(result.summary.notes)
    with pytest.warns(VipcopWarning, match="'fraud' is never predicted.*costs="):
        result.predict(X_NEW)
    result.predict(X_NEW[:100])  # so few rows may well hold no fraud


class Saturates(Backend):
    """It is sure of a tenth of the rows, and ranks them only in its last decimals."""

    async def predict(self, request):
        x = request.queries[:, 0]
        second = expit(np.where(x > 1.3, 9 + x / 2, x))
        return np.column_stack([1 - second, second])


def test_the_top_of_the_ranking_is_calibrated():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40_000, 1))
    risks = expit(2.5 * x[:, 0] - 5)
    result = optimize(x, rng.uniform(size=len(x)) < risks, backend=Saturates(), strategy="random")
    predicted = result.predict_proba(x)[:, 1]
    order = x[:, 0].argsort()
    assert (np.diff(predicted[order]) > 0).all()
    for rows in (order[-800:], order[-4000:-800]):
        assert predicted[rows].mean() == pytest.approx(risks[rows].mean(), abs=0.08)


@given(st.integers(0, 999), st.sampled_from([1, 2, 12]))
def test_a_curve_keeps_the_ranking_even_where_the_labels_go_against_it(seed, decimals):
    rng = np.random.default_rng(seed)
    second = np.sort(expit(rng.normal(scale=3, size=400)).round(decimals))
    answer = np.column_stack([1 - second, second])
    y = (rng.uniform(size=400) < 0.5 + 0.4 * np.sin(9 * second + seed)).astype(int)
    curve = fit_curve(answer, y, start=(answer + 0.01) / 1.02)
    assert np.array_equal(np.diff(curve.probabilities(answer)[:, 1]) > 0, np.diff(second) > 0)
