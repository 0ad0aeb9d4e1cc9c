"""Text labels are classes, and a task that could be either is announced."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from vipcop_remote import VipcopError, load, optimize
from vipcop_remote.core.schema.formats import STYLE, Style
from vipcop_remote.data.building import build_problem
from vipcop_remote.data.target import codes_among
from vipcop_remote.errors import VipcopWarning

X = np.random.default_rng(0).normal(size=(150, 2))
pytestmark = pytest.mark.filterwarnings("ignore::vipcop_remote.errors.VipcopWarning")


def labels_of(distinct):
    return pd.Series(np.resize(np.array(distinct, object), len(X)))


def in_a_file(distinct):
    labels = labels_of(distinct).astype("string[pyarrow]")
    labels.attrs = {STYLE: Style()}
    return labels


@pytest.mark.parametrize(
    "distinct",
    [
        ["1.1", "1.10", "1.2"],
        ["250", "250.0", "250.00"],
        ["TRUE", "True", "true"],
        ["1,200", "5"],
        ["01/02/2024", "02/01/2024"],
        [f"{each}.10" for each in range(25)],
        [*map(str, range(30)), "other"],
        ["90071992547409930000", "90071992547409930001"],
    ],
    ids=lambda distinct: distinct[-1],
)
@pytest.mark.parametrize(("make", "task"), [(labels_of, None), (in_a_file, "classification")])
def test_text_labels_are_never_merged(distinct, make, task):
    problem = build_problem(X, make(distinct), task=task)
    assert problem.classes[problem.y].tolist() == labels_of(distinct).tolist()


@given(
    st.lists(st.text("01.aA ", min_size=2, max_size=4).filter(lambda word: word.strip(" .")), min_size=2, unique=True)
)
def test_any_strings_come_back_as_they_are(distinct):
    problem = build_problem(X, labels_of(distinct))
    assert problem.classes[problem.y].tolist() == labels_of(distinct).tolist()


def test_a_saved_run_keeps_labels_that_look_alike_apart():
    optimize(X, labels_of(["1.1", "1.10"]), run_dir="run")
    assert load("run").context_table()["target"].tolist() == labels_of(["1.1", "1.10"]).tolist()


def test_strings_are_a_quantity_only_when_asked():
    codes = labels_of([str(100 + each) for each in range(25)])
    assert build_problem(X, codes).task == "classification"
    assert build_problem(X, codes, task="regression").y[0] == 100


def test_measurements_given_as_strings_are_refused_with_the_way_out():
    with pytest.raises(VipcopError, match='task="regression"'):
        build_problem(X, X[:, 0].astype(str))


def test_numbers_in_a_file_are_numbers():
    assert build_problem(X, in_a_file(["10", " 9", "NA"])).classes.tolist() == [9, 10]


@pytest.mark.parametrize(
    ("count", "taken", "other"), [(5, "classes", "regression"), (25, "quantity", "classification")]
)
def test_whole_numbers_say_which_task_was_taken(count, taken, other):
    with pytest.warns(VipcopWarning, match=f"{taken}.*--task {other}") as caught:
        problem = build_problem(X, np.arange(150) % count)
    assert str(caught[0].message) in problem.notes


@pytest.mark.filterwarnings("error::vipcop_remote.errors.VipcopWarning")
@pytest.mark.parametrize(
    ("count", "settled"), [(2, {}), (150, {}), (5, {"task": "regression"}), (5, {"metric": "rmse"})]
)
def test_a_plain_task_is_not_announced(count, settled):
    assert build_problem(X, np.arange(150) % count, **settled).notes == ()


def test_a_class_called_na_is_named():
    assert "not as a missing label: 'NA'" in build_problem(X, in_a_file(["female", "male", "NA"])).notes[0]


@pytest.mark.parametrize(
    ("classes", "labels"),
    [([False, True], ["0", "true"]), ([0, 1], [False, True]), (["007", "010"], [7, 10.0]), ([7, 10], ["007", "10.0"])],
)
def test_a_label_is_known_in_another_type(classes, labels):
    problem = build_problem(X, labels_of(classes), (X, labels_of(labels)))
    assert np.array_equal(problem.y[:150], problem.y[150:])
    assert codes_among(pd.Series(labels), problem.classes).tolist() == [0, 1]


def test_a_new_label_is_not_taken_for_one_that_its_table_has_too():
    assert codes_among(pd.Series(["1.1", "1.10"]), np.array(["1.1", "1.2"], object)).tolist() == [0, -1]


@pytest.mark.parametrize("distinct", [[0, 1], [False, True], ["a", "b"], [0.0, 1.0]])
def test_a_masked_label_is_missing(distinct):
    problem = build_problem(X, np.ma.array(np.resize(distinct, 150), mask=np.arange(150) < 10))
    assert problem.train.tolist() == list(range(10, 150))
    assert repr(problem.classes.tolist()) == repr(distinct)


def test_measurements_with_odd_words_are_not_quietly_made_classes():
    with pytest.warns(VipcopWarning, match="look like numbers, which are taken as classes"):
        build_problem(X, in_a_file([*map(str, range(40)), "<5", ">99", "n.d.", "lost"]))


def test_dates_are_no_target():
    with pytest.raises(VipcopError, match="holds date values"):
        build_problem(X, pd.date_range("2024-01-01", periods=150))


def test_validation_labels_without_percent_signs_are_put_on_the_same_scale():
    problem = build_problem(X, in_a_file([f"{each}%" for each in range(150)]), (X, np.arange(150)))
    assert np.array_equal(problem.y[:150], problem.y[150:])
