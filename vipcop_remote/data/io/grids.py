"""What CSV files and sheets have in common: their columns' names, and the rows that are not data."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vipcop_remote.data.frames import folded
from vipcop_remote.errors import InputError

NO_HEADER = b"no header"  # a key in the metadata of a table whose columns are named by position
_TOTALS = ("total", "totals", "grand total", "sum")


def column_names_of(header: Sequence[str]) -> list[str]:
    return [name.strip() or f"Unnamed: {at}" for at, name in enumerate(header)]


def header_metadata(header_row: int | None) -> dict[bytes, str]:
    return {NO_HEADER: "true"} if header_row is None else {}


def positions(width: int) -> list[str]:
    return [str(at) for at in range(width)]


def empty_rows(table: pa.Table) -> np.ndarray:
    """For each row, whether all its cells are empty."""
    empty = np.ones(len(table), bool)
    for column in table.columns:
        empty &= column.is_null(nan_is_null=True).to_numpy()
        if not empty.any():
            break
    return empty


def data_rows(pieces: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Without a first row of dashes, as for units, and the empty rows at the end. Other empty rows keep their place."""
    held: list[pa.Table] = []
    last = None
    for number, piece in enumerate(pieces):
        if number == 0 and len(piece) and {column[0].as_py() for column in piece.columns} - {None} == {"-"}:
            piece = piece[1:]
        filled = np.flatnonzero(~empty_rows(piece))
        if len(filled):
            last = piece[: filled[-1] + 1]
            yield from [*held, last]
            held = [piece[len(last) :]]
        else:
            held.append(piece)
    if last is not None:
        _refuse_totals(last)
    yield from (piece for piece in held if piece.num_columns == 1)  # there, an empty cell was written on purpose


def _refuse_totals(table: pa.Table) -> None:
    for column in table.columns[:3] if len(table) > 5 else ():
        word = column[-1].as_py() or ""
        if folded(word).rstrip(":") in _TOTALS and pc.sum(pc.equal(column, word)).as_py() == 1:
            raise InputError(f"The file ends with a row of totals, marked {word!r}. Delete that row.")
