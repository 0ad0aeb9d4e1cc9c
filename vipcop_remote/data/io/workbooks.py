"""A sheet of a workbook, as a table of text from the header down."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from vipcop_remote.core.schema.columns import word_for
from vipcop_remote.core.schema.formats import MISSING, SAMPLED_ROWS, unparsable
from vipcop_remote.data.frames import some
from vipcop_remote.data.io.grids import column_names_of, data_rows, header_metadata, positions
from vipcop_remote.data.io.headers import HEADER_LINES, HeaderSearch
from vipcop_remote.data.io.sheet_sizes import require_modest_workbook
from vipcop_remote.data.limits import require_shape, require_within
from vipcop_remote.errors import InputError


def workbook(
    path: Path, search: HeaderSearch, sheet: str | None, mark_of: Callable[[pa.Table], str | None]
) -> pa.Table:
    """The one sheet that has the columns, unless one is named. `mark_of` finds the decimal mark of its text."""
    chosen = _sheet(path, search, sheet)
    require_shape("The file", chosen.height, chosen.width)
    top = _top(chosen)
    at = search.find(top)
    header = positions(chosen.width) if at is None else column_names_of(top[at])
    first = 0 if at is None else at + 1
    rows = chosen.to_python()
    down, across = chosen.start or (0, 0)
    for (high, left), (low, _) in chosen.merged_cell_ranges or ():  # a merged cell holds for each of its rows
        if high - down >= first and 0 <= left - across < len(header):
            for row in rows[high - down + 1 : low - down + 1]:
                row[left - across] = rows[high - down][left - across]
    rows = rows[first:]
    text = [[cell if isinstance(cell, str) else "" for cell in row] for row in rows[:SAMPLED_ROWS]]
    mark = mark_of(_as_text(text, header, "."))
    table = _as_text(rows, header, mark).replace_schema_metadata(header_metadata(at))
    return pa.concat_tables([table[:0], *data_rows([table])])


def _sheet(path: Path, search: HeaderSearch, name: str | None) -> Any:
    from python_calamine import CalamineError, CalamineWorkbook

    require_within("The file", "bytes of Excel", path.stat().st_size)
    require_modest_workbook(path)
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        if name is not None and name not in book.sheet_names:
            raise InputError(f"The file has no sheet {name!r}, only {some(book.sheet_names)}.")
        sheets = {each: book.get_sheet_by_name(each) for each in ([name] if name else book.sheet_names)}
    except CalamineError as error:
        raise InputError(f"The file is not an Excel workbook ({error}).") from error
    named = {each: max(map(search.count_named, _top(sheet)), default=-1) for each, sheet in sheets.items()}
    best = [each for each, count in named.items() if count == max(named.values())]
    if len(best) > 1 and (named[best[0]] > 0 or not search.words):
        raise InputError(f"The file has several sheets that could be meant: {some(best)}. Choose one with --sheet.")
    return sheets[best[0]]


def _top(sheet: Any) -> list[list[str]]:
    return [[word_for(cell) for cell in row] for row in sheet.to_python(nrows=HEADER_LINES)]


def _as_text(rows: list[list[Any]], header: list[str], decimal: str | None) -> pa.Table:
    """Text stays as it is. In a column of numbers, real ones are spelled as the text around them will be read."""

    def column(cells: list[Any]) -> pa.Array:
        words = [cell if isinstance(cell, str) else word_for(cell) for cell in cells]
        if decimal == ",":
            pairs = zip(cells, words, strict=True)
            numbers = [word.replace(".", ",") if isinstance(cell, float) else word for cell, word in pairs]
            if not unparsable([word for word in map(word_for, numbers) if not MISSING.fullmatch(word)], "number"):
                words = numbers
        return pa.array([word if word.strip() else None for word in words], pa.string())

    return pa.table([column([row[at] for row in rows]) for at in range(len(header))], header)
