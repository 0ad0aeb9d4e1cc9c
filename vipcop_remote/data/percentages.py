"""Cells that have a percent sign where the training table had none, or the reverse.

"12%" is 0.12, but a bare number beside it may be written 12 or 0.12. The size of the training
values tells which. Where it does not, the table is refused.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats
from vipcop_remote.core.schema.columns import Column
from vipcop_remote.core.schema.text import arrow_text, distinct_words
from vipcop_remote.errors import InputError

_MANY_CELLS = 20  # so many cells reach about as high as the training values did
_LEEWAY = 2  # a few cells may lie this many times outside the training values
_PEAK_LEEWAY = 5  # many cells may peak this many times higher or lower than in training


def settle_percentages(columns: Sequence[Column], frame: pd.DataFrame, x: Floats) -> list[str]:
    """Rescale such cells of `x`, the encoded `frame`, in place. Returns what to tell the user."""
    holds_text = {name for name, dtype in frame.dtypes.items() if dtype.kind in "OU"}
    messages = []
    for at, column in enumerate(columns):
        if column.percent is None or column.magnitudes is None:
            continue
        if not column.percent and column.name not in holds_text:
            continue
        rows = np.flatnonzero(_has_sign(frame[column.name]) != column.percent)
        numbers = x[rows, at] + column.offset
        sizes = np.abs(numbers[np.abs(numbers) > 0])
        if len(sizes):
            factor = _factor(column, sizes)
            x[rows, at] = (numbers / 100 if factor < 1 else numbers * factor) - column.offset
            messages.append(_message(column, sizes[0], factor))
    return messages


def _has_sign(values: pd.Series) -> np.ndarray:
    if arrow_text(values) is not None:
        return values.str.contains("%", regex=False).to_numpy(bool, na_value=False)
    if values.dtype.kind not in "OU":
        return np.zeros(len(values), bool)
    codes, words = distinct_words(values)
    return np.array([*(word.endswith("%") for word in words), False])[codes]


def _factor(column: Column, sizes: Floats) -> float:
    """What to multiply these cells by: the one factor that makes them like the training values."""
    assert column.magnitudes is not None
    smallest, largest = column.magnitudes
    factors = [1, 0.01] if column.percent else [1, 100]
    low = smallest / _LEEWAY
    high = largest * _LEEWAY
    fitting = [each for each in factors if low <= sizes.min() * each and sizes.max() * each <= high]
    if len(fitting) != 1 and len(sizes) >= _MANY_CELLS:
        low = largest / _PEAK_LEEWAY
        high = largest * _PEAK_LEEWAY
        fitting = [each for each in factors if low <= sizes.max() * each <= high]
    if len(fitting) == 1:
        return fitting[0]
    if column.percent:
        raise InputError(
            f"Column {column.name!r} holds percentages, and {sizes[0]:g} has no percent sign. "
            f"It could mean {sizes[0]:g}% or {100 * sizes[0]:g}%, so write the sign."
        )
    raise InputError(
        f"Column {column.name!r} had no percent signs in training, and now has {100 * sizes[0]:g}%. "
        f"It could mean {sizes[0]:g} or {100 * sizes[0]:g}, so write it as the training table did."
    )


def _message(column: Column, example: float, factor: float) -> str:
    if column.percent:
        return (
            f"Column {column.name!r} holds percentages, and some cells have no percent sign. "
            f"Going by their size, '{example:g}' is read as '{100 * example * factor:g}%'."
        )
    return (
        f"Column {column.name!r} had no percent signs in training. "
        f"Going by the size of its values, '{100 * example:g}%' is read as '{example * factor:g}'."
    )
