"""Large values with small differences survive single precision."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from vipcop_backends.server.contexts import KeptContexts
from vipcop_backends.server.decode import from_json
from vipcop_remote import load, optimize
from vipcop_remote.core.schema.columns import encode
from vipcop_remote.core.schema.inference import infer_column, infer_columns
from vipcop_remote.data.building import build_problem
from vipcop_remote.runs.records import to_json

RNG = np.random.default_rng(0)
SMALL = RNG.permutation(300) % 50
LARGE = {
    "seconds": pd.Series(1.7e9 + SMALL),
    "ids": pd.Series(10**12 + SMALL),
    "negative": pd.Series(-(10**12) + SMALL),
    "nullable": pd.Series(10**12 + SMALL, dtype="Int64"),
    "nanoseconds": pd.Series(17 * 10**17 + SMALL),
    "nanoseconds in a file": pd.Series(17 * 10**17 + SMALL).astype(str).astype("string[pyarrow]"),
    "text": pd.Series(10**12 + SMALL).astype(str),
    "timestamps": pd.Series(pd.to_datetime(1_700_000_000 + SMALL, unit="s")),
    "tiny steps": pd.Series(1 + SMALL * 1e-9),
}


def as_a_model_sees(values):
    frame = pd.DataFrame({"a": values})
    return encode(infer_columns(frame), frame)[0][:, 0].astype(np.float32)


@pytest.mark.parametrize("kind", LARGE)
def test_every_difference_survives(kind):
    ranks = np.unique(as_a_model_sees(LARGE[kind]), return_inverse=True)[1]
    assert np.array_equal(ranks, SMALL)


@pytest.mark.parametrize("kind", LARGE)
def test_a_saved_context_encodes_to_the_same_numbers(kind):
    column = infer_column("a", LARGE[kind])
    numbers = column.encode(LARGE[kind])
    assert np.array_equal(column.encode(column.decode(numbers)), numbers)


@pytest.mark.parametrize("sentinel", [0, -999, 9e15])
@pytest.mark.parametrize("copies", [1, 900, 200_000])
def test_a_sentinel_hides_nothing(sentinel, copies):
    values = np.append(np.full(copies, sentinel), 1e12 + SMALL)
    assert len(np.unique(as_a_model_sees(values))) == 51


@pytest.mark.parametrize(
    "values",
    [
        RNG.normal(size=300),
        RNG.lognormal(15, 2, 300),
        2000 + SMALL,
        10**6 + SMALL,
        40.7 + RNG.normal(0, 0.05, 300),
        pd.date_range("2024-01-01", periods=300, freq="13h"),
    ],
)
def test_an_ordinary_column_has_no_offset(values):
    assert infer_columns(pd.DataFrame({"a": values}))[0].offset == 0


@given(st.integers(-(10**15), 10**15), st.lists(st.none() | st.integers(0, 999), min_size=1), st.sampled_from([0, -1]))
def test_decoding_gives_back_the_whole_numbers(base, steps, sentinel):
    values = pd.Series([sentinel, *(step and base + step for step in steps)], dtype=float)
    column = infer_column("a", values)
    assert np.array_equal(column.decode(column.encode(values)), values, equal_nan=True)


def test_a_saved_run_predicts_from_small_differences():
    frame = pd.DataFrame({"at": 10**12 + SMALL})
    optimize(frame, SMALL > 24, backend=DecisionTreeClassifier(), run_dir="run")
    result = load("run", backend=DecisionTreeClassifier())
    assert np.array_equal(result.predict(frame), SMALL > 24)
    assert np.array_equal(result.context_table()["at"], frame["at"])


def test_the_target_and_the_time_keep_their_own_numbers():
    frame = pd.DataFrame({"at": 1e12 + SMALL, "copy": 1e12 + SMALL / 4})
    problem = build_problem(frame, frame["copy"], time="at")
    assert np.array_equal(problem.y, frame["copy"])
    assert np.array_equal(problem.times, frame["at"])
    assert "leak: 'copy'" in " ".join(problem.notes)


def test_the_server_shifts_context_and_queries_alike():
    rows = (1e12 + SMALL)[:, None].tolist()
    body = {"task_config": {"task": "classification"}, "x_train": rows, "y_train": SMALL % 2, "x_test": rows[:3]}
    request = from_json(to_json(body), KeptContexts()).request
    assert len(np.unique(request.x.astype(np.float32))) == 50
    assert np.array_equal(request.queries, request.x[:3])


class SinglePrecision(DecisionTreeRegressor):
    def fit(self, X, y):
        return super().fit(X, np.float32(y))


def test_a_target_with_a_large_offset_keeps_its_differences():
    result = optimize(SMALL[:, None], 1e12 + SMALL, task="regression", backend=SinglePrecision())
    assert np.array_equal(result.predict(SMALL[:, None]), 1e12 + SMALL)
