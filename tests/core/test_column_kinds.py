"""No signal is lost on the way in, and a column that may be misread is named."""

from datetime import time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, strategies as st

from tests.fakes.models import Spy
from vipcop_remote import ContextClassifier, VipcopError, load, optimize
from vipcop_remote.core.schema.inference import infer_column
from vipcop_remote.data.building import build_problem

RNG = np.random.default_rng(0)
DAY = 86400
Y = np.arange(400) % 2


def notes_on(cells, y=Y, name="a", **roles):
    return " ".join(build_problem(pd.DataFrame({name: cells, "b": RNG.normal(size=len(y))}), y, **roles).notes)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        ([time(0, 1), time(13, 0, 0, 500_000), None], [60, 46800.5, np.nan]),
        (pd.array([time(0, 1), time(1)], pd.ArrowDtype(pa.time64("us"))), [60, 3600]),
        (["9:30", "10:00", "NA"], [34200, 36000, np.nan]),
        (["12:05 AM", "1:00 pm"], [300, 46800]),
        (["59:30", "1:02:03"], [3570, 3723]),
        (["PT1H30M", "P1DT2S"], [5400, DAY + 2]),
        ([Decimal("1.200"), Decimal("1E+3"), None], [1.2, 1000, np.nan]),
        (pd.array([Decimal("1.5"), None], pd.ArrowDtype(pa.decimal128(5, 2))), [1.5, np.nan]),
        *(
            (pd.to_datetime(["1970-02-01", "1970-05-01"]).strftime(form), [31 * DAY, 120 * DAY])
            for form in ("%b-%Y", "%B %Y", "%b-%y", "%m/%Y", "%m.%Y", "%Y-%m", "%Y/%m", "%Y %b", "%d %b %y")
        ),
        (["Sept 1970", "Feb. 1970"], [243 * DAY, 31 * DAY]),
        (["25-01-70", "26-01-70"], [24 * DAY, 25 * DAY]),
        (["70-01-25", "70-01-26"], [24 * DAY, 25 * DAY]),
        (["1970Q2", "Q1 1971"], [90 * DAY, 365 * DAY]),
        (pd.period_range("1970-01", periods=2, freq="Q"), [0, 90 * DAY]),
        (pd.Series([pd.Period("1970-01-05", "W"), None], dtype=object), [4 * DAY, np.nan]),
    ],
)
def test_times_dates_and_decimals_are_quantities(cells, numbers):
    column = infer_column("a", pd.Series(cells))
    assert np.array_equal(column.encode(pd.Series(cells)) + column.offset, numbers, equal_nan=True)


@given(st.lists(st.integers(-(10**6), 10**6), min_size=1))
def test_a_duration_is_the_same_in_each_form(seconds):
    objects = pd.Series([timedelta(seconds=each) for each in seconds], dtype=object)
    typed = pd.to_timedelta(objects)
    forms = [objects, typed, objects.map(str), typed.astype(str)]
    for trained in forms:
        column = infer_column("a", trained)
        for new in forms:
            assert column.decode(column.encode(new)).tolist() == seconds


def test_dates_that_may_start_with_a_short_year_are_not_guessed():
    with pytest.raises(VipcopError, match="the year could be first"):
        infer_column("a", pd.Series(["24-01-05", "24-02-27"]))


def test_an_empty_time_column_is_named():
    with pytest.raises(VipcopError, match="time column 'a' is empty"):
        notes_on(np.nan, time="a")


def test_a_time_of_day_is_not_a_plain_number():
    with pytest.raises(VipcopError, match="'12:30' cannot be read"):
        infer_column("a", pd.Series([1.5, 2])).encode(pd.Series(["12:30"]))


@pytest.mark.parametrize("dtype", [float, int, bool, str, "datetime64[D]"])
def test_a_masked_cell_is_a_gap(dtype):
    mask = RNG.random((400, 2)) < 0.2
    table = np.ma.array(RNG.integers(2, size=(400, 2)).astype(dtype), mask=mask)
    assert np.array_equal(np.isnan(build_problem(table, Y).x), mask)


@pytest.mark.parametrize("form", ["{} kmpl", "{}kg", "USD {}", "<{}", "{} sq ft", "{}°C"])
def test_numbers_with_other_text_are_named(form):
    cells = [form.format(each) for each in RNG.normal(20, 4, 400).round(1)]
    assert "Mostly numbers" in notes_on(cells)
    assert "Mostly numbers" not in notes_on(cells, categorical=["a"])


def test_measurements_with_many_odd_words_are_named():
    assert "Mostly numbers" in notes_on([*RNG.normal(50, 9, 395).round(1), "<5", ">99", "n.d.", "lost", "late"])


@pytest.mark.parametrize("form", ["{:05}", "shop {}", "N{}"])
def test_codes_in_text_raise_no_doubt(form):
    assert notes_on([form.format(each) for each in RNG.integers(60, size=400)]) == ""


def test_integers_whose_neighbours_are_unrelated_look_like_codes():
    shop = RNG.integers(40, size=4000)
    y = RNG.random(4000) < RNG.random(40)[shop]
    assert "look like codes: 'a'" in notes_on(shop, y)
    assert notes_on(shop, y, categorical=["a"]) == ""
    assert notes_on(shop, RNG.random(4000) < shop / 40) == ""


def test_integers_that_are_named_like_codes_are_named():
    assert "look like codes: 'shop_id'" in notes_on(RNG.integers(9, size=400), name="shop_id")


def test_the_counts_of_a_real_table_do_not_look_like_codes(pytestconfig):
    bank = pd.read_parquet(pytestconfig.rootpath / "examples/data/bank.parquet")
    assert build_problem(bank.drop(columns="target"), bank["target"]).notes == ()


@pytest.mark.parametrize("cells", [[10, 20, 30], [10.0, 20.0, 30.0], ["10", "20", "30"]])
def test_a_declared_column_is_categorical_through_a_saved_run(cells):
    frame = pd.DataFrame({"n": RNG.normal(size=400), "a": np.resize(cells, 400)})
    optimize(frame, Y, backend=Spy(), categorical=["a"], run_dir="run")
    spy = Spy()
    load("run", backend=spy).predict(pd.DataFrame({"n": 0.0, "a": [30, 10]}))
    assert spy.requests[-1].categorical == (1,)
    assert spy.requests[-1].queries[:, 1].tolist() == [2, 0]
    assert set(spy.requests[-1].x[:, 1]) == {0, 1, 2}


def test_an_arrays_column_is_declared_by_position():
    table = np.column_stack([RNG.normal(size=400), np.resize([10, 20, np.nan], 400)])
    problem = build_problem(table, Y, (table, Y), categorical=np.array([1]))
    assert np.array_equal(problem.x[400:403, 1], [0, 1, np.nan], equal_nan=True)


@pytest.mark.parametrize("dtype", [object, "string[pyarrow]", "category"])
def test_ids_are_kept_exactly(dtype):
    ids = [" a ", "true", "\uff21\u00b2", "1.0", "9" * 400, "007"]
    frame = pd.DataFrame({"key": pd.Series(ids, dtype=dtype), "a": np.arange(6.0)})
    optimize(frame, Y[:6], id="key", run_dir="run")
    assert load("run").context_table()["key"].tolist() == ids


def test_an_estimator_keeps_masks_too():
    mask = RNG.random((400, 2)) < 0.2
    labels = np.ma.array(Y, mask=np.arange(400) < 10)
    fitted = ContextClassifier().fit(np.ma.array(RNG.normal(size=(400, 2)), mask=mask), labels)
    assert np.array_equal(np.isnan(fitted.result_.saved.x), mask[10:])
