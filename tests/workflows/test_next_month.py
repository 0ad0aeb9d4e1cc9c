"""Life after a search: evaluating it, and starting the next from it."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, f1_score, log_loss, roc_auc_score

from tests.fakes.models import Spy, messy, table
from vipcop_remote import Budget, VipcopError, dry_run, optimize

SMALL = {"max_rows": 60, "budget": Budget(calls=16)}


def test_an_evaluation_is_what_scikit_learn_says_of_the_predictions():
    result, (frame, labels) = optimize(*messy(), metric="balanced_accuracy", **SMALL), messy(seed=1)
    found = result.evaluate(frame, labels)
    assert found.low < found.value == pytest.approx(balanced_accuracy_score(labels, result.predict(frame)))
    assert (found.rows, found.calls, found.at_search) == (600, 1, result.summary.check.value)
    other = result.evaluate(frame, labels, metric="log_loss")
    assert other.value == pytest.approx(log_loss(labels, result.predict_proba(frame)))
    assert not other.calls


def test_unlabelled_rows_are_not_sent_and_a_new_class_counts_as_wrong():
    (x, y), spy = table(), Spy()
    result = optimize(x, y, backend=spy, metric="accuracy", **SMALL)
    found = result.evaluate(x, np.where(np.arange(600) < 100, np.nan, np.where(np.arange(600) < 350, 7, y)))
    assert found.rows == len(spy.requests[-1].queries) == 500
    assert 0.4 < found.value <= 0.5
    assert "'7'" in str(found)


@pytest.mark.parametrize(
    ("labels", "metric", "message"),
    [
        (["a", "b"] * 300, "accuracy", "not among"),
        ([1] * 600, "accuracy", "one class"),
        ([0, 1] * 300, "rmse", "regression"),
        ([0, 1] * 300, None, "your own function"),
    ],
)
def test_what_cannot_be_scored_costs_nothing(labels, metric, message):
    x, y = table()
    result = optimize(x, y, metric=f1_score, **SMALL)
    with pytest.raises(VipcopError, match=message):
        result.evaluate(x, labels, metric=metric)
    with pytest.raises(VipcopError, match=message):
        result.dry_run(x, labels, metric=metric)
    assert not result.prediction_calls


def months(drift):
    x, y = table(3000, columns=5)
    frame = pd.DataFrame(x, columns=list("abcde")).assign(key=[f"k{at}" for at in range(3000)])
    later = np.where(drift, x[:, 2] > 0, y)
    order = np.random.default_rng(0).permutation(np.arange(200, 3000))
    return (frame[:1500], y[:1500]), (frame.iloc[order], later[order])


@pytest.mark.parametrize("drift", [False, True])
def test_the_new_context_is_judged_against_the_old_on_rows_that_neither_saw(drift):
    (january, february), spy = months(drift), Spy()
    old = optimize(*january, backend=spy, id="key", run_dir="january", **SMALL)
    spy.requests.clear()
    quote = dry_run(*february, backend=spy, start_from="january", **SMALL)
    new = optimize(*february, backend=spy, start_from="january", **SMALL)
    gain, asked = new.summary.check.comparisons[-1], spy.requests[-1].queries[-new.summary.check.rows :]
    assert (gain.baseline, gain.low > 0.1) == ("earlier", drift)
    assert "the earlier one" in str(new)
    assert len(spy.requests) == new.calls <= quote.calls == 16
    holdout = february[0]["a"].isin(asked[:, 0]).to_numpy()
    assert holdout.sum() == len(asked)
    assert not january[0]["a"].isin(asked[:, 0]).any()
    assert gain.value == pytest.approx(
        roc_auc_score(february[1][holdout], old.predict_proba(february[0][holdout])[:, 1]), abs=0.1 if drift else 1e-6
    )
    still_there = set(january[0]["a"].iloc[old.rows]) & set(february[0]["a"])
    assert any(still_there <= set(request.x[:, 0]) for request in spy.requests[:3])


@pytest.mark.parametrize("strategy", ["guided", "routed", "vipcop"])
def test_without_ids_rows_are_matched_by_their_cells(strategy):
    frame, labels = messy(900)
    options = {"strategy": strategy, "max_columns": 4, "max_rows": 60}
    old = optimize(frame[:600], labels[:600], **options)
    new = optimize(frame[::-1], labels[::-1], start_from=old, **options)
    found = int(re.search(r"(\d+) were candidates", str(new))[1])  # rows with the same cells count once
    assert 0.9 * len(old.rows) <= found <= len(old.rows)
    assert "the earlier one" in str(new)


def test_an_earlier_run_that_does_not_fit_is_refused():
    (frame, y), _ = months(False)
    old = optimize(frame, y, run_dir="old", **SMALL)
    for arguments, message in (
        ({"X": frame.drop(columns="a"), "y": y}, "needs columns.*'a'"),
        ({"X": frame, "y": frame["a"]}, "is for classification"),
        ({"X": frame, "y": np.where(y, "p", "q")}, "other classes"),
        ({"X": frame, "y": y, "run_dir": "old"}, "its own folder"),
    ):
        with pytest.raises(VipcopError, match=message):
            optimize(**arguments, start_from=old, **SMALL)


@pytest.mark.parametrize(
    ("trained", "given"), [([False, True], [0, 1]), ([0, 1], ["0.0", "1"]), (["stay", "churn"], ["STAY", "Churn"])]
)
def test_labels_are_matched_however_they_are_typed(trained, given):
    x, y = table()
    result = optimize(x, np.array(trained)[y], **SMALL)
    assert result.evaluate(x, np.array(given)[y]).value == result.evaluate(x, np.array(trained)[y]).value > 0.9
