"""Predicting a file a batch at a time, so that memory does not grow with its length."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from vipcop_remote.core.threads import blocking
from vipcop_remote.data.frames import find_name
from vipcop_remote.data.io.conventions import Reading
from vipcop_remote.data.io.outputs import require_room, table_writer
from vipcop_remote.data.io.reading import TableFile, open_table
from vipcop_remote.errors import InputError
from vipcop_remote.report.cost_estimate import CostEstimate
from vipcop_remote.result import Result
from vipcop_remote.scoring.budget import Budget, Ledger
from vipcop_remote.scoring.pricing import BATCH_ROWS
from vipcop_remote.workflows.new_files import has_names, names_by_position, usual_for

CELLS_AT_ONCE = 10_000_000


class Batch(NamedTuple):
    rows: pd.DataFrame
    """Those to predict, indexed by their place in the batch. An empty row is not among them."""
    length: int
    ids: pd.Series | None


class Written(NamedTuple):
    predicted: int
    empty: int


class Batches:
    def __init__(self, result: Result, file: TableFile, id_column: str | None, every_column: bool) -> None:
        summary = result.summary
        self._result = result
        self._file = file
        self._id = id_column
        self._every_column = every_column
        width = len(summary.table_columns if every_column else summary.predictor.inputs)
        self._size = BATCH_ROWS * max(1, CELLS_AT_ONCE // BATCH_ROWS // max(20, width))
        self._length = 0

    def quote(self) -> CostEstimate:
        """It reads every row, so it also finds any that cannot be read."""
        total = None
        rows = 0
        self._length = 0
        for batch in self._batches():
            total = blocking(self._quote)(batch.rows, total, rows)
            rows += len(batch.rows)
            self._length += batch.length
        assert total is not None
        return total

    async def _quote(self, rows: pd.DataFrame, earlier: CostEstimate | None, earlier_rows: int) -> CostEstimate:
        return await (await self._result.prediction(rows)).quote(earlier, earlier_rows)

    def write(self, out: Path | None, budget: Budget) -> Written:
        """Nothing is paid for until the whole file is known to be readable, and the budget to cover it."""
        batches = self._batches()
        first = next(batches)
        if first.length == self._size:
            quote = self.quote()
            Ledger(budget, "The").require(quote.calls, quote.tokens or 0)
        require_room(out, max(self._length, first.length))
        predicted = 0
        empty = 0
        with table_writer(out) as write:
            for batch in itertools.chain([first], batches):
                write(self._answers(batch))
                predicted += len(batch.rows)
                empty += batch.length - len(batch.rows)
        return Written(predicted, empty)

    def _batches(self) -> Iterator[Batch]:
        summary = self._result.summary
        for frame in self._file.batches(self._size, self._every_column):
            filled = np.flatnonzero(~frame.index.to_numpy(bool))
            frame.index = pd.RangeIndex(len(frame))
            own_names = [str(name) for name in frame.columns]
            frame.columns = own_names
            if self._every_column and self._file.lacks_header:
                frame.columns = names_by_position(own_names, summary, [summary.target, self._id])
            rows = frame if len(filled) == len(frame) else frame.iloc[filled]
            yield Batch(rows, len(frame), self._ids(frame, own_names))

    def _ids(self, frame: pd.DataFrame, own_names: list[str]) -> pd.Series | None:
        """`--id` names a column as the file does, and the run's id as the run does."""
        wanted = self._id or self._result.summary.roles.id
        names = own_names if self._id else list(frame.columns)
        found = find_name(wanted, names) if wanted else None
        if found is not None:
            return _with_room_for_gaps(frame.iloc[:, names.index(found)]).rename(found)
        if self._id:
            raise InputError(f"{self._file.shown} has no id column {self._id!r}.")
        return None

    def _answers(self, batch: Batch) -> pd.DataFrame:
        table = self._result.predict_table(batch.rows)
        if len(table) < batch.length:
            table["prediction"] = _with_room_for_gaps(table["prediction"])
            table = table.reindex(range(batch.length))
        if batch.ids is not None:
            name = str(batch.ids.name)
            table.insert(0, f"{name}_" if name in table else name, batch.ids.array)
        return table


def _with_room_for_gaps(values: pd.Series) -> pd.Series:
    """In a type that a gap does not change. NumPy's whole numbers would become floats, which round a long id."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        categories = _with_room_for_gaps(values.cat.categories.to_series())
        return pd.Series(categories.array.take(values.cat.codes.to_numpy(), allow_fill=True), values.index)
    if values.dtype == object and pd.api.types.infer_dtype(values) in ("string", "empty"):
        return values.astype("string")
    return values.convert_dtypes() if values.dtype.kind in "iub" else values


@contextmanager
def open_batches(result: Result, path: Path, reading: Reading, id_column: str | None) -> Iterator[Batches]:
    summary = result.summary
    by_position = reading.header is False or not has_names(summary)
    names = [] if by_position else [column.name for column in summary.predictor.inputs]
    names += filter(None, [id_column or summary.roles.id])
    with open_table(path, names, reading, usual_for(result)) as file:
        yield Batches(result, file, id_column, every_column=by_position)
