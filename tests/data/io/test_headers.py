"""A data row is never taken for the header, and a valid header is never refused."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from vipcop_remote import VipcopError
from vipcop_remote.data.io.reading import Reading, read_labelled


def read(text, target, **reading):
    Path("table").write_text(text)
    return read_labelled("table", target, Reading(**reading))


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("0.5,11,0\n0.25,2,1\n0.75,13,0\n", "2"),
        ("0.5,11,spam\n0.25,12,ham\n0.75,13,spam\n", "spam"),
        ("0.5,11,a\n0.25,12,b\n0.75,13,rare\n0.5,14,a\n", "rare"),
        ("0,1,2\n2,1,0\n0,2,2\n", "2"),
        ("red,0,x\nblue,2,y\n", "2"),
        ("red,big,x\nblue,2,y\nblue,big,y\n", "2"),
        ("0.5,11,a\n0.25,12,b\n", "label"),
        ("red,big\nblue,small\n", "label"),
    ],
)
def test_a_file_without_a_header_is_refused_and_the_option_is_named(text, target):
    with pytest.raises(VipcopError, match="--no-header"):
        read(text, target)


@pytest.mark.parametrize(
    ("text", "target", "columns"),
    [
        ("a,,spam\n1,x,ham\n2,y,spam\n", "spam", ["a", "Unnamed: 1"]),
        ("a,,spam\nu,x,ham\nv,y,spam\n", "spam", ["a", "Unnamed: 1"]),
        ("kind,,price\nprice,1,2\nother,3,4\n", "price", ["kind", "Unnamed: 1"]),
        ("0,1,2\n0.5,7,1\n0.25,8,0\n", "2", ["0", "1"]),
        ("land,2019,2020\nx,5,6\ny,7,8\n", "2020", ["land", "2019"]),
        ("400,410,y\n0.5,0.6,a\n0.7,0.8,b\n", "y", ["400", "410"]),
        ('"a","y"\n"1",0.5,u\n"2",0.7,v\n', "y", ["Unnamed: 0", "a"]),
        ("a\ty\nMazda RX4\t0.5\t1\nFiat 128\t0.7\t0\n", "y", ["Unnamed: 0", "a"]),
    ],
)
def test_a_header_is_found_and_no_row_is_lost(text, target, columns):
    rows, labels = read(text, target)
    assert list(rows.columns) == columns
    assert len(labels) == 2


def test_a_header_of_numbers_can_be_declared():
    text = "400,410\n0.5,0.6\n0.7,0.8\n"
    with pytest.raises(VipcopError, match="give --header"):
        read(text, "410")
    assert list(read(text, "410", header=True)[1]) == ["0.6", "0.8"]


def test_without_a_header_columns_are_named_by_position():
    rows, labels = read("1,5;x;2,5\n3,5;y;4,5\n", "1", header=False)
    assert rows.to_dict("list") == {"0": ["1,5", "3,5"], "2": ["2,5", "4,5"]}
    assert list(labels) == ["x", "y"]


def test_a_sheet_without_a_header_is_refused_or_read_whole():
    pd.DataFrame({"a": [0.5, 1, 2.5], "b": [0, 1, 0]}).to_excel("table.xlsx", header=False, index=False)
    with pytest.raises(VipcopError, match="--no-header"):
        read_labelled("table.xlsx", "1", Reading())
    assert list(read_labelled("table.xlsx", "1", Reading(header=False))[1]) == ["0", "1", "0"]


def test_a_separator_at_the_end_of_each_row_is_not_taken_for_row_names():
    with pytest.raises(VipcopError, match="4 fields, and its header has 3"):
        read("a,b,y\n1,2,u,\n3,4,v,\n", "y")


def test_a_very_wide_file_is_read():
    wide = pd.DataFrame(np.random.default_rng(0).random((3, 8000))).add_prefix("x").assign(y=1)
    assert read(wide.to_csv(index=False), "y")[0].shape == (3, 8000)


@pytest.mark.parametrize(
    "cell",
    ["Flat 2, Rose Court, 1 High St,\nLeeds, West Yorkshire, UK", "ends in a break\n", "long " * 40_000],
    ids=range(3),
)
def test_a_quoted_cell_is_read_as_it_is(cell):
    table = pd.DataFrame({"y": [0, 1], "a": 1, "b": 2, "c": 3, "d": 4, "note": ["ok", cell]})
    assert list(read(table.to_csv(index=False), "y")[0]["note"]) == ["ok", cell]


def test_two_stray_quotes_that_pair_up_are_refused():
    with pytest.raises(VipcopError, match="stray quote"):
        read('a,b,y\n1,",p\n2,x,q\n3,x,p\n4,",q\n', "y")
