"""Numbers and dates as people write them. A column is read in one spelling, and never by a guess between two."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from vipcop_remote.core.context import Floats
from vipcop_remote.errors import InputError

MISSING = re.compile(r"(?i)|na|n/a|nan|nat|<na>|null|none|[?.-]|#(n/a|div/0!|value!|ref!|num!|name\?|null!)")
STYLE = "vipcop_style"
SAMPLED_ROWS = 200
NUMBERS = ("1,234.5", "1.234,5")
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
    *(f"{month}{mark}{year}" for month in ("%b", "%B") for mark in ("-", " ", "/", "", ", ") for year in ("%Y", "%y")),
    *(f"%Y{mark}{month}" for month in ("%b", "%B") for mark in "- "),
    *(f"%m{mark}%Y" for mark in "/-."),
    "%Y/%m",
    "%YM%m",
)
ISO = "ISO8601"
QUARTERS = "2024Q1"
DATES = (ISO, *(day + time for day in _DAYS for time in _TIMES), *_MONTHS, QUARTERS)
_MONTH_NAME = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]{0,6}\.?"
_SHORTENED = re.compile(r"(?i)(?<=\bsep)t\b\.?|(?<=\b[a-z]{3})\.")  # Sept and Apr., as strptime lacks them
_YEAR = r"(1[89]|2[01])\d\d"
_QUARTER = re.compile(rf"(?P<year>{_YEAR})[- ]?Q(?P<quarter>[1-4])|Q(?P<first>[1-4])[- /](?P<last>{_YEAR})")
_DATE_LIKE = re.compile(
    r"\d{4}-\d\d-\d\d|\d{4}-(0[1-9]|1[0-2])$|\d{1,4}[/-]\d\d?[/-]\d{2,4}|\d\d?\.\d\d?\.\d{4}|(\d\d)?\d\d\.\d\d\.\d\d"
    r"|\d\d?[ -]\w{3,9}[ -]\d\d|\w{3,9} \d\d?,? \d{4}"
    rf"|\d\d?/{_MONTH_NAME}/\d\d|{_MONTH_NAME} \d\d?, \d\d"
    rf"|({_MONTH_NAME}([- /]|, )?(\d\d)?\d\d|{_YEAR}[- ]{_MONTH_NAME}|\d\d?[/-]{_YEAR}|\d\d\.{_YEAR}|{_YEAR}[/M]\d\d?)$"
    rf"|({_QUARTER.pattern})$"
)
_MONEY = re.compile(r"^([-+(]?)[$€£¥] ?| ?[$€£¥](?=\)?$)")
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-|\u2212(.+)")
_PLAIN = re.compile(r"(?i)[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?|[-+]?inf(inity)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([, ']\d{3})+(\.\d+)?")
_COMMON_GAPS = pa.array(["", "NA", "N/A", "#N/A", "null", "NULL", "None", "?"])
_SWAP = str.maketrans(",.", ".,")
_EPOCH = pd.Timestamp(0, unit="s", tz="UTC").as_unit("us")


@dataclass(frozen=True)
class Style:
    """How a table of text writes its numbers and dates, where that is known. Frames carry it in their `attrs`."""

    decimal: str | None = None
    day_first: bool | None = None

    @classmethod
    def of(cls, values: pd.Series) -> "Style":
        return values.attrs.get(STYLE) or cls()

    @classmethod
    def shown_by(cls, spelling: str | None) -> "Style":
        """What one column's spelling says about its table."""
        if spelling in NUMBERS:
            return cls(decimal=spelling[-2])
        if spelling and re.match("%d.%m|%m.%d", spelling):
            return cls(day_first=spelling.startswith("%d"))
        return cls()

    def __deepcopy__(self, memo: object) -> "Style":
        return self  # pandas copies `attrs` for every column

    @property
    def numbers(self) -> str:
        """The likeliest spelling of a number."""
        return NUMBERS[self.decimal == ","]

    def spellings(self, kind: str) -> list[str]:
        """Those that settle a tie."""
        if kind == "number":
            return [each for each in NUMBERS if each[-2] == self.decimal]
        lead = None if self.day_first is None else "%d" if self.day_first else "%m"
        return [each for each in DATES if each[:2] == lead]


def decimal_mark(table: pd.DataFrame, separator: str | None) -> str | None:
    """The mark that the first rows of a file of text show, if they show just one."""
    cells = pa.array(table.iloc[:SAMPLED_ROWS, :500].to_numpy(object, na_value=None).ravel(), pa.string())

    def like(pattern: str) -> list[str]:
        return cells.filter(pc.match_substring_regex(cells, rf"^\s*[-+]?({pattern})\s*$"))[:1].to_pylist()

    certain = r"\d[\d{1} ']*[{0}](\d\d?|\d{{4,}})|(0|\d{{4,}})[{0}]\d+"
    if shown := [marks[0] for marks in (".,", ",.") if like(certain.format(*marks))]:
        return shown[0] if len(shown) == 1 else None
    if (pointed := like(r"[1-9]\d{0,2}\.\d{3}")) and separator == ";":  # where semicolons are usual, so is 1.200
        raise InputError(
            f"The file has {pointed[0]!r}, where the point could mark decimals or thousands. Give --decimal."
        )
    return "." if pointed and not like(r"\d+,\d{3}") else None


def plain_numbers(words: pa.ChunkedArray, spelling: str) -> Floats | None:
    """What `read_numbers` gives, many times faster, where every word is a bare number or a common gap. Else None."""
    words = _without_gaps(words)
    if pc.any(pc.match_substring_regex(words, r"^[-+]?0\d" if spelling == NUMBERS[0] else r"^[-+]?0\d|\.")).as_py():
        return None
    try:
        return pc.cast(
            words if spelling == NUMBERS[0] else pc.replace_substring(words, ",", "."), pa.float64()
        ).to_numpy()
    except pa.ArrowInvalid:
        return None


def plain_dates(words: pa.ChunkedArray) -> Floats | None:
    """What `read_dates` gives, many times faster, where every word is an ISO date or a common gap. Else None."""
    words = _without_gaps(words)
    for zone in (None, "UTC"):  # all have an offset, or none has
        with suppress(pa.ArrowInvalid):
            return seconds(pc.cast(words, pa.timestamp("ns", zone)).to_pandas())
    return None


def _without_gaps(words: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.is_in(words, _COMMON_GAPS), None, words)


def read_numbers(words: Sequence[str], spelling: str) -> Floats:
    """NaN where a word is no number in this spelling. Leading zeros make a code, not a number."""

    def read(word: str) -> float:
        if _PLAIN.fullmatch(word):
            return float(word)
        if word.endswith("%"):
            return read(word[:-1].rstrip().rstrip("%")) / 100
        word = _MONEY.sub(r"\1", word)
        if negative := _NEGATIVE.fullmatch(word):
            word = f"-{negative[negative.lastindex or 0]}"
        return float(re.sub("[, ']", "", word)) if _PLAIN.fullmatch(word) or _GROUPED.fullmatch(word) else np.nan

    return np.array([read(word if spelling == NUMBERS[0] else word.translate(_SWAP)) for word in words], float)


def read_dates(words: Sequence[str], spelling: str) -> Floats:
    """Seconds since 1970, or NaN where a word is no date in this spelling."""
    if spelling == QUARTERS:
        return read_dates([_first_day_of_quarter(word) for word in words], ISO)
    if "%b" in spelling:
        words = [_SHORTENED.sub("", word) for word in words]
    shaped = pd.Series([word if _DATE_LIKE.match(word) else None for word in words], dtype=object)
    if not shaped.any():
        return np.full(len(words), np.nan)
    dates = seconds(pd.to_datetime(shaped, format=spelling, utc=True, errors="coerce"))
    if (day := re.sub(" %[HI].*", "", spelling)) != spelling:  # spreadsheets leave midnight out
        return np.where(np.isnan(dates), read_dates(words, day), dates)
    return dates


def _first_day_of_quarter(word: str) -> str:
    found = _QUARTER.fullmatch(word)
    if not found:
        return ""
    month = 3 * int(found["quarter"] or found["first"]) - 2
    return f"{found['year'] or found['last']}-{month:02}-01"


def seconds(dates: pd.Series) -> Floats:
    since = pd.to_datetime(dates, utc=True).dt.as_unit("us") - _EPOCH
    return (since / pd.Timedelta(1, "s").as_unit("us")).to_numpy(float, na_value=np.nan)


def find_spelling(name: str, words: list[str], kind: str, known: Sequence[str] = ()) -> str | None:
    """The spelling in which all these words are of this `kind`, if any. The `known` ones settle a tie."""
    read: Callable[[Sequence[str], str], Floats] = read_numbers if kind == "number" else read_dates
    if kind == "date" and words and not _DATE_LIKE.match(words[0]):
        return None
    readings = {}
    for spelling in dict.fromkeys([*known, *(NUMBERS if kind == "number" else DATES)]):
        if not np.isnan(read(words[:5], spelling)).any() and not np.isnan(values := read(words, spelling)).any():
            # With no comma in sight, a point is a decimal point.
            if spelling in (*known, ISO) or (spelling == NUMBERS[0] and not any("," in word for word in words)):
                return spelling
            readings[spelling] = values
    if not readings:
        return None
    first, *others = readings
    for other in others:
        # Nearly any 25-03-04 could start with the year. That is a real doubt only if it brings the dates closer.
        if other.startswith("%y") and np.ptp(readings[other]) >= np.ptp(readings[first]):
            continue
        differ = np.flatnonzero(readings[other] != readings[first])
        if len(differ):
            raise InputError(f"In column {name!r}, {words[differ[0]]!r} is ambiguous: {_doubt(other)}")
    return first


def _doubt(rival: str) -> str:
    """Why a word could also be in this spelling, and what settles it."""
    in_python = "or in Python by converting the column."
    if rival in NUMBERS:
        return f"the comma could mark decimals or thousands. Settle it with --decimal ',' or --decimal '.', {in_python}"
    if rival.startswith("%y"):
        return f"the year could be first. If so, write all its digits. If not, give --day-first, {in_python}"
    return f"the day could be the month. Settle it with --day-first or --month-first, {in_python}"


def unparsable(words: list[str], kind: str) -> list[str]:
    """The words that are not of this `kind`, in the spelling that fits most of them."""
    read, spellings = (read_numbers, NUMBERS) if kind == "number" else (read_dates, DATES)
    best = min(spellings, key=lambda spelling: np.isnan(read(words[:50], spelling)).sum())
    return [word for word, value in zip(words, read(words, best), strict=True) if np.isnan(value)]
