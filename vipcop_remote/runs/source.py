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
    def of(
        cls,
        table: Path | str,
        target: str,
        reading: Reading,
        validation: Path | str | None = None,
        start_from: Path | str | None = None,
    ) -> "Source":
        """With absolute paths, so that the run can be resumed from any folder."""
        return cls(
            path=_absolute(table),
            target=target,
            reading=reading,
            validation=_absolute(validation) if validation else None,
            start_from=_absolute(start_from) if start_from else None,
        )

    def read(self, *columns: Name | None) -> tuple[Labelled, Labelled | None]:
        """The table and any validation table. The named `columns` help to find their headers."""
        names = [str(name) for name in columns if name]
        rows, labels = read_labelled(self.path, self.target, self.reading, names)
        if not self.validation:
            return (rows, labels), None
        conventions = Conventions(self.reading, Style.of(labels))
        validation = read_labelled(self.validation, self.target, self.reading, names, conventions)
        return (rows, labels), validation


def _absolute(path: Path | str) -> str:
    return STANDARD_INPUT if str(path) == STANDARD_INPUT else str(Path(path).absolute())
