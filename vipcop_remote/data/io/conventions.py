"""What settles how a file is read, where the file itself does not: the user's options, or else the run's own file."""

from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from vipcop_remote.core.schema.formats import SAMPLED_ROWS, Style, decimal_mark
from vipcop_remote.errors import InputError

_SAMPLED_COLUMNS = 500  # as many as `decimal_mark` looks at


@dataclass(frozen=True)
class Reading:
    """What a user can say to settle how a file is read."""

    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    header: bool | None = None


@dataclass(frozen=True)
class Usual:
    """How a run's training file was read: the options that were given, and the style that its cells showed."""

    options: Reading
    style: Style
    by_position: bool = False
    """Whether its columns had no names."""

    @property
    def day_first(self) -> bool | None:
        return self.style.day_first if self.options.day_first is None else self.options.day_first

    def decimal_mark(self, table: pa.Table, separator: str | None) -> str | None:
        """The mark that a new table of text shows, or else the usual one."""
        columns = range(min(table.num_columns, _SAMPLED_COLUMNS))
        top = table[:SAMPLED_ROWS].select(columns).to_pandas(types_mapper=pd.ArrowDtype)
        usual = self.options.decimal or self.style.decimal
        if usual is None:
            return decimal_mark(top, separator)
        try:
            return decimal_mark(top, ";") or usual  # between semicolons, 1.200 alone settles nothing
        except InputError:
            if separator == "," and usual == "," and not self.options.decimal:
                raise  # commas between the cells speak for a decimal point, and the run against it
            return usual


NOTHING_USUAL = Usual(Reading(), Style())
