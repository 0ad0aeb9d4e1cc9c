"""Finding the format of a column of text. It has just one, which is never a guess between two."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats
from vipcop_remote.core.schema.dates import DATE_LIKE, DATES, ISO, parse_dates
from vipcop_remote.core.schema.numbers import DECIMAL_COMMA, DECIMAL_POINT, parse_numbers
from vipcop_remote.errors import InputError

STYLE = "vipcop_style"
"""The key of a `Style` in the `attrs` of a frame that was read from a file."""
NUMBERS = (DECIMAL_POINT, DECIMAL_COMMA)
_FORMATS = {"number": NUMBERS, "date": DATES}


@dataclass(frozen=True)
class Style:
    """How a whole table writes its numbers and dates. None means that it is not known."""

    decimal: str | None = None
    day_first: bool | None = None

    @classmethod
    def of(cls, values: pd.Series) -> "Style":
        return values.attrs.get(STYLE) or cls()

    @classmethod
    def shown_by(cls, column_format: str | None) -> "Style":
        """What one column's format says about its table."""
        if column_format in NUMBERS:
            return cls(decimal="." if column_format == DECIMAL_POINT else ",")
        if column_format and re.match("%d.%m|%m.%d", column_format):
            return cls(day_first=column_format.startswith("%d"))
        return cls()

    def __deepcopy__(self, memo: object) -> "Style":
        return self  # pandas copies `attrs` for every column

    @property
    def number_format(self) -> str:
        """The likeliest format of a number."""
        return DECIMAL_COMMA if self.decimal == "," else DECIMAL_POINT

    def formats(self, kind: str) -> list[str]:
        """The formats of a "number" or a "date" that this style speaks for."""
        if kind == "number":
            return [self.number_format] if self.decimal else []
        if self.day_first is None:
            return []
        start = "%d" if self.day_first else "%m"
        return [each for each in DATES if each.startswith(start)]


def find_format(
    name: str,
    words: list[str],
    kind: str,
    preferred: Sequence[str] = (),
) -> str | None:
    """The format in which all these words parse, or None.

    Args:
        name: The column's name, for the error.
        words: The column's distinct words, without missing values.
        kind: "number" or "date".
        preferred: Formats to take at once if they fit, in order.

    Raises:
        InputError: Two formats fit, neither is preferred, and they give different values.
    """
    if kind == "date" and words and not DATE_LIKE.match(words[0]):
        return None
    parsed = {}
    for candidate in dict.fromkeys([*preferred, *_FORMATS[kind]]):
        if np.isnan(_parse(words[:5], kind, candidate)).any():
            continue  # a few words rule out nearly every format
        values = _parse(words, kind, candidate)
        if np.isnan(values).any():
            continue
        if candidate in preferred or candidate == ISO:
            return candidate
        if candidate == DECIMAL_POINT and not any("," in word for word in words):
            return candidate  # with no comma in sight, a point is a decimal point
        parsed[candidate] = values
    if not parsed:
        return None

    first, *rivals = parsed
    for rival in rivals:
        # Nearly any 25-03-04 could start with the year. It may if that brings the dates closer.
        if rival.startswith("%y") and np.ptp(parsed[rival]) >= np.ptp(parsed[first]):
            continue
        differ = np.flatnonzero(parsed[rival] != parsed[first])
        if len(differ):
            raise InputError(
                f"In column {name!r}, {words[differ[0]]!r} is ambiguous: {_ambiguity(rival)}, "
                "or in Python by converting the column."
            )
    return first


def unparsable(words: list[str], kind: str) -> list[str]:
    """The words that are not of this `kind`, in the format that fits most of the first ones."""
    best = min(_FORMATS[kind], key=lambda each: np.isnan(_parse(words[:50], kind, each)).sum())
    return [words[at] for at in np.flatnonzero(np.isnan(_parse(words, kind, best)))]


def _parse(words: Sequence[str], kind: str, text_format: str) -> Floats:
    parse = parse_numbers if kind == "number" else parse_dates
    return parse(words, text_format)


def _ambiguity(rival: str) -> str:
    """Why a word could also be in this format, and what settles it."""
    if rival in NUMBERS:
        return "the comma could mark decimals or thousands. Settle it with --decimal ',' or --decimal '.'"
    if rival.startswith("%y"):
        return "the year could be first. If so, write all its digits. If not, give --day-first"
    return "the day could be the month. Settle it with --day-first or --month-first"
