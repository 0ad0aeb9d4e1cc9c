import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from vipcop_remote import VipcopError
from vipcop_remote.core.schema.inference import infer_column

VALUES = st.one_of(
    st.lists(st.none() | st.floats(-1e30, 1e30), min_size=1).map(lambda values: pd.Series(values, dtype=float)),
    st.lists(st.none() | st.text("ab N=0", max_size=3), min_size=1).map(pd.Series),
    st.lists(st.none() | st.booleans(), min_size=1).map(pd.Series),
    st.lists(st.none() | st.integers(0, 4 * 10**12), min_size=1).map(
        lambda values: pd.Series(pd.to_datetime(pd.array(values, "Int64"), unit="ms"))
    ),
)


@given(VALUES)
def test_a_saved_context_encodes_to_the_same_numbers(values):
    column = infer_column("a", values)
    numbers = column.encode(values)
    assert np.array_equal(column.encode(column.decode(numbers)), numbers, equal_nan=True)


@pytest.mark.parametrize(
    ("words", "kind", "numbers"),
    [
        (["1.5", " 2 ", "NA", "?", "1e3"], "number", [1.5, 2, np.nan, np.nan, 1000]),
        (["1,5", "2"], "number", [1.5, 2]),
        (["1,200.5", "3"], "number", [1200.5, 3]),
        (["1.200,5", "(3)", "4-", "\u22121", "#DIV/0!"], "number", [1200.5, -3, -4, -1, np.nan]),
        (["1.200", "3.100"], "number", [1.2, 3.1]),
        (["13/01/1970", "02/01/1970"], "date", [12 * 86400, 86400]),
        (["1/13/1970 0:01", "1/2/1970 0:00"], "date", [12 * 86400 + 60, 86400]),
        (["$1,200.50", "-$3", "($4)", "5 €", "12.5%"], "number", [1200.5, -3, -4, 5, 0.125]),
        (["13/01/1970", "02/01/1970 00:01"], "date", [12 * 86400, 86460]),
        (["1.2.10", "1.3.11"], "category", [0, 1]),
        (["2 Jan 1970"], "date", [86400]),
        (["1", "2", "3+"], "category", [0, 1, 2]),
        (["NA", "EU", None], "category", [1, 0, np.nan]),
        (["007", "7"], "category", [0, 1]),
        (["TRUE", "false"], "category", [1, 0]),
        (["1970-01-02", "1970-01-01T01:00:00+01:00", ""], "date", [86400, 0, np.nan]),
    ],
)
def test_text_is_typed_by_what_it_holds(words, kind, numbers):
    column = infer_column("a", pd.Series(words))
    assert column.kind == kind
    assert np.array_equal(column.encode(pd.Series(words)), numbers, equal_nan=True)


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["1,200", "5"], "1,200"),
        (["01/02/2024", "03/03/2024"], "01/02/2024"),
        ([*map(str, range(30)), "about 7"], "about 7"),
    ],
)
def test_what_is_ambiguous_or_stray_is_named_and_not_guessed(words, named):
    with pytest.raises(VipcopError, match=f"'price'.*'{named}'"):
        infer_column("price", pd.Series(words))


def test_new_rows_are_read_in_the_training_tables_format():
    assert infer_column("a", pd.Series(["1,5"])).encode(pd.Series(["2,693"])) == [2.693]
    assert infer_column("a", pd.Series(["13/01/1970"])).encode(pd.Series(["02/01/1970"])) == [86400]
