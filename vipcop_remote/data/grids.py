"""Delimited text and workbooks as tables of text, from the header down."""

import csv
import io
import itertools
import logging
from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from vipcop_remote.data.frames import folded, some
from vipcop_remote.data.limits import require_shape, require_within
from vipcop_remote.errors import InputError
from vipcop_remote.schema import word_for

log = logging.getLogger("vipcop_remote")

HEADER_LINES = 50
SEPARATOR = b"separator"  # its key in a table's metadata
SEPARATORS = ",;\t|"
# Left to choose among all code pages, the detector takes most Western text for something else.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252"]
_TOTALS = ("total", "totals", "grand total", "sum")
_BLOCK = 1 << 20


def delimited(path: Path, compression: str | None, names: Collection[str], encoding: str | None) -> Iterator[pa.Table]:
    def opened() -> Any:
        return pa.input_stream(path, compression)

    if encoding is None:
        with opened() as stream:
            found = charset_normalizer.from_bytes(_telling_bytes(stream), cp_isolation=ENCODINGS, threshold=1).best()
        if found is None:
            raise InputError("The file is not UTF-8, UTF-16 or Western Windows text. If it is text, give --encoding.")
        if not (encoding := found.encoding).startswith("utf"):
            log.info("Reading %s as Western Windows text. If it is not, give its --encoding.", path.name)
    with io.TextIOWrapper(opened(), encoding) as text:
        lines = [line.lstrip("\ufeff") for line in itertools.islice(text, HEADER_LINES)]
    readings = [(separator, csv.reader(lines, delimiter=separator, skipinitialspace=True)) for separator in SEPARATORS]
    try:
        rows = [(cells, separator, reader.line_num) for separator, reader in readings for cells in reader]
    except csv.Error as error:
        raise InputError(f"The file is not a table: {error}.") from error
    rows.sort(key=lambda row: row[2])
    header, separator, skipped = rows[_header_at([row[0] for row in rows], names)]
    require_shape("The file", 0, len(header))
    columns, odd = _names(header), []

    def on_odd_row(row: Any) -> str:
        odd.extend([row] if row.text.strip(SEPARATORS + " ") else [])
        return "error" if odd else "skip"

    keys = [str(at) for at in range(len(columns))]
    block = max(_BLOCK, 200 * max(map(len, lines)))
    options = (
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=block, skip_rows=skipped, column_names=keys, encoding=encoding
        ),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=on_odd_row),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(keys, pa.string()), null_values=[""], strings_can_be_null=True
        ),
    )
    about = {SEPARATOR: separator}
    yield pa.table([pa.array([], pa.string())] * len(columns), columns, metadata=about)
    if not any(line.strip() for line in lines[skipped:]) and len(lines) < HEADER_LINES:
        return
    last = None
    try:
        with opened() as stream:
            for batch in pyarrow.csv.open_csv(stream, *options):
                if cell := _swallowed(batch, separator):
                    raise InputError(f"The file has a stray quote, which takes in the rows after {cell[:40]!r}.")
                yield (piece := _without_empty_rows(pa.table(batch.columns, columns, metadata=about)))
                last = piece if len(piece) else last
    except pa.ArrowInvalid:
        if not odd:
            raise
        raise InputError(
            f"The file has a row with {odd[0].actual_columns:,} fields, and its header has {len(columns):,}: "
            f"{odd[0].text[:60]!r}. Mend or delete that row."
        ) from None
    if last and (cell := last.columns[-1][-1].as_py()) and cell.endswith(("\n", "\r")):
        raise InputError(f"The file opens a quote and never closes it, at {cell[:40]!r}.")
    _refuse_totals(last)


def workbook(path: Path, names: Collection[str], sheet: str | None) -> pa.Table:
    """The one sheet that has these columns, unless one is named."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"The file has no sheet {sheet!r}, only {some(book.sheet_names)}.")
        sheets = {name: book.get_sheet_by_name(name) for name in ([sheet] if sheet else book.sheet_names)}
    except CalamineError as error:
        raise InputError(f"The file is not an Excel workbook ({error}). If it is a zip, unpack it.") from error
    tops = {
        name: [[*map(word_for, row)] for row in each.to_python(nrows=HEADER_LINES)] for name, each in sheets.items()
    }
    named = {name: max((_named(row, names) for row in top), default=-1) for name, top in tops.items()}
    best = [name for name, count in named.items() if count == max(named.values())]
    if len(best) > 1 and named[best[0]] > 0:
        raise InputError(f"The file has several sheets with these columns: {some(best)}. Choose one with --sheet.")
    at = _header_at(tops[best[0]], names)
    chosen, header = sheets[best[0]], _names(tops[best[0]][at])
    require_shape("The file", chosen.height, chosen.width)
    rows, (down, across) = chosen.to_python(), chosen.start or (0, 0)
    for (top, left), (bottom, _) in chosen.merged_cell_ranges or ():  # a merged cell holds for each of its rows
        for row in rows[top - down + 1 : bottom - down + 1] if top - down > at and left - across < len(header) else ():
            row[left - across] = rows[top - down][left - across]
    rows = rows[at + 1 :]
    columns = [pa.array([word_for(row[at]) or None for row in rows], pa.string()) for at in range(len(header))]
    _refuse_totals(table := _without_empty_rows(pa.table(columns, header)))
    return table


def _telling_bytes(stream: Any) -> bytes:
    """The first block that is not plain ASCII, or else the first. Each ends between two characters."""
    first, total = b"", 0
    while block := stream.read(_BLOCK):
        while not block[-2:].isascii() and len(block) < 2 * _BLOCK and (more := stream.read(2)):
            block += more
        if not block.isascii():
            return block
        require_within("The file", "bytes", total := total + len(block))
        first = first or block[:10_000]
    return first


def _named(row: Sequence[str], names: Collection[str]) -> int:
    return len(set(map(folded, row)) & set(map(folded, names)))


def _header_at(rows: Sequence[Sequence[str]], names: Collection[str]) -> int:
    """Of the rows with the most of these names, the header is the first of the fullest."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        raise InputError("The file is empty.")
    named = [_named(row, names) if count else -1 for row, count in zip(rows, filled, strict=True)]
    credited = [
        count + (bool(count) and not row[0].strip()) for row, count in zip(rows, filled, strict=True)
    ]  # an index
    return max(range(len(rows)), key=lambda at: (named[at], credited[at]))


def _swallowed(batch: Any, separator: str) -> str | None:
    """A cell that holds whole rows, as one does between two stray quotes."""
    fields = batch.num_columns
    for column in batch.columns:
        for cell in column.filter(pc.match_substring(column, "\n")).to_pylist():
            lines = cell.count("\n")
            if cell.count(separator) == lines * (fields - 1) and lines * (fields - 1) >= 5:
                return cell
    return None


def _refuse_totals(table: pa.Table | None) -> None:
    for column in table.columns[:3] if table and len(table) > 5 else ():
        word = column[-1].as_py() or ""
        if folded(word).rstrip(":") in _TOTALS and pc.sum(pc.equal(column, word)).as_py() == 1:
            raise InputError(f"The file ends with a row of totals, marked {word!r}. Delete that row.")


def _names(header: Sequence[str]) -> list[str]:
    return [name.strip() or f"Unnamed: {at}" for at, name in enumerate(header)]


def _without_empty_rows(table: pa.Table) -> pa.Table:
    if not all(column.null_count for column in table.columns):
        return table
    return table.filter(reduce(pc.or_, (column.is_valid() for column in table.columns)))
