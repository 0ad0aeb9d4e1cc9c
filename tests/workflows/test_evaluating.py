"""What `evaluate` reports: the value that predictions achieve, and what weakens it."""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk
from sklearn.linear_model import LinearRegression

from vipcop_remote import Budget, VipcopError, load, optimize

SMALL = {"max_rows": 60, "budget": Budget(calls=6)}


def frauds(seed, rows=600):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    return x, np.where(x[:, 0] + 0.7 * rng.normal(size=rows) > 1.3, "fraud", "ok")


def missed_frauds(y, said):
    return np.mean(np.where(y == "fraud", 30, 1) * (y != said))


@pytest.fixture(scope="module")
def result():
    return optimize(*frauds(0), **SMALL)


def test_the_runs_own_function_scores_what_predict_gives():
    optimize(*frauds(0), metric=missed_frauds, run_dir="run", **SMALL)
    result = load("run")
    x, y = frauds(1)
    found = result.evaluate(x, y, metric=missed_frauds)
    assert found.value == pytest.approx(missed_frauds(y, result.predict(x)))
    assert found.at_search == result.summary.check.value


@pytest.mark.parametrize(
    ("metric", "function"),
    [
        ("balanced_accuracy", sk.balanced_accuracy_score),
        ("recall", partial(sk.recall_score, pos_label="fraud")),
        (missed_frauds, missed_frauds),
    ],
)
def test_another_metric_scores_what_predict_gives_too(result, metric, function):
    x, y = frauds(1)
    found = result.evaluate(x, y, metric=metric)
    assert found.value == pytest.approx(function(y, result.predict(x)))
    assert found.at_search is None


def test_a_run_with_a_scoring_name_needs_no_metric_to_be_evaluated():
    optimize(*frauds(0), metric="neg_brier_score", run_dir="run", **SMALL)
    result = load("run")
    x, y = frauds(1)
    found = result.evaluate(x, y)
    assert found.value == pytest.approx(-sk.brier_score_loss(y == "ok", result.predict_proba(x)[:, 1]))
    assert found.at_search == result.summary.check.value


def test_another_function_of_the_same_name_is_not_the_runs_own():
    result = optimize(*frauds(0), metric=lambda y, said: np.mean(y != said), **SMALL)
    assert result.evaluate(*frauds(1), metric=lambda y, said: missed_frauds(y, said)).at_search is None


def test_a_function_named_like_a_metric_is_not_replaced_by_that_metric():
    def recall(y, said):
        return np.mean(said[y == "ok"] == "ok")

    result = optimize(*frauds(0), metric=recall, **SMALL)
    with pytest.raises(VipcopError, match="your own function"):
        result.evaluate(*frauds(1))


def test_the_positive_word_stays_the_one_that_the_search_took():
    x = np.random.default_rng(0).normal(size=(400, 2))
    y = np.where(x[:, 0] + x[:, 1] ** 2 > 0.5, "yes", "no")
    mostly_no = np.flatnonzero(y == "no").repeat(3).tolist() + np.flatnonzero(y == "yes")[:20].tolist()
    result = optimize(x, y, validation=(x[mostly_no], y[mostly_no]), metric="f1", **SMALL)
    assert result.evaluate(x, y).value == pytest.approx(sk.f1_score(y, result.predict(x), pos_label="yes"))


def test_negative_predictions_end_neither_a_search_nor_an_evaluation():
    x = np.random.default_rng(0).normal(size=(400, 2))
    y = np.exp(2 * x[:, 0])
    result = optimize(x, y, backend=LinearRegression(), metric=sk.mean_gamma_deviance, **SMALL)
    found = result.evaluate(x, y, metric=sk.mean_gamma_deviance)
    assert np.isfinite(result.summary.check.value)
    assert f"raised to score them: {np.sum(result.predict(x) <= 0)}." in str(found)


def test_new_rows_get_no_note(result):
    assert result.evaluate(*frauds(1)).notes == []


@pytest.mark.parametrize("times", [1, 4])
def test_rows_that_the_context_holds_are_counted(result, times):
    x, y = frauds(0)
    found = result.evaluate(np.tile(x, (times, 1)), np.tile(y, times))
    assert f"holds {60 * times} of these {600 * times:,} rows" in str(found)


def test_they_are_counted_in_a_loaded_run_with_text_dates_and_gaps():
    x, y = frauds(0, rows=50)
    frame = pd.DataFrame(
        {
            "amount": np.where(x[:, 0] < -1, np.nan, x[:, 0]),
            "shop": np.where(x[:, 1] > 0, "north", "south"),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(x[:, 2], "D"),
        }
    )
    optimize(frame, y, run_dir="run")
    assert "holds 50 of these 50 rows" in str(load("run").evaluate(frame, y))


@pytest.mark.parametrize(("columns", "levels"), [(3, 2), (5, 3), (10, 2), (2, 30), (3, 20)])
def test_rows_that_are_equal_by_chance_get_no_note(columns, levels):
    rng = np.random.default_rng(0)
    x = rng.integers(levels, size=(1200, columns))
    y = x[:, 0] + rng.normal(size=1200) > levels / 2
    result = optimize(x[:300], y[:300], max_rows=300)
    assert result.evaluate(x[300:], y[300:]).notes == []


def test_copies_of_a_row_do_not_narrow_the_interval(result):
    x, y = frauds(1, rows=200)
    once = result.evaluate(x, y)
    copied = result.evaluate(np.repeat(x, 9, axis=0), np.repeat(y, 9))
    assert copied.low == pytest.approx(once.low)


@pytest.mark.parametrize("times", [1, 5])
def test_a_class_with_few_distinct_rows_is_named(result, times):
    x, y = frauds(1)
    rows = np.append(np.flatnonzero(y == "ok"), np.repeat(np.flatnonzero(y == "fraud")[:4], times))
    assert "too narrow: 'fraud'" in str(result.evaluate(x[rows], y[rows]))


def test_our_own_metrics_are_evaluated_without_scikit_learn():
    optimize(*frauds(0), metric="neg_log_loss", run_dir="run", **SMALL)
    program = (
        "import sys, numpy, vipcop_remote\n"
        "vipcop_remote.load('run').evaluate(numpy.eye(3), ['ok', 'fraud', 'ok'])\n"
        "print('sklearn' in sys.modules)"
    )
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert finished.stdout == "False\n"
