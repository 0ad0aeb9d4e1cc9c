"""A sheet of a workbook, as a table of text from the header down."""

import re
import zipfile
from pathlib import Path
from typing import Any

import pyarrow as pa

from vipcop_remote.core.schema.formats import unparsable
from vipcop_remote.core.schema.text import MISSING, word_for
from vipcop_remote.data.frames import some
from vipcop_remote.data.io.conventions import SAMPLED_ROWS
from vipcop_remote.data.io.grids import data_rows
from vipcop_remote.data.io.headers import HEADER_LINES, HeaderSearch, column_names
from vipcop_remote.data.limits import require_modest_expansion, require_shape, require_within
from vipcop_remote.errors import InputError

_HARMLESS_CELLS = 2_000_000  # a sheet may span this many, however few are filled
_MOST_CELLS_FOR_EACH_FILLED = 100
_FILLED_CELL = rb'<(?:\w+:)?c [^>]*?\br="%b"[^>]*(?<!/)>'  # to be given a pattern for its address
_SHARED_TEXT = re.compile(rb't="s"[^>]*><v>(\d+)')
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}  # of .xlsx, .xlsb and .ods


class Sheet:
    """The sheet of this `name`, or else the only one that has the columns."""

    def __init__(self, path: Path, search: HeaderSearch, name: str | None) -> None:
        require_within("The file", "bytes of Excel", path.stat().st_size)
        if zipfile.is_zipfile(path):  # an .xls is not, and its sheets are small
            _require_modest_workbook(path)
        sheet = _choose_sheet(path, search, name)
        require_shape("The file", sheet.height, sheet.width)
        top = _top_rows(sheet)
        at = search.find(top)
        self.has_header = at is not None
        self._names = column_names(top[at or 0], self.has_header)

        first = 0 if at is None else at + 1
        rows = sheet.to_python()
        down, across = sheet.start or (0, 0)
        for (high, left), (low, _) in sheet.merged_cell_ranges or ():
            if high - down >= first and 0 <= left - across < sheet.width:
                for row in rows[high - down + 1 : low - down + 1]:  # a merged cell holds for each
                    row[left - across] = rows[high - down][left - across]
        self._rows = rows[first:]

    def first_text(self) -> pa.Table:
        """The first rows, with only the cells that are stored as text."""
        rows = self._rows[:SAMPLED_ROWS]
        text = [[cell if isinstance(cell, str) else "" for cell in row] for row in rows]
        return self._table(text, ".")

    def read(self, decimal: str | None) -> pa.Table:
        """Every cell as text. `decimal` is the mark of those that are stored as text."""
        table = self._table(self._rows, decimal)
        return pa.concat_tables([table[:0], *data_rows([table])])

    def _table(self, rows: list[list[Any]], decimal: str | None) -> pa.Table:
        columns = [_as_text([row[at] for row in rows], decimal) for at in range(len(self._names))]
        return pa.table(columns, self._names)


def _as_text(cells: list[Any], decimal: str | None) -> pa.Array:
    """In a column of numbers, the real ones get the decimal mark of the text around them."""
    words = [cell if isinstance(cell, str) else word_for(cell) for cell in cells]
    if decimal == ",":
        pairs = zip(cells, words, strict=True)
        numbers = [word.replace(".", ",") if isinstance(cell, float) else word for cell, word in pairs]
        filled = [word for word in map(word_for, numbers) if not MISSING.fullmatch(word)]
        if not unparsable(filled, "number"):
            words = numbers
    return pa.array([word if word.strip() else None for word in words], pa.string())


def _choose_sheet(path: Path, search: HeaderSearch, name: str | None) -> Any:
    from python_calamine import CalamineError, CalamineWorkbook

    is_ods = zipfile.is_zipfile(path) and zipfile.Path(path, "content.xml").exists()
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        if name is not None and name not in book.sheet_names:
            raise InputError(f"The file has no sheet {name!r}, only {some(book.sheet_names)}.")
        sheets = {}
        for each in [name] if name else book.sheet_names:
            sheets[each] = book.get_sheet_by_name(each, load_merged_cells=not is_ods)
    except CalamineError as error:
        raise InputError(f"The file is not an Excel workbook ({error}).") from error
    found = {}
    for each, sheet in sheets.items():
        found[each] = max(map(search.count_named, _top_rows(sheet)), default=-1)
    best = [each for each, count in found.items() if count == max(found.values())]
    if len(best) > 1 and (found[best[0]] > 0 or not search.words):
        raise InputError(f"The file has several sheets that could be meant: {some(best)}. Choose one with --sheet.")
    return sheets[best[0]]


def _top_rows(sheet: Any) -> list[list[str]]:
    return [[word_for(cell) for cell in row] for row in sheet.to_python(nrows=HEADER_LINES)]


def _require_modest_workbook(path: Path) -> None:
    """Measure it first, since calamine sets memory aside for every cell up to the farthest one."""
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if all(name.endswith(".npy") for name in names):
            raise InputError("The file is a NumPy .npz archive, which is not read. Pass its arrays in Python.")
        if not _WORKBOOK_PARTS & set(names):
            raise InputError("The file is a zip archive, and not an Excel workbook. Unpack it.")
        unpacked = sum(member.file_size for member in archive.infolist())
        require_modest_expansion(path.stat().st_size, unpacked)
        shared = archive.read("xl/sharedStrings.xml") if "xl/sharedStrings.xml" in names else b""
        lengths = dict(enumerate(map(len, shared.split(b"</si>"))))
        for name in names:
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                xml = archive.read(name)
                _refuse_stray_cell(xml, Path(name).stem)
                unpacked += sum(lengths.get(int(at), 0) for at in _SHARED_TEXT.findall(xml))
        require_modest_expansion(path.stat().st_size, unpacked)


def _refuse_stray_cell(xml: bytes, name: str) -> None:
    letters = re.findall(_FILLED_CELL % rb"([A-Z]+)\d+", xml)
    last_cell = re.match(b"(?s).*" + _FILLED_CELL % rb"[A-Z]+(\d+)", xml)  # rows are in order
    last_column = max(set(letters), key=lambda each: (len(each), each), default=b"A")
    width = 0
    for letter in last_column:  # A is 1, and AA is 27
        width = 26 * width + letter - ord("A") + 1
    last_row = int(last_cell[1]) if last_cell else 0
    if last_row * width > max(_HARMLESS_CELLS, _MOST_CELLS_FOR_EACH_FILLED * len(letters)):
        raise InputError(
            f"The file has a stray cell far from its table: {name} has only {len(letters):,} filled cells, "
            f"and reaches to {last_column.decode()}{last_row}. Delete the rows and columns beyond the table."
        )
