"""`Column`: how one column of a table becomes the numbers that a model gets, and back again."""

import re
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.schema.categories import CategoryIndex, normalize
from vipcop_remote.core.schema.dates import (
    Zone,
    parse_dates,
    parse_iso_dates,
    seconds_since_1970,
    zone_of,
)
from vipcop_remote.core.schema.durations import DURATIONS, HOURS_FIRST, parse_durations
from vipcop_remote.core.schema.formats import Style, find_format, unparsable
from vipcop_remote.core.schema.numbers import DECIMAL_POINT, parse_numbers, parse_plain_numbers
from vipcop_remote.core.schema.offsets import (
    FLOAT32_MAX as FLOAT32_MAX,
    FLOAT64_WHOLE,
    exact_difference,
    long_integers,
)
from vipcop_remote.core.schema.text import MISSING, arrow_text, as_words as as_words, distinct_words
from vipcop_remote.errors import InputError, VipcopWarning

_TWO_PARTS = re.compile(r"-?\d+:[\d.]+")  # hours and minutes, or minutes and seconds
_BLOCK_CELLS = 250_000  # numbers are copied in blocks of rows that stay in the processor's cache


@dataclass(frozen=True)
class Column:
    """How one column becomes numbers: itself, seconds since 1970, or positions in `categories`.

    `inference.infer_column` makes one from the training table, and a run's summary stores it.

    Its repr is hashed into a table's fingerprint, so it must not change. A new field needs
    `repr=False`, and a default for the runs that were saved without it.
    """

    name: str
    kind: Literal["number", "date", "category"]
    categories: list[str] = field(default_factory=list)
    spelling: str | None = None
    """The format of the training table's numbers, dates or durations, if they were text."""
    distinct: int = field(default=0, repr=False)
    """How many categories the training table had. `categories` may hold only the commonest."""
    rare_twins: list[str] | None = field(default=None, repr=False)
    """Categories too rare for a code, which must not be taken for a similar one that has a code."""
    offset: float = field(default=0.0, repr=False)
    """What is subtracted, where single precision would otherwise blur the values."""
    empty: bool = field(default=False, repr=False)
    """The training table had no value here, so `kind` means nothing."""
    duration: bool = field(default=False, repr=False)
    """The numbers are the seconds of a duration or of a time of day."""
    percent: bool | None = field(default=None, repr=False)
    """Whether the training table wrote percent signs. None where that was not recorded."""
    magnitudes: list[float] | None = field(default=None, repr=False)
    """About the smallest and largest nonzero absolute value in training. They tell 12 from 0.12."""
    zone: Zone | None = field(default=None, repr=False)
    """The time zone of the training table's dates. None if they had no time, or in an old run."""
    encoding: list[float] | None = field(default=None, repr=False)
    """If it is target-encoded: the number for each category, and last for a missing or unseen one."""

    def encode(self, values: pd.Series) -> Floats:
        """The numbers for these cells. Missing values and unseen categories become NaN.

        Raises:
            InputError: The column holds numbers or dates, and a cell is neither one nor missing.
        """
        is_numeric = self.kind == "number" and values.dtype.kind in "iuf"
        if self.empty and not is_numeric:
            return np.full(len(values), np.nan)
        if self.kind == "category":
            return self._category_numbers[self.category_positions(values)]
        if self.kind == "number" and abs(self.offset) >= FLOAT64_WHOLE:
            integers = long_integers(values)
            if integers is not None:
                return exact_difference(integers, self.offset)
        if self.zone and {self.zone, zone_of(values)} == {"unstated", "local"}:
            self._warn(
                "has a time zone in training or now, but not in both. Times without one are taken "
                "as UTC, so if they are local, they are hours off. Give both tables a zone, or neither."
            )
        numbers = self.parse(values)
        return numbers - self.offset if self.offset else numbers

    def category_positions(self, values: pd.Series) -> Ints:
        """Each cell's position in `categories`, or -1."""
        codes, words = distinct_words(values)
        if self.rare_twins is None and self.distinct > len(self.categories):
            # An old run did not record its rare categories, so any inexact match may be one.
            positions = pd.Index(self.categories).get_indexer(words)
        else:
            positions = self._category_index.positions(words, Style.of(values).decimal)
        return np.append(positions, -1)[codes]

    def decode(self, numbers: Floats) -> pd.Series:
        """Values that people can read, and that `encode` turns back into the same numbers."""
        if self.kind == "category":
            words = np.array([*self.categories, None], object)
            return pd.Series(words[np.nan_to_num(numbers, nan=-1).astype(int)], dtype="string")
        restored = numbers + self.offset if self.offset else numbers
        if self.kind == "date":
            microseconds = pd.Series(np.round(restored * 1e6)).astype("Int64")
            return pd.to_datetime(microseconds, unit="us", utc=True)

        is_whole = restored == np.round(restored)
        fits_int64 = is_whole & (np.abs(restored) < 2**63)
        if abs(self.offset) >= FLOAT64_WHOLE and np.all(np.isnan(numbers) | fits_int64):
            exact = [None if np.isnan(each) else int(each) + int(self.offset) for each in numbers]
            return pd.Series(exact, dtype="Int64")
        if np.all(is_whole & (np.abs(restored) < FLOAT64_WHOLE)):
            return pd.Series(restored.astype(np.int64))
        return pd.Series(restored)

    def parse(self, values: pd.Series) -> Floats:
        """A column of numbers, dates or durations, before its offset is subtracted."""
        values = _with_native_dtype(values, self.kind)
        if self.kind == "number" and values.dtype.kind in "iufb":
            return values.to_numpy(float, na_value=np.nan)
        if self.kind == "number" and values.dtype.kind == "m":
            return values.dt.total_seconds().to_numpy(float, na_value=np.nan)
        if self.kind == "date" and values.dtype.kind == "M":
            return seconds_since_1970(values)

        preferred = self._preferred_formats(Style.of(values))
        text = arrow_text(values)
        if text is not None:
            if self.kind == "date":
                numbers = parse_iso_dates(text)
            else:
                numbers = parse_plain_numbers(text, preferred[0] if preferred else DECIMAL_POINT)
            if numbers is not None:
                return numbers
        codes, words = distinct_words(values)
        return np.append(self.parse_words(words, preferred), np.nan)[codes]

    def parse_words(self, words: list[str], preferred: list[str]) -> Floats:
        """Parse words in the one format that fits them all. The `preferred` ones settle a tie."""
        if self.kind == "number":
            # A code, such as a postcode, may have had no leading zero in the training table.
            words = [word.lstrip("0") or "0" if word.isdigit() else word for word in words]
        if self.kind == "number" and self.magnitudes == [1, 1]:
            # A flag of 0 and 1 may now come as False and True.
            words = [normalize(word) if word in ("False", "True") else word for word in words]
        filled = [word for word in words if not MISSING.fullmatch(word)]
        if self.duration and unparsable(filled[:1], "number"):
            return self._parse_durations(words)

        found = find_format(self.name, filled, self.kind, preferred)
        if found is None:
            culprits = unparsable(filled, self.kind) or filled
            raise self.unparsable_error(culprits[0])
        return parse_numbers(words, found) if self.kind == "number" else parse_dates(words, found)

    def unparsable_error(self, word: str) -> InputError:
        holds = "time" if self.duration else self.kind
        return InputError(
            f"Column {self.name!r} holds {holds}s, and {word[:40]!r} cannot be read as one. Correct or empty that cell."
        )

    def _warn(self, message: str) -> None:
        warnings.warn(f"Column {self.name!r} {message}", VipcopWarning, stacklevel=1)

    def _preferred_formats(self, style: Style) -> list[str]:
        """The training table's format comes first, unless the new table is known to differ."""
        trained = [self.spelling] if self.spelling and self.spelling not in DURATIONS else []
        stated = style.formats(self.kind)
        like_trained = Style.shown_by(self.spelling).formats(self.kind)
        if like_trained and self.spelling not in stated:
            return [*stated, *trained, *like_trained]
        return [*trained, *stated, *like_trained]

    @cached_property
    def _category_index(self) -> CategoryIndex:
        return CategoryIndex(self.categories, apart=self.rare_twins or ())

    @cached_property
    def _category_numbers(self) -> Floats:
        """The number for each category, and last for a missing or unseen one."""
        if self.encoding is None:
            return np.append(np.arange(len(self.categories)), np.nan)
        return np.array(self.encoding)

    def _parse_durations(self, words: list[str]) -> Floats:
        if self.spelling is None and any(map(_TWO_PARTS.fullmatch, words)):
            self._warn("has cells like 12:30, read as hours and minutes. For minutes, write 0:12:30.")
        numbers = parse_durations(words, self.spelling or HOURS_FIRST)
        for at in np.flatnonzero(np.isnan(numbers)):
            if not MISSING.fullmatch(words[at]):
                raise self.unparsable_error(words[at])
        return numbers


def _with_native_dtype(values: pd.Series, kind: str) -> pd.Series:
    """Convert Python objects that are numbers, durations or periods, which need no parsing."""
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


def encode(
    columns: Sequence[Column],
    *frames: pd.DataFrame,
    without: Collection[str] = (),
) -> tuple[Floats, list[str]]:
    """Encode frames as one matrix, each under the last.

    Args:
        columns: The columns of every frame, in order.
        frames: The tables to encode.
        without: The names of columns to leave as NaN. A frame need not have them.

    Returns:
        The matrix, and the names of the columns where values too large for float32 became NaN.
    """
    matrix = np.empty((sum(map(len, frames)), len(columns)), order="F")
    wanted = np.array([column.name not in without for column in columns])
    matrix[:, ~wanted] = np.nan
    targets = np.flatnonzero(wanted).tolist()
    start = 0
    for frame in frames:
        part = matrix[start : start + len(frame)]
        start += len(frame)
        sources = np.flatnonzero(~frame.columns.isin(list(without)))
        all_numeric = all(map(_is_numpy_number, frame.dtypes.iloc[sources]))
        if all_numeric:
            _copy_numbers(frame, sources, part, targets)
        for target, source in zip(targets, sources, strict=True):
            column = columns[target]
            is_copied = all_numeric and column.kind == "number" and not column.offset
            if not is_copied:
                part[:, target] = column.encode(frame.iloc[:, source])

    extent = np.fmax(np.fmax.reduce(matrix, initial=0), -np.fmin.reduce(matrix, initial=0))
    huge = np.flatnonzero(extent > FLOAT32_MAX).tolist()
    for position in huge:
        matrix[np.abs(matrix[:, position]) > FLOAT32_MAX, position] = np.nan
    return matrix, [columns[position].name for position in huge]


def _is_numpy_number(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf"


def _copy_numbers(
    frame: pd.DataFrame,
    sources: np.ndarray,
    out: Floats,
    targets: list[int],
) -> None:
    """Copy many columns at once, which is much faster than one at a time."""
    step = max(1000, _BLOCK_CELLS // out.shape[1])
    for start in range(0, len(frame), step):
        block = slice(start, start + step)
        if len(targets) < out.shape[1]:
            out[block, targets] = frame.iloc[block].iloc[:, sources].to_numpy()
        else:
            out[block] = frame.iloc[block].to_numpy()


def categorical_positions(columns: Sequence[Column]) -> tuple[int, ...]:
    return tuple(position for position, column in enumerate(columns) if column.kind == "category")


def fill_missing(x: Floats, *others: Floats) -> list[Floats]:
    """These tables, with each missing value replaced by the median of its column in `x`."""
    tables = [x, *others]
    if not any(np.isnan(table).any() for table in tables):
        return tables
    is_empty = np.isnan(x).all(0)
    medians = np.nanmedian(np.where(is_empty, 0, x), axis=0)
    return [np.where(np.isnan(table), medians, table) for table in tables]
