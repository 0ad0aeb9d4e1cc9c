"""Cells of any type as text, so that one value is one word wherever it came from."""

import unicodedata
from typing import Any

import pandas as pd
import pyarrow as pa

from vipcop_remote.errors import InputError


def as_words(values: pd.Series) -> pd.Series:
    """Each value as text, spelled the same whether it came typed from Parquet or as text from CSV."""
    codes, words = distinct_words(values)
    return pd.Series(pd.array([word or None for word in words], "string[pyarrow]").take(codes, allow_fill=True))


def arrow_text(values: pd.Series) -> pa.ChunkedArray | None:
    """The cells, if they are text that Arrow holds."""
    if not isinstance(values.array, pd.arrays.ArrowExtensionArray):
        return None
    cells = values.array.__arrow_array__()
    return cells if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type) else None


def distinct_values(values: pd.Series) -> tuple[Any, list[Any]]:
    """A code for each value (-1 for a gap), and each distinct value."""
    try:
        codes, distinct = pd.factorize(values)
    except (TypeError, NotImplementedError) as error:
        raise InputError(f"Column {values.name!r} holds lists or records. Flatten it or leave it out.") from error
    if arrow_text(values) is not None:
        distinct = distinct.to_numpy(object)  # many times faster than Arrow's own list
    return codes, distinct.tolist()


def distinct_words(values: pd.Series) -> tuple[Any, list[str]]:
    """A code for each value (-1 for a gap), and the text of each distinct value."""
    codes, distinct = distinct_values(values)
    return codes, list(map(word_for, distinct))


def word_for(value: object) -> str:
    word = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    word = (word if word.isascii() else unicodedata.normalize("NFKC", word)).strip().strip("\0")
    return word.capitalize() if word.lower() in ("true", "false") else word
