"""What one caller passes, as the encoded input columns of a saved run."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats
from vipcop_remote.core.threads import off_loop
from vipcop_remote.data.frames import folded, matching, some
from vipcop_remote.data.warning import warn_every_time
from vipcop_remote.errors import InputError
from vipcop_remote.runs.summary import Summary
from vipcop_remote.workflows.live.cells import DateEncoder, cell_encoder
from vipcop_remote.workflows.queries import encode_inputs

ROWS_ON_THE_LOOP = 200  # more are encoded in a thread, so that other callers need not wait
MOST_WARNINGS = 100  # in a predictor's life, since its callers decide how many there would be


def is_one_row(rows: Any) -> bool:
    return isinstance(rows, Mapping | pd.Series)


class RowEncoder:
    """Encodes a dict, a list of dicts or a table. Each kind of warning is given once."""

    def __init__(self, summary: Summary) -> None:
        self._summary = summary
        self._names = [column.name for column in summary.predictor.inputs]
        self._table_names = set(summary.table_columns)
        self._encoders = {column.name: cell_encoder(column, self._warn) for column in summary.predictor.inputs}
        self._dates = {name: encoder for name, encoder in self._encoders.items() if isinstance(encoder, DateEncoder)}
        self._one_thread = asyncio.Lock()
        self._warned: set[str] = set()

    async def encode(self, rows: Any) -> Floats:
        """A row of numbers for each row. Raises `InputError` if any cannot be read."""
        encode: Callable[[Any], Floats]
        if self._is_one_plain_row(rows):  # pandas would take milliseconds over it
            rows = dict(zip(rows.columns, rows.to_numpy(object)[0], strict=True))
        if is_one_row(rows):
            encode = self._one
            is_quick = not self._may_be_slow(rows)
        elif isinstance(rows, str | bytes) or not hasattr(rows, "__len__"):
            given = type(rows).__name__
            raise InputError(f"Pass a dict, a list of dicts or a DataFrame, not a {given}.")
        elif isinstance(rows, list | tuple) and (not rows or any(map(is_one_row, rows))):
            encode = self._list
            is_quick = len(rows) <= ROWS_ON_THE_LOOP and not any(map(self._may_be_slow, rows))
        else:
            encode = self._table
            is_quick = len(rows) <= ROWS_ON_THE_LOOP
        if is_quick:
            return encode(rows)
        async with self._one_thread:
            return await off_loop(encode, rows)

    def _may_be_slow(self, row: Any) -> bool:
        if not self._dates or not is_one_row(row):
            return False
        return any(encoder.may_be_slow(row.get(name)) for name, encoder in self._dates.items())

    def _one(self, row: Any) -> Floats:
        return np.array([self._row(row)])

    def _row(self, row: Any) -> list[float]:
        row = row.to_dict() if isinstance(row, pd.Series) else row
        if not all(map(row.__contains__, self._names)):
            row = self._renamed(row)
        return [encoder.encode(row[name]) for name, encoder in self._encoders.items()]

    def _renamed(self, row: Mapping[Any, Any]) -> dict[str, Any]:
        """The row under the training table's names, whose case and spaces it need not match."""
        cells = {str(name): value for name, value in row.items()}
        others = {folded(name): name for name in cells if name not in self._table_names}
        found = {name: name if name in cells else others.get(folded(name)) for name in self._names}
        missing = [name for name, match in found.items() if match is None]
        if missing:
            advice = "Give None for a value that is not known."
            raise InputError(f"The row lacks these columns: {some(missing)}. {advice}")
        return {name: cells[match] for name, match in found.items() if match is not None}

    def _list(self, rows: Sequence[Any]) -> Floats:
        x = np.empty((len(rows), len(self._names)))
        for number, row in enumerate(rows):
            if not is_one_row(row):
                raise InputError(f"Row {number} is a {type(row).__name__}, and not a dict.")
            try:
                x[number] = self._row(row)
            except InputError as error:
                raise InputError(f"In row {number}: {error}") from error
        return x

    def _table(self, table: Any) -> Floats:
        summary = self._summary
        frame = matching(table, summary.table_columns, self._names, "The table to predict")
        x, messages = encode_inputs(summary.predictor.inputs, frame)
        for message in messages:
            self._warn(message)
        return x

    def _is_one_plain_row(self, table: Any) -> bool:
        """Its `attrs` could say how a file writes its numbers, which a dict would lose."""
        if not isinstance(table, pd.DataFrame) or len(table) != 1 or table.attrs:
            return False
        return table.columns.is_unique and set(table.columns).issuperset(self._names)

    def _warn(self, message: str) -> None:
        kind = message.partition("missing: ")[0]  # without the values that it quotes
        if kind not in self._warned and len(self._warned) < MOST_WARNINGS:
            self._warned.add(kind)
            warn_every_time(message)
