"""Notes on columns that may not have been read as the user meant."""

import re

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.schema.categories import find_variants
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


def column_notes(
    frame: pd.DataFrame,
    columns: list[Column],
    x: Floats,
    y: Floats,
    usable: Ints,
    roles: Roles,
) -> list[str]:
    """Notes for the report. `x` and `y` are the encoded `frame` and its labels."""
    notes = _note_on_variants([columns[at] for at in usable if columns[at].categories])
    declared = {*roles.categorical, *frame.select_dtypes("category").columns}
    undeclared = [column for column in columns if column.categories and column.name not in declared]
    numeric = [column.name for column in undeclared if _is_mostly_numeric(column)]
    if numeric:
        notes.append(
            "Mostly numbers, but not read as numbers, since some cells have a unit or other text: "
            f"{some(numeric)}. Their order is lost. "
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


def _note_on_variants(columns: list[Column]) -> list[str]:
    """A note on categories that differ so little that one may be a typo."""
    found = []
    for column in columns:
        variants = find_variants(column.categories)
        if variants:
            found.append(f"{variants[0][:40]!r} and {variants[1][:40]!r} in {column.name!r}")
    if not found:
        return []
    return [f"Kept apart, though they may be one value written in two ways: {'; '.join(found[:5])}."]


def _is_mostly_numeric(column: Column) -> bool:
    return not is_named_like_codes(column.name) and are_mostly_numbers(column.categories)


def are_mostly_numbers(words: list[str]) -> bool:
    """Whether these distinct words look like measurements, some with a unit or a bound."""
    if len(words) < _MANY_VALUES:
        return False
    if any(word.isdigit() and len(word) > 1 and word.startswith("0") for word in words):
        return False  # leading zeros make codes
    measurements = list(filter(None, map(_MEASUREMENT.fullmatch, words)))
    units = {re.sub(r"[\d.,]", "", each["unit"] or "") for each in measurements}
    return len(measurements) > len(words) / 2 and len(units) <= _FEW_UNITS


def _may_be_last_century(column: Column, values: Floats) -> bool:
    has_short_years = "%y" in (column.spelling or "")
    return has_short_years and bool(np.nanmax(values) + column.offset > _YEAR_2050)
