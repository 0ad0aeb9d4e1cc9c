"""Files as people save them."""

import gzip
import io
from datetime import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, strategies as st

from vipcop_remote import VipcopError, VipcopWarning
from vipcop_remote.core.schema.dates import ISO, parse_dates, parse_iso_dates
from vipcop_remote.core.schema.formats import NUMBERS
from vipcop_remote.core.schema.numbers import parse_numbers, parse_plain_numbers
from vipcop_remote.data import limits
from vipcop_remote.data.building import build_problem
from vipcop_remote.data.io.outputs import table_writer
from vipcop_remote.data.io.reading import Reading, open_table, read_labelled

FRAME = pd.DataFrame(
    {
        "größe": np.arange(30) * 101.25 - 200,
        "count": np.arange(30) % 7 * 1200,
        "zip": np.resize(["01234", "98765", "00501"], 30),
        "note": np.resize(["NA", "a, b; c", 'say "€"', "two\nlines"], 30),
        "day": pd.date_range("2024-01-01", periods=30),
        "label": np.resize(["None", "Sí"], 30),
    }
)
CLEAN = build_problem(FRAME.iloc[:, :-1], FRAME["label"])


def text(frame=FRAME, **options):
    return frame.to_csv(index=False, **options)


def excel(*sheets):
    file = io.BytesIO()
    with pd.ExcelWriter(file) as book:
        for at, (frame, top) in enumerate(sheets):
            frame.to_excel(book, sheet_name=f"s{at}", index=False, startrow=top)
    return file.getvalue()


def read(data, **reading):
    Path("table").write_bytes(data.encode() if isinstance(data, str) else data)
    return build_problem(*read_labelled("table", "label", Reading(**reading)))


GERMAN = FRAME.assign(count=FRAME["count"].map("{:,}".format).str.replace(",", "."))
SAVED = {
    "tabs": text(sep="\t"),
    "bars": text(sep="|"),
    "decimal commas, and points for thousands": text(GERMAN, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "commas for thousands": text(FRAME.assign(count=FRAME["count"].map("{:,}".format))),
    "a byte-order mark": text(lineterminator="\r\n").encode("utf-8-sig"),
    "old Mac line ends": text(lineterminator="\r\n").replace("\r\n", "\r"),
    "Windows": text().encode("cp1252"),
    "UTF-16": text(sep="\t").encode("utf-16"),
    "a title": 'Sales, by day; "2024"\n\n' + text(sep=";"),
    "a padded title that names the target": "label,by day,,,,\n,,,,,\n" + text(),
    "export details that name the target": "Target:,label,by day,2024,,\n" + text(),
    "a row of units": text().replace("label\n", "label\n-,-,,,,\n"),
    "a line for Excel": "sep=;\n" + text(sep=";"),
    "blank lines, and empty rows at the end": text().replace("\n1", "\n\n  \n1") + ",,,,,\n\n",
    "a header in capitals": text(FRAME.rename(columns={"label": " LABEL "})),
    "American dates": text(date_format="%m/%d/%Y"),
    "gzip": gzip.compress(text().encode("utf-16")),
    "Parquet": FRAME.to_parquet(),
    "Excel, with a title and another sheet": excel((pd.DataFrame({"about": ["this"]}), 0), (FRAME, 3)),
}


@pytest.mark.parametrize("how", SAVED)
def test_each_gives_the_clean_table(how):
    problem = read(SAVED[how])
    assert np.array_equal(problem.x, CLEAN.x)
    assert np.array_equal(problem.y, CLEAN.y)
    assert [(each.name, each.categories) for each in problem.columns] == [
        (each.name, each.categories) for each in CLEAN.columns
    ]
    assert list(problem.classes) == ["None", "Sí"]


@pytest.mark.parametrize(
    ("data", "option", "reading", "first"),
    [
        ('a,label\n"1,200",x\n5,y\n', "--decimal", {"decimal": ","}, 1.2),
        ('a,label\n"1,200",x\n5,y\n', "--decimal", {"decimal": "."}, 1200),
        ("a,label\n02/01/1970,x\n03/03/1970,y\n", "--day-first", {"day_first": True}, 86400),
        ("a,label\n02/01/1970,x\n03/03/1970,y\n", "--month-first", {"day_first": False}, 31 * 86400),
        ("a;label\n1.200;x\n5;y\n", "--decimal", {"decimal": ","}, 1200),
        (excel((FRAME[2:], 0), (FRAME, 0)), "--sheet", {"sheet": "s1"}, -200),
        ("a,label\n1,みどり色\n2,y\n".encode("cp932"), "--encoding", {"encoding": "cp932"}, 1),
    ],
    ids=range(7),
)
def test_what_is_ambiguous_names_the_option_that_settles_it(data, option, reading, first):
    with pytest.raises(VipcopError, match=option):
        read(data)
    assert read(data, **reading).x[0, 0] == first


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "table is empty"),
        ("a,label", "no rows"),
        ("a,label\n1,x\n2,y,3\n", "3 fields, and its header has 2: '2,y,3'"),
        ("a,b,label\n1,2,x\n2,", "2 fields"),
        ('a,label\n1,"x\n2,y\n3,x\n', "never closes"),
        ('a,b,label\n1,"x,p\n2,y,q\n3,y,p\n4,"z,q\n', "stray quote"),
        ("a,label\n" + "x,1\ny,2\n" * 3 + "Total,9\n", "row of totals"),
        (b"PK\x03\x04 and no more", "not an Excel workbook"),
        (gzip.compress(text().encode())[:-30], "cannot be read"),
        ("a,label,label\n1,x,y\n", "2 columns named 'label'"),
    ],
    ids=range(10),
)
def test_a_broken_file_is_refused(data, message):
    with pytest.raises(VipcopError, match=message):
        read(data)


@pytest.mark.parametrize("how", ["tabs", "Parquet", "Excel, with a title and another sheet"])
@pytest.mark.parametrize("unit", ["rows", "columns", "cells", "bytes"])
def test_a_table_beyond_a_limit_is_refused(how, unit, monkeypatch):
    monkeypatch.setitem(limits.MOST, unit, 5)
    with pytest.raises(VipcopError, match=f"over 5 {unit}"):
        read(SAVED[how])


@pytest.mark.parametrize("how", ["tabs", "Parquet"])
@pytest.mark.parametrize(("size", "lengths"), [(7, [7, 7, 7, 7, 2]), (15, [15, 15]), (99, [30])])
def test_batches_hold_every_row_once(how, size, lengths):
    read(SAVED[how])
    with open_table("table", ["ZIP"], Reading()) as file:
        batches = list(file.batches(size))
    assert list(map(len, batches)) == lengths
    assert pd.concat(batches).to_dict("list") == {"zip": list(FRAME["zip"])}


@given(
    st.lists(st.text("0123.,-+e N", max_size=5) | st.sampled_from(["NA", "inf", "0x1", "1_0"]), min_size=1, max_size=3)
)
def test_the_quick_way_to_read_numbers_agrees_with_the_careful_one(words):
    for number_format in NUMBERS:
        quick = parse_plain_numbers(pa.chunked_array([words]), number_format)
        assert quick is None or np.array_equal(quick, parse_numbers(words, number_format), equal_nan=True)


def test_text_stays_text_in_a_spreadsheet():
    words = ["=1+1", "{=A1}", "@x", "007", "https://example.com", "-5"]

    def write_in_two_parts(name):
        with table_writer(Path(name)) as write:
            for part in (words[:2], words[2:]):
                write(pd.DataFrame({"=id": part, "n": -1.5}))

    write_in_two_parts("out.xlsx")
    with pytest.warns(VipcopWarning, match="leading apostrophe"):
        write_in_two_parts("out.tsv.gz")
    rows = list(openpyxl.load_workbook("out.xlsx").active.rows)
    assert [(row[0].value, row[0].data_type) for row in rows] == [(word, "s") for word in ["=id", *words]]
    written = pd.read_csv("out.tsv.gz", sep="\t", dtype=str).to_dict("list")
    assert written == {"'=id": ["'=1+1", "{=A1}", "'@x", *words[3:]], "n": ["-1.5"] * 6}


@pytest.mark.parametrize(
    "data", ["a,label\n3.263,x\n", excel((pd.DataFrame({"a": [3.263], "label": "x"}), 0))], ids=["CSV", "Excel"]
)
def test_a_file_with_decimal_points_is_not_read_with_the_training_files_commas(data):
    (column,) = read("a;label\n1,5;x\n2,25;y\n").columns
    Path("new").write_bytes(data.encode() if isinstance(data, str) else data)
    assert column.encode(read_labelled("new", "label", Reading())[0]["a"]) == [3.263]


def test_a_merged_cell_holds_for_each_of_its_rows():
    book = openpyxl.Workbook()
    for row in ([], [None, "shop", "label"], [None, "north", "x"], [None, None, "y"], [None, "south", "x"]):
        book.active.append(row)
    book.active.merge_cells("B3:B4")
    book.save("merged.xlsx")
    assert list(read_labelled("merged.xlsx", "label", Reading())[0]["shop"]) == ["north", "north", "south"]


@pytest.mark.parametrize("decimal", [None, ","])
def test_a_workbooks_real_numbers_keep_their_value_beside_text_with_decimal_commas(decimal):
    Path("book").write_bytes(excel((pd.DataFrame({"a": [1.234, 7], "b": ["1,5", "2,125"], "label": ["x", "y"]}), 0)))
    assert build_problem(*read_labelled("book", "label", Reading(decimal=decimal))).x.tolist() == [
        [1.234, 1.5],
        [7, 2.125],
    ]


def test_a_number_among_a_workbooks_categories_keeps_its_name():
    Path("book").write_bytes(excel((pd.DataFrame({"a": [7.125, "XL"], "b": ["1,5", "2"], "label": ["x", "y"]}), 0)))
    assert build_problem(*read_labelled("book", "label", Reading())).columns[0].categories == ["7.125", "XL"]


def test_an_empty_cell_is_a_row_to_predict_where_there_is_one_column():
    pd.DataFrame({"a": [1, None, 3]}).to_csv("one.csv", index=False)
    with open_table("one.csv", ["a"], Reading()) as file:
        assert [len(batch) for batch in file.batches(10)] == [3]


@given(
    st.lists(st.datetimes(datetime(1700, 1, 1), datetime(2200, 1, 1)), min_size=1),
    st.sampled_from(
        ["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.%f", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S-03:30"]
    ),
)
def test_iso_dates_are_the_same_by_the_quick_way_and_the_careful_one(dates, form):
    words = [*(date.strftime(form) for date in dates), "NA"]
    np.testing.assert_array_equal(parse_iso_dates(pa.chunked_array([words])), parse_dates(words, ISO))
