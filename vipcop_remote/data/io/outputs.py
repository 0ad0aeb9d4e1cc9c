"""Writing a table, a batch at a time."""

import csv
import gzip
import io
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from vipcop_remote.data.io.writing import replacing, standard_output
from vipcop_remote.errors import InputError, VipcopWarning

EXCEL_ROWS = 1_048_575
EXCEL_DIGITS = 15  # a spreadsheet rounds any number that has more
EXCEL_CHARACTERS = 32_767  # in one cell
# A sign before a plain word or number, as in -5, -xY_3 or +49 30 1234, can call nothing.
_FORMULA = r"^(?![-+][\w .-]*\Z)(?=[-+=@\t\r])"
_CONTROL_CHARACTER = r"[\x00-\x1f\x7f-\x9f]"
Write = Callable[[pd.DataFrame], object]


def require_room(path: Path | None, rows: int) -> None:
    if path and path.suffix.lower() == ".xlsx" and rows > EXCEL_ROWS:
        raise InputError(f"A sheet holds {EXCEL_ROWS:,} rows, and there are {rows:,}. Write CSV or Parquet.")


@contextmanager
def table_writer(path: Path | None) -> Iterator[Write]:
    """Yield a function that appends a frame's rows to `path`.

    The ending of `path` chooses Parquet, Excel, TSV or CSV. Text may also end in .gz.
    With no path, CSV goes to standard output.
    """
    if path is None:
        with standard_output() as file:
            if isinstance(file, io.TextIOWrapper):
                # Windows would add a carriage return to each line, also to those inside a cell.
                file.reconfigure(newline="")
            yield text_writer(file, ",", file.isatty())
        return
    name = path.name.lower()
    if name.endswith((".xls", ".ods", ".feather", ".arrow", ".json", ".jsonl", ".ndjson")):
        raise InputError(f"Cannot write {path}. End the name in .csv, .tsv, .parquet or .xlsx.")
    with replacing(path) as scratch, ExitStack() as stack:
        if name.endswith((".parquet", ".pq")):
            yield _parquet_writer(scratch, stack)
        elif name.endswith(".xlsx"):
            yield stack.enter_context(_excel_writer(scratch))
        else:
            opener: Any = gzip.open if name.endswith(".gz") else open
            file = stack.enter_context(opener(scratch, "wt", encoding="utf-8", newline=""))
            separator = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
            yield text_writer(file, separator, path.is_char_device())


def text_writer(file: TextIO, separator: str, is_terminal: bool) -> Write:
    has_header = False

    def harmless(cells: pd.Series) -> pd.Series:
        if cells.dtype == object:
            cells = cells.map(_as_text, na_action="ignore")
        words = _without_formulas(cells.astype("string[python]"))
        if is_terminal:
            return words.str.replace(_CONTROL_CHARACTER, _escaped, regex=True)
        return words

    def write(table: pd.DataFrame) -> None:
        nonlocal has_header
        text_columns = [name for name in table if table[name].dtype.kind not in "iufbM"]
        words = {name: harmless(table[name]) for name in text_columns}
        header = False if has_header else list(harmless(table.columns.to_series()))
        # The csv module leaves a lone carriage return unquoted, which readers take for a new row.
        has_return = any(column.str.contains("\r", regex=False).any() for column in words.values())
        quoting = csv.QUOTE_NONNUMERIC if has_return else csv.QUOTE_MINIMAL
        table = table.assign(**words)
        table.to_csv(file, index=False, sep=separator, header=header, quoting=quoting, lineterminator="\n")
        has_header = True

    return write


def _escaped(found: re.Match[str]) -> str:
    return ascii(found[0]).strip("'")


def _as_text(value: object) -> str:
    """Bytes that are not text, such as a hash, are in hexadecimal."""
    if not isinstance(value, bytes):
        return str(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.hex()


def _without_formulas(words: pd.Series) -> pd.Series:
    """With an apostrophe before any text that a spreadsheet would run as a formula."""
    safe = words.str.replace(_FORMULA, "'", regex=True)
    if not safe.equals(words):
        warnings.warn(
            "Text that a spreadsheet would run as a formula got a leading apostrophe. "
            "To have it exactly, write .parquet or .xlsx.",
            VipcopWarning,
            stacklevel=1,
        )
    return safe


def _parquet_writer(path: Path, stack: ExitStack) -> Write:
    writers: list[pq.ParquetWriter] = []

    def write(table: pd.DataFrame) -> None:
        schema = writers[0].schema if writers else None
        batch = pa.Table.from_pandas(table, schema, preserve_index=False)
        if not writers:
            writers.append(stack.enter_context(pq.ParquetWriter(path, batch.schema)))
        writers[0].write_table(batch)

    return write


@contextmanager
def _excel_writer(path: Path) -> Iterator[Write]:
    import xlsxwriter

    as_text = {"strings_to_formulas": False, "strings_to_urls": False, "remove_timezone": True}
    options = {"constant_memory": True, "default_date_format": "yyyy-mm-dd hh:mm:ss", **as_text}
    # In memory, since a zip file that fails on a full disk fails again, noisily, when collected.
    packed = io.BytesIO()
    book = xlsxwriter.Workbook(packed, options)
    sheet = book.add_worksheet()
    # Without this, text such as "{=A1}" would be written as a formula.
    sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
    written = 0

    def write(table: pd.DataFrame) -> None:
        nonlocal written
        rows = table.astype(object).where(table.notna(), None).to_numpy().tolist()
        for row in rows if written else [list(table.columns), *rows]:
            sheet.write_row(written, 0, [_excel_cell(value) for value in row])
            written += 1

    yield write
    try:
        book.close()
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None  # the OSError that it wraps
    path.write_bytes(packed.getbuffer())


def _excel_cell(value: object) -> object:
    """The value itself where a spreadsheet holds it exactly, and else its text."""
    if value is None or isinstance(value, date | time | timedelta):
        return value
    if isinstance(value, int | float) and abs(value) < 10**EXCEL_DIGITS:
        return value
    if isinstance(value, Decimal) and len(value.as_tuple().digits) <= EXCEL_DIGITS:
        return value
    text = _as_text(int(value) if isinstance(value, float) and value.is_integer() else value)
    if len(text) > EXCEL_CHARACTERS:
        raise InputError(f"A cell of a sheet holds {EXCEL_CHARACTERS:,} characters, and {text[:20]!r}... has more.")
    return text
