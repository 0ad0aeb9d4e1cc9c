"""Writing files whole or not at all, and tables a batch at a time."""

import gzip
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from vipcop_remote.errors import InputError

EXCEL_ROWS = 1_048_575
_FORMULA = r"^(?![-+]\d*\.?\d*$)(?=[-+=@\t\r])"
Write = Callable[[pd.DataFrame], object]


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


def require_room(path: Path | None, rows: int) -> None:
    if path and path.suffix.lower() == ".xlsx" and rows > EXCEL_ROWS:
        raise InputError(f"A sheet holds {EXCEL_ROWS:,} rows, and there are {rows:,}. Write CSV or Parquet.")


@contextmanager
def table_writer(path: Path | None) -> Iterator[Write]:
    """Parquet, Excel, TSV or CSV by the file's ending, where text may end in .gz. None is CSV on standard output."""
    if path is None:
        yield _text(sys.stdout, ",")
        return
    name = path.name.lower()
    if name.endswith((".xls", ".ods")):
        raise InputError(f"Cannot write {path}. For a spreadsheet, end the name in .xlsx.")
    with replacing(path) as scratch, ExitStack() as stack:
        if name.endswith((".parquet", ".pq")):
            yield _parquet(scratch, stack)
        elif name.endswith(".xlsx"):
            yield _excel(scratch, stack)
        else:
            opener: Any = gzip.open if name.endswith(".gz") else open
            file = stack.enter_context(opener(scratch, "wt", encoding="utf-8", newline=""))
            yield _text(file, "\t" if name.removesuffix(".gz").endswith(".tsv") else ",")


def _text(file: TextIO, separator: str) -> Write:
    headers = iter([True])

    def write(table: pd.DataFrame) -> None:
        words = table.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"])
        table = table.assign(**{name: _inert(column) for name, column in words.items()})
        header = next(headers, False) and list(_inert(table.columns.to_series()))
        table.to_csv(file, index=False, sep=separator, header=header)

    return write


def _inert(words: pd.Series) -> pd.Series:
    """With an apostrophe before any text that a spreadsheet would run as a formula."""
    return words.astype("string[python]").str.replace(_FORMULA, "'", regex=True)


def _parquet(path: Path, stack: ExitStack) -> Write:
    writers: list[pq.ParquetWriter] = []

    def write(table: pd.DataFrame) -> None:
        batch = pa.Table.from_pandas(table, writers[0].schema if writers else None, preserve_index=False)
        if not writers:
            writers.append(stack.enter_context(pq.ParquetWriter(path, batch.schema)))
        writers[0].write_table(batch)

    return write


def _excel(path: Path, stack: ExitStack) -> Write:
    import xlsxwriter

    as_text = {"strings_to_formulas": False, "strings_to_urls": False, "remove_timezone": True}
    options = {"constant_memory": True, "default_date_format": "yyyy-mm-dd hh:mm:ss", **as_text}
    sheet, written = stack.enter_context(xlsxwriter.Workbook(path, options)).add_worksheet(), 0
    sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))  # else "{=...}" is a formula

    def write(table: pd.DataFrame) -> None:
        nonlocal written
        rows = table.astype(object).where(table.notna(), None).to_numpy().tolist()
        for row in rows if written else [list(table.columns), *rows]:
            sheet.write_row(written, 0, row)
            written += 1

    return write
