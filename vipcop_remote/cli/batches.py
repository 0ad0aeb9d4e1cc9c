"""Predicting a file a batch at a time, so that memory does not grow with its length."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from vipcop_remote.cli.new_files import conventions_of, has_names, names_by_position
from vipcop_remote.core.threads import blocking
from vipcop_remote.data.frames import find_name
from vipcop_remote.data.io.conventions import Reading
from vipcop_remote.data.io.outputs import Write, require_room, table_writer
from vipcop_remote.data.io.reading import TableFile, open_table
from vipcop_remote.errors import InputError
from vipcop_remote.report.cost_estimate import CostEstimate
from vipcop_remote.result import Result
from vipcop_remote.scoring.budget import Budget, Ledger
from vipcop_remote.scoring.pricing import BATCH_ROWS
from vipcop_remote.workflows.predict import fitting_once

CELLS_AT_ONCE = 10_000_000
LEAST_WIDTH = 20  # a row of a narrower table still costs about this many cells to hold


class Batch(NamedTuple):
    rows: pd.DataFrame
    """Those to predict, indexed by their place in the batch. An empty row is not among them."""
    length: int
    ids: pd.Series | None


class Written(NamedTuple):
    predicted: int
    empty: int


class Batches:
    """A file to predict. It is read with `every_column` if those are matched by position."""

    def __init__(
        self,
        result: Result,
        file: TableFile,
        id_column: str | None,
        every_column: bool,
        quantiles: tuple[float, ...] | None = None,
    ) -> None:
        summary = result.summary
        self._result = result
        self._file = file
        self._id = id_column
        self._quantiles = quantiles
        self._every_column = every_column
        width = len(summary.table_columns if every_column else summary.predictor.inputs)
        self._size = BATCH_ROWS * max(1, CELLS_AT_ONCE // BATCH_ROWS // max(LEAST_WIDTH, width))
        self._length = 0

    def estimate_cost(self) -> CostEstimate:
        """It reads every row, so it also finds any that cannot be read."""
        total = None
        rows = 0
        self._length = 0
        for batch in self._batches():
            total = blocking(self._add_cost)(batch.rows, total, rows)
            rows += len(batch.rows)
            self._length += batch.length
        assert total is not None
        return total

    async def _add_cost(
        self,
        rows: pd.DataFrame,
        earlier: CostEstimate | None,
        earlier_rows: int,
    ) -> CostEstimate:
        prediction = await self._result.prediction(rows)
        if self._quantiles:
            return await self._result.quantile_cost(prediction, earlier, earlier_rows)
        return await prediction.estimate_cost(earlier, earlier_rows)

    def write(self, out: Path | None, budget: Budget) -> Written:
        """Nothing is paid for unless the whole file is readable, and the budget covers it."""
        batches = self._batches()
        first = next(batches)
        is_long = first.length == self._size
        estimate = None
        if is_long:
            estimate = self.estimate_cost()
        elif self._quantiles and budget != Budget():  # calibrating them may be a call of its own
            estimate = blocking(self._add_cost)(first.rows, None, 0)
        if estimate:
            Ledger(budget, "The").require(estimate.calls, estimate.tokens or 0)
        require_room(out, max(self._length, first.length))
        with table_writer(out) as write:
            return blocking(self._write)(itertools.chain([first], batches), write, is_long)

    async def _write(
        self,
        batches: Iterator[Batch],
        write: Write,
        is_long: bool,
    ) -> Written:
        predicted = 0
        empty = 0
        async with fitting_once() if is_long else nullcontext():
            for batch in batches:
                write(await self._answers(batch))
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
            return _nullable(frame.iloc[:, names.index(found)]).rename(found)
        if self._id:
            raise InputError(f"{self._file.shown} has no id column {self._id!r}.")
        return None

    async def _answers(self, batch: Batch) -> pd.DataFrame:
        table = await self._result.apredict_table(batch.rows, quantiles=self._quantiles)
        if len(table) < batch.length:
            table["prediction"] = _nullable(table["prediction"])
            table = table.reindex(range(batch.length))
        if batch.ids is not None:
            name = str(batch.ids.name)
            table.insert(0, f"{name}_" if name in table else name, batch.ids.array)
        return table


def _nullable(values: pd.Series) -> pd.Series:
    """In a type that can hold missing values. NumPy's integers become floats, which round ids."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        categories = _nullable(values.cat.categories.to_series())
        codes = values.cat.codes.to_numpy()
        return pd.Series(categories.array.take(codes, allow_fill=True), values.index)
    if values.dtype == object and pd.api.types.infer_dtype(values) in ("string", "empty"):
        return values.astype("string")
    return values.convert_dtypes() if values.dtype.kind in "iub" else values


@contextmanager
def open_batches(
    result: Result,
    path: Path,
    reading: Reading,
    id_column: str | None,
    quantiles: tuple[float, ...] | None = None,
) -> Iterator[Batches]:
    summary = result.summary
    by_position = reading.header is False or not has_names(summary)
    names = [] if by_position else [column.name for column in summary.predictor.inputs]
    names += filter(None, [id_column or summary.roles.id])
    with open_table(path, names, reading, conventions_of(result)) as file:
        yield Batches(result, file, id_column, every_column=by_position, quantiles=quantiles)
