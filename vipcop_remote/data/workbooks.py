"""A sheet of a workbook, as a table of text from the header down."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import pyarrow as pa

from vipcop_remote.data.frames import some
from vipcop_remote.data.grids import (
    HEADER_LINES,
    column_names_of,
    count_named,
    header_at,
    refuse_totals,
    without_empty_rows,
    without_units,
)
from vipcop_remote.data.limits import require_shape
from vipcop_remote.errors import InputError
from vipcop_remote.schema import word_for
from vipcop_remote.spelling import GAP, SAMPLED_ROWS, decimal_mark, strays


def workbook(path: Path, names: Collection[str], sheet: str | None, decimal: str | None) -> pa.Table:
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
    named = {name: max((count_named(row, names) for row in top), default=-1) for name, top in tops.items()}
    best = [name for name, count in named.items() if count == max(named.values())]
    if len(best) > 1 and named[best[0]] > 0:
        raise InputError(f"The file has several sheets with these columns: {some(best)}. Choose one with --sheet.")
    at = header_at(tops[best[0]], names)
    chosen, header = sheets[best[0]], column_names_of(tops[best[0]][at])
    require_shape("The file", chosen.height, chosen.width)
    rows, (down, across) = chosen.to_python(), chosen.start or (0, 0)
    for (top, left), (bottom, _) in chosen.merged_cell_ranges or ():  # a merged cell holds for each of its rows
        for row in rows[top - down + 1 : bottom - down + 1] if top - down > at and left - across < len(header) else ():
            row[left - across] = rows[top - down][left - across]
    rows = rows[at + 1 :]
    mark = decimal or decimal_mark(_as_text(rows[:SAMPLED_ROWS], header, ".").to_pandas(), None) or "."
    refuse_totals(table := without_empty_rows(_as_text(rows, header, mark)))
    return without_units(table)


def _as_text(rows: list[list[Any]], header: list[str], decimal: str) -> pa.Table:
    """In a column of numbers, real ones are spelled as the text around them will be read."""

    def column(cells: list[Any]) -> pa.Array:
        words = [word_for(cell) for cell in cells]
        if decimal == ",":
            pairs = zip(cells, words, strict=True)
            numbers = [word.replace(".", ",") if isinstance(cell, float) else word for cell, word in pairs]
            words = words if strays([word for word in numbers if not GAP.fullmatch(word)], "number") else numbers
        return pa.array([word or None for word in words], pa.string())

    return pa.table([column([row[at] for row in rows]) for at in range(len(header))], header)
