"""Small inputs that break tools of this kind."""

import asyncio
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

from tests.fakes.models import Spy, messy, table
from vipcop_remote import Budget, Limits, VipcopError, VipcopWarning, aoptimize, load, optimize

X, Y = table(300)
SMALL = {"max_rows": 40, "budget": Budget(calls=11)}


def notes(result):
    return " ".join(result.summary.notes)


@pytest.mark.parametrize(
    "labels",
    [[2, 185, 46], ["b", "NA", "None"], [True, False], [0.0, 1.0], ["10", "9"], ["007", "7"], [-1, 1]],
    ids=str,
)
@pytest.mark.parametrize("wrap", [np.array, list, pd.Series, pd.Categorical, pd.array])
def test_the_original_labels_come_back(labels, wrap):
    x, codes = table(200, classes=len(labels), noise=0)
    y = [labels[code] for code in codes]
    is_doubtful = labels == ["007", "7"] or (labels == [2, 185, 46] and wrap is not pd.Categorical)
    with pytest.warns(VipcopWarning, match="classes") if is_doubtful else nullcontext():
        optimize(x, wrap(y), strategy="balanced", max_rows=100, run_dir="run")
    result = load("run")
    assert result.classes.tolist() == sorted(labels)
    assert type(result.classes.tolist()[0]) is type(labels[0])
    assert np.mean(result.predict(x) == np.array(y)) > 0.8
    assert np.array_equal(result.classes[result.predict_proba(x).argmax(1)], result.predict(x))


def test_codes_are_fixed_by_the_training_table_and_an_unseen_category_is_missing():
    frame, labels = messy()
    spy = Spy()
    result = optimize(frame, labels, backend=spy, **SMALL)
    new = frame[:3].assign(colour=["red", "purple", None], joined=[pd.Timestamp("1970-01-02"), pd.NaT, pd.NaT])
    with pytest.warns(VipcopWarning, match="Unseen categories in 'colour'"):
        result.predict(new)
    request = spy.requests[-1]
    assert request.categorical == (1, 3, 4)
    assert np.array_equal(request.queries[:, [1, 5]], [[2, 86400], [np.nan] * 2, [np.nan] * 2], equal_nan=True)


def test_useless_columns_are_named_and_never_chosen():
    frame = pd.DataFrame({"empty": np.nan, "one": 1, "word": "a", "useful": X[:, 0], "row_id": np.arange(300) * 3})
    result = optimize(frame.assign(code=[f"c{at}" for at in range(300)]), Y, max_columns=2, **SMALL)
    assert list(result.columns) == [3]
    assert result.column_values.argmax() == 3
    assert "constant: 'empty', 'one', 'word'" in notes(result)
    assert "ids: 'row_id', 'code'" in notes(result)


def test_a_leak_is_named_and_kept():
    result = optimize(pd.DataFrame({"a": X[:, 0], "copy": np.where(Y, "y", "n")}), Y, **SMALL)
    assert "leak: 'copy'" in notes(result)
    assert "copy" in result.column_names


def test_huge_values_become_missing_and_the_column_is_named():
    frame, spy = pd.DataFrame(X.copy(), columns=list("abcd")), Spy()
    frame.loc[::3, "c"] = np.resize([np.inf, -np.inf, 1e300], 100)
    result = optimize(frame, Y, backend=spy, **SMALL)
    assert "missing, in 'c'" in notes(result)
    with pytest.warns(VipcopWarning, match="'c' count as missing"):
        assert np.isfinite(result.predict_proba(frame)).all()
    assert all(np.nanmax(np.abs(np.vstack([each.x, each.queries]))) < 9 for each in spy.requests)


def test_rows_are_aligned_by_position():
    frame = pd.DataFrame(X, index=np.random.default_rng(0).integers(0, 99, 300))
    assert np.array_equal(optimize(frame, Y, **SMALL).rows, optimize(X, Y, **SMALL).rows)
    with pytest.raises(VipcopError, match="index"):
        optimize(frame, pd.Series(Y), **SMALL)


@pytest.mark.parametrize("max_rows", [40, 100])
def test_a_table_that_fits_is_used_whole_for_no_calls(max_rows):
    result = optimize(X[:40], Y[:40], max_rows=max_rows)
    assert (list(result.rows), result.calls, result.stop_reason) == (list(range(40)), 0, "fits")
    assert "All 40 rows fit" in str(result)


def test_rows_that_fit_are_all_used_after_a_column_search():
    x, y = table(120, columns=30)
    result = optimize(x, y, max_rows=120, max_columns=8)
    assert len(result.rows) == 120
    assert {0, 1} <= set(result.columns)
    assert result.calls <= 32


def test_a_table_barely_over_the_limit_still_fills_the_context():
    assert len(optimize(X[:105], Y[:105], max_rows=100).rows) == 100


def test_ten_validation_rows_that_lack_a_class():
    y = Y.copy()
    y[:2] = 2
    options = {"task": "classification", "strategy": "vipcop", "max_rows": 30}
    result = optimize(X[:290], y[:290], validation=(X[290:], y[290:]), **options)
    assert np.isfinite(result.row_values).all()
    assert {each.verdict for each in result.summary.check.comparisons} == {"too little data to tell"}


def test_a_mostly_zero_target_is_covered():
    y = np.where(X[:, 0] > np.quantile(X[:, 0], 0.97), X[:, 0] * 10, 0)
    spy = Spy()
    result = optimize(X, y, backend=spy, **SMALL)
    assert y[result.rows].max() > 0
    assert all(request.y.max() > 0 for request in spy.requests)


def test_new_rows_are_matched_by_name():
    frame, labels = messy()
    result = optimize(frame, labels, **SMALL)
    shuffled = frame[frame.columns[::-1]].assign(extra=1)
    assert np.array_equal(result.predict_proba(shuffled), result.predict_proba(frame))
    assert result.predict_proba(frame[:0]).shape == (0, 2)
    with pytest.raises(VipcopError, match="lacks these columns: 'size'"):
        result.predict(frame.drop(columns="size"))
    with pytest.raises(VipcopError, match=r"'size' holds numbers.*'large'"):
        result.predict(frame.assign(size="large"))


def test_missing_labels_are_left_out_and_positions_keep_their_meaning():
    y = np.where(np.arange(300) % 3 == 0, np.nan, Y)
    result = optimize(X, y, **SMALL)
    assert not np.isnan(y[result.rows]).any()
    assert "missing label: 100" in notes(result)
    assert np.array_equal(result.context_table().to_numpy(), np.column_stack([X, y])[result.rows])


class Narrow(Spy):
    limits = Limits(rows=30)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": np.ones(300)}, "only one class"),
        ({"y": np.full(300, 2.5), "metric": "rmse"}, "constant"),
        ({"y": Y[:-1]}, "299 labels for a table of 300"),
        ({"y": np.full(300, np.nan)}, "no labels"),
        ({"y": np.where(Y, np.inf, 0)}, "infinite"),
        ({"y": np.where(Y, "a", "b"), "metric": "rmse"}, "needs numbers"),
        ({"y": X[:, 0], "metric": "roc_auc"}, "too many to be classes"),
        ({"X": X[:, 0]}, "two-dimensional"),
        ({"X": X[:0], "y": Y[:0]}, "no rows"),
        ({"X": np.ones((300, 2))}, "empty or constant"),
        ({"X": pd.DataFrame(X, columns=list("aabc"))}, "more than one column named 'a'"),
        ({"validation": (X[:5], np.ones(5, int))}, "only one class"),
        ({"validation": (X[:5, :2], Y[:5])}, "2 columns"),
        ({"y": np.where(Y, "yes", "no"), "validation": (X, Y)}, "no training row has: '0', '1'"),
        ({"metric": "auc"}, "Unknown metric 'auc'"),
        ({"metric": "rmse", "task": "classification"}, "for regression"),
        ({"strategy": "best"}, "Unknown strategy 'best'"),
        ({"backend": "gpt"}, "Unknown backend 'gpt'"),
        ({"backend": Narrow()}, "at most 30 rows, and this context has 40"),
        ({"max_rows": 0}, "max_rows"),
        ({"y": np.arange(300) % 9, "task": "classification", "max_rows": 5}, "5 rows cannot hold all 9"),
        ({"budget": 32}, "must be a Budget"),
        ({"budget": Budget(tokens=1000)}, "no price"),
    ],
)
def test_bad_input_is_refused_before_any_call(arguments, message):
    arguments = {"X": X, "y": Y, "backend": Spy(), **SMALL, **arguments}
    with pytest.raises(VipcopError, match=message):
        optimize(**arguments)
    assert not getattr(arguments["backend"], "requests", None)


async def test_the_blocking_call_works_inside_a_running_loop():
    assert np.array_equal(optimize(X, Y, **SMALL).rows, (await aoptimize(X, Y, **SMALL)).rows)
    assert len(asyncio.all_tasks()) == 1
