"""Numbers and dates as people write them. A column is read in one spelling, and never by a guess between two."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from vipcop_remote.context import Floats
from vipcop_remote.errors import InputError

GAP = re.compile(r"(?i)|na|n/a|nan|nat|<na>|null|none|[?.-]|#(n/a|div/0!|value!|ref!|num!|name\?|null!)")
NUMBERS = ("1,234.5", "1.234,5")
_DAYS = (
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%Y/%m/%d",
    "%d/%m/%y",
    "%m/%d/%y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%b %d, %Y",
    "%B %d, %Y",
)
DATES = ("ISO8601", *(day + time for day in _DAYS for time in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")))
_DATE_LIKE = re.compile(r"\d{4}-\d\d-\d\d|\d{1,4}[./-]\d\d?[./-]\d{2,4}|\d\d?[ -]\w{3,9}[ -]\d\d|\w{3,9} \d\d?, \d{4}")
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-|\u2212(.+)")
_PLAIN = re.compile(r"(?i)[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?|[-+]?inf(inity)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([, ']\d{3})+(\.\d+)?")
_SWAP = str.maketrans(",.", ".,")
_EPOCH = pd.Timestamp(0, unit="s", tz="UTC").as_unit("us")


def read_numbers(words: Sequence[str], spelling: str) -> Floats:
    """NaN where a word is no number in this spelling. Leading zeros make a code, not a number."""

    def read(word: str) -> float:
        word = word if spelling == NUMBERS[0] else word.translate(_SWAP)
        if _PLAIN.fullmatch(word):
            return float(word)
        if negative := _NEGATIVE.fullmatch(word):
            word = f"-{negative[negative.lastindex or 0]}"
        return float(re.sub("[, ']", "", word)) if _PLAIN.fullmatch(word) or _GROUPED.fullmatch(word) else np.nan

    return np.array([read(word) for word in words], float)


def read_dates(words: Sequence[str], spelling: str) -> Floats:
    """Seconds since 1970, or NaN where a word is no date in this spelling."""
    shaped = pd.Series([word if _DATE_LIKE.match(word) else None for word in words], dtype=object)
    if not shaped.any():
        return np.full(len(words), np.nan)
    return seconds(pd.to_datetime(shaped, format=spelling, utc=True, errors="coerce"))


def seconds(dates: pd.Series) -> Floats:
    since = pd.to_datetime(dates, utc=True).dt.as_unit("us") - _EPOCH
    return (since / pd.Timedelta(1, "s").as_unit("us")).to_numpy(float, na_value=np.nan)


def find_spelling(name: str, words: list[str], kind: str, known: str | None = None) -> str | None:
    """The spelling in which all these words are of this `kind`, if any. `known` settles a tie."""
    read: Callable[[Sequence[str], str], Floats] = read_numbers if kind == "number" else read_dates
    if kind == "date" and words and not _DATE_LIKE.match(words[0]):
        return None
    readings = {}
    for spelling in dict.fromkeys([*filter(None, [known]), *(NUMBERS if kind == "number" else DATES)]):
        if not np.isnan(read(words[:5], spelling)).any() and not np.isnan(values := read(words, spelling)).any():
            # With no comma in sight, a point is a decimal point.
            if spelling in (known, "ISO8601") or (spelling == NUMBERS[0] and not any("," in word for word in words)):
                return spelling
            readings[spelling] = values
    first = next(iter(readings), None)
    for values in readings.values():
        if first and len(differ := np.flatnonzero(values != readings[first])):
            doubt = "the comma could mark decimals or thousands" if kind == "number" else "the day could be the month"
            plain = "1234.5" if kind == "number" else "2024-01-31"
            raise InputError(f"In column {name!r}, {words[differ[0]]!r} is ambiguous: {doubt}. Write it like {plain}.")
    return first


def strays(words: list[str], kind: str) -> list[str]:
    """The words that are not of this `kind`, in the spelling that fits most of them."""
    read, spellings = (read_numbers, NUMBERS) if kind == "number" else (read_dates, DATES)
    best = min(spellings, key=lambda spelling: np.isnan(read(words[:50], spelling)).sum())
    return [word for word, value in zip(words, read(words, best), strict=True) if np.isnan(value)]
