"""Notes on columns that may not have been read as the user meant."""

import re

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.schema.categories import twins_among
from vipcop_remote.core.schema.columns import Column
from vipcop_remote.data.codes import code_columns, is_named_like_codes
from vipcop_remote.data.frames import some
from vipcop_remote.data.roles import Roles

_MEASUREMENT = re.compile(
    r"([^\w\s(\[#]{1,2} ?|[A-Z]{3} |(?i:rs|kr|ca|approx)\.? ?)?"  # a bound or a currency
    r"[-+]?\d[\d.,:/' -]*"
    r"(?P<unit>[^\d\s]\S{0,11}( [^\d\s]{1,12}| \d\S{0,8})?)?"
)
_MANY_VALUES = 12  # fewer make a fair category, such as sizes of 16, 32 and 64 GB
_FEW_UNITS = 10  # more kinds of ending make an address or a product code
_YEAR_2050 = 2_524_608_000


def doubts(frame: pd.DataFrame, columns: list[Column], x: Floats, y: Floats, usable: Ints, roles: Roles) -> list[str]:
    """`x` and `y` are the training table's."""
    notes = _near_twins([columns[at] for at in usable])
    declared = {*roles.categorical, *frame.columns[frame.dtypes.map(_is_categorical).to_numpy(bool)]}
    numeric = [column for column in columns if column.name not in declared and _is_mostly_numeric(column)]
    if numeric:
        notes.append(
            "Mostly numbers, but not read as numbers, since some cells have a unit or other text: "
            f"{some([column.name for column in numeric])}. Their order is lost. "
            "Make every cell a plain number, or if they are codes, give categorical= or --categorical."
        )
    codes = code_columns(columns, x, y, usable)
    if codes:
        notes.append(
            f"Read as quantities, though they look like codes: {some(codes)}. "
            "If they are, give categorical= or --categorical."
        )
    late = [columns[at].name for at in usable if _may_be_last_century(columns[at], x[:, at])]
    if late:
        notes.append(f"Years of two digits are read as 1969 to 2068, so some dates are after 2050, in {some(late)}.")
    return notes


def _is_categorical(dtype: object) -> bool:
    return isinstance(dtype, pd.CategoricalDtype)


def _near_twins(columns: list[Column]) -> list[str]:
    """A note on categories that differ so little that one may be a slip."""
    found = []
    for column in columns:
        twins = twins_among(column.categories)
        if twins:
            found.append(f"{twins[0][:40]!r} and {twins[1][:40]!r} in {column.name!r}")
    return [f"Kept apart, though they may be two spellings of one value: {'; '.join(found[:5])}."] if found else []


def _is_mostly_numeric(column: Column) -> bool:
    return not is_named_like_codes(column.name) and are_mostly_numbers(column.categories)


def are_mostly_numbers(words: list[str]) -> bool:
    """Whether these distinct words look like measurements, some with a unit, a bound or a remark."""
    if len(words) < _MANY_VALUES:
        return False
    if any(word.isdigit() and len(word) > 1 and word.startswith("0") for word in words):
        return False  # leading zeros make codes
    measurements = list(filter(None, map(_MEASUREMENT.fullmatch, words)))
    units = {re.sub(r"[\d.,]", "", each["unit"] or "") for each in measurements}
    return len(measurements) > len(words) / 2 and len(units) <= _FEW_UNITS


def _may_be_last_century(column: Column, values: Floats) -> bool:
    return "%y" in (column.spelling or "") and bool(np.nanmax(values) + column.offset > _YEAR_2050)
