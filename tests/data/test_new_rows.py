"""New rows are read as the training table was, and whatever is lost is said."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from vipcop_remote import VipcopError, load, optimize
from vipcop_remote.core.schema.formats import STYLE, Style
from vipcop_remote.core.schema.inference import infer_column
from vipcop_remote.data.building import build_problem
from vipcop_remote.errors import VipcopWarning
from vipcop_remote.workflows.queries import encode_queries

pytestmark = pytest.mark.filterwarnings("error::vipcop_remote.errors.VipcopWarning")
PERCENTAGES = [f"{each}%" for each in range(5, 65)]


def trained_on(cells, **options):
    frame = pd.DataFrame({"a": cells, "b": np.arange(len(cells)) / 7})
    return optimize(frame, np.arange(len(cells)) % 2, **options)


def read(result, cells):
    return encode_queries(result.summary, pd.DataFrame({"a": cells, "b": 0.0}))[:, 0].tolist()


@pytest.mark.parametrize(
    ("trained", "new"),
    [
        ([False, True], [0, 1]),
        ([False, True], ["0.0", "true"]),
        ([0, 1], ["FALSE", "true"]),
        (["0", "1", "x"], [False, True]),
        (["007", "010"], [7, 10.0]),
        (["007", "010"], ["7.0", "+10"]),
        (pd.Categorical([1.5, 7]), ["1.50", "007"]),
        (["007", "7"], ["007", 7]),
    ],
)
def test_a_category_is_known_in_another_type_or_format(trained, new):
    assert infer_column("a", pd.Series(trained)).encode(pd.Series(new)).tolist() == [0, 1]


def test_a_word_that_fits_two_categories_is_neither():
    assert np.isnan(infer_column("a", pd.Series(["007", "07"])).encode(pd.Series([7]))).all()


def test_beyond_the_commonest_categories_a_rare_one_is_not_taken_for_its_twin():
    column = infer_column("a", pd.Series([f"{each:05}" for each in range(1000)] * 2 + ["7"]))
    assert np.array_equal(column.encode(pd.Series([8, "7", "00007"])), [8, np.nan, 7], equal_nan=True)


@given(st.lists(st.text("017.-aA", min_size=1, max_size=4), min_size=1, unique=True))
def test_distinct_categories_stay_distinct(words):
    values = pd.Series(words, dtype="category")
    assert len(set(infer_column("a", values).encode(values))) == len(words)


def test_a_group_is_known_in_another_format():
    frame = pd.DataFrame({"a": [1.0, 2, 3, 4], "who": ["007", "008", "009", "9"]})
    later = frame.assign(who=[7, 8, 9, 10])
    problem = build_problem(frame, [0, 1, 0, 1], (later, [0, 1, 0, 1]), group="who")
    assert problem.groups.tolist() == [0, 1, 2, 3, 0, 1, 3, 4]


@pytest.mark.parametrize(
    ("trained", "new", "number"),
    [
        (["1,5", "2"], "1.200", 1200),
        (["1,200.5", "2"], "1,200", 1200),
        (["1,5", "2"], 1.234, 1.234),
        (["13/01/1970", "14/01/1970"], "02-01-1970 00:00", 86400),
        (["01/13/1970", "01/14/1970"], "01-02-70", 86400),
        (PERCENTAGES, "12%", 0.12),
    ],
)
def test_one_ambiguous_row_is_read_as_training_was(trained, new, number):
    trained_on(trained, run_dir="run")
    assert read(load("run"), pd.Series([new], dtype=object)) == [number]


@pytest.mark.parametrize(
    ("trained", "new", "numbers"),
    [
        (PERCENTAGES, [12], [0.12]),
        (PERCENTAGES, [0.12], [0.12]),
        (PERCENTAGES, ["12", "30%"], [0.12, 0.3]),
        (np.arange(5.5, 65), ["12%"], [12]),
        (np.arange(5.5, 65) / 100, ["12%"], [0.12]),
    ],
)
def test_a_percentage_is_never_a_hundred_times_off(trained, new, numbers):
    trained_on(trained, run_dir="run")
    with pytest.warns(VipcopWarning, match="'a'.*percent"):
        assert read(load("run"), new) == pytest.approx(numbers)


def test_a_number_that_could_be_either_percentage_is_refused():
    with pytest.raises(VipcopError, match=r"0\.5% or 50%"):
        read(trained_on(["0.2%", *PERCENTAGES]), [0.5])


def test_validation_rows_without_percent_signs_are_put_on_the_same_scale():
    y = np.arange(60) % 2
    with pytest.warns(VipcopWarning, match="percent"):
        problem = build_problem(pd.DataFrame({"a": PERCENTAGES}), y, (pd.DataFrame({"a": range(5, 65)}), y))
    assert np.array_equal(problem.x[:60], problem.x[60:])


@pytest.mark.parametrize(
    ("trained", "new"), [(["x", "y"], "z"), ([1.5, 2], np.inf), ([1.5, 2], "-inf"), ([1.5, 2], 1e300)]
)
def test_what_becomes_missing_is_named(trained, new):
    with pytest.warns(VipcopWarning, match="in 'a' count as missing"):
        assert np.isnan(read(trained_on(trained), [new])).all()


def test_a_gap_is_no_cause_for_a_warning():
    assert np.isnan(read(trained_on(["x", "y"]), [None, ""])).all()


def test_a_plain_program_sees_the_warning_each_time():
    program = "from vipcop_remote.data.warning import warn_every_time as w\nfor _ in range(2): w('lost')"
    root = {"cwd": __file__.rsplit("tests", 1)[0], "capture_output": True, "text": True}
    assert subprocess.run([sys.executable, "-c", program], **root).stderr.count("VipcopWarning: lost") == 2


@pytest.mark.parametrize("empty", [np.nan, None, pd.NaT])
def test_a_column_that_is_empty_in_training_blocks_nothing(empty):
    frame = pd.DataFrame({"a": empty, "b": np.arange(6) / 7})
    y = np.arange(6) % 2
    problem = build_problem(frame, y, (frame.assign(a="text"), y), test=(frame[["b"]], y))
    assert np.isnan(problem.x[:, 0]).all()
    with pytest.warns(VipcopWarning, match="'a' was empty"):
        assert np.isnan(read(optimize(frame, y, keep=["a"]), ["text"])).all()


def test_dates_with_the_year_first_stay_so_in_a_file_that_has_the_day_first():
    new = pd.Series(["01-02-03"])
    new.attrs = {STYLE: Style(day_first=True)}
    column = infer_column("a", pd.Series(["99-01-25", "98-01-26"]))
    assert column.decode(column.encode(new))[0] == pd.Timestamp("2001-02-03", tz="UTC")
