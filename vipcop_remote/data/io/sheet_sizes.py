"""Measuring a workbook before it is read. Its reader sets memory aside for every cell up to the farthest one."""

import re
import zipfile
from pathlib import Path

from vipcop_remote.data.limits import require_modest_expansion
from vipcop_remote.errors import InputError

_HARMLESS_CELLS = 2_000_000  # a sheet may span this many, however few are filled
_MOST_CELLS_FOR_EACH_FILLED = 100
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_SHARED_TEXT = re.compile(rb't="s"[^>]*><v>(\d+)')
_MARKS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}  # of .xlsx, .xlsb and .ods


def require_modest_workbook(path: Path) -> None:
    if not zipfile.is_zipfile(path):
        return  # an .xls, whose sheets are small
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if all(name.endswith(".npy") for name in names):
            raise InputError("The file is a NumPy .npz archive, which is not read. Pass its arrays in Python.")
        if not _MARKS & set(names):
            raise InputError("The file is a zip archive, and not an Excel workbook. Unpack it.")
        unpacked = sum(member.file_size for member in archive.infolist())
        require_modest_expansion(path.stat().st_size, unpacked)
        shared = archive.read("xl/sharedStrings.xml") if "xl/sharedStrings.xml" in names else b""
        lengths = dict(enumerate(map(len, shared.split(b"</si>"))))
        for name in names:
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                sheet = archive.read(name)
                _refuse_stray_cell(sheet, Path(name).stem)
                unpacked += sum(lengths.get(int(found[1]), 0) for found in _SHARED_TEXT.finditer(sheet))
        require_modest_expansion(path.stat().st_size, unpacked)


def _refuse_stray_cell(sheet: bytes, name: str) -> None:
    filled = 0
    last_row = 0
    columns = {b"A"}
    for cell in _FILLED_CELL.finditer(sheet):
        filled += 1
        columns.add(cell[1])
        last_row = max(last_row, int(cell[2]))
    last_column = max(columns, key=_column_number)
    if last_row * _column_number(last_column) > max(_HARMLESS_CELLS, _MOST_CELLS_FOR_EACH_FILLED * filled):
        raise InputError(
            f"The file has a stray cell far from its table: {name} has only {filled:,} filled cells, "
            f"and reaches to {last_column.decode()}{last_row}. Delete the rows and columns beyond the table."
        )


def _column_number(letters: bytes) -> int:
    """A is 1, and AA is 27."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number
