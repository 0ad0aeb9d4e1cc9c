"""Predicting a file a batch at a time, so that memory does not grow with its length."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from vipcop_remote.data.frames import are_positions, find_name
from vipcop_remote.data.outputs import require_room, table_writer
from vipcop_remote.data.reading import Reading, TableFile, open_table
from vipcop_remote.errors import InputError
from vipcop_remote.report.quote import Quote
from vipcop_remote.result import Result
from vipcop_remote.runtime.budget import Budget, Ledger
from vipcop_remote.runtime.tariff import BATCH_ROWS
from vipcop_remote.threads import blocking

CELLS_AT_ONCE = 10_000_000


class Batches:
    def __init__(self, result: Result, file: TableFile, id_column: str | None) -> None:
        self._result, self._file, self._id = result, file, id_column
        self._size = BATCH_ROWS * max(1, CELLS_AT_ONCE // BATCH_ROWS // max(20, len(result.summary.predictor.inputs)))
        self._rows = 0

    def quote(self) -> Quote:
        """It reads every row, so it also finds any that cannot be read."""
        total, self._rows = None, 0
        for batch in self._file.batches(self._size):
            total = blocking(self._quote)(batch, total)
            self._rows += len(batch)
        assert total is not None
        return total

    async def _quote(self, batch: pd.DataFrame, earlier: Quote | None) -> Quote:
        return await (await self._result.prediction(batch)).quote(earlier, self._rows)

    def write(self, out: Path | None, budget: Budget) -> int:
        """Nothing is paid for until the whole file is known to be readable, and the budget to cover it."""
        batches = self._file.batches(self._size)
        first = next(batches)
        if len(first) == self._size:
            quote = self.quote()
            Ledger(budget, "The").require(quote.calls, quote.tokens or 0)
        require_room(out, max(self._rows, len(first)))
        own = self._id or self._result.summary.roles.id
        carried = own and find_name(own, list(first.columns))
        if self._id and not carried:
            raise InputError(f"{self._file.shown} has no id column {self._id!r}.")
        rows = 0
        with table_writer(out) as write:
            for batch in itertools.chain([first], batches):
                write(self._answers(batch, carried))
                rows += len(batch)
        return rows

    def _answers(self, batch: pd.DataFrame, carried: str | None) -> pd.DataFrame:
        table = self._result.predict_table(batch)
        if carried:
            table.insert(0, carried + "_" * (carried in table), batch[carried].array)
        return table


@contextmanager
def open_batches(result: Result, path: Path, reading: Reading, id_column: str | None) -> Iterator[Batches]:
    summary = result.summary
    names = [*(column.name for column in summary.predictor.inputs), *filter(None, [id_column or summary.roles.id])]
    with open_table(path, () if are_positions(summary.table_columns) else names, reading) as file:
        yield Batches(result, file, id_column)
