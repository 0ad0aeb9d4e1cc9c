"""JSON Lines, as tables of text."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from vipcop_remote.data.io.file_types import SAVE_AS, TextFile
from vipcop_remote.data.limits import require_shape
from vipcop_remote.errors import InputError

_CELLS_AT_ONCE = 500_000
_NOT_LINES = "The file is JSON, but not JSON Lines, which has one whole record on each line"
_CONSTANTS = {"NaN": None, "Infinity": "Infinity", "-Infinity": "-Infinity"}
# Numbers stay as they were written. Arrow and pandas would round a long id to a float.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=_CONSTANTS.get)


def json_lines(file: TextFile) -> Iterator[pa.Table]:
    """The file is read twice, since any line may bring a new key."""
    is_nested: dict[str, bool] = {}
    count = 0
    for record in _records(file):
        for key, value in record.items():
            is_nested[key] = is_nested.get(key, False) or isinstance(value, dict | list)
        require_shape("The file", 0, len(is_nested))
        count += 1
    if all(is_nested.values()) or (count == 1 and any(map(_holds_rows, record.values()))):
        raise InputError(f"{_NOT_LINES}. {SAVE_AS}")
    records = _records(file)
    size = max(1, _CELLS_AT_ONCE // len(is_nested))
    for _ in range(0, count, size):
        batch = list(itertools.islice(records, size))
        yield pa.table({key: _column(batch, key, nested) for key, nested in is_nested.items()})


def _records(file: TextFile) -> Iterator[dict[str, Any]]:
    with file.text() as text:
        for number, line in enumerate(text, start=1):
            if not line.strip():
                continue
            try:
                record = _DECODER.decode(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise InputError(f"{_NOT_LINES}: see line {number:,}. {SAVE_AS}")
            yield record


def _holds_rows(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict | list) for item in value)


def _column(records: list[dict[str, Any]], key: str, nested: bool) -> pa.Array:
    words = [None if record.get(key) is None else str(record[key]) for record in records]
    if nested:  # as lists, which are refused like Parquet's unless the column is left out
        return pa.array([[word] if word else None for word in words], pa.list_(pa.string()))
    return pa.array(words, pa.string())
