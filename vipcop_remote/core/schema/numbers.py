"""Parsing numbers as people write them: 1,234.5 or 1.234,5, $12, 12% and (12)."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from vipcop_remote.core.context import Floats
from vipcop_remote.core.schema.text import with_nulls

if TYPE_CHECKING:  # an export holds this code, and runs without pyarrow
    import pyarrow as pa

# The two formats. They are stored in run folders.
DECIMAL_POINT = "1,234.5"
DECIMAL_COMMA = "1.234,5"

_PLAIN = re.compile(r"(?i)[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?|[-+]?inf(inity)?")
_WITH_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([, ']\d{3})+(\.\d+)?")
_CURRENCY = re.compile(r"^([-+(]?)[$€£¥] ?| ?[$€£¥](?=\)?$)")
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-|\u2212(.+)")  # (12), 12-, or with Unicode's minus sign
_LEADING_ZERO = r"^[-+]?0\d"
_SWAP_MARKS = str.maketrans(",.", ".,")


def parse_numbers(words: Sequence[str], number_format: str) -> Floats:
    """NaN where a word is no number in this format. Leading zeros make a code, not a number.

    >>> parse_numbers(["1,200.5", "12%", "($3)", "007"], DECIMAL_POINT).tolist()
    [1200.5, 0.12, -3.0, nan]
    """
    if number_format != DECIMAL_POINT:
        words = [word.translate(_SWAP_MARKS) for word in words]
    return np.array([_parse_number(word) for word in words], float)


def _parse_number(word: str) -> float:
    if _PLAIN.fullmatch(word):
        return float(word)
    if word.endswith("%"):
        return _parse_number(word[:-1].rstrip().rstrip("%")) / 100
    word = _CURRENCY.sub(r"\1", word)
    negative = _NEGATIVE.fullmatch(word)
    if negative:
        word = "-" + "".join(negative.groups(""))
    if _PLAIN.fullmatch(word) or _WITH_THOUSANDS.fullmatch(word):
        return float(re.sub("[, ']", "", word))
    return np.nan


def parse_plain_numbers(words: "pa.ChunkedArray", number_format: str) -> Floats | None:
    """A fast `parse_numbers`. It gives None unless every word is a bare number or missing."""
    import pyarrow as pa
    import pyarrow.compute as pc

    has_point = number_format == DECIMAL_POINT
    not_plain = _LEADING_ZERO if has_point else rf"{_LEADING_ZERO}|\."
    if pc.any(pc.match_substring_regex(words, not_plain)).as_py():
        return None
    words = with_nulls(words)
    if not has_point:
        words = pc.replace_substring(words, ",", ".")
    try:
        return pc.cast(words, pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None
