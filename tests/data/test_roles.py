"""Splits that do not leak, and columns that are not ordinary features."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, strategies as st

from tests.fakes.models import Spy, messy, table
from vipcop_remote import Budget, VipcopError, compare, load, optimize
from vipcop_remote.data.building import build_problem
from vipcop_remote.data.splitting import split
from vipcop_remote.strategies.registry import STRATEGIES

SMALL = {"max_rows": 60, "budget": Budget(calls=16)}


def panel(rows=900, seed=0):
    """`a` differs in every row, so it tells which rows were sent."""
    (x, y), rng = table(rows, 6, seed=seed), np.random.default_rng(seed)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(200, size=rows), "D")
    more = {"day": days, "who": rng.integers(120, size=rows), "key": [f"{at:05}" for at in range(rows)]}
    return pd.DataFrame(x, columns=list("abcdef")).assign(**more), y


@given(st.integers(0, 99), st.sampled_from([{"time": "day"}, {"group": "who"}, {"time": "day", "group": "key"}]))
def test_no_time_or_group_is_on_both_sides(seed, roles):
    frame, y = panel(300, seed)
    problem = split(build_problem(frame, y, **roles), np.random.default_rng(seed))
    train, validation, holdout = (frame.iloc[rows] for rows in (problem.train, problem.validation, problem.holdout))
    assert 200 < len(train) < 270
    assert len(train) + len(validation) + len(holdout) == 300
    if "time" in roles:
        assert train["day"].max() < validation["day"].min() <= validation["day"].max() < holdout["day"].min()
    else:
        assert sum(part["who"].nunique() for part in (train, validation, holdout)) == frame["who"].nunique()


@pytest.mark.parametrize("strategy", ["guided", "routed", "vipcop"])
@pytest.mark.parametrize("role", ["time", "group"])
@pytest.mark.parametrize("max_columns", [3, 9])
def test_every_query_is_later_than_its_context_or_of_another_group(strategy, role, max_columns):
    (frame, y), spy, name = panel(), Spy(), {"time": "day", "group": "who"}[role]
    optimize(frame, y, backend=spy, strategy=strategy, keep=["a"], max_columns=max_columns, **{role: name}, **SMALL)
    by_row = frame.set_index("a")[name]
    assert len(spy.requests) > 6
    for request in spy.requests:
        held, asked = by_row[request.x[:, 0]], by_row[request.queries[:, 0]]
        assert held.max() < asked.min() if role == "time" else not asked.isin(held).any()


def test_groups_expose_a_score_that_only_memorises_and_widen_the_interval():
    rng = np.random.default_rng(0)
    who = np.repeat(np.arange(200), 15)
    frame = pd.DataFrame(rng.normal(size=(200, 4))[who] + 0.02 * rng.normal(size=(3000, 4))).assign(who=who)
    y = (rng.random(200) < 0.5)[who]
    naive, honest = (optimize(frame, y, max_rows=400, **roles) for roles in ({"ignore": "who"}, {"group": "who"}))
    assert naive.summary.check.value > 0.95
    assert honest.summary.check.value < 0.8
    assert np.median(honest.label_quality) < 0.7 < np.median(naive.label_quality)
    by_row, by_group = honest.evaluate(frame.drop(columns="who"), y), honest.evaluate(frame, y)
    assert by_group.value - by_group.low > 2 * (by_row.value - by_row.low)


def test_under_drift_the_context_comes_from_recent_rows():
    x, y = table(4000)
    frame = pd.DataFrame(x).assign(when=np.arange(4000))
    result = optimize(frame, y ^ (frame["when"] < 2000), time="when", max_rows=100)
    assert np.median(result.rows) > 2300
    assert result.summary.check.value > 0.85
    assert "by time ('when')" in str(result)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_kept_columns_are_in_every_context_and_ignored_ones_in_none(strategy):
    (frame, y), spy = panel(), Spy()
    frame["junk"] = [[1]] * len(frame)
    options = {"keep": ["f"], "ignore": ["a", "junk", "day"], "id": "key", "max_columns": 2}
    result = optimize(frame, y, backend=spy, strategy=strategy, **options, **SMALL)
    assert all(np.isin(each.x, frame["f"]).any() and not np.isin(each.x, frame["a"]).any() for each in spy.requests)
    assert len(result.predict(frame[result.column_names])) == len(frame)


def test_ids_are_carried_into_the_outputs():
    frame, y = panel()
    optimize(frame, y, id="key", run_dir="run", augment="rows", **SMALL)
    result = load("run")
    own = result.rows[result.rows < len(frame)]
    assert list(result.context_table()["key"][: len(own)]) == list(frame["key"][own])
    assert list(pd.read_parquet("run/row_values.parquet")["id"][: len(frame)]) == list(frame["key"])
    assert frame["key"][result.summary.highlights.worst_rows[0].row] in result.report()


def test_a_comparison_takes_the_same_roles():
    (frame, y), spy = panel(), Spy()
    compare(frame, y, backends=[spy], time="day", ignore=["a"], max_rows=60, draws=1, budget=Budget(calls=14))
    assert spy.requests
    assert not any(np.isin(each.x, frame["a"]).any() for each in spy.requests)


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"time": "dya"}, "no column 'dya'.*'day'"),
        ({"time": "key"}, "must hold dates or numbers"),
        ({"group": np.arange(900)}, "name of a column"),
        ({"keep": ["a"], "ignore": ["a"]}, "both kept and ignored"),
        ({"keep": list("abc"), "max_columns": 2}, "3 columns must be kept"),
        ({"time": "day", "group": "who"}, "groups that are new"),
    ],
)
def test_a_wrong_role_is_refused(roles, message):
    with pytest.raises(VipcopError, match=message):
        optimize(*panel(), **roles, **SMALL)


def test_validation_rows_that_leak_are_named():
    frame, y = panel()
    result = optimize(frame[:600], y[:600], validation=(frame[600:], y[600:]), group="who", **SMALL)
    assert "whose group is in the training rows" in str(result)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_polars_and_arrow_give_what_pandas_does(convert):
    frame, labels = messy()
    other, expected = convert(frame.assign(outcome=labels)), optimize(frame, labels, **SMALL)
    result = optimize(other.select(list(frame)), other["outcome"], **SMALL)
    assert result.contexts == expected.contexts
    assert np.array_equal(result.predict_proba(other), expected.predict_proba(frame))


def test_free_text_is_left_out_and_rare_categories_of_many_become_missing():
    (x, y), rng = table(6000), np.random.default_rng(0)
    words = {"remark": [f"it was order number {at % 4000}" for at in range(6000)], "town": rng.zipf(1.1, 6000) % 3000}
    frame = pd.DataFrame(x).assign(**words, plan=np.resize(["Pro", "basic", "pro"], 6000)).astype({"town": "category"})
    result = optimize(frame, y, strategy="balanced")
    assert "free text, which a model cannot read from codes: 'remark'" in str(result)
    assert "1,000 commonest categories get a code, and unless the column is target-encoded" in str(result)
    assert "the rest count as missing, in 'town'" in str(result)
    assert "'Pro' and 'pro' in 'plan'" in str(result)
    common = frame[frame["town"] == 1][:9]
    answers = [result.predict_proba(common.assign(plan=word)) for word in ("basic", "BASIC")]
    assert np.array_equal(*answers)


@pytest.mark.parametrize("roles", [{"time": "day"}, {"group": "who"}])
def test_a_search_asks_about_fresh_training_rows_too(roles):
    frame, y = panel(2000)
    spy = Spy()
    result = optimize(frame, y, backend=spy, keep=["a"], **roles, **SMALL)
    asked = [set(request.queries[:, 0]) & set(frame["a"][result.row_searched]) for request in spy.requests]
    assert len({frozenset(rows) for rows in asked if rows}) > 1
