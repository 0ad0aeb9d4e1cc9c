"""How to read a file that leaves doubt: by the user's options, or else as in training."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from vipcop_remote.core.schema.formats import Style
from vipcop_remote.errors import InputError

# The decimal mark is found from the top left corner of a table.
SAMPLED_ROWS = 200
_SAMPLED_COLUMNS = 500
# Numbers in which the mark {0} cannot stand for thousands: 1.5, 1.2345, 0.123 and 1234.567.
_CERTAIN = r"\d[\d{1} ']*[{0}](\d\d?|\d{{4,}})|(0|\d{{4,}})[{0}]\d+"


@dataclass(frozen=True)
class Reading:
    """The options with which a user says how a file is to be read."""

    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    header: bool | None = None


@dataclass(frozen=True)
class Conventions:
    """How a run's training file was read: the options given, and the style of its cells."""

    options: Reading
    style: Style
    by_position: bool = False
    """Whether its columns had no names."""

    @property
    def day_first(self) -> bool | None:
        return self.style.day_first if self.options.day_first is None else self.options.day_first

    def decimal_mark(self, table: pa.Table, separator: str | None) -> str | None:
        """The mark that a table of text shows, or else the training file's."""
        corner = table.select(range(min(table.num_columns, _SAMPLED_COLUMNS)))[:SAMPLED_ROWS]
        cells = pa.chunked_array([each.combine_chunks() for each in corner.columns], pa.string())
        trained = self.options.decimal or self.style.decimal
        shown = [marks[0] for marks in (".,", ",.") if _first_like(cells, _CERTAIN.format(*marks))]
        if shown:
            return shown[0] if len(shown) == 1 else trained

        doubtful = _first_like(cells, r"[1-9]\d{0,2}\.\d{3}")
        if not doubtful:
            return trained
        # Between semicolons, 1.200 often means 1200. Between commas, it seldom does.
        is_unsettled = separator == ";" and trained is None
        is_disputed = separator == "," and trained == "," and not self.options.decimal
        if is_unsettled or is_disputed:
            raise InputError(
                f"The file has {doubtful!r}, where the point could mark decimals or thousands. Give --decimal."
            )
        return trained or (None if _first_like(cells, r"\d+,\d{3}") else ".")


NO_CONVENTIONS = Conventions(Reading(), Style())


def _first_like(cells: pa.ChunkedArray, pattern: str) -> str | None:
    found = cells.filter(pc.match_substring_regex(cells, rf"^\s*[-+]?({pattern})\s*$"))
    return found[0].as_py() if len(found) else None
