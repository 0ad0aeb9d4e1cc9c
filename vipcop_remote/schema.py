"""Column types, fixed once from the training table, and the numbers that a model gets for each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from vipcop_remote.context import Floats
from vipcop_remote.errors import InputError

LARGEST = float(np.finfo(np.float32).max)  # models compute in float32, where anything larger is infinite
_GAP = re.compile(r"(?i)|na|n/a|#n/a|nan|nat|<na>|null|none|[?.-]")
_NUMBER = re.compile(r"(?i)[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?|[-+]?inf(inity)?")
_COMMA_NUMBER = re.compile(r"(?i)[-+]?(0|[1-9]\d*)(,\d+)?(e[-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})*(\.\d+)?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_EPOCH = pd.Timestamp(0, unit="s", tz="UTC").as_unit("us")


@dataclass(frozen=True)
class Column:
    """How one column becomes numbers: itself, seconds since 1970, or positions in `categories`."""

    name: str
    kind: Literal["number", "date", "category"]
    categories: list[str] = field(default_factory=list)
    comma: str | None = None
    """What a comma meant in the training table's numbers: "." for decimals, "" for thousands."""

    @classmethod
    def infer(cls, name: str, values: pd.Series) -> "Column":
        if values.dtype.kind in "iufm":
            return cls(name, "number")
        if values.dtype.kind == "M":
            return cls(name, "date")
        words = _words(values)[1]
        filled = [word for word in words if not _GAP.fullmatch(word)]
        if filled and not isinstance(values.dtype, pd.CategoricalDtype):
            if (comma := _number_spelling(name, filled)) is not None:
                return cls(name, "number", comma=comma if any("," in word for word in filled) else None)
            if all(map(_DATE.fullmatch, filled)):
                return cls(name, "date")
        return cls(name, "category", sorted(set(words) - {""}))

    def encode(self, values: pd.Series) -> Floats:
        """Gaps and unseen categories become NaN. Text that is no number or date, where one belongs, is an error."""
        if self.kind == "number" and values.dtype.kind in "iufb":
            return values.to_numpy(float, na_value=np.nan)
        if self.kind == "number" and values.dtype.kind == "m":
            return values.dt.total_seconds().to_numpy(float, na_value=np.nan)
        if self.kind == "date" and values.dtype.kind == "M":
            return _seconds(values)
        codes, words = _words(values)
        read = {"category": self._category_codes, "number": self._numbers, "date": self._dates}[self.kind]
        return np.append(read(words), np.nan)[codes]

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

    def _numbers(self, words: list[str]) -> Floats:
        filled = [word for word in words if not _GAP.fullmatch(word)]
        if (spelling := _number_spelling(self.name, filled, self.comma)) is None:
            raise self._refuse(next((word for word in filled if not _NUMBER.fullmatch(word)), filled[0]))
        return np.array([np.nan if _GAP.fullmatch(word) else float(word.replace(",", spelling)) for word in words])

    def _dates(self, words: list[str]) -> Floats:
        seconds = _seconds(pd.to_datetime(pd.Series(words, dtype=object), format="ISO8601", utc=True, errors="coerce"))
        for position in np.flatnonzero(np.isnan(seconds)):
            if not _GAP.fullmatch(words[position]):
                raise self._refuse(words[position])
        return seconds

    def _refuse(self, word: str) -> InputError:
        return InputError(f"Column {self.name!r} holds {self.kind}s, and {word[:40]!r} cannot be read as one.")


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
    word = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    return word.capitalize() if word.lower() in ("true", "false") else word


def _number_spelling(name: str, words: list[str], known: str | None = None) -> str | None:
    """What to replace commas with so that every word is a number, or None if some word is not one."""
    if all(map(_NUMBER.fullmatch, words)):
        return ""
    decimal = all(map(_COMMA_NUMBER.fullmatch, words))
    thousands = all(_THOUSANDS.fullmatch(word) or _NUMBER.fullmatch(word) for word in words)
    if decimal and thousands:
        if known is not None:
            return known
        example = next(word for word in words if "," in word)
        raise InputError(
            f"In column {name!r}, the comma in {example!r} could mark decimals or thousands. "
            "Save the numbers with a decimal point and no thousands separator."
        )
    return "." if decimal else "" if thousands else None


def _seconds(dates: pd.Series) -> Floats:
    since = pd.to_datetime(dates, utc=True).dt.as_unit("us") - _EPOCH
    return (since / pd.Timedelta(1, "s").as_unit("us")).to_numpy(float, na_value=np.nan)
