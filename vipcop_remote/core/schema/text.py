"""Cells of any type as text, so that one value is the same word wherever it came from."""

import re
import unicodedata
from typing import TYPE_CHECKING, Any

import pandas as pd

from vipcop_remote.core.context import Ints
from vipcop_remote.errors import InputError

if TYPE_CHECKING:  # an export holds this code, and runs without pyarrow
    import pyarrow as pa

MISSING = re.compile(
    r"(?i)|na|n/a|nan|nat|<na>|null|none|[?.-]"
    r"|#(n/a|div/0!|value!|ref!|num!|name\?|null!)"  # a spreadsheet's errors
)
"""The words that stand for a missing value among numbers or dates. The empty word is one."""
_COMMON_MISSING = ["", "NA", "N/A", "#N/A", "null", "NULL", "None", "?"]


def word_for(value: object) -> str:
    """The text of one cell.

    >>> [word_for(value) for value in (7.0, " Paris ", "TRUE")]
    ['7', 'Paris', 'True']
    """
    if isinstance(value, float):
        return str(int(value) if value.is_integer() else value)
    word = str(value)
    if not word.isascii():
        word = unicodedata.normalize("NFKC", word)
    word = word.strip().strip("\0")
    return word.capitalize() if word.lower() in ("true", "false") else word


def as_words(values: pd.Series) -> pd.Series:
    """Each value as text, the same whether it came typed from Parquet or as text from CSV."""
    codes, words = distinct_words(values)
    distinct = pd.array([word or None for word in words], "string[pyarrow]")
    return pd.Series(distinct.take(codes, allow_fill=True))


def distinct_words(values: pd.Series) -> tuple[Ints, list[str]]:
    """A code for each value (-1 if it is missing), and the text of each distinct value."""
    codes, distinct = distinct_values(values)
    return codes, list(map(word_for, distinct))


def distinct_values(values: pd.Series) -> tuple[Ints, list[Any]]:
    """A code for each value (-1 if it is missing), and each distinct value."""
    try:
        codes, distinct = pd.factorize(values)
    except (TypeError, NotImplementedError) as error:
        message = f"Column {values.name!r} holds lists or records. Flatten it or leave it out."
        raise InputError(message) from error
    if arrow_text(values) is not None:
        distinct = distinct.to_numpy(object)  # many times faster than Arrow's own list
    return codes, distinct.tolist()


def arrow_text(values: pd.Series) -> "pa.ChunkedArray | None":
    """The cells, if they are text that Arrow holds."""
    if not isinstance(values.array, pd.arrays.ArrowExtensionArray):
        return None
    cells = values.array.__arrow_array__()
    return cells if str(cells.type) in ("string", "large_string") else None


def with_nulls(words: "pa.ChunkedArray") -> "pa.ChunkedArray":
    """The words, with a null for each of the commonest `MISSING` ones."""
    import pyarrow as pa
    import pyarrow.compute as pc

    return pc.if_else(pc.is_in(words, pa.array(_COMMON_MISSING)), pa.scalar(None), words)
