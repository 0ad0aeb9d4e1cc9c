"""CSV and its kin, as tables of text from the header down."""

import csv
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from vipcop_remote.data.io.file_types import SAVE_AS, TextFile
from vipcop_remote.data.io.grids import column_names_of, data_rows, header_metadata, positions
from vipcop_remote.data.io.headers import HEADER_LINES, HeaderSearch
from vipcop_remote.data.limits import MOST, require_shape, require_within
from vipcop_remote.errors import InputError

SEPARATOR = b"separator"  # its key in a table's metadata
SEPARATORS = "\t;,|"  # the first wins a tie, as in 1,5;2,5
_BLOCK_BYTES = 1 << 20
_LONGEST_LINE = MOST["characters in a line"]
csv.field_size_limit(max(csv.field_size_limit(), HEADER_LINES * _LONGEST_LINE))


def delimited(file: TextFile, search: HeaderSearch) -> Iterator[pa.Table]:
    with file.text() as text:
        lines: list[str] = []
        while len(lines) < HEADER_LINES and (line := text.readline(_LONGEST_LINE + 1)):
            require_within("The file", "characters in a line", len(line))
            lines.append(line)
    separator = max(SEPARATORS, key=lambda each: _fit(_parse(lines, each)[0], search))
    rows, ends = _parse(lines, separator)
    width = len(next(filter(None, rows), []))
    require_shape("The file", 0, max(map(len, rows), default=0))
    spaced = [len(row[0].split()) > 1 for row in rows if len(row) == 1]
    if len(spaced) == sum(map(bool, rows)) > 1 and all(spaced) and not any(map(search.count_named, rows)):
        raise InputError(f"The file seems to have spaces as its separator, which are not read. {SAVE_AS}")
    at = search.find(rows)
    columns = positions(width) if at is None else column_names_of(_with_row_names(rows[at], rows[at + 1 :]))
    skipped = 0 if at is None else ends[at]
    about = {SEPARATOR: separator} | header_metadata(at)
    yield pa.table([pa.array([], pa.string())] * len(columns), columns, metadata=about)
    if len(lines) == HEADER_LINES or "".join(lines[skipped:]).strip():
        block = max(_BLOCK_BYTES, min(200 * max(map(len, lines)), 8 * _LONGEST_LINE))
        batches = _batches(file, separator, skipped, len(columns), block)
        yield from data_rows(pa.table(batch.columns, columns, metadata=about) for batch in batches)


def _parse(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The rows, and the line on which each ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    parsed = [(row, reader.line_num) for row in reader]
    return [row for row, _ in parsed], [end for _, end in parsed]


def _fit(rows: list[list[str]], search: HeaderSearch) -> tuple[int, int, bool]:
    """The right separator shows the names that are sought, and gives the most rows one width."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(map(search.count_named, rows), default=0), max(widths.values(), default=0), len(widths) == 1


def _with_row_names(header: list[str], rows: list[list[str]]) -> list[str]:
    """R leaves the column of row names out of the header. It gets an empty name, as pandas gives an index."""
    rows = [row for row in rows if row][: HEADER_LINES - 2] if len(header) > 1 else []
    distinct = len({row[0] for row in rows}) == len(rows)
    one_longer = all(len(row) == len(header) + 1 for row in rows)
    return ["", *header] if distinct and one_longer and any(row[-1] for row in rows) else header


def _batches(file: TextFile, separator: str, skipped: int, width: int, block: int) -> Iterator[pa.RecordBatch]:
    odd_rows = []

    def on_odd_row(row: Any) -> str:
        if not row.text.strip(SEPARATORS + " "):
            return "skip"
        odd_rows.append(row)
        return "error"

    keys = positions(width)
    read = pyarrow.csv.ReadOptions(
        use_threads=False, block_size=block, skip_rows=skipped, column_names=keys, encoding=file.encoding
    )
    parse = pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=on_odd_row)
    as_text = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(keys, pa.string()), null_values=[""], strings_can_be_null=True
    )
    quotes_checked = False
    try:
        with file.bytes() as stream:
            for batch in pyarrow.csv.open_csv(stream, read, parse, as_text):
                if not quotes_checked and any(pc.any(pc.match_substring(each, "\n")).as_py() for each in batch):
                    _refuse_stray_quotes(file, separator, skipped)
                    quotes_checked = True
                yield batch
    except pa.ArrowInvalid:
        if not odd_rows:
            raise
        raise InputError(
            f"The file has a row with {odd_rows[0].actual_columns:,} fields, and its header has {width:,}: "
            f"{odd_rows[0].text[:60]!r}. Mend or delete that row."
        ) from None


def _refuse_stray_quotes(file: TextFile, separator: str, skipped: int) -> None:
    """A cell of several lines may be rows that a stray quote took in. Arrow lets that pass, and a strict reader not."""
    with file.text() as text:
        reader = csv.reader(itertools.islice(text, skipped, None), delimiter=separator, strict=True)
        line = skipped + 1
        try:
            for row in reader:
                if any(_holds_rows(cell, separator, len(row)) for cell in row if "\n" in cell):
                    raise csv.Error
                line = skipped + reader.line_num + 1
        except csv.Error:
            raise InputError(f"The file has a stray quote, or one that never closes, on line {line:,}.") from None


def _holds_rows(cell: str, separator: str, width: int) -> bool:
    """Two stray quotes can pair up as valid CSV. Prose, such as an address, has spaces after its commas."""
    lines = cell.split("\n")
    whole_rows = len(lines) > 2 and all(line.count(separator) == width - 1 for line in lines[1:-1])
    return whole_rows and 5 <= cell.count(separator) == (len(lines) - 1) * (width - 1) and f"{separator} " not in cell
