"""Each format is read or named, and a small file cannot fill the memory."""

import bz2
import gzip
import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from vipcop_remote import VipcopError
from vipcop_remote.data import limits
from vipcop_remote.data.building import build_problem
from vipcop_remote.data.io.reading import Reading, open_table, read_labelled

FRAME = pd.DataFrame({"a": np.arange(40) / 8, "b": np.resize(["x", "y", "z"], 40), "label": np.resize(["u", "v"], 40)})
CSV = FRAME.to_csv(index=False).encode()


def read(path="table"):
    return read_labelled(path, "label", Reading())


def write_parts(path):
    path.mkdir()
    (path / "_SUCCESS").touch()
    FRAME[:25].to_parquet(path / "part-0.parquet")
    FRAME[25:].to_parquet(path / "part-1.parquet")


def write_database(path):
    with closing(sqlite3.connect(path)) as database:
        FRAME.to_sql("table", database)


def write_array(path, save):
    with path.open("wb") as file:
        save(file, np.ones((3, 3)))


READ = {
    "Feather": FRAME.to_feather,
    "JSON Lines": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "gzipped JSON Lines": lambda path: FRAME.to_json(path, orient="records", lines=True, compression="gzip"),
    "Parquet parts": write_parts,
    "UTF-16 without a mark": lambda path: path.write_bytes(CSV.decode().encode("utf-16-le")),
}
NAMED = {
    "a JSON array": lambda path: FRAME.to_json(path, orient="records", indent=2),
    "JSON, but not JSON Lines": FRAME.to_json,
    "not JSON Lines": lambda path: FRAME.to_json(path, orient="table"),
    "ARFF": lambda path: path.write_bytes(b"% about\n@RELATION t\n@attribute a numeric\n@data\n1\n"),
    "spaces": lambda path: FRAME.to_csv(path, sep=" "),
    "SQLite": write_database,
    "pickle": FRAME.to_pickle,
    "npy": lambda path: write_array(path, np.save),
    "npz": lambda path: write_array(path, np.savez),
    "zip archive": lambda path: FRAME.to_csv(path, compression="zip"),
    "tar archive": lambda path: FRAME.to_csv(path, compression="tar"),
    "bzip2": lambda path: path.write_bytes(bz2.compress(CSV)),
    "xz": lambda path: path.write_bytes(lzma.compress(CSV)),
    "zstd": lambda path: path.write_bytes(pa.compress(CSV, "zstd", asbytes=True)),
    "Stata": FRAME.to_stata,
    "RDS": lambda path: path.write_bytes(gzip.compress(b"X\n\0\0\0\3\0\4")),
    "HTML": FRAME.to_html,
    "XML": lambda path: FRAME.to_xml(path, parser="etree"),
    "no Parquet parts": Path.mkdir,
}


@pytest.mark.parametrize("how", READ)
def test_each_format_gives_the_same_table(how):
    READ[how](Path("table"))
    expected = build_problem(FRAME[["a", "b"]], FRAME["label"])
    problem = build_problem(*read())
    assert np.array_equal(problem.x, expected.x)
    assert np.array_equal(problem.y, expected.y)


@pytest.mark.parametrize("name", NAMED)
def test_any_other_format_is_named(name):
    NAMED[name](Path("table"))
    with pytest.raises(VipcopError, match=name):
        read()


def test_a_key_that_a_later_line_brings_is_a_column():
    Path("table").write_text('{"label": 1}\n\n{"label": 0, "a": 2.50}\n')
    assert list(read()[0]["a"].fillna("gap")) == ["gap", "2.50"]


def test_a_folder_partitioned_by_a_column_has_that_column():
    FRAME.to_parquet("table", partition_cols=["b"])
    assert list(read()[0].sort_values("a")["b"]) == list(FRAME["b"])


def test_parts_with_different_columns_are_refused():
    write_parts(Path("table"))
    FRAME.drop(columns="a").to_parquet("table/part-2.parquet")
    with pytest.raises(VipcopError, match="different columns"):
        read()


@pytest.mark.parametrize("write", [pd.DataFrame.to_parquet, pd.DataFrame.to_feather])
def test_whole_number_categories_stay_categories(write):
    kinds = np.arange(100) % 25
    write(pd.DataFrame({"shop": pd.Categorical(kinds % 7 * 37), "label": pd.Categorical(kinds * 10)}), "table")
    problem = build_problem(*read())
    assert problem.columns[0].kind == "category"
    assert list(problem.classes) == list(range(0, 250, 10))


@pytest.mark.parametrize("index", [pd.RangeIndex(100, 180, 2), pd.Index(np.arange(40)[::-1])])
def test_a_saved_index_can_be_the_id_in_every_batch(index):
    FRAME.set_axis(index.rename("key")).to_parquet("table")
    with open_table("table", ["a", "key"], Reading()) as file:
        assert list(pd.concat(file.batches(15))["key"]) == list(index)


def write_repeated_text(path):
    text = pa.DictionaryArray.from_arrays(np.zeros(5000, "i4"), ["x" * 1000])
    pq.write_table(pa.table({"a": text, "label": np.zeros(5000)}), path, store_schema=False)


def write_repeated_cells(path):
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet().write_column(0, 0, ["label", *["x" * 30_000] * 200])


EXPANDING = {
    "gzip": lambda path: path.write_bytes(gzip.compress(b"a,label\n" + b"1,0\n" * 500_000)),
    "Parquet text": write_repeated_text,
    "Parquet zeros": lambda path: pd.DataFrame({"label": np.zeros(2 * 10**6)}).to_parquet(path, write_statistics=False),
    "a workbook's text": write_repeated_cells,
}


@pytest.mark.parametrize("how", EXPANDING)
def test_a_small_file_that_expands_hugely_is_refused(how, monkeypatch):
    monkeypatch.setattr(limits, "HARMLESS_BYTES", 1_000_000)
    EXPANDING[how](Path("table"))
    with pytest.raises(VipcopError, match="expands to over 200 times"):
        read()


def test_a_stray_cell_far_from_the_table_is_named():
    with xlsxwriter.Workbook("table") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["label", 0, 1])
        sheet.write("AO1048576", " ")
    with pytest.raises(VipcopError, match="AO1048576"):
        read()


def test_a_far_cell_that_is_only_formatted_does_no_harm():
    with xlsxwriter.Workbook("table") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["label", 0, 1])
        sheet.write_blank("AO1048576", None, book.add_format({"bold": True}))
    assert list(read()[1]) == ["0", "1"]
