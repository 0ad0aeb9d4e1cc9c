"""Times of day and durations, written as text, as seconds."""

import re
from collections.abc import Sequence

import numpy as np

from vipcop_remote.core.context import Floats

HOURS_FIRST = "h:mm"
MINUTES_FIRST = "m:ss"
DURATIONS = (HOURS_FIRST, MINUTES_FIRST)
"""The two formats differ only on words of two parts, such as 12:30."""

_MINUTE = 60
_HOUR = 3600
_DAY = 86400
_CLOCK = re.compile(
    r"(?P<minus>-)?(?P<first>\d{1,4}):(?P<second>[0-5]\d(?:\.\d+)?)"
    r"(?::(?P<third>[0-5]\d(?:[.,]\d+)?))?"
    r"(?: ?(?P<half>[AaPp])\.?[Mm]\.?)?"
    r"(?(third)(?:Z|[-+]\d\d:\d\d)?)"  # a time of day is local, so its zone is dropped
)
_DAYS = re.compile(r"(-?\d+) days?(?:,? \+?(\d+:\d\d:.+))?")  # as a timedelta is printed
_ISO = re.compile(r"P(?=.*\d[DHMS])(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?")


def parse_durations(words: Sequence[str], time_format: str) -> Floats:
    """Seconds, or NaN where a word is neither a duration nor a time of day."""
    return np.array([_seconds(word, time_format) for word in words], float)


def find_duration_format(words: Sequence[str]) -> str | None:
    """The format in which all these words are durations or times of day, if any."""
    two_parts = []
    for word in words:
        if np.isnan(_seconds(word, HOURS_FIRST)):
            return None
        if word.count(":") == 1:
            two_parts.append(word)
    # Race times, such as 59:30 and 3:26.5, are not times of day.
    are_minutes = any(_seconds(word, HOURS_FIRST) > _DAY or "." in word[:6] for word in two_parts)
    return MINUTES_FIRST if are_minutes else HOURS_FIRST


def _seconds(word: str, time_format: str) -> float:
    clock = _CLOCK.fullmatch(word)
    if clock:
        return _clock_seconds(clock, time_format)
    days = _DAYS.fullmatch(word)
    if days:
        return int(days[1]) * _DAY + (_seconds(days[2], time_format) if days[2] else 0)
    iso = _ISO.fullmatch(word)
    if iso:
        parts = zip(iso.groups("0"), (_DAY, _HOUR, _MINUTE, 1), strict=True)
        return sum(float(count) * unit for count, unit in parts)
    return np.nan


def _clock_seconds(clock: re.Match[str], time_format: str) -> float:
    first = int(clock["first"])
    second = float(clock["second"])
    if clock["half"]:
        first = first % 12 + (12 if clock["half"] in "Pp" else 0)
    if clock["third"]:
        total = first * _HOUR + second * _MINUTE + float(clock["third"].replace(",", "."))
    elif time_format == MINUTES_FIRST and not clock["half"]:
        total = first * _MINUTE + second
    else:
        total = first * _HOUR + second * _MINUTE
    return -total if clock["minus"] else total
