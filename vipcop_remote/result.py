"""`Result`: a chosen context that predicts."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vipcop_remote.context import Context, Floats, Ints, Task, digest
from vipcop_remote.data.frames import matching
from vipcop_remote.errors import InputError, StopReason
from vipcop_remote.metrics import Labels
from vipcop_remote.prediction import prediction_quote, raw_answers
from vipcop_remote.report.quote import Quote
from vipcop_remote.report.text import describe
from vipcop_remote.runs.folder import Saved
from vipcop_remote.runs.summary import Summary
from vipcop_remote.runtime.budget import Budget
from vipcop_remote.runtime.connection import Connection, as_budget
from vipcop_remote.schema import encode
from vipcop_remote.threads import blocking, off_loop


class Result:
    """What `optimize` and `load` return. `print(result)` gives the report.

    Attributes:
        rows, columns: Integer positions in X, ascending.
        row_values, column_values: A value for each row and column of X; see docs/strategies.md for their meaning.
        row_searched: False for rows that were never candidates, such as validation rows.
        classes: The order of the probability columns, or None for regression.
        calls: Attempts that may have been billed, over every start and resume of the run.
        stop_reason: Why the search ended.
        summary: Everything else, such as `summary.check` and `summary.notes`.
        run_dir: The run folder, if there is one.
        prediction_calls: What this object's predictions have cost so far.
    """

    def __init__(self, saved: Saved, run_dir: Path | None, connection: Connection | None) -> None:
        self._saved, self._connection = saved, connection
        self._last: tuple[str, Floats] | None = None
        self.summary: Summary = saved.summary
        self.run_dir = run_dir
        self.task: Task = self.summary.task
        self.column_names = [column.name for column in self.summary.columns]
        self.rows: Ints = np.array(self.summary.rows)
        self.columns: Ints = pd.Index(self.summary.table_columns).get_indexer(self.column_names)
        self.contexts = [Context(self.rows, self.columns)]
        self.row_values, self.column_values = saved.row_values, saved.column_values
        self.row_searched = saved.row_searched
        self.classes = saved.classes
        self.calls = self.summary.spend.calls
        self.stop_reason: StopReason = self.summary.stop_reason
        self.prediction_calls = 0

    @property
    def model_name(self) -> str:
        """The model that predictions use."""
        connection = self._connection
        return connection.backend.name if connection and not connection.from_run_folder else self.summary.model.name

    def context_table(self) -> pd.DataFrame:
        """The chosen rows and columns, with the label last."""
        return self._saved.context_table()

    async def apredict(self, X: Any, *, budget: Budget | None = None) -> Labels:
        """The labels that are best for the run's metric, or the numbers in regression."""
        answer, calibration = await self._answers(X, budget), self.summary.calibration
        if self.classes is None or calibration is None:
            return answer.copy()
        return self.classes[calibration.decision_scores(answer).argmax(1)]

    async def apredict_proba(self, X: Any, *, budget: Budget | None = None) -> Floats:
        """Calibrated probabilities, with a column for each of `classes`."""
        if self.summary.calibration is None:
            raise InputError("This is a regression run, so there are no class probabilities. Use predict.")
        return self.summary.calibration.probabilities(await self._answers(X, budget))

    async def adry_run(self, X: Any) -> Quote:
        """What predicting these rows would cost and send. No billable call is made."""
        return await prediction_quote(self._saved, self._connected(), await off_loop(self._encode, X))

    predict = blocking(apredict)
    predict_proba = blocking(apredict_proba)
    dry_run = blocking(adry_run)

    def _connected(self) -> Connection:
        self._connection = self._connection or self.summary.model.reconnect(self.summary.run_id)
        return self._connection

    def _encode(self, table: Any) -> Floats:
        frame = matching(table, self.summary.table_columns, self.column_names, "The table to predict")
        return encode(self.summary.columns, frame)[0]

    async def _answers(self, table: Any, budget: Budget | None) -> Floats:
        """The last table's answers are kept, so `predict` and then `predict_proba` pay once."""
        queries = await off_loop(self._encode, table)
        key, last = await off_loop(digest, queries.T), self._last
        if last is None or last[0] != key:
            answer, calls = await raw_answers(self._saved, self._connected(), queries, as_budget(budget))
            last = self._last = key, answer
            self.prediction_calls += calls
        return last[1]

    def __str__(self) -> str:
        return describe(self.summary, self.run_dir)

    def __repr__(self) -> str:
        where = f", in {self.run_dir}" if self.run_dir else ""
        size = f"{len(self.rows):,} rows by {len(self.columns):,} columns"
        return f"<Result: {size} for {self.summary.model.name}, {self.calls:,} calls, {self.stop_reason}{where}>"
