"""Column types, fixed once from the training table, and the numbers that a model gets for each."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from vipcop_remote.context import Floats
from vipcop_remote.errors import InputError
from vipcop_remote.spelling import GAP, find_spelling, read_dates, read_numbers, seconds, strays

LARGEST = float(np.finfo(np.float32).max)  # models compute in float32, where anything larger is infinite
MOST_STRAYS, FEWEST_READ = 3, 20  # so few other words among so many numbers or dates are slips, not categories


@dataclass(frozen=True)
class Column:
    """How one column becomes numbers: itself, seconds since 1970, or positions in `categories`."""

    name: str
    kind: Literal["number", "date", "category"]
    categories: list[str] = field(default_factory=list)
    spelling: str | None = None
    """How the training table wrote its numbers or dates, if as text."""

    @classmethod
    def infer(cls, name: str, values: pd.Series) -> "Column":
        if values.dtype.kind in "iufm":
            return cls(name, "number")
        if values.dtype.kind == "M":
            return cls(name, "date")
        words = _words(values)[1]
        filled = [word for word in words if not GAP.fullmatch(word)]
        kinds: tuple[Literal["number", "date"], ...] = ("number", "date")
        for kind in kinds if filled and not isinstance(values.dtype, pd.CategoricalDtype) else ():
            if spelling := find_spelling(name, filled, kind):
                return cls(name, kind, spelling=spelling)
            if len(filled) >= FEWEST_READ and len(strays(filled[:FEWEST_READ], kind)) <= MOST_STRAYS:
                odd = strays(filled, kind)
                if 0 < len(odd) <= MOST_STRAYS and not odd[0].isdigit():
                    raise cls(name, kind)._refuse(odd[0])
        return cls(name, "category", sorted(set(words) - {""}))

    def encode(self, values: pd.Series) -> Floats:
        """Gaps and unseen categories become NaN. Text that is no number or date, where one belongs, is an error."""
        if self.kind == "number" and values.dtype.kind in "iufb":
            return values.to_numpy(float, na_value=np.nan)
        if self.kind == "number" and values.dtype.kind == "m":
            return values.dt.total_seconds().to_numpy(float, na_value=np.nan)
        if self.kind == "date" and values.dtype.kind == "M":
            return seconds(values)
        codes, words = _words(values)
        return np.append(self._category_codes(words) if self.kind == "category" else self._read(words), np.nan)[codes]

    def decode(self, numbers: Floats) -> pd.Series:
        """Values that people can read, and that `encode` turns back into the same numbers."""
        if self.kind == "category":
            words = np.array([*self.categories, None], object)
            return pd.Series(words[np.nan_to_num(numbers, nan=-1).astype(int)], dtype="string")
        if self.kind == "date":
            return pd.to_datetime(pd.Series(np.round(numbers * 1e6)).astype("Int64"), unit="us", utc=True)
        whole = np.all((numbers == np.round(numbers)) & (np.abs(numbers) < 2**53))
        return pd.Series(numbers.astype(np.int64) if whole else numbers)

    def _category_codes(self, words: list[str]) -> Floats:
        known = {word: code for code, word in enumerate(self.categories)}
        return np.array([known.get(word, np.nan) for word in words], float)

    def _read(self, words: list[str]) -> Floats:
        filled = [word for word in words if not GAP.fullmatch(word)]
        if (spelling := find_spelling(self.name, filled, self.kind, self.spelling)) is None:
            raise self._refuse([*strays(filled, self.kind), filled[0]][0])
        return (read_numbers if self.kind == "number" else read_dates)(words, spelling)

    def _refuse(self, word: str) -> InputError:
        return InputError(
            f"Column {self.name!r} holds {self.kind}s, and {word[:40]!r} cannot be read as one. "
            "Correct or empty that cell."
        )


def infer_columns(frame: pd.DataFrame) -> list[Column]:
    return [Column.infer(str(name), values) for name, values in frame.items()]


def encode(columns: Sequence[Column], frame: pd.DataFrame) -> tuple[Floats, list[str]]:
    """The frame as numbers, column by column, and the names of columns where huge values were made gaps."""
    matrix, huge = np.empty((len(frame), len(columns)), order="F"), []
    for position, (column, (_, values)) in enumerate(zip(columns, frame.items(), strict=True)):
        numbers = matrix[:, position]
        numbers[:] = column.encode(values)
        if (beyond := np.abs(numbers) > LARGEST).any():
            numbers[beyond] = np.nan
            huge.append(column.name)
    return matrix, huge


def categorical_positions(columns: Sequence[Column]) -> tuple[int, ...]:
    return tuple(position for position, column in enumerate(columns) if column.kind == "category")


def fill_gaps(x: Floats, *others: Floats) -> list[Floats]:
    """These tables with each gap replaced by the median of its column in `x`, for models that take no gaps."""
    tables = [x, *others]
    if not any(np.isnan(table).any() for table in tables):
        return tables
    medians = np.nanmedian(np.where(np.isnan(x).all(0), 0, x), axis=0)
    return [np.where(np.isnan(table), medians, table) for table in tables]


def _words(values: pd.Series) -> tuple[Any, list[str]]:
    """A code for each value (-1 for a gap), and the text of each distinct value."""
    try:
        codes, distinct = pd.factorize(values)
    except (TypeError, NotImplementedError) as error:
        raise InputError(f"Column {values.name!r} holds lists or records. Flatten it or leave it out.") from error
    return codes, [_word(value) for value in distinct.tolist()]


def _word(value: object) -> str:
    """One spelling for a value, whether it came typed from Parquet or as text from CSV."""
    word = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    word = (word if word.isascii() else unicodedata.normalize("NFKC", word)).strip()
    return word.capitalize() if word.lower() in ("true", "false") else word
