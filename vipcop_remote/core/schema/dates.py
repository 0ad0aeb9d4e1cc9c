"""Parsing dates, as seconds since 1970. A format is strptime's, or `ISO` or `QUARTERS`."""

import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats
from vipcop_remote.core.schema.text import with_nulls

if TYPE_CHECKING:  # an export holds this code, and runs without pyarrow
    import pyarrow as pa

ISO = "ISO8601"
QUARTERS = "2024Q1"
Zone = Literal["unstated", "UTC", "local"]
_DAYS = (
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%y",
    "%d/%m/%y",
    "%m/%d/%y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%d-%m-%y",
    "%m-%d-%y",
    "%d %b %y",
    "%d/%b/%Y",
    "%d/%b/%y",
    "%b %d, %y",
    "%y-%m-%d",
    "%y/%m/%d",
)
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_MONTHS = (
    *map("".join, itertools.product(("%b", "%B"), ("-", " ", "/", "", ", "), ("%Y", "%y"))),
    "%Y-%b",
    "%Y %b",
    "%Y-%B",
    "%Y %B",
    "%m/%Y",
    "%m-%Y",
    "%m.%Y",
    "%Y/%m",
    "%YM%m",
)
DATES = (ISO, *(day + time for day in _DAYS for time in _TIMES), *_MONTHS, QUARTERS)
"""Every format. Of two that give the same dates, a column takes the earlier."""

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]{0,6}\.?"
_YEAR = r"(1[89]|2[01])\d\d"
_QUARTER = re.compile(
    rf"(?P<year>{_YEAR})[- ]?Q(?P<quarter>[1-4])"  # 2024Q1
    rf"|Q(?P<first>[1-4])[- /](?P<last>{_YEAR})"  # Q1 2024
)
# strptime is lenient, and would take codes and version numbers for dates.
DATE_LIKE = re.compile(
    r"\d{4}-\d\d-\d\d"  # 2024-01-31
    r"|\d{1,4}[/-]\d\d?[/-]\d{2,4}"  # 31/1/24
    r"|\d\d?\.\d\d?\.\d{4}"  # 31.1.2024
    r"|(\d\d)?\d\d\.\d\d\.\d\d"  # 2024.01.31
    r"|\d\d?[ -]\w{3,9}[ -]\d\d"  # 31 Jan 2024
    r"|\w{3,9} \d\d?,? \d{4}"  # Jan 31, 2024
    rf"|\d\d?/{_MONTH}/\d\d"  # 31/Jan/24
    rf"|{_MONTH} \d\d?, \d\d"  # Jan 31, 24
    r"|\d{4}-(0[1-9]|1[0-2])$"  # 2024-01
    rf"|{_MONTH}([- /]|, )?(\d\d)?\d\d$"  # Jan-2024
    rf"|{_YEAR}[- ]{_MONTH}$"  # 2024 Jan
    rf"|(\d\d?[/-]|\d\d\.){_YEAR}$"  # 1/2024
    rf"|{_YEAR}[/M]\d\d?$"  # 2024M01
    rf"|({_QUARTER.pattern})$"
)
# strptime knows Sep and Apr, but neither Sept nor Apr. with its point.
_ABBREVIATION_ENDING = re.compile(r"(?i)(?<=\bsep)t\b\.?|(?<=\b[a-z]{3})\.")
_TIME_AND_ZONE = re.compile(r"\d:\d\d[\d:.]* ?(?P<zone>Z|[-+][\d:]+)?")
_ROWS_FOR_ZONE = 10
_EPOCH = pd.Timestamp(0, unit="s", tz="UTC").as_unit("us")


def parse_dates(words: Sequence[str], date_format: str) -> Floats:
    """Seconds since 1970, or NaN where a word is no date in this format."""
    if date_format == QUARTERS:
        return parse_dates([_first_day_of_quarter(word) for word in words], ISO)
    if "%b" in date_format:
        words = [_ABBREVIATION_ENDING.sub("", word) for word in words]
    candidates = pd.Series([word if DATE_LIKE.match(word) else None for word in words], dtype=object)
    if not candidates.any():
        return np.full(len(words), np.nan)
    dates = pd.to_datetime(candidates, format=date_format, utc=True, errors="coerce")
    seconds = seconds_since_1970(dates)

    without_time = re.sub(" %[HI].*", "", date_format)
    if without_time == date_format:
        return seconds
    # Spreadsheets leave the time out at midnight.
    return np.where(np.isnan(seconds), parse_dates(words, without_time), seconds)


def parse_iso_dates(words: "pa.ChunkedArray") -> Floats | None:
    """A fast `parse_dates`. It gives None unless every word is an ISO date or missing."""
    import pyarrow as pa
    import pyarrow.compute as pc

    words = with_nulls(words)
    for zone in (None, "UTC"):  # none has an offset, or all have
        with suppress(pa.ArrowInvalid):
            return seconds_since_1970(pc.cast(words, pa.timestamp("ns", zone)).to_pandas())
    return None


def seconds_since_1970(dates: pd.Series) -> Floats:
    # Microseconds reach every year that people write. Nanoseconds end in 2262.
    since = pd.to_datetime(dates, utc=True).dt.as_unit("us") - _EPOCH
    return (since / pd.Timedelta(1, "s").as_unit("us")).to_numpy(float, na_value=np.nan)


def zone_of(values: pd.Series) -> Zone | None:
    """Whether a column of dates states a time zone, going by its first time of day."""
    for value in values.dropna().head(_ROWS_FOR_ZONE):
        found = _TIME_AND_ZONE.search(str(value))
        if found is None:
            continue
        if not found["zone"]:
            return "unstated"
        return "local" if found["zone"].strip("Z+-0:") else "UTC"
    return None


def _first_day_of_quarter(word: str) -> str:
    found = _QUARTER.fullmatch(word)
    if not found:
        return ""
    year = found["year"] or found["last"]
    quarter = int(found["quarter"] or found["first"])
    return f"{year}-{3 * quarter - 2:02}-01"
