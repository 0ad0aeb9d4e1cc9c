"""What the functions return: `Result`, a chosen context that predicts, and `Comparison`."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Context, Floats, Ints, Task
from vipcop_remote.core.metrics import Labels, MetricLike
from vipcop_remote.core.threads import blocking, off_loop
from vipcop_remote.errors import InputError, StopReason, VipcopWarning
from vipcop_remote.report.comparison import describe_findings, entry_table
from vipcop_remote.report.cost_estimate import CostEstimate
from vipcop_remote.report.page import comparison_page, framed, run_page
from vipcop_remote.report.text import describe
from vipcop_remote.report.words import counted
from vipcop_remote.runs.findings import Findings
from vipcop_remote.runs.folder import SavedRun, from_files, read, to_files
from vipcop_remote.runs.pickling import from_plain, to_plain
from vipcop_remote.runs.summary import Summary
from vipcop_remote.scoring.budget import Budget, as_budget
from vipcop_remote.scoring.connection import Connection, connect, portable
from vipcop_remote.search.spread import Spread, means_of
from vipcop_remote.workflows import intervals
from vipcop_remote.workflows.answering import Answerer, numeric_labels
from vipcop_remote.workflows.decision_notes import never_predicted
from vipcop_remote.workflows.evaluate import Evaluation, Evaluator
from vipcop_remote.workflows.export.folder import export
from vipcop_remote.workflows.live import DEFAULT_MAX_QUEUE, LivePredictor
from vipcop_remote.workflows.predict import Prediction
from vipcop_remote.workflows.queries import encode_queries
from vipcop_remote.workflows.quotes import Price, quoted
from vipcop_remote.workflows.seen_rows import require_enough_new_rows

ALL_ROWS = slice(None)


class Made(NamedTuple):
    """For each row and column that contexts index, whether it is synthetic."""

    rows: np.ndarray
    columns: np.ndarray


class Result:
    """What `optimize` and `load` return. `print` gives the report, and a notebook shows its page.

    Each method that calls the model has an async form, such as `apredict`. A pickle holds the
    files of a run folder and the backend's address, and no token.

    Attributes:
        rows, columns: Integer positions in X, ascending. Synthetic items are numbered after X's
            own, and flagged in `made`.
        contexts: Each context. With several, `rows` and `columns` are those in any of them.
        row_values, column_values: For each row and column, its estimated effect on the metric of a
            random context, in the metric's units. More is better. See docs/strategies.md.
        row_errors, column_errors: Their standard errors. An item with no estimate has a value of
            0 and an error of NaN. A row without a label has NaN for both.
        label_quality: For each row, how likely its label is right, from 0 to 1. It is NaN under a
            strategy that fits no local forest.
        row_searched: False for rows that were never candidates, such as validation rows.
        column_searched: False for columns that the search never showed the model.
        classes: The order of the probability columns, or None for regression.
        calls: Attempts on `backend` that may have been billed, over all the run's resumes.
        stop_reason: Why the search ended.
        summary: Everything else, such as `summary.check` and `summary.notes`.
        run_dir: The run folder, if there is one.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> from vipcop_remote import optimize
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = optimize(X[:400], y[:400], max_rows=50, budget=Budget(calls=8))
        >>> list(result.predict_table(X[400:]))
        ['prediction', 'probability_0', 'probability_1']
        >>> result.evaluate(X[400:], y[400:]).value > 0.9
        True
    """

    def __init__(
        self,
        saved: SavedRun,
        run_dir: Path | None,
        connection: Connection | None,
        any_model: bool = False,
    ) -> None:
        """`any_model` is whether the user chose `connection`, which may then be another model."""
        summary = saved.summary
        self.saved = saved
        self.summary: Summary = summary
        self.run_dir = run_dir
        self.task: Task = summary.task
        self.classes = saved.classes
        self.calls = summary.spend.calls
        self.stop_reason: StopReason = summary.stop_reason

        all_columns = pd.Index(summary.table_columns + summary.made_columns)
        self.column_names = summary.column_names
        self.rows: Ints = np.array(summary.rows)
        self.columns: Ints = all_columns.get_indexer(self.column_names)
        self.contexts = [Context(self.rows[part.rows], self.columns[part.columns]) for part in summary.predictor.parts]
        self.row_values = saved.row_values
        self.row_errors = saved.row_errors
        self.label_quality = saved.label_quality
        self.row_searched = saved.row_searched
        self.column_values = saved.column_values
        self.column_errors = saved.column_errors
        self.column_searched = saved.column_searched
        self.made = Made(
            rows=np.arange(len(self.row_values)) >= summary.table_rows,
            columns=np.arange(len(self.column_values)) >= len(summary.table_columns),
        )

        self._connection = connection
        self._any_model = any_model
        self._answerer = Answerer(summary)

    @property
    def prediction_calls(self) -> int:
        """What this object's predictions have cost so far."""
        return self._answerer.calls

    @property
    def model_name(self) -> str:
        """The model that predictions use."""
        if self._connection and self._any_model:
            return connect(self._connection).backend.name
        return self.summary.model.name

    def context_table(self) -> pd.DataFrame:
        """The chosen rows and columns, with any id first and the label last."""
        return self.saved.context_table()

    def report(self, *, share: bool = False) -> str:
        """The report as one HTML page. The version to `share` holds no cell of the table."""
        return run_page(self.summary, share=share)

    async def apredict(
        self,
        X: Any,
        *,
        calibrated: bool = True,
        budget: Budget | None = None,
    ) -> Labels:
        """Predict new rows.

        Args:
            X: A DataFrame, whose columns are matched by name, or an array like the training one.
            calibrated: False gives the model's own numbers, or its likeliest class.
            budget: Hard caps on this prediction.

        Returns:
            The labels that are best for the run's metric, or the numbers in regression.

        Raises:
            VipcopError: `X` lacks a column, the budget is too small, or the backend failed.
        """
        answer = await self._answers(X, budget)
        if calibrated:
            await self._warn_of_unused_classes(answer)
            return await off_loop(self.summary.predictor.decide, answer, self.classes)
        return answer.copy() if self.classes is None else self.classes[answer.argmax(1)]

    async def apredict_table(
        self,
        X: Any,
        *,
        quantiles: Sequence[float] | None = None,
        budget: Budget | None = None,
    ) -> pd.DataFrame:
        """Like `predict`, as the table that `vipcop predict` writes.

        Returns:
            A frame with X's index, `prediction`, and `probability_CLASS` for each class, or
            `quantile_LEVEL` for each of `quantiles`.
        """
        predictor = self.summary.predictor
        if quantiles is None:
            answer = await self._answers(X, budget)
            await self._warn_of_unused_classes(answer)
            table = await off_loop(predictor.table, answer, self.classes)
        else:
            levels = intervals.checked_levels(quantiles)
            spread, answer = await self._spread_and_answers(X, levels, budget)
            table = await off_loop(predictor.table, answer, self.classes)
            table = table.join(await off_loop(intervals.quantile_table, spread, answer, levels))
        return table.set_axis(X.index) if isinstance(X, pd.DataFrame) else table

    async def apredict_proba(
        self,
        X: Any,
        *,
        calibrated: bool = True,
        budget: Budget | None = None,
    ) -> Floats:
        """Predict class probabilities. After `predict` on the same rows, it costs nothing.

        Args:
            X: As for `predict`.
            calibrated: False gives the model's own probabilities.
            budget: Hard caps on this prediction.

        Returns:
            An array with a column for each of `classes`.

        Raises:
            VipcopError: The run is for regression, or for any of the reasons of `predict`.
        """
        calibration = self.summary.predictor.calibration
        if calibration is None:
            problem = "This is a regression run, so there are no class probabilities."
            raise InputError(f"{problem} Use predict.")
        answer = await self._answers(X, budget)
        return await off_loop(calibration.probabilities, answer) if calibrated else answer.copy()

    async def apredict_quantiles(
        self,
        X: Any,
        quantiles: Sequence[float] = (0.1, 0.5, 0.9),
        *,
        calibrated: bool = True,
        budget: Budget | None = None,
    ) -> Floats:
        """Predict quantiles of a numeric target, conformalised on rows outside the context.

        Other levels, intervals and `predict` then cost nothing for the same rows. If the table
        fitted whole, the first use costs a further call. See docs/decisions.md.

        Args:
            X: As for `predict`.
            quantiles: Levels between 0 and 1.
            calibrated: False gives the model's own quantiles, which may be too close together.
            budget: Hard caps on this prediction.

        Returns:
            An array with a column for each level, in the order given.

        Raises:
            VipcopError: The run is for classification, it has no answers to calibrate on, or for
                any of the reasons of `predict`.

        Example:
            >>> from sklearn.datasets import load_diabetes
            >>> from vipcop_remote import optimize
            >>> X, y = load_diabetes(return_X_y=True)
            >>> result = optimize(X[:400], y[:400], task="regression")
            >>> result.predict_quantiles(X[400:], [0.1, 0.5, 0.9]).shape
            (42, 3)
        """
        levels = intervals.checked_levels(quantiles)
        if not calibrated:
            prediction = await self.prediction(X, warn=True)
            return await self._answerer.own_quantiles(prediction, levels, as_budget(budget))
        spread, answer = await self._spread_and_answers(X, levels, budget)
        return await off_loop(spread.quantiles, answer, levels)

    async def apredict_interval(
        self,
        X: Any,
        coverage: float = 0.9,
        *,
        budget: Budget | None = None,
    ) -> Floats:
        """Predict an interval for each row's label. It costs what `predict_quantiles` does.

        Args:
            X: As for `predict`.
            coverage: The share of new rows whose interval should hold their label.
            budget: Hard caps on this prediction.

        Returns:
            An array with two columns: low and high.

        Raises:
            VipcopError: For any of the reasons of `predict_quantiles`.
        """
        levels = intervals.interval_levels(coverage)
        spread, answer = await self._spread_and_answers(X, levels, budget)
        return await off_loop(spread.interval, answer, float(coverage))

    async def aconformalize(self, X: Any, y: Any, *, budget: Budget | None = None) -> "Result":
        """Calibrate quantiles and intervals anew, as after the data have drifted.

        Args:
            X: As for `predict`. They must be rows that the run has not learned from.
            y: Their labels. Rows without one are not sent.
            budget: Hard caps on predicting them.

        Returns:
            A new result, whose other predictions are the same. The run folder is not changed.

        Raises:
            VipcopError: The run is for classification, there are under 10 labels, the run has
                learned from the rows, or for any of the reasons of `predict`.
        """
        labels = await off_loop(numeric_labels, self.summary, X, y)
        await off_loop(require_enough_new_rows, self.saved, X, labels)
        prediction = await self.prediction(X, warn=True)
        spread = await self._answerer.new_spread(prediction, labels, as_budget(budget))
        return Result(self._saved_with(spread), None, self._connection, self._any_model)

    async def aevaluate(
        self,
        X: Any,
        y: Any,
        *,
        metric: MetricLike = None,
        by: Any = None,
        budget: Budget | None = None,
    ) -> Evaluation:
        """Score the context on newly labelled rows.

        Args:
            X: As for `predict`.
            y: The labels. Rows without one are not sent.
            metric: By default, the run's.
            by: A column's name, a list of names, or a value for each row. Each subgroup is scored too.
            budget: Hard caps on the prediction.

        Returns:
            The metric with a 95% interval, beside what the search had measured, and the columns
            that have drifted since.

        Raises:
            VipcopError: The labels cannot be scored, or for any of the reasons of `predict`.
        """
        evaluator = await off_loop(Evaluator, self.saved, X, y, metric, by)
        calls_before = self.prediction_calls
        answer = await self._answers(X, budget, evaluator.rows)
        calls = self.prediction_calls - calls_before
        return await off_loop(evaluator.judge, answer, self.model_name, calls)

    async def adry_run(
        self,
        X: Any,
        y: Any = None,
        *,
        metric: MetricLike = None,
        quantiles: Sequence[float] | None = None,
        prices: Price | None = None,
    ) -> CostEstimate:
        """Say what `predict` would cost and send. It is free.

        With `y` it is about `evaluate`, and with `quantiles` about `predict_quantiles`.
        With `prices`, the estimate has a `cost` in that currency.
        """
        rows: Ints | slice = ALL_ROWS
        if y is not None:
            rows = (await off_loop(Evaluator, self.saved, X, y, metric)).rows
        prediction = await self.prediction(X, rows)
        if quantiles is not None:
            intervals.checked_levels(quantiles)
            return quoted(await self.quantile_cost(prediction), prices)
        return quoted(await prediction.estimate_cost(), prices)

    async def aexport(self, folder: str | Path) -> Path:
        """Write a folder whose script predicts as this result does, without this package.

        It holds the context, the encodings and the calibration, and no token. No call is made.

        Args:
            folder: A new or empty one.

        Returns:
            Its path.

        Raises:
            VipcopError: The folder is not empty, or the model cannot be rebuilt from plain data.
        """
        path = Path(folder).expanduser()  # noqa: ASYNC240
        await export(self.saved, self._connected(), self._any_model, path)
        return path

    predict = blocking(apredict)
    predict_table = blocking(apredict_table)
    predict_proba = blocking(apredict_proba)
    predict_quantiles = blocking(apredict_quantiles)
    predict_interval = blocking(apredict_interval)
    conformalize = blocking(aconformalize)
    evaluate = blocking(aevaluate)
    dry_run = blocking(adry_run)
    export = blocking(aexport)

    def predictor(
        self,
        *,
        max_wait: float | None = None,
        max_queue: int = DEFAULT_MAX_QUEUE,
        budget: Budget | None = None,
    ) -> LivePredictor:
        """A predictor for a live service, to open with `async with`. See docs/serving.md.

        It uploads and fits once, merges the rows of concurrent callers into one call, and deletes
        its uploads when the block ends.

        Args:
            max_wait: The seconds that a row waits for others to share its call. By default it
                waits only while an earlier call is under way, for a quarter of a second at most.
            max_queue: The most rows that may be waiting. Further callers get `QueueFull`.
            budget: Hard caps on the whole block.

        Returns:
            A `LivePredictor`, whose docstring has an example.

        Raises:
            VipcopError: An option is wrong, or the run's backend has to be named again.
        """
        return LivePredictor(
            self.saved,
            self._connected(),
            self._any_model,
            max_wait=max_wait,
            max_queue=max_queue,
            budget=budget,
            count_calls=self._answerer.count,
            spread=self._answerer.spread,
        )

    def using(self, backend: Any) -> "Result":
        """The same result, predicting with this backend: anything that `connect` takes."""
        connection = self.summary.model.reconnect(self.summary.run_id, backend)
        return Result(self.saved, self.run_dir, connection, any_model=True)

    async def prediction(
        self,
        table: Any,
        rows: Ints | slice = ALL_ROWS,
        warn: bool = False,
    ) -> Prediction:
        """For this package's commands: these rows, encoded and ready to be sent or priced."""
        summary = self.summary
        queries = await off_loop(lambda: encode_queries(summary, table, warn)[rows])
        return Prediction(self.saved, self._connected(), queries, self._any_model)

    async def quantile_cost(
        self,
        prediction: Prediction,
        earlier: CostEstimate | None = None,
        earlier_rows: int = 0,
    ) -> CostEstimate:
        """`Prediction.estimate_cost` for quantiles. The first counts any calibrating call too."""
        return await self._answerer.estimate_with_spread(prediction, earlier, earlier_rows)

    def _connected(self) -> Connection:
        summary = self.summary
        self._connection = connect(self._connection or summary.model.reconnect(summary.run_id))
        return self._connection

    async def _answers(
        self,
        table: Any,
        budget: Budget | None,
        rows: Ints | slice = ALL_ROWS,
    ) -> Floats:
        """The model's own probabilities or means."""
        prediction = await self.prediction(table, rows, warn=True)
        answer = await self._answerer.ask(prediction, as_budget(budget))
        return means_of(answer) if self.classes is None else answer

    async def _spread_and_answers(
        self,
        table: Any,
        levels: Sequence[float],
        budget: Budget | None,
    ) -> tuple[Spread, Floats]:
        prediction = await self.prediction(table, warn=True)
        return await self._answerer.ask_with_spread(prediction, levels, as_budget(budget))

    def _saved_with(self, spread: Spread | None) -> SavedRun:
        predictor = replace(self.summary.predictor, spread=spread)
        return replace(self.saved, summary=replace(self.summary, predictor=predictor))

    async def _warn_of_unused_classes(self, answer: Floats) -> None:
        calibration = self.summary.predictor.calibration
        if calibration and self.classes is not None:
            message = await off_loop(never_predicted, calibration, self.classes, answer)
            if message:
                warnings.warn(message, VipcopWarning, stacklevel=1)

    def __getstate__(self) -> dict[str, Any]:
        return {
            "files": to_files(self._saved_with(self._answerer.spread)),
            "run_dir": str(self.run_dir) if self.run_dir else None,
            "backend": to_plain(portable(self._connection)) if self._connection else None,
            "any_model": self._any_model,
            "prediction_calls": self.prediction_calls,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        saved = from_files(state["files"])
        run_dir = Path(state["run_dir"]) if state["run_dir"] else None
        Result.__init__(self, saved, run_dir, from_plain(state["backend"]), state["any_model"])
        self._answerer.count(state["prediction_calls"])

    def __str__(self) -> str:
        return describe(self.summary, self.run_dir)

    def __repr__(self) -> str:
        size = f"{counted(len(self.rows), 'row')} by {counted(len(self.columns), 'column')}"
        model = self.summary.model.name
        where = f", in {self.run_dir}" if self.run_dir else ""
        return f"<Result: {size} for {model}, {self.calls:,} calls, {self.stop_reason}{where}>"

    def _repr_html_(self) -> str:
        return framed(self.report())


def load(run_dir: str | Path, *, backend: Any = None) -> Result:
    """Open a run folder. It needs neither the training table nor any call.

    Args:
        run_dir: The folder.
        backend: The model to predict with. Pass it if the run's was an object, to use another
            one, or to say that you trust the address in a folder from elsewhere.

    Returns:
        The run's `Result`.

    Raises:
        VipcopError: The folder has no result, is damaged, or comes from a newer version.

    Example:
        >>> import tempfile
        >>> from sklearn.datasets import load_iris
        >>> from vipcop_remote import optimize
        >>> X, y = load_iris(return_X_y=True)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = optimize(X, y, task="classification", run_dir=folder)
        ...     load(folder).predict_proba(X[:2]).shape
        (2, 3)
    """
    folder = Path(run_dir).expanduser()
    result = Result(read(folder), folder, connection=None)
    return result if backend is None else result.using(backend)


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` returns. `print` gives the report, and a notebook shows it as a page.

    Attributes:
        findings: All the figures, as `vipcop compare --json` prints them.
        run_dir: The comparison's folder, if there is one.
    """

    findings: Findings
    run_dir: Path | None

    def table(self) -> pd.DataFrame:
        """A row for each model and strategy."""
        return entry_table(self.findings)

    def report(self) -> str:
        """The report as one HTML page. It holds no cell of the table."""
        return comparison_page(self.findings)

    def __repr__(self) -> str:
        return describe_findings(self.findings, self.run_dir)

    def _repr_html_(self) -> str:
        return framed(self.report())
