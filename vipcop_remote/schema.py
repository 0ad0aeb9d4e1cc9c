"""Column types, fixed once from the training table, and the numbers that a model gets for each."""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from vipcop_remote.context import Floats
from vipcop_remote.errors import InputError
from vipcop_remote.spelling import (
    GAP,
    ISO,
    NUMBERS,
    Style,
    find_spelling,
    plain_dates,
    plain_numbers,
    read_dates,
    read_numbers,
    seconds,
    strays,
)

FLOAT32_MAX = float(np.finfo(np.float32).max)  # models compute in float32, where anything larger is infinite
_BLOCK_CELLS = 250_000  # numbers are copied in blocks of rows that stay in the processor's cache
MOST_CATEGORIES = 1000
MOST_STRAYS, FEWEST_READ = 3, 20  # so few other words among so many numbers or dates are slips, not categories


@dataclass(frozen=True)
class Column:
    """How one column becomes numbers: itself, seconds since 1970, or positions in `categories`."""

    name: str
    kind: Literal["number", "date", "category"]
    categories: list[str] = field(default_factory=list)
    spelling: str | None = None
    """How the training table wrote its numbers or dates, if as text."""
    distinct: int = field(default=0, repr=False)
    """How many categories the training table had, of which `categories` may be only the commonest."""

    @classmethod
    def infer(cls, name: str, values: pd.Series) -> "Column":
        if values.dtype.kind in "iufm":
            return cls(name, "number")
        if values.dtype.kind == "M":
            return cls(name, "date")
        style, text = Style.of(values), _arrow_text(values)
        numbers = None if text is None else plain_numbers(text, style.numbers)
        if numbers is not None and not np.isnan(numbers).all():
            return cls(name, "number", spelling=style.numbers)
        if text is not None and (dates := plain_dates(text)) is not None and not np.isnan(dates).all():
            return cls(name, "date", spelling=ISO)
        codes, words = _words(values)
        filled = [word for word in words if not GAP.fullmatch(word)]
        kinds: tuple[Literal["number", "date"], ...] = ("number", "date")
        for kind in kinds if filled and not isinstance(values.dtype, pd.CategoricalDtype) else ():
            if found := find_spelling(name, filled, kind, style.spellings(kind)):
                return cls(name, kind, spelling=found)
            if len(filled) >= FEWEST_READ and len(strays(filled[:FEWEST_READ], kind)) <= MOST_STRAYS:
                odd = strays(filled, kind)
                if 0 < len(odd) <= MOST_STRAYS and not odd[0].isdigit():
                    raise cls(name, kind)._refuse(odd[0])
        counts = pd.Series(np.bincount(codes[codes >= 0], minlength=len(words))).groupby(words, sort=False).sum()
        counts = counts.drop("", errors="ignore")
        return cls(name, "category", sorted(counts.nlargest(MOST_CATEGORIES).index), distinct=len(counts))

    def encode(self, values: pd.Series) -> Floats:
        """Gaps and unseen categories become NaN. Text that is no number or date, where one belongs, is an error."""
        if self.kind == "number" and values.dtype.kind in "iufb":
            return values.to_numpy(float, na_value=np.nan)
        if self.kind == "number" and values.dtype.kind == "m":
            return values.dt.total_seconds().to_numpy(float, na_value=np.nan)
        if self.kind == "date" and values.dtype.kind == "M":
            return seconds(values)
        known = [*Style.of(values).spellings(self.kind), *filter(None, [self.spelling])]
        if self.kind != "category" and (text := _arrow_text(values)) is not None:
            plain = plain_dates(text) if self.kind == "date" else plain_numbers(text, (*known, NUMBERS[0])[0])
            if plain is not None:
                return plain
        codes, words = _words(values)
        numbers = self._category_codes(words) if self.kind == "category" else self._read(words, known)
        return np.append(numbers, np.nan)[codes]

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
        if unseen := set(words) - known.keys() - {""}:
            alike = {loosely(word): code for word, code in known.items()} if self.distinct <= len(known) else {}
            known |= {word: alike[loosely(word)] for word in unseen if loosely(word) in alike}
        return np.array([known.get(word, np.nan) for word in words], float)

    def _read(self, words: list[str], known: list[str]) -> Floats:
        if self.kind == "number":  # a code, such as a postcode, may have had no leading zero in the training table
            words = [word.lstrip("0") or "0" if word.isdigit() else word for word in words]
        filled = [word for word in words if not GAP.fullmatch(word)]
        if (spelling := find_spelling(self.name, filled, self.kind, known)) is None:
            raise self._refuse([*strays(filled, self.kind), filled[0]][0])
        return (read_numbers if self.kind == "number" else read_dates)(words, spelling)

    def _refuse(self, word: str) -> InputError:
        return InputError(
            f"Column {self.name!r} holds {self.kind}s, and {word[:40]!r} cannot be read as one. "
            "Correct or empty that cell."
        )


def infer_columns(frame: pd.DataFrame, without: Collection[str] = ()) -> list[Column]:
    return [
        Column(name, "number") if dtype.kind in "iuf" or name in without else Column.infer(name, frame.iloc[:, at])
        for at, (name, dtype) in enumerate(zip(map(str, frame.columns), frame.dtypes, strict=True))
    ]


def encode(columns: Sequence[Column], *frames: pd.DataFrame, without: Collection[str] = ()) -> tuple[Floats, list[str]]:
    """The frames, one under another, as numbers, and the names of columns where huge values were made gaps.

    Each frame has these columns in this order, but may lack those to do `without`, which are left empty.
    """
    matrix, start = np.empty((sum(map(len, frames)), len(columns)), order="F"), 0
    wanted = np.array([column.name not in without for column in columns])
    matrix[:, ~wanted], positions = np.nan, np.flatnonzero(wanted).tolist()
    for frame in frames:
        rows, start = slice(start, start + len(frame)), start + len(frame)
        own = np.flatnonzero(~frame.columns.isin(list(without)))
        plain = all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in frame.dtypes.iloc[own])
        if plain and all(columns[at].kind == "number" for at in positions):
            step, part = max(1000, _BLOCK_CELLS // len(columns)), matrix[rows]
            for block in (slice(at, at + step) for at in range(0, len(frame), step)):
                if without:
                    part[block, positions] = frame.iloc[block].iloc[:, own].to_numpy()
                else:
                    part[block] = frame.iloc[block].to_numpy()
        else:
            for position, at in zip(positions, own, strict=True):
                matrix[rows, position] = columns[position].encode(frame.iloc[:, at])
    extent = np.fmax(np.fmax.reduce(matrix, initial=0), -np.fmin.reduce(matrix, initial=0))
    for position in (huge := np.flatnonzero(extent > FLOAT32_MAX).tolist()):
        matrix[np.abs(matrix[:, position]) > FLOAT32_MAX, position] = np.nan
    return matrix, [columns[position].name for position in huge]


def categorical_positions(columns: Sequence[Column]) -> tuple[int, ...]:
    return tuple(position for position, column in enumerate(columns) if column.kind == "category")


def fill_gaps(x: Floats, *others: Floats) -> list[Floats]:
    """These tables with each gap replaced by the median of its column in `x`, for models that take no gaps."""
    tables = [x, *others]
    if not any(np.isnan(table).any() for table in tables):
        return tables
    medians = np.nanmedian(np.where(np.isnan(x).all(0), 0, x), axis=0)
    return [np.where(np.isnan(table), medians, table) for table in tables]


def loosely(word: str) -> str:
    """The same for words that differ only in letter case or a final full stop. Short codes keep their case."""
    return word.casefold().removesuffix(".") if len(word) > 2 else word


def as_words(values: pd.Series) -> pd.Series:
    """Each value as text, spelled the same whether it came typed from Parquet or as text from CSV."""
    codes, words = _words(values)
    return pd.Series(pd.array([word or None for word in words], "string[pyarrow]").take(codes, allow_fill=True))


def _arrow_text(values: pd.Series) -> pa.ChunkedArray | None:
    if not isinstance(values.array, pd.arrays.ArrowExtensionArray):
        return None
    cells = values.array.__arrow_array__()
    return cells if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type) else None


def _words(values: pd.Series) -> tuple[Any, list[str]]:
    """A code for each value (-1 for a gap), and the text of each distinct value."""
    try:
        codes, distinct = pd.factorize(values)
    except (TypeError, NotImplementedError) as error:
        raise InputError(f"Column {values.name!r} holds lists or records. Flatten it or leave it out.") from error
    return codes, list(map(word_for, distinct.tolist() if _arrow_text(values) is None else distinct.to_numpy(object)))


def word_for(value: object) -> str:
    word = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    word = (word if word.isascii() else unicodedata.normalize("NFKC", word)).strip().strip("\0")
    return word.capitalize() if word.lower() in ("true", "false") else word
