"""Reading and writing table files."""

import csv
import difflib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa

from vipcop_remote.errors import InputError

_FORMULA = r"^(?![-+]\d*\.?\d*$)(?=[-+=@\t\r])"


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def read_table(path: Path) -> pd.DataFrame:
    """A Parquet file, or delimited UTF-8 text. Text stays text here: `schema` decides what is a number."""
    if not path.exists():
        raise InputError(f"There is no file {path}.")
    try:
        return pd.read_parquet(path) if is_parquet(path) else _read_delimited(path)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as Parquet.") from error
    except (OSError, ValueError, csv.Error, pa.ArrowException) as error:
        raise InputError(f"{path} cannot be read as a table: {str(error).strip()}") from error


def _read_delimited(path: Path) -> pd.DataFrame:
    with path.open(encoding="utf-8-sig", newline="") as file:
        header = next((line for line in file if line.strip()), "")
    separator = max(",;\t|", key=lambda each: len(next(csv.reader([header], delimiter=each))))
    # Read with no header, pandas neither renames a repeated name nor takes a surplus first field for an index.
    cells = pd.read_csv(
        path, sep=separator, header=None, dtype=str, keep_default_na=False, na_values=[""], encoding="utf-8-sig"
    ).dropna(how="all")
    if cells.empty:
        raise ValueError("it is empty")
    names = [f"Unnamed: {at}" if pd.isna(name) else name.strip() for at, name in enumerate(cells.iloc[0])]
    return cells.iloc[1:].set_axis(names, axis="columns").reset_index(drop=True)


def read_labelled(path: Path, target: str) -> tuple[pd.DataFrame, pd.Series]:
    """A table's other columns, and its `target` column."""
    table = read_table(path).rename(columns=str)
    names = list(table.columns)
    if names.count(target) > 1:
        raise InputError(f"{path} has {names.count(target)} columns named {target!r}.")
    if target not in names:
        near = difflib.get_close_matches(target, names, 1)
        listed = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
        hint = f"Did you mean {near[0]!r}?" if near else f"Its columns are {listed}."
        raise InputError(f"{path} has no target column {target!r}. {hint}")
    return table.drop(columns=target), table[target]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file that becomes `path` if the block succeeds, so that `path` is never partly written."""
    scratch = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        if path.is_dir():
            raise IsADirectoryError(0, "it is a folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    try:
        yield scratch
        scratch.replace(path)
    finally:
        with suppress(FileNotFoundError):
            scratch.unlink()


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Parquet, TSV or CSV, by the file's ending."""
    if is_parquet(path):
        table.to_parquet(path, index=False)
    else:
        for_spreadsheets(table).to_csv(path, index=False, sep="\t" if path.suffix.lower() == ".tsv" else ",")


def for_spreadsheets(table: pd.DataFrame) -> pd.DataFrame:
    """The table with an apostrophe before any text that a spreadsheet would run as a formula."""
    return table.replace(_FORMULA, "'", regex=True)
