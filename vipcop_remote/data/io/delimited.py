"""CSV and TSV files, as tables of text from the header down."""

import csv
import itertools
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from vipcop_remote.data.io.file_types import SAVE_AS, TextFile
from vipcop_remote.data.io.grids import data_rows
from vipcop_remote.data.io.headers import HEADER_LINES, HeaderSearch, column_names
from vipcop_remote.data.limits import MOST, require_shape, require_within
from vipcop_remote.errors import InputError

SEPARATORS = "\t;,|"  # the first wins a tie, as in 1,5;2,5
_BLOCK_BYTES = 1 << 20
_LONGEST_LINE = MOST["characters in a line"]
csv.field_size_limit(max(csv.field_size_limit(), HEADER_LINES * _LONGEST_LINE))


class Delimited:
    """Opening one finds the separator and the header, from the first lines."""

    def __init__(self, file: TextFile, search: HeaderSearch) -> None:
        self._file = file
        with file.text() as text:
            lines = []
            for _ in range(HEADER_LINES):
                lines.append(text.readline(_LONGEST_LINE + 1))
                require_within("The file", "characters in a line", len(lines[-1]))
        lines = list(filter(None, lines))
        parsed = {separator: _parse(lines, separator) for separator in SEPARATORS}
        self.separator = max(SEPARATORS, key=lambda each: _fit(parsed[each][0], search))
        rows, last_lines = parsed[self.separator]
        require_shape("The file", 0, max(map(len, rows), default=0))
        if _has_spaces_as_separator(rows) and not any(map(search.count_named, rows)):
            raise InputError(f"The file seems to have spaces as its separator, which are not read. {SAVE_AS}")

        at = search.find(rows)
        self.has_header = at is not None
        top = next(filter(None, rows)) if at is None else _with_row_names(rows[at], rows[at + 1 :])
        self._names = column_names(top, self.has_header)
        self._skipped = 0 if at is None else last_lines[at]
        self._has_rows = len(lines) == HEADER_LINES or any(map(str.strip, lines[self._skipped :]))
        # Arrow needs whole rows in a block, and is slow on a wide table unless there are many.
        self._block_bytes = max(_BLOCK_BYTES, min(200 * max(map(len, lines)), 8 * _LONGEST_LINE))

    def pieces(self) -> Iterator[pa.Table]:
        """The rows, a block at a time. The first piece has none, so that there always is one."""
        yield pa.table([pa.array([], pa.string())] * len(self._names), self._names)
        if self._has_rows:
            yield from data_rows(self._blocks())

    def _blocks(self) -> Iterator[pa.Table]:
        odd_rows = []
        blank_lines: list[int] = []
        empty_rows: deque[int] = deque()  # the positions of those with too many or too few fields

        def on_odd_row(row: Any) -> str:
            if row.text.strip(SEPARATORS + " "):
                odd_rows.append(row)
                return "error"
            if self.separator in row.text:
                empty_rows.append(row.number - 1 - self._skipped - len(blank_lines))
            else:
                blank_lines.append(row.number)
            return "skip"

        read = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=self._block_bytes,
            skip_rows=self._skipped,
            column_names=self._names,
            encoding=self._file.encoding,
        )
        parse = pyarrow.csv.ParseOptions(
            delimiter=self.separator, newlines_in_values=True, invalid_row_handler=on_odd_row
        )
        types = dict.fromkeys(self._names, pa.string())
        convert = pyarrow.csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
        quotes_checked = False
        rows = 0
        try:
            with self._file.bytes() as stream:
                for batch in pyarrow.csv.open_csv(stream, read, parse, convert):
                    cells = pa.chunked_array(batch.columns)
                    if not quotes_checked and pc.any(pc.match_substring(cells, "\n")).as_py():
                        self._refuse_stray_quotes()
                        quotes_checked = True
                    batch = _with_empty_rows(batch, rows, empty_rows)
                    rows += len(batch)
                    yield pa.Table.from_batches([batch])
        except pa.ArrowInvalid:
            if not odd_rows:
                raise
            row = odd_rows[0]
            raise InputError(
                f"The file has a row with {row.actual_columns:,} fields, and its header has "
                f"{row.expected_columns:,}: {row.text[:60]!r}. Mend or delete that row."
            ) from None

    def _refuse_stray_quotes(self) -> None:
        """A cell of several lines may be rows that a stray quote swallowed. Arrow allows it."""
        with self._file.text() as text:
            lines = itertools.islice(text, self._skipped, None)
            reader = csv.reader(lines, delimiter=self.separator, strict=True)
            line = self._skipped + 1
            try:
                for row in reader:
                    long_cells = [cell for cell in row if "\n" in cell]
                    if any(_holds_rows(cell, self.separator, len(row)) for cell in long_cells):
                        raise csv.Error
                    line = self._skipped + reader.line_num + 1
            except csv.Error:
                message = f"The file has a stray quote, or one that never closes, on line {line:,}."
                raise InputError(message) from None


def _with_empty_rows(batch: pa.RecordBatch, start: int, positions: deque[int]) -> pa.RecordBatch:
    """Put back the empty rows that Arrow skipped, or else every later prediction would shift."""
    if not positions:
        return batch
    order: list[int | None] = list(range(len(batch)))
    while positions and positions[0] <= start + len(order):
        order.insert(positions.popleft() - start, None)
    return batch.take(pa.array(order, pa.int64()))


def _parse(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The rows, and the line on which each ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    parsed = [(row, reader.line_num) for row in reader]
    return [row for row, _ in parsed], [end for _, end in parsed]


def _fit(rows: list[list[str]], search: HeaderSearch) -> tuple[int, int, bool]:
    """The right separator shows the names that are sought, and gives the most rows one width."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    names_found = max(map(search.count_named, rows), default=0)
    return names_found, max(widths.values(), default=0), len(widths) == 1


def _has_spaces_as_separator(rows: list[list[str]]) -> bool:
    rows = list(filter(None, rows))
    return len(rows) > 1 and all(len(row) == 1 and len(row[0].split()) > 1 for row in rows)


def _with_row_names(header: list[str], rows: list[list[str]]) -> list[str]:
    """R leaves the column of row names out of the header. It gets an empty name, as in pandas."""
    rows = [row for row in rows if row][: HEADER_LINES - 2]
    one_longer = len(header) > 1 and all(len(row) == len(header) + 1 for row in rows)
    distinct = len({row[0] for row in rows}) == len(rows)
    return ["", *header] if one_longer and distinct and any(row[-1] for row in rows) else header


def _holds_rows(cell: str, separator: str, width: int) -> bool:
    """Two stray quotes can pair up as valid CSV. Prose differs by the spaces after its commas."""
    lines = cell.split("\n")
    whole_rows = len(lines) > 2 and all(line.count(separator) == width - 1 for line in lines[1:-1])
    adds_up = 5 <= cell.count(separator) == (len(lines) - 1) * (width - 1)
    return whole_rows and adds_up and f"{separator} " not in cell
