"""Finding the table in a grid of cells: its header, and the rows that are not data."""

from collections.abc import Collection, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from vipcop_remote.data.frames import folded
from vipcop_remote.errors import InputError

HEADER_LINES = 50
_TOTALS = ("total", "totals", "grand total", "sum")


def count_named(row: Sequence[str], names: Collection[str]) -> int:
    return len(set(map(folded, row)) & set(map(folded, names)))


def header_at(rows: Sequence[Sequence[str]], names: Collection[str]) -> int:
    """Of the rows with the most of these names, the header is the first of the fullest."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        raise InputError("The file is empty.")
    named = [count_named(row, names) if count else -1 for row, count in zip(rows, filled, strict=True)]
    indexed = [bool(row) and not row[0].strip() for row in rows]  # an index has no name, and counts all the same
    return max(range(len(rows)), key=lambda at: (named[at], filled[at] + indexed[at]))


def column_names_of(header: Sequence[str]) -> list[str]:
    return [name.strip() or f"Unnamed: {at}" for at, name in enumerate(header)]


def refuse_totals(table: pa.Table | None) -> None:
    for column in table.columns[:3] if table and len(table) > 5 else ():
        word = column[-1].as_py() or ""
        if folded(word).rstrip(":") in _TOTALS and pc.sum(pc.equal(column, word)).as_py() == 1:
            raise InputError(f"The file ends with a row of totals, marked {word!r}. Delete that row.")


def without_empty_rows(table: pa.Table) -> pa.Table:
    """In a table of one column, an empty cell is a gap."""
    if table.num_columns == 1 or not all(column.null_count for column in table.columns):
        return table
    return table.filter(reduce(pc.or_, (column.is_valid() for column in table.columns)))


def without_units(table: pa.Table) -> pa.Table:
    """Without a first row that holds only dashes, as a row of units does for columns that have none."""
    return table[1:] if len(table) and all(column[0].as_py() in (None, "-") for column in table.columns) else table
