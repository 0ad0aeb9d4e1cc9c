"""What CSV files and sheets have in common: rows under the header that are not data."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vipcop_remote.data.frames import folded
from vipcop_remote.errors import InputError

_TOTALS = ("total", "totals", "grand total", "sum")


def empty_rows(table: pa.Table) -> np.ndarray:
    """For each row, whether all its cells are empty."""
    empty = np.ones(len(table), bool)
    for column in table.itercolumns():
        empty &= column.is_null(nan_is_null=True).to_numpy()
        if not empty.any():
            break
    return empty


def data_rows(pieces: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Drop a first row of dashes, and the empty rows at the end. Other empty rows stay."""
    empty_tail: list[pa.Table] = []
    last = None
    for number, piece in enumerate(pieces):
        if number == 0 and len(piece) and _starts_with_dashes(piece):
            piece = piece[1:]
        filled = np.flatnonzero(~empty_rows(piece))
        if len(filled):
            last = piece[: filled[-1] + 1]
            yield from [*empty_tail, last]
            empty_tail = [piece[len(last) :]]
        else:
            empty_tail.append(piece)
    if last is not None:
        _refuse_totals(last)
    # In a table of one column, an empty cell was written on purpose.
    yield from (piece for piece in empty_tail if piece.num_columns == 1)


def _starts_with_dashes(table: pa.Table) -> bool:
    only_dashes = all(column[0].as_py() in ("-", None) for column in table.itercolumns())
    return table.num_columns > 1 and only_dashes and not empty_rows(table[:1])[0]


def _refuse_totals(table: pa.Table) -> None:
    if len(table) <= 5:
        return  # among so few rows, any word may appear just once
    for column in table.columns[:3]:
        word = column[-1].as_py() or ""
        if folded(word).rstrip(":") in _TOTALS and pc.sum(pc.equal(column, word)).as_py() == 1:
            raise InputError(f"The file ends with a row of totals, marked {word!r}. Delete that row.")
