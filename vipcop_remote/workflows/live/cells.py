"""One cell as the number that batch prediction would give it in a table of one row.

Each cell is read alone. In a table, the cells of a column settle its format together, so one
caller's "1,5" would change what another's "1.500" means.

pandas takes about a millisecond for a cell, so the common kinds have shortcuts. Any other cell goes
through `encode_inputs`, which defines the answer.
"""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from vipcop_remote.core.schema.categories import normalize
from vipcop_remote.core.schema.columns import Column
from vipcop_remote.core.schema.dates import DATE_LIKE
from vipcop_remote.core.schema.numbers import DECIMAL_POINT
from vipcop_remote.core.schema.offsets import FLOAT32_MAX, FLOAT64_WHOLE
from vipcop_remote.core.schema.text import MISSING, word_for
from vipcop_remote.errors import InputError, VipcopError, VipcopWarning
from vipcop_remote.workflows.queries import encode_inputs

REMEMBERED_CELLS = 256  # for each column; enough for its flags, its small counts and its gaps
LONGEST_REMEMBERED = 100  # characters, so that a caller's long text is not held in memory

_NUMBER_TYPES = frozenset([int, float, np.int32, np.int64, np.float64])
_WORD_TYPES = _NUMBER_TYPES | {str, bool, np.str_, np.bool_}
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?", re.ASCII)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[-+]\d\d:\d\d)?)?", re.ASCII)
_PLAIN_DATE_FORMAT = re.compile(r"(%[dmYHMS]|[-/.: ])+")  # pandas and Python read these alike
_ORDINARY_YEARS = range(1700, 2200)  # what pandas does with others depends on its version
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECOND = timedelta(seconds=1)

Warn = Callable[[str], None]


class CellEncoder:
    """Encodes a column's cells in the general way. Its subclasses add the shortcuts."""

    def __init__(self, column: Column, warn: Warn) -> None:
        self._column = column
        self._warn = warn
        self._remembered = lru_cache(REMEMBERED_CELLS, typed=True)(self._through_pandas)

    def encode(self, value: Any) -> float:
        """The cell's number. Raises `InputError` if it cannot be read."""
        if not pd.api.types.is_scalar(value):
            holds = f"Column {self._column.name!r} holds a {type(value).__name__}"
            raise InputError(f"{holds}. Give one number, text or date.")
        if isinstance(value, float) and math.isnan(value):
            value = math.nan  # always the same object, since no NaN equals another
        if isinstance(value, str | bytes) and len(value) > LONGEST_REMEMBERED:
            return self._through_pandas(value)
        return self._remembered(value)

    def _through_pandas(self, value: Any) -> float:
        column = self._column
        try:
            x, messages = encode_inputs([column], pd.DataFrame({column.name: [value]}))
        except (VipcopError, VipcopWarning):
            raise
        except (ValueError, TypeError, OverflowError) as error:
            raise InputError(f"The value in column {column.name!r} cannot be read.") from error
        for message in messages:
            self._warn(message)
        return float(x[0, 0])


class NumberEncoder(CellEncoder):
    """A number is itself, less the column's offset."""

    def __init__(self, column: Column, warn: Warn) -> None:
        super().__init__(column, warn)
        self._reads_plain_text = column.spelling in (None, DECIMAL_POINT)

    def encode(self, value: Any) -> float:
        kind = type(value)
        is_number = kind in _NUMBER_TYPES and -FLOAT32_MAX < value < FLOAT32_MAX
        if is_number or (kind is str and self._reads_plain_text and _PLAIN_NUMBER.fullmatch(value)):
            return float(value) - self._column.offset
        return super().encode(value)


class CategoryEncoder(CellEncoder):
    """A category that is written as in training is looked up, and so is one that is plainly new."""

    def __init__(self, column: Column, warn: Warn) -> None:
        super().__init__(column, warn)
        numbers = column.encoding or range(len(column.categories))
        self._numbers = dict(zip(column.categories, map(float, numbers), strict=False))
        self._normalized = set(map(normalize, column.categories))
        self._unseen: float | None = None

    def encode(self, value: Any) -> float:
        if type(value) not in _WORD_TYPES or value != value:
            return super().encode(value)
        word = word_for(value)
        if word in self._numbers:
            return self._numbers[word]
        if not word or normalize(word) in self._normalized:
            return super().encode(value)
        if self._unseen is None:
            self._unseen = super().encode(value)  # the first one gives the warning
        return self._unseen


class DateEncoder(CellEncoder):
    """A date is its seconds since 1970, less the offset. Text is in ISO 8601, or as in training."""

    def __init__(self, column: Column, warn: Warn) -> None:
        super().__init__(column, warn)
        self._zones_met: set[tuple[bool, bool, bool]] = set()
        is_plain = _PLAIN_DATE_FORMAT.fullmatch(column.spelling or "")
        self._format = column.spelling if is_plain else None

    def may_be_slow(self, value: Any) -> bool:
        """Whether every known format may be tried on it, which takes up to half a second."""
        if not isinstance(value, str) or MISSING.fullmatch(value):
            return False
        return self._as_datetime(value) is None

    def encode(self, value: Any) -> float:
        moment = self._as_datetime(value)
        if moment is None:
            return super().encode(value)
        zone = (moment.tzinfo is None, bool(moment.utcoffset()), ":" in str(value))
        if zone not in self._zones_met:
            number = super().encode(value)  # the first of each kind gives any warning about zones
            self._zones_met.add(zone)
            return number
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=UTC)
        return (moment - _EPOCH) / _SECOND - self._column.offset

    def _as_datetime(self, value: Any) -> datetime | None:
        moment = self._parse(value)
        return moment if moment and moment.year in _ORDINARY_YEARS else None

    def _parse(self, value: Any) -> datetime | None:
        if type(value) is datetime:
            return value
        if type(value) is pd.Timestamp:
            return value.to_pydatetime(warn=False)
        if type(value) is not str:
            return None
        with suppress(ValueError):  # such as a 30th of February
            if _ISO_DATE.fullmatch(value):
                return datetime.fromisoformat(value)
            if self._format and value.isascii() and DATE_LIKE.match(value):
                return datetime.strptime(value, self._format)
        return None


def cell_encoder(column: Column, warn: Warn) -> CellEncoder:
    """The quickest encoder that is right for this column."""
    if column.empty or column.percent or abs(column.offset) >= FLOAT64_WHOLE:
        return CellEncoder(column, warn)
    kinds = {"number": NumberEncoder, "category": CategoryEncoder, "date": DateEncoder}
    return kinds[column.kind](column, warn)
