"""The files that a command read, so that `vipcop resume` can read them again."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from vipcop_remote.core.schema.formats import Style
from vipcop_remote.data.io.conventions import Conventions, Reading
from vipcop_remote.data.io.reading import STANDARD_INPUT, read_labelled
from vipcop_remote.data.roles import Name

Labelled = tuple[pd.DataFrame, pd.Series]


@dataclass(frozen=True)
class Source:
    path: str
    target: str
    reading: Reading = field(default_factory=Reading)
    validation: str | None = None
    start_from: str | None = None

    @classmethod
    def of(cls, table: Path | str, target: str, reading: Reading, *others: Path | str | None) -> "Source":
        def whole(path: Path | str) -> str:
            return str(path if str(path) == STANDARD_INPUT else Path(path).absolute())

        return cls(whole(table), target, reading, *(whole(path) if path else None for path in others))

    def read(self, *columns: Name | None) -> tuple[Labelled, Labelled | None]:
        """The table, and any validation table. The `columns` that a user named help to find their headers."""
        others = [str(name) for name in columns if name]
        rows, labels = read_labelled(self.path, self.target, self.reading, others)
        if not self.validation:
            return (rows, labels), None
        usual = Conventions(self.reading, Style.of(labels))
        return (rows, labels), read_labelled(self.validation, self.target, self.reading, others, usual)
