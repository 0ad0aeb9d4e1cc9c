"""Rows and values that could change their meaning on the way in, with nothing said."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from vipcop_remote import VipcopWarning
from vipcop_remote.core.schema.inference import infer_column
from vipcop_remote.data.building import build_problem
from vipcop_remote.data.io import delimited
from vipcop_remote.data.io.reading import Reading, open_table

NAIVE = pd.Series(pd.date_range("2024-01-01 08:00", periods=30, freq="7h"))
TOKYO = NAIVE.dt.tz_localize("Asia/Tokyo")


def first_column(text):
    Path("table").write_text(text)
    with open_table("table", ["a"], Reading()) as file:
        return file.read()["a"].fillna("").tolist()


@pytest.mark.parametrize(("trained", "new"), [(TOKYO, NAIVE), (NAIVE, TOKYO), (TOKYO.astype(str), NAIVE.astype(str))])
def test_a_time_zone_in_only_one_table_is_named(trained, new):
    with pytest.warns(VipcopWarning, match="'when' has a time zone"):
        infer_column("when", trained).encode(new)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("trained", "new"), [(TOKYO, TOKYO.dt.tz_convert("UTC")), (NAIVE, NAIVE.dt.tz_localize("UTC"))]
)
def test_the_same_instants_in_utc_need_no_warning(trained, new):
    column = infer_column("when", trained)
    assert np.array_equal(column.encode(new), column.encode(trained))


def test_a_duration_of_two_parts_is_named_where_training_does_not_settle_it():
    column = infer_column("lap", pd.Series(pd.to_timedelta([61, 75], unit="s")))
    with pytest.warns(VipcopWarning, match="read as hours and minutes"):
        column.encode(pd.Series(["1:01"]))


def test_arrows_categories_stay_categories():
    shops = pa.array([7, 14, 7]).dictionary_encode()
    assert infer_column("shop", pd.Series(shops, dtype=pd.ArrowDtype(shops.type))).kind == "category"


def test_a_categorical_of_many_whole_numbers_is_classes():
    problem = build_problem(np.arange(120.0)[:, None] / 7, pd.Categorical(np.arange(120) % 30))
    assert problem.task == "classification"


def test_an_empty_row_of_the_wrong_width_keeps_its_place():
    text = 'Title\n\na,b,c\n,\n1,"two\nlines",0\n\n  \n,,,,\n,\n2,x,0\n,,\n3,x,0\n,,,,\n'
    assert first_column(text) == ["", "1", "", "", "2", "", "3"]


def test_it_does_so_in_every_block(monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 100)
    cells = ["" if at % 7 == 3 else str(at) for at in range(2000)]
    text = "a,b,c\n" + "".join(f"{cell},x,0\n" if cell else ",\n" for cell in cells)
    assert first_column(text) == cells


def test_a_dash_in_a_table_of_one_column_is_a_row():
    assert first_column("a\n-\n1\n") == ["-", "1"]
