"""Inferring each column's type from the training table. It is then fixed for all later rows."""

import itertools
from collections.abc import Collection
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.schema.categories import normalize
from vipcop_remote.core.schema.columns import Column
from vipcop_remote.core.schema.dates import ISO, parse_iso_dates, zone_of
from vipcop_remote.core.schema.durations import find_duration_format, parse_durations
from vipcop_remote.core.schema.formats import Style, find_format, unparsable
from vipcop_remote.core.schema.numbers import DECIMAL_POINT, parse_plain_numbers
from vipcop_remote.core.schema.offsets import (
    FLOAT32_MAX,
    FLOAT64_WHOLE,
    offset_for,
    offset_for_long_integers,
    sample_step,
    surely_need_no_offset,
)
from vipcop_remote.core.schema.text import MISSING, arrow_text, distinct_words

MOST_CATEGORIES = 1000
MOST_ENCODED_CATEGORIES = 50_000  # a run folder lists them, and each prediction reads the list
# Up to 3 unparsable words among 20 or more distinct numbers or dates are typos, not categories.
_MOST_TYPOS = 3
_FEWEST_PARSED = 20
_SAMPLED_COLUMNS = 250  # at a time, so that the sample of a wide table stays in the cache
_PARSED_KINDS: tuple[Literal["number", "date"], ...] = ("number", "date")


def infer_columns(
    frame: pd.DataFrame,
    without: Collection[str] = (),
    categorical: Collection[str] = (),
) -> list[Column]:
    """A `Column` for each of the frame's.

    Args:
        frame: The training table.
        without: The names of columns that no model gets. Their cells are not looked at.
        categorical: The names of columns that hold categories, whatever they look like.
    """
    ordinary = _ordinary_numbers(frame)
    columns = []
    for at, name in enumerate(map(str, frame.columns)):
        if name in without:
            columns.append(Column(name, "number"))
        elif name in categorical:
            columns.append(_declared_categorical(name, frame.iloc[:, at]))
        elif at in ordinary:
            columns.append(Column(name, "number", percent=False, magnitudes=ordinary[at]))
        else:
            columns.append(infer_column(name, frame.iloc[:, at]))
    return columns


def infer_column(name: str, values: pd.Series) -> Column:
    """The type and the statistics of one column, from its training values."""
    if values.dtype.kind in "iuf":
        return _fit(Column(name, "number"), values)
    if values.dtype.kind == "M":
        return _fit(Column(name, "date"), values)
    if values.dtype.type is pd.CategoricalDtype.type:  # pandas' categories, or Arrow's
        return _categorical(name, *distinct_words(values))
    holds = pd.api.types.infer_dtype(values)
    if values.dtype.kind == "m" or holds == "timedelta":
        return _fit(Column(name, "number", duration=True), values)
    if holds == "period":
        return _fit(Column(name, "date"), values)
    if holds == "decimal":
        return _fit(Column(name, "number", spelling=DECIMAL_POINT), values)
    return _infer_from_text(name, values)


def _infer_from_text(name: str, values: pd.Series) -> Column:
    text = arrow_text(values)
    if text is not None:  # Arrow parses the commonest formats many times faster
        number_format = Style.of(values).number_format
        numbers = parse_plain_numbers(text, number_format)
        if numbers is not None and not np.isnan(numbers).all():
            return _fit(Column(name, "number", spelling=number_format), values, numbers)
        dates = parse_iso_dates(text)
        if dates is not None and not np.isnan(dates).all():
            return _fit(Column(name, "date", spelling=ISO), values, dates)
    codes, words = distinct_words(values)
    return _infer_from_words(name, values, words) or _categorical(name, codes, words)


def _infer_from_words(name: str, values: pd.Series, words: list[str]) -> Column | None:
    """A column of numbers, dates or durations, if that is what its distinct words are."""
    first = list(itertools.islice(itertools.filterfalse(MISSING.fullmatch, words), _FEWEST_PARSED))
    if not first:
        return None
    has_digits = any(character.isdigit() for word in first for character in word)
    if not has_digits and unparsable(first, "number"):
        return None  # plain words, so the rest need no look

    filled = list(itertools.filterfalse(MISSING.fullmatch, words))
    for kind in _PARSED_KINDS:
        found = find_format(name, filled, kind, Style.of(values).formats(kind))
        if found:
            percentages = [word for word in filled if word.endswith("%")]
            column = Column(name, kind, spelling=found, percent=bool(percentages))
            return _fit(column, values, column.parse_words(_sample(percentages or filled), [found]))
        if len(first) == _FEWEST_PARSED and len(unparsable(first, kind)) <= _MOST_TYPOS:
            typos = unparsable(filled, kind)
            # Digits that are no number have a leading zero, which makes the column one of codes.
            if 0 < len(typos) <= _MOST_TYPOS and not typos[0].isdigit():
                raise Column(name, kind).unparsable_error(typos[0])

    found = find_duration_format(filled)
    if found is None:
        return None
    column = Column(name, "number", spelling=found, duration=True)
    return _fit(column, values, parse_durations(_sample(filled), found))


def _fit(column: Column, values: pd.Series, numbers: Floats | None = None) -> Column:
    """Add the offset and magnitudes. `numbers` are the values, or a sample, if already parsed."""
    if numbers is None:
        numbers = column.parse(values)
    if np.isnan(numbers).all():
        return replace(column, empty=True)
    offset = offset_for(numbers)
    if column.kind == "date":
        return replace(column, offset=offset, zone=zone_of(values))
    if column.duration:
        return replace(column, offset=offset)
    (magnitudes,) = _magnitudes(numbers[:: sample_step(len(numbers)), None])
    if not offset and magnitudes and magnitudes[0] >= FLOAT64_WHOLE:
        offset = offset_for_long_integers(values)
    return replace(column, offset=offset, percent=bool(column.percent), magnitudes=magnitudes)


def _declared_categorical(name: str, values: pd.Series) -> Column:
    """`NA` and the like are missing values among numbers, and categories among words."""
    codes, words = distinct_words(values)
    filled = [word for word in words if not MISSING.fullmatch(word)]
    if len(filled) < len(words) and not unparsable(filled, "number"):
        words = ["" if MISSING.fullmatch(word) else word for word in words]
    return _categorical(name, codes, words)


def with_rare_categories(column: Column, values: pd.Series) -> Column:
    """A column of categories, with a code for those too that are too rare for a model's context."""
    return _categorical(column.name, *distinct_words(values), most=MOST_ENCODED_CATEGORIES)


def _categorical(name: str, codes: Ints, words: list[str], most: int = MOST_CATEGORIES) -> Column:
    counts = pd.Series(np.bincount(codes[codes >= 0], minlength=len(words)))
    counts = counts.groupby(words, sort=False).sum()  # distinct values may have the same text
    counts = counts.drop("", errors="ignore")
    categories = sorted(counts.nlargest(most).index)
    rare_twins = []
    if len(counts) > len(categories):
        keys = set(map(normalize, categories))
        similar = {word for word in words if normalize(word) in keys}
        rare_twins = sorted(similar - set(categories))
    return Column(
        name,
        "category",
        categories,
        distinct=len(counts),
        rare_twins=rare_twins,
        empty=not categories,
    )


def _ordinary_numbers(frame: pd.DataFrame) -> dict[int, list[float] | None]:
    """The magnitudes of the numeric columns that surely need no offset, by position.

    This does for many columns at once what `infer_column` does for one, as wide tables need.
    """
    numeric = np.flatnonzero([dtype.kind in "iuf" for dtype in frame.dtypes])
    rows = frame.iloc[:: sample_step(len(frame))]
    found = {}
    for start in range(0, len(numeric), _SAMPLED_COLUMNS):
        positions = numeric[start : start + _SAMPLED_COLUMNS].tolist()
        sample = rows.iloc[:, positions].astype(float).to_numpy()
        magnitudes = _magnitudes(sample)
        for at in np.flatnonzero(surely_need_no_offset(sample)):
            found[positions[at]] = magnitudes[at]
    return found


def _magnitudes(sample: Floats) -> list[list[float] | None]:
    """Each column's smallest and largest absolute value, but for zeros, NaN and huge values."""
    sizes = np.abs(sample)
    sizes[(sizes == 0) | (sizes > FLOAT32_MAX)] = np.nan
    smallest = np.fmin.reduce(sizes, initial=np.inf).tolist()
    largest = np.fmax.reduce(sizes, initial=0).tolist()
    return [[low, high] if high else None for low, high in zip(smallest, largest, strict=True)]


def _sample(words: list[str]) -> list[str]:
    return words[:: sample_step(len(words))]
