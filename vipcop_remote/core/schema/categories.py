"""Finding a known category again, though it now has another type or spelling."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from vipcop_remote.core.context import Ints

_DECIMAL = re.compile(r"([-+]?)0*(\d+?)(?:\.(\d*?)0*)?")
_TRUTHS = {"True": "1", "False": "0"}
_LONGEST_CODE = 2  # in codes this short, such as "m" and "M", the case is often the meaning


def loosely(word: str) -> str:
    """The same for each spelling of one value: True and 1; 007, 7 and 7.0; Paris and PARIS.

    Numbers are compared as text, so that long ones keep every digit.
    """
    if word.isdigit():
        return word.lstrip("0") or "0"
    if word in _TRUTHS:
        return _TRUTHS[word]
    if word[:1] in "+-0123456789":
        if number := _DECIMAL.fullmatch(word):
            sign, whole, fraction = number.groups("")
            return f"{sign.strip('+')}{whole}.{fraction}".removesuffix(".")
        word = word.removesuffix(" 00:00:00")  # a date, as a timestamp
    return word.casefold().removesuffix(".") if len(word) > _LONGEST_CODE else word


def positions_among(
    words: Sequence[str], known: Sequence[str], *, apart: Iterable[str] = (), decimal: str | None = None
) -> Ints:
    """Each word's position in `known`, or -1.

    A word that is not there as it stands takes the position of its other spelling, if it has just
    one. So where "007" and "7" are both known, they stay apart, and "7.0" is neither. Words that
    are `apart` are values of their own that have no position.
    """
    exact = {word: position for position, word in enumerate(known)}
    positions = np.array([exact.get(word, -1) for word in words], np.int64)
    unmatched = np.flatnonzero(positions < 0).tolist()
    if unmatched:
        keys = [loosely(word) for word in known]
        spellings = Counter([*keys, *map(loosely, apart)])
        alike = {key: position for position, key in enumerate(keys) if spellings[key] == 1}
        others = [words[at] for at in unmatched]
        if decimal == ",":
            others = [re.sub(r"^([-+]?\d+),(\d+)$", r"\1.\2", word) for word in others]
        positions[unmatched] = [alike.get(loosely(word), -1) for word in others]
    return positions


def twins_among(words: Iterable[str]) -> tuple[str, str] | None:
    """The first two of these distinct words that may be spellings of one value."""
    seen: dict[str, str] = {}
    for word in words:
        first = seen.setdefault(loosely(word.strip()), word)
        if first != word:
            return first, word
    return None
