"""Column types, fixed once from the training table, and the numbers that a model gets for each."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats
from vipcop_remote.core.schema.categories import loosely, positions_among
from vipcop_remote.core.schema.durations import DURATIONS, HOURS_FIRST, duration_spelling, read_durations
from vipcop_remote.core.schema.formats import (
    ISO,
    MISSING,
    NUMBERS,
    Style,
    find_spelling,
    plain_dates,
    plain_numbers,
    read_dates,
    read_numbers,
    seconds,
    unparsable,
)
from vipcop_remote.core.schema.offsets import (
    FLOAT32_MAX as FLOAT32_MAX,
    FLOAT64_WHOLE,
    exact_difference,
    long_integers,
    offset_for,
    plainly_unblurred,
    sample_step,
)
from vipcop_remote.core.schema.text import arrow_text, as_words as as_words, distinct_words, word_for as word_for
from vipcop_remote.errors import InputError

_BLOCK_CELLS = 250_000  # numbers are copied in blocks of rows that stay in the processor's cache
_SAMPLED_COLUMNS = 2000  # at a time, so that the sample of a very wide table stays small
MOST_CATEGORIES = 1000
# So few other words among so many numbers or dates are slips, not categories.
MOST_STRAYS = 3
FEWEST_READ = 20


@dataclass(frozen=True)
class Column:
    """How one column becomes numbers: itself, seconds since 1970, or positions in `categories`.

    Its repr is part of a table's fingerprint. Fields are left out of it where the cells already tell.
    """

    name: str
    kind: Literal["number", "date", "category"]
    categories: list[str] = field(default_factory=list)
    spelling: str | None = None
    """How the training table wrote its numbers, dates or durations, if as text."""
    distinct: int = field(default=0, repr=False)
    """How many categories the training table had, of which `categories` may be only the commonest."""
    rare_twins: list[str] | None = field(default=None, repr=False)
    """Categories too rare for a code that are spelled like one with a code, and must not be taken for it."""
    offset: float = field(default=0.0, repr=False)
    """What is subtracted, where single precision would otherwise blur the values."""
    empty: bool = field(default=False, repr=False)
    """The training table had no value here, so it says nothing about the type."""
    duration: bool = field(default=False, repr=False)
    """The numbers are the seconds of a duration or of a time of day."""
    percent: bool | None = field(default=None, repr=False)
    """Whether the training table wrote percent signs. None where that was not recorded."""
    magnitudes: list[float] | None = field(default=None, repr=False)
    """About the smallest and largest absolute value in training, besides 0. They tell 12 from 0.12."""

    @classmethod
    def infer(cls, name: str, values: pd.Series) -> "Column":
        """The column that these training values make."""
        if values.dtype.kind in "iuf":
            return cls(name, "number")._fitted(values)
        if values.dtype.kind == "M":
            return cls(name, "date")._fitted(values)
        if isinstance(values.dtype, pd.CategoricalDtype):
            return _category_column(name, *distinct_words(values))
        holds = pd.api.types.infer_dtype(values)
        if values.dtype.kind == "m" or holds == "timedelta":
            return cls(name, "number", duration=True)._fitted(values)
        if holds == "period":
            return cls(name, "date")._fitted(values)
        if holds == "decimal":
            return cls(name, "number", spelling=NUMBERS[0])._fitted(values)
        return cls._infer_from_text(name, values)

    @classmethod
    def of_categories(cls, name: str, values: pd.Series) -> "Column":
        """A column that the user declared categorical. Among numbers, `NA` and the like are still gaps."""
        codes, words = distinct_words(values)
        filled = [word for word in words if not MISSING.fullmatch(word)]
        if len(filled) < len(words) and not unparsable(filled, "number"):
            words = ["" if MISSING.fullmatch(word) else word for word in words]
        return _category_column(name, codes, words)

    @classmethod
    def _infer_from_text(cls, name: str, values: pd.Series) -> "Column":
        style = Style.of(values)
        text = arrow_text(values)
        if text is not None:
            numbers = plain_numbers(text, style.numbers)
            if numbers is not None and not np.isnan(numbers).all():
                return cls(name, "number", spelling=style.numbers)._fitted(values, numbers)
            dates = plain_dates(text)
            if dates is not None and not np.isnan(dates).all():
                return cls(name, "date", spelling=ISO)._fitted(values, dates)
        codes, words = distinct_words(values)
        return cls._infer_from_words(name, values, words) or _category_column(name, codes, words)

    @classmethod
    def _infer_from_words(cls, name: str, values: pd.Series, words: list[str]) -> "Column | None":
        """A column of numbers, dates or durations, if that is what its distinct words are."""
        first = list(itertools.islice(itertools.filterfalse(MISSING.fullmatch, words), FEWEST_READ))
        has_digits = any(character.isdigit() for word in first for character in word)
        if not has_digits and unparsable(first, "number"):  # plain words, so the rest need no look
            return None
        filled = list(itertools.filterfalse(MISSING.fullmatch, words))
        if not filled:
            return None
        kinds: tuple[Literal["number", "date"], ...] = ("number", "date")
        for kind in kinds:
            spelling = find_spelling(name, filled, kind, Style.of(values).spellings(kind))
            if spelling:
                percentages = [word for word in filled if word.endswith("%")]
                column = cls(name, kind, spelling=spelling, percent=bool(percentages))
                return column._fitted(values, column._read(_some(percentages or filled), [spelling]))
            if len(first) == FEWEST_READ and len(unparsable(first, kind)) <= MOST_STRAYS:
                odd = unparsable(filled, kind)
                if 0 < len(odd) <= MOST_STRAYS and not odd[0].isdigit():
                    raise cls(name, kind)._refuse(odd[0])
        spelling = duration_spelling(filled)
        if spelling:
            column = cls(name, "number", spelling=spelling, duration=True)
            return column._fitted(values, read_durations(_some(filled), spelling))
        return None

    def _fitted(self, values: pd.Series, numbers: Floats | None = None) -> "Column":
        """With what its training values show. `numbers` are those values, or some of them, if already read."""
        if numbers is None:
            numbers = self._numbers(values)
        if np.isnan(numbers).all():
            return replace(self, empty=True)
        sample = numbers[:: sample_step(len(numbers))]
        column = replace(self, offset=offset_for(numbers))
        if self.kind == "date" or self.duration:
            return column
        (magnitudes,) = _magnitudes(sample[:, None])
        if not column.offset and magnitudes and magnitudes[0] >= FLOAT64_WHOLE:
            column = replace(column, offset=_offset_of_long_integers(values))
        return replace(column, percent=bool(self.percent), magnitudes=magnitudes)

    def encode(self, values: pd.Series) -> Floats:
        """Gaps and unseen categories become NaN. Text that is no number or date, where one belongs, is an error."""
        if self.empty and not (self.kind == "number" and values.dtype.kind in "iuf"):
            return np.full(len(values), np.nan)
        if self.kind == "category":
            codes, words = distinct_words(values)
            return np.append(self._category_codes(words, Style.of(values)), np.nan)[codes]
        if self.kind == "number" and abs(self.offset) >= FLOAT64_WHOLE:
            integers = long_integers(values)
            if integers is not None:
                return exact_difference(integers, self.offset)
        numbers = self._numbers(values)
        return numbers - self.offset if self.offset else numbers

    def decode(self, numbers: Floats) -> pd.Series:
        """Values that people can read, and that `encode` turns back into the same numbers."""
        if self.kind == "category":
            words = np.array([*self.categories, None], object)
            return pd.Series(words[np.nan_to_num(numbers, nan=-1).astype(int)], dtype="string")
        restored = numbers + self.offset if self.offset else numbers
        if self.kind == "date":
            return pd.to_datetime(pd.Series(np.round(restored * 1e6)).astype("Int64"), unit="us", utc=True)
        whole = restored == np.round(restored)
        if abs(self.offset) >= FLOAT64_WHOLE and np.all(np.isnan(numbers) | (whole & (np.abs(restored) < 2**63))):
            exact = [None if np.isnan(number) else int(number) + int(self.offset) for number in numbers]
            return pd.Series(exact, dtype="Int64")
        if np.all(whole & (np.abs(restored) < FLOAT64_WHOLE)):
            return pd.Series(restored.astype(np.int64))
        return pd.Series(restored)

    def _numbers(self, values: pd.Series) -> Floats:
        """A column of numbers or dates, before its offset is subtracted."""
        values = _typed(values, self.kind)
        if self.kind == "number" and values.dtype.kind in "iufb":
            return values.to_numpy(float, na_value=np.nan)
        if self.kind == "number" and values.dtype.kind == "m":
            return values.dt.total_seconds().to_numpy(float, na_value=np.nan)
        if self.kind == "date" and values.dtype.kind == "M":
            return seconds(values)
        known = self._known_spellings(Style.of(values))
        text = arrow_text(values)
        if text is not None:
            plain = plain_dates(text) if self.kind == "date" else plain_numbers(text, (*known, NUMBERS[0])[0])
            if plain is not None:
                return plain
        codes, words = distinct_words(values)
        return np.append(self._read(words, known), np.nan)[codes]

    def _known_spellings(self, style: Style) -> list[str]:
        """Those that settle a tie: the training table's own, unless the new table is known to differ."""
        own = [self.spelling] if self.spelling and self.spelling not in DURATIONS else []
        stated = style.spellings(self.kind)
        alike = Style.shown_by(self.spelling).spellings(self.kind)
        if alike and self.spelling not in stated:
            return [*stated, *own, *alike]
        return [*own, *stated, *alike]

    def _category_codes(self, words: list[str], style: Style) -> Floats:
        if self.rare_twins is None and self.distinct > len(self.categories):
            positions = pd.Index(self.categories).get_indexer(words)  # any other spelling may be a rare category
        else:
            positions = positions_among(words, self.categories, apart=self.rare_twins or (), decimal=style.decimal)
        return np.where(positions < 0, np.nan, positions)

    def _read(self, words: list[str], known: list[str]) -> Floats:
        if self.kind == "number":  # a code, such as a postcode, may have had no leading zero in the training table
            words = [word.lstrip("0") or "0" if word.isdigit() else word for word in words]
        if self.kind == "number" and self.magnitudes == [1, 1]:  # a flag of 0 and 1 may come as False and True
            words = [loosely(word) if word in ("False", "True") else word for word in words]
        filled = [word for word in words if not MISSING.fullmatch(word)]
        if self.duration and unparsable(filled[:1], "number"):
            return self._read_durations(words)
        spelling = find_spelling(self.name, filled, self.kind, known)
        if spelling is None:
            raise self._refuse([*unparsable(filled, self.kind), filled[0]][0])
        return (read_numbers if self.kind == "number" else read_dates)(words, spelling)

    def _read_durations(self, words: list[str]) -> Floats:
        numbers = read_durations(words, self.spelling or HOURS_FIRST)
        for at in np.flatnonzero(np.isnan(numbers)):
            if not MISSING.fullmatch(words[at]):
                raise self._refuse(words[at])
        return numbers

    def _refuse(self, word: str) -> InputError:
        holds = "time" if self.duration else self.kind
        return InputError(
            f"Column {self.name!r} holds {holds}s, and {word[:40]!r} cannot be read as one. Correct or empty that cell."
        )


def _category_column(name: str, codes: Any, words: list[str]) -> Column:
    counts = pd.Series(np.bincount(codes[codes >= 0], minlength=len(words))).groupby(words, sort=False).sum()
    counts = counts.drop("", errors="ignore")
    categories = sorted(counts.nlargest(MOST_CATEGORIES).index)
    rare_twins = []
    if len(counts) > len(categories):
        keys = set(map(loosely, categories))
        rare_twins = sorted({word for word in words if loosely(word) in keys} - set(categories))
    return Column(name, "category", categories, distinct=len(counts), rare_twins=rare_twins, empty=not categories)


def _some(words: list[str]) -> list[str]:
    return words[:: sample_step(len(words))]


def _magnitudes(sample: Floats) -> list[list[float] | None]:
    """For each column, its smallest and largest absolute value, besides zeros, gaps and huge values."""
    sizes = np.abs(sample)
    sizes[(sizes == 0) | (sizes > FLOAT32_MAX)] = np.nan
    smallest = np.fmin.reduce(sizes, initial=np.inf).tolist()
    largest = np.fmax.reduce(sizes, initial=0).tolist()
    return [[low, high] if high else None for low, high in zip(smallest, largest, strict=True)]


def _offset_of_long_integers(values: pd.Series) -> float:
    """For integers so long and so close that even float64 takes them for one number."""
    integers = long_integers(values)
    if integers is None or integers.nunique() < 2:
        return 0.0
    lowest = float(integers.min())
    return lowest if float(integers.max()) - lowest <= np.spacing(abs(lowest)) else 0.0


def infer_columns(
    frame: pd.DataFrame, without: Collection[str] = (), categorical: Collection[str] = ()
) -> list[Column]:
    """A column for each of the frame's. Those to do `without` are not looked at."""
    names = [str(name) for name in frame.columns]
    ordinary = _ordinary_numbers(frame)
    columns = []
    for at, name in enumerate(names):
        if name in without:
            columns.append(Column(name, "number"))
        elif name in categorical:
            columns.append(Column.of_categories(name, frame.iloc[:, at]))
        elif at in ordinary:
            columns.append(Column(name, "number", percent=False, magnitudes=ordinary[at]))
        else:
            columns.append(Column.infer(name, frame.iloc[:, at]))
    return columns


def _ordinary_numbers(frame: pd.DataFrame) -> dict[int, list[float] | None]:
    """The magnitudes, by position, of the numeric columns that a sample shows to need nothing else."""
    numeric = np.flatnonzero([dtype.kind in "iuf" for dtype in frame.dtypes])
    rows = frame.iloc[:: sample_step(len(frame))]
    found = {}
    for start in range(0, len(numeric), _SAMPLED_COLUMNS):
        positions = numeric[start : start + _SAMPLED_COLUMNS]
        sample = rows.iloc[:, positions].astype(float).to_numpy()
        for at, unblurred, magnitudes in zip(positions, plainly_unblurred(sample), _magnitudes(sample), strict=True):
            if unblurred:
                found[int(at)] = magnitudes
    return found


def encode(columns: Sequence[Column], *frames: pd.DataFrame, without: Collection[str] = ()) -> tuple[Floats, list[str]]:
    """The frames, one under another, as numbers, and the names of columns where huge values were made gaps.

    Each frame has these columns in this order, but may lack those to do `without`, which are left empty.
    """
    matrix = np.empty((sum(map(len, frames)), len(columns)), order="F")
    wanted = np.array([column.name not in without for column in columns])
    matrix[:, ~wanted] = np.nan
    positions = np.flatnonzero(wanted).tolist()
    start = 0
    for frame in frames:
        part = matrix[start : start + len(frame)]
        start += len(frame)
        own = np.flatnonzero(~frame.columns.isin(list(without)))
        plain = all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in frame.dtypes.iloc[own])
        if plain:
            _copy_numbers(frame, own, part, positions)
        for position, at in zip(positions, own, strict=True):
            column = columns[position]
            copied = plain and column.kind == "number" and not column.offset
            if not copied:
                part[:, position] = column.encode(frame.iloc[:, at])
    extent = np.fmax(np.fmax.reduce(matrix, initial=0), -np.fmin.reduce(matrix, initial=0))
    huge = np.flatnonzero(extent > FLOAT32_MAX).tolist()
    for position in huge:
        matrix[np.abs(matrix[:, position]) > FLOAT32_MAX, position] = np.nan
    return matrix, [columns[position].name for position in huge]


def _copy_numbers(frame: pd.DataFrame, own: np.ndarray, matrix: Floats, positions: list[int]) -> None:
    """Copy the frame's `own` columns to these positions, which is much faster than a column at a time."""
    step = max(1000, _BLOCK_CELLS // matrix.shape[1])
    for start in range(0, len(frame), step):
        block = slice(start, start + step)
        if len(positions) < matrix.shape[1]:
            matrix[block, positions] = frame.iloc[block].iloc[:, own].to_numpy()
        else:
            matrix[block] = frame.iloc[block].to_numpy()


def categorical_positions(columns: Sequence[Column]) -> tuple[int, ...]:
    return tuple(position for position, column in enumerate(columns) if column.kind == "category")


def fill_missing(x: Floats, *others: Floats) -> list[Floats]:
    """These tables with each gap replaced by the median of its column in `x`, for models that take no gaps."""
    tables = [x, *others]
    if not any(np.isnan(table).any() for table in tables):
        return tables
    medians = np.nanmedian(np.where(np.isnan(x).all(0), 0, x), axis=0)
    return [np.where(np.isnan(table), medians, table) for table in tables]


def _typed(values: pd.Series, kind: str) -> pd.Series:
    """Objects that are numbers, durations or periods, in the dtype for that. No spelling applies to them."""
    if values.dtype.kind != "O":
        return values
    holds = pd.api.types.infer_dtype(values)
    if kind == "number" and holds in ("decimal", "floating", "mixed-integer-float"):
        return pd.Series(values.to_numpy(object, na_value=np.nan).astype(float))
    if kind == "number" and holds == "timedelta":
        return pd.to_timedelta(values)
    if kind == "date" and holds == "period":
        return pd.Series(pd.PeriodIndex(values).to_timestamp())
    return values
