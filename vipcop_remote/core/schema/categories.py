"""Finding a known category again, though it now has another type or format."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from vipcop_remote.core.context import Ints

_DECIMAL = re.compile(r"([-+]?)0*(\d+?)(?:\.(\d*?)0*)?")
_TRUTHS = {"True": "1", "False": "0"}
_LONGEST_CODE = 2  # in codes this short, such as "m" and "M", the case is often the meaning


def normalize(word: str) -> str:
    """A key that every way of writing one value shares.

    Numbers are compared as text, so that long ones keep every digit.

    >>> [normalize(word) for word in ("007", "7.0", "True", "PARIS")]
    ['7', '7', '1', 'paris']
    """
    if word.isdigit():
        return word.lstrip("0") or "0"
    if word in _TRUTHS:
        return _TRUTHS[word]
    if word[:1] in "+-0123456789":
        number = _DECIMAL.fullmatch(word)
        if number:
            sign, whole, fraction = number.groups("")
            return f"{sign.strip('+')}{whole}.{fraction}".removesuffix(".")
        word = word.removesuffix(" 00:00:00")  # a date, as a timestamp
    return word.casefold().removesuffix(".") if len(word) > _LONGEST_CODE else word


class CategoryIndex:
    """Looks words up among known categories. Keep it, since there may be tens of thousands of them.

    Args:
        known: The categories.
        apart: Further categories, which have no position and must not get another's.
    """

    def __init__(self, known: Sequence[str], apart: Sequence[str] = ()) -> None:
        self._known = known
        self._apart = apart
        self._exact = {word: position for position, word in enumerate(known)}

    def positions(self, words: Sequence[str], decimal: str | None = None) -> Ints:
        """Each word's position, or -1. `decimal` is the words' decimal mark, if it is known.

        A word with no exact match takes the position of the known word that `normalize` makes equal
        to it, if there is just one. So where "007" and "7" are both known, "7.0" is neither.
        """
        positions = np.array([self._exact.get(word, -1) for word in words], np.int64)
        unmatched = np.flatnonzero(positions < 0).tolist()
        others = [words[at] for at in unmatched]
        if decimal == ",":
            others = [re.sub(r"^([-+]?\d+),(\d+)$", r"\1.\2", word) for word in others]
        positions[unmatched] = [self._alike.get(normalize(word), -1) for word in others]
        return positions

    @cached_property
    def _alike(self) -> dict[str, int]:
        keys = [normalize(word) for word in self._known]
        counts = Counter([*keys, *map(normalize, self._apart)])
        return {key: position for position, key in enumerate(keys) if counts[key] == 1}


def positions_among(
    words: Sequence[str],
    known: Sequence[str],
    *,
    decimal: str | None = None,
) -> Ints:
    """Each word's position in `known`, or -1, for a single look. See `CategoryIndex`."""
    return CategoryIndex(known).positions(words, decimal)


def find_variants(words: Iterable[str]) -> tuple[str, str] | None:
    """The first two of these distinct words that may be one value, written in two ways."""
    seen: dict[str, str] = {}
    for word in words:
        first = seen.setdefault(normalize(word.strip()), word)
        if first != word:
            return first, word
    return None
