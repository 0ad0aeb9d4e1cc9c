"""Finding the header among a file's first rows. A row that could be data is never taken for it."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from vipcop_remote.core.schema.text import MISSING
from vipcop_remote.data.frames import folded
from vipcop_remote.errors import InputError

HEADER_LINES = 50
_VALUE = re.compile(r"[-+(]?[$€£]?[.,]?\d[-+\d.,:/ %eETZ)$€£]*")  # a number, a date or a time
_FIRST_YEAR = 1900
_ENOUGH_NAMES = 3  # a row of data does not hold so many of the names by chance
_NO_HEADER = "If it has no header, give --no-header, and name columns by position: 0, 1 and so on."

Row = Sequence[str]


@dataclass(frozen=True)
class HeaderSearch:
    """What is known of a file's header before it is read."""

    names: Collection[str]
    """Columns that the file should have."""
    present: bool | None = None
    """Whether it has a header, if the user said."""
    usually_absent: bool = False
    """Whether the run's file had no header. Then a file that shows none is not refused."""
    by_position: bool = False
    """Whether the run's columns have no names. Then a file may start with what is plainly data."""

    @cached_property
    def words(self) -> set[str]:
        """The names that mark a header. Numbers do not, as any cell may equal one."""
        return {folded(name) for name in self.names if not _is_value(name)}

    def count_named(self, row: Row) -> int:
        return len(self.words.intersection(_all_folded(row)))

    def find(self, rows: Sequence[Row]) -> int | None:
        """The header's position among these rows, or None if there is no header."""
        if not any(map(_filled, rows)):
            raise InputError("The file is empty.")
        if self.present is False:
            return None
        at = self._likeliest(rows)
        if self.present:
            return at
        columns = _columns_under(rows, at)
        if not self._is_header(rows[at], columns):
            is_plainly_data = _are_unordered_numbers(_above_values(rows[at], columns))
            if self.usually_absent or (self.by_position and is_plainly_data):
                return None
            raise InputError(
                f"The file starts with a row that could be data: {_shown(rows[at])}. {_NO_HEADER} "
                "If that row is its header, give --header."
            )
        for row in rows[:at]:
            if len(row) == len(rows[at]) and _is_data(row, columns):
                raise InputError(
                    f"The file has a row that could be data, {_shown(row)}, above what could be its header, "
                    f"{_shown(rows[at])}. {_NO_HEADER} To skip the rows above, give --header."
                )
        return at

    def _likeliest(self, rows: Sequence[Row]) -> int:
        """The first row with the most names, unless a fuller one below shows it to be a title."""
        named = {at: self.count_named(row) for at, row in enumerate(rows) if _filled(row)}
        best, *later_ones = [at for at, count in named.items() if count == max(named.values())]
        for later in later_ones:
            is_fuller = _filled(rows[later]) > _filled(rows[best])
            if is_fuller and self._is_better_header(rows, later, best):
                best = later
        return best

    def _is_better_header(self, rows: Sequence[Row], later: int, earlier: int) -> bool:
        row = rows[later]
        columns = _columns_under(rows, later)
        cells = _above_values(row, columns)
        if cells and not any(map(_is_value, cells)):
            return True
        if self.count_named(_unrepeated(row, columns)) < self.count_named(row):
            return False  # the name is a value of its column, as "spam" is under the header "spam"
        if 2 * _filled(rows[earlier]) < _filled(row):
            return True
        pairs = zip(row, rows[earlier], strict=False)
        moved = [cell for cell, above in pairs if folded(cell) != folded(above)]
        return self.count_named(moved) > 0 and not any(map(_is_value, row))

    def _is_header(self, row: Row, columns: Sequence[Row]) -> bool:
        unrepeated = _unrepeated(row, columns)
        if self.count_named(unrepeated) or len(set(unrepeated) & set(self.names)) >= _ENOUGH_NAMES:
            return True
        if _counts_up(list(filter(_is_value, row))) and any(map(_is_value, unrepeated)):
            return True
        cells = _above_values(row, columns)
        if cells:
            return not any(map(_is_value, cells))
        # Words above words show nothing. If names are sought, the caller reports the missing ones.
        return bool(self.words)


def column_names(top_row: Row, is_header: bool) -> list[str]:
    if not is_header:
        return [str(at) for at in range(len(top_row))]
    return [name.strip() or f"Unnamed: {at}" for at, name in enumerate(top_row)]


def _all_folded(cells: Row) -> Iterator[str]:
    """`folded` for each cell, in one call, as a row may have thousands."""
    return map(str.strip, folded("\0".join(cells)).split("\0"))


def _is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell.strip()))


def _is_missing(cell: str) -> bool:
    return bool(MISSING.fullmatch(cell.strip()))


def _filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def _shown(row: Row) -> str:
    return repr(",".join(row)[:60])


def _columns_under(rows: Sequence[Row], at: int) -> list[Row]:
    """The cells under each cell of this row. They line up at the right, for R's short header."""
    width = len(rows[at])
    below = [row[-width:] for row in rows[at + 1 :] if len(row) >= width]
    return list(zip(*below, strict=True)) if below else [()] * width


def _holds_values(column: Row) -> bool:
    cells = [cell for cell in column if not _is_missing(cell)]
    return 2 * sum(map(_is_value, cells)) > len(cells)


def _above_values(row: Row, columns: Sequence[Row]) -> list[str]:
    """The row's cells that stand above numbers or dates. A header has words there."""
    pairs = zip(row, columns, strict=True)
    return [cell for cell, column in pairs if not _is_missing(cell) and _holds_values(column)]


def _unrepeated(row: Row, columns: Sequence[Row]) -> list[str]:
    pairs = zip(row, columns, strict=True)
    return [cell for cell, column in pairs if folded(cell) not in _all_folded(column)]


def _is_data(row: Row, columns: Sequence[Row]) -> bool:
    cells = _above_values(row, columns)
    return bool(cells) and all(map(_is_value, cells)) and 2 * _filled(row) > len(row)


def _are_unordered_numbers(cells: Row) -> bool:
    """A header of numbers, such as years or wavelengths, is in order."""
    try:
        numbers = [float(cell) for cell in cells]
    except ValueError:
        return False
    return numbers not in (sorted(set(numbers)), sorted(set(numbers), reverse=True))


def _counts_up(cells: Row) -> bool:
    """Whether these are 0, 1, 2, as pandas names an array's columns, or consecutive years."""
    if len(cells) < 2 or not all(cell.isdecimal() for cell in cells):
        return False
    first = int(cells[0])
    in_a_row = list(cells) == [str(first + step) for step in range(len(cells))]
    return in_a_row and (first == 0 or _FIRST_YEAR <= first < _FIRST_YEAR + 200)
