"""CSV and its kin, as tables of text from the header down."""

import csv
import io
import itertools
import logging
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from vipcop_remote.data.grids import (
    HEADER_LINES,
    column_names_of,
    header_at,
    refuse_totals,
    without_empty_rows,
    without_units,
)
from vipcop_remote.data.limits import require_shape, require_within
from vipcop_remote.errors import InputError

log = logging.getLogger("vipcop_remote")

SEPARATOR = b"separator"  # its key in a table's metadata
SEPARATORS = ",;\t|"
# Left to choose among all code pages, the detector takes most Western text for something else.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252"]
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
    header, separator, skipped = rows[header_at([row[0] for row in rows], names)]
    require_shape("The file", 0, len(header))
    columns, odd = column_names_of(header), []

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
                piece = without_empty_rows(pa.table(batch.columns, columns, metadata=about))
                yield without_units(piece) if last is None else piece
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
    refuse_totals(last)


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


def _swallowed(batch: Any, separator: str) -> str | None:
    """A cell that holds whole rows, as one does between two stray quotes."""
    fields = batch.num_columns
    for column in batch.columns:
        for cell in column.filter(pc.match_substring(column, "\n")).to_pylist():
            lines = cell.count("\n")
            if cell.count(separator) == lines * (fields - 1) and lines * (fields - 1) >= 5:
                return cell
    return None
