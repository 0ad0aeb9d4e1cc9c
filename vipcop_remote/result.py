"""`Result`: a chosen context that predicts."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Context, Floats, Ints, Task, digest
from vipcop_remote.core.metrics import Labels, MetricLike
from vipcop_remote.core.threads import blocking, off_loop
from vipcop_remote.errors import InputError, StopReason
from vipcop_remote.report.cost_estimate import CostEstimate
from vipcop_remote.report.page import framed, run_page
from vipcop_remote.report.text import describe
from vipcop_remote.runs.folder import SavedRun, read
from vipcop_remote.runs.summary import Summary
from vipcop_remote.scoring.budget import Budget, as_budget
from vipcop_remote.scoring.connection import Connection, connect, portable
from vipcop_remote.workflows.evaluate import Evaluation, Evaluator
from vipcop_remote.workflows.predict import Prediction
from vipcop_remote.workflows.queries import encode_queries


class Made(NamedTuple):
    """For each row and column that contexts index, whether augmentation made it."""

    rows: np.ndarray
    columns: np.ndarray


class Result:
    """What `optimize` and `load` return. `print(result)` gives the report, and a notebook shows it as a page.

    Attributes:
        rows, columns: Integer positions in X, ascending. Made items are numbered after X's own, and flagged in `made`.
        contexts: Each context. With several, `rows` and `columns` are those in any of them.
        row_values, column_values: A value for each row and column; see docs/strategies.md for their meaning.
        row_searched: False for rows that were never candidates, such as validation rows.
        column_searched: False for columns that the search never showed the model. Local models alone valued them.
        classes: The order of the probability columns, or None for regression.
        calls: Attempts on `backend` that may have been billed, over every start and resume of the run.
        stop_reason: Why the search ended.
        summary: Everything else, such as `summary.check` and `summary.notes`.
        run_dir: The run folder, if there is one.
        prediction_calls: What this object's predictions have cost so far.
    """

    def __init__(
        self, saved: SavedRun, run_dir: Path | None, connection: Connection | None, any_model: bool = False
    ) -> None:
        self.saved, self._connection, self._any_model = saved, connection, any_model
        self._last: tuple[str, Floats] | None = None
        summary = saved.summary
        self.summary: Summary = summary
        self.run_dir = run_dir
        self.task: Task = summary.task
        self.column_names = summary.column_names
        self.rows: Ints = np.array(summary.rows)
        self.columns: Ints = pd.Index(summary.table_columns + summary.made_columns).get_indexer(self.column_names)
        self.contexts = [Context(self.rows[part.rows], self.columns[part.columns]) for part in summary.predictor.parts]
        self.row_values, self.column_values = saved.row_values, saved.column_values
        self.row_searched, self.column_searched = saved.row_searched, saved.column_searched
        self.made = Made(
            np.arange(len(self.row_values)) >= summary.table_rows,
            np.arange(len(self.column_values)) >= len(summary.table_columns),
        )
        self.classes = saved.classes
        self.calls = summary.spend.calls
        self.stop_reason: StopReason = summary.stop_reason
        self.prediction_calls = 0

    @property
    def model_name(self) -> str:
        """The model that predictions use."""
        return (
            connect(self._connection).backend.name if self._connection and self._any_model else self.summary.model.name
        )

    def context_table(self) -> pd.DataFrame:
        """The chosen rows and columns, with any id first and the label last."""
        return self.saved.context_table()

    def report(self, *, share: bool = False) -> str:
        """The report as one self-contained HTML page. The version to `share` holds no rows of the table."""
        return run_page(self.summary, share=share)

    async def apredict(self, X: Any, *, budget: Budget | None = None) -> Labels:
        """The labels that are best for the run's metric, or the numbers in regression."""
        return await off_loop(self._decide, await self._answers(X, budget))

    async def apredict_table(self, X: Any, *, budget: Budget | None = None) -> pd.DataFrame:
        """What `vipcop predict` writes: `prediction`, and `probability_CLASS` for each class. It has X's index."""
        table = await off_loop(self._table, await self._answers(X, budget))
        return table.set_axis(X.index) if isinstance(X, pd.DataFrame) else table

    async def apredict_proba(self, X: Any, *, calibrated: bool = True, budget: Budget | None = None) -> Floats:
        """Probabilities, with a column for each of `classes`. Uncalibrated, they are the model's own."""
        if (calibration := self.summary.predictor.calibration) is None:
            raise InputError("This is a regression run, so there are no class probabilities. Use predict.")
        answer = await self._answers(X, budget)
        return await off_loop(calibration.probabilities, answer) if calibrated else answer.copy()

    async def aevaluate(self, X: Any, y: Any, *, metric: MetricLike = None, budget: Budget | None = None) -> Evaluation:
        """The run's metric, or another, on newly labelled rows. Rows without a label are not sent."""
        marking, before = await off_loop(Evaluator, self.saved, X, y, metric), self.prediction_calls
        answer = await self._answers(X, budget, marking.rows)
        return await off_loop(marking.judge, answer, self.model_name, self.prediction_calls - before)

    async def adry_run(self, X: Any, y: Any = None, *, metric: MetricLike = None) -> CostEstimate:
        """What predicting these rows, or with `y` evaluating on them, would cost and send. Nothing is billed."""
        rows = slice(None) if y is None else (await off_loop(Evaluator, self.saved, X, y, metric)).rows
        return await (await self.prediction(X, rows)).quote()

    predict = blocking(apredict)
    predict_table = blocking(apredict_table)
    predict_proba = blocking(apredict_proba)
    evaluate = blocking(aevaluate)
    dry_run = blocking(adry_run)

    def using(self, backend: Any) -> "Result":
        """The same result, predicting with this backend."""
        return Result(self.saved, self.run_dir, self.summary.model.reconnect(self.summary.run_id, backend), True)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds neither a token nor the last answers."""
        backend = self._connection and portable(self._connection)
        return {**vars(self), "_connection": backend, "_last": None}

    def _decide(self, answer: Floats) -> Labels:
        calibration = self.summary.predictor.calibration
        if self.classes is None or calibration is None:
            return answer.copy()
        return self.classes[calibration.decision_scores(answer).argmax(1)]

    def _table(self, answer: Floats) -> pd.DataFrame:
        table, calibration = pd.DataFrame({"prediction": self._decide(answer)}), self.summary.predictor.calibration
        if self.classes is None or calibration is None:
            return table
        names = [f"probability_{label}" for label in self.classes]
        return table.join(pd.DataFrame(calibration.probabilities(answer), columns=names))

    async def prediction(self, table: Any, rows: Ints | slice = slice(None), warn: bool = False) -> Prediction:
        """These rows, typed and ready to be asked about or quoted for."""
        queries = await off_loop(lambda: encode_queries(self.summary, table, warn)[rows])
        self._connection = connect(self._connection or self.summary.model.reconnect(self.summary.run_id))
        return Prediction(self.saved, self._connection, queries, self._any_model)

    async def _answers(self, table: Any, budget: Budget | None, rows: Ints | slice = slice(None)) -> Floats:
        """The last table's answers are kept, so `predict` and then `predict_proba` pay once."""
        prediction = await self.prediction(table, rows, warn=True)
        key, last = await off_loop(digest, prediction.queries.T, prediction.connection.backend.identity), self._last
        if last is None or last[0] != key:
            answer, calls = await prediction.answers(as_budget(budget))
            last = self._last = key, answer
            self.prediction_calls += calls
        return last[1]

    def __str__(self) -> str:
        return describe(self.summary, self.run_dir)

    def __repr__(self) -> str:
        where = f", in {self.run_dir}" if self.run_dir else ""
        size = f"{len(self.rows):,} rows by {len(self.columns):,} columns"
        return f"<Result: {size} for {self.summary.model.name}, {self.calls:,} calls, {self.stop_reason}{where}>"

    def _repr_html_(self) -> str:
        return framed(self.report())


def load(run_dir: str | Path, *, backend: Any = None) -> Result:
    """A saved run. Pass `backend` where the run's was an object, to use another, or to trust a run from elsewhere."""
    folder = Path(run_dir).expanduser()
    saved = read(folder)
    connection = None if backend is None else saved.summary.model.reconnect(saved.summary.run_id, backend)
    return Result(saved, folder, connection, any_model=backend is not None)
