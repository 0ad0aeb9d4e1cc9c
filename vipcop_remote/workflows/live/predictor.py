"""`LivePredictor`: what `Result.predictor` returns."""

import asyncio
import math
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, closing
from numbers import Real
from typing import Any, Self

import pandas as pd

from vipcop_remote.core.context import Floats
from vipcop_remote.core.metrics import Labels
from vipcop_remote.errors import InputError, whole_number
from vipcop_remote.runs.folder import SavedRun
from vipcop_remote.scoring.budget import Budget, as_budget
from vipcop_remote.scoring.connection import Connection
from vipcop_remote.scoring.session import open_session
from vipcop_remote.search.spread import Spread
from vipcop_remote.workflows import intervals
from vipcop_remote.workflows.live.batcher import Batcher
from vipcop_remote.workflows.live.journal import LiveJournal
from vipcop_remote.workflows.live.model import LiveModel
from vipcop_remote.workflows.live.rows import RowEncoder, is_one_row
from vipcop_remote.workflows.live.spread import LazySpread
from vipcop_remote.workflows.saved_model import open_model, start_journal

DEFAULT_MAX_QUEUE = 100_000  # rows; at 100 columns, their numbers take 80 MB


class LivePredictor:
    """Predicts for many concurrent callers, on one fit and in few calls. See `Result.predictor`.

    Each method takes one row as a dict, or several as a list of dicts or a DataFrame. One row in
    gives one row out. They must be awaited inside the `async with` block, on its event loop.

    Attributes:
        classes: The order of the probabilities, or None for regression.

    Example:
        >>> from sklearn.datasets import load_iris
        >>> from vipcop_remote import optimize
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> result = optimize(X, y, task="classification")
        >>> async def serve(rows):
        ...     async with result.predictor() as live:
        ...         return await asyncio.gather(*map(live.predict, rows)), live.calls
        >>> asyncio.run(serve(X[::50].to_dict("records")))
        ([0, 1, 2], 1)
    """

    def __init__(
        self,
        saved: SavedRun,
        connection: Connection,
        any_model: bool,
        *,
        max_wait: float | None,
        max_queue: int,
        budget: Budget | None,
        count_calls: Callable[[int], None],
        spread: Spread | None = None,
    ) -> None:
        """`count_calls` is told what the block cost. `spread` is one that the run itself lacks."""
        is_seconds = isinstance(max_wait, Real) and 0 <= float(max_wait) < math.inf
        if max_wait is not None and not is_seconds:
            raise InputError(f"max_wait must be seconds, from 0 up, or None, not {max_wait!r}.")
        whole_number("max_queue", max_queue)
        self.classes = saved.classes
        self._saved = saved
        self._predictor = saved.summary.predictor
        self._connection = connection
        self._any_model = any_model
        self._max_wait = max_wait
        self._max_queue = max_queue
        self._budget = as_budget(budget)
        self._count_calls = count_calls
        self._encoder = RowEncoder(saved.summary)
        self._spread = LazySpread(spread or self._predictor.spread)
        self._was_entered = False
        # These are set when the block is entered.
        self._exit_stack = AsyncExitStack()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._batcher: Batcher | None = None

    @property
    def calls(self) -> int:
        """Its attempts so far that may have been billed."""
        return self._batcher.model.session.tracker.calls if self._batcher else 0

    @property
    def queued_rows(self) -> int:
        """The rows that are waiting for a call to start."""
        return self._batcher.queued_rows if self._batcher else 0

    async def predict(self, rows: Any) -> Any:
        """Predict labels, or numbers in regression, as `Result.predict` does.

        Args:
            rows: A dict, a list of dicts or a DataFrame. A dict needs every column that the
                context uses, with None for a missing value. Other keys are ignored.

        Returns:
            For a dict, one plain Python value. Otherwise an array.

        Raises:
            QueueFull: Too many rows are waiting.
            VipcopError: One of these rows is bad, the budget is spent, or the backend failed.
        """
        labels = self._predictor.decide(await self._answer(rows), self.classes)
        return _first(labels) if is_one_row(rows) else labels

    async def predict_proba(self, rows: Any, *, calibrated: bool = True) -> Floats:
        """Predict class probabilities.

        Args:
            rows: As for `predict`.
            calibrated: False gives the model's own probabilities.

        Returns:
            A probability for each of `classes`: one row for a dict, and otherwise a matrix.

        Raises:
            VipcopError: The run is for regression, or for any of the reasons of `predict`.
        """
        calibration = self._predictor.calibration
        if calibration is None:
            problem = "This is a regression run, so there are no class probabilities."
            raise InputError(f"{problem} Use predict.")
        answer = await self._answer(rows)
        return _like(rows, calibration.probabilities(answer) if calibrated else answer.copy())

    async def predict_table(
        self,
        rows: Any,
        *,
        quantiles: Sequence[float] | None = None,
    ) -> pd.DataFrame | dict[str, Any]:
        """The prediction with the probabilities, or with these `quantiles`, for the price of one.

        Returns:
            The frame of `Result.predict_table`, or for a dict, its one row as a dict.
        """
        further = {}
        if quantiles is None:
            answer = await self._answer(rows)
        else:
            levels = intervals.checked_levels(quantiles)
            spread, answer = await self._spread_and_answer(rows, levels)
            further = intervals.quantile_table(spread, answer, levels).to_dict("list")
        if is_one_row(rows):
            return self._record(answer) | {name: values[0] for name, values in further.items()}
        table = self._predictor.table(answer, self.classes).assign(**further)
        return table.set_axis(rows.index) if isinstance(rows, pd.DataFrame) else table

    async def predict_quantiles(
        self,
        rows: Any,
        quantiles: Sequence[float] = (0.1, 0.5, 0.9),
    ) -> Floats:
        """Predict conformalised quantiles of a numeric target, as `Result.predict_quantiles` does.

        Args:
            rows: As for `predict`.
            quantiles: Levels between 0 and 1.

        Returns:
            A value for each level: one row for a dict, and otherwise a matrix.

        Raises:
            VipcopError: The run is for classification, it has no answers to calibrate on, or for
                any of the reasons of `predict`.
        """
        levels = intervals.checked_levels(quantiles)
        spread, answer = await self._spread_and_answer(rows, levels)
        return _like(rows, spread.quantiles(answer, levels))

    async def predict_interval(self, rows: Any, coverage: float = 0.9) -> Floats:
        """Predict intervals that hold this share of the labels. Otherwise as `predict_quantiles`.

        Returns:
            The low and the high end: one row for a dict, and otherwise a matrix.
        """
        spread, answer = await self._spread_and_answer(rows, intervals.interval_levels(coverage))
        return _like(rows, spread.interval(answer, float(coverage)))

    async def __aenter__(self) -> Self:
        if self._was_entered:
            raise InputError("A predictor is opened once. Call result.predictor() for another.")
        self._was_entered = True
        saved = self._saved
        connection = self._connection
        budget = self._budget
        async with AsyncExitStack() as stack:
            stack.callback(lambda: self._count_calls(self.calls))
            opening = open_model(saved, connection, self._any_model, budget.seconds)
            backend = await stack.enter_async_context(opening)
            journal = stack.enter_context(closing(LiveJournal.first_free(backend)))
            start_journal(journal, saved, backend, self._any_model)
            session = await stack.enter_async_context(
                open_session(connection, backend, journal, budget, counts_tokens=False)
            )
            model = LiveModel(saved, session, self._any_model)
            self._batcher = Batcher(model, self._max_wait, self._max_queue)
            stack.push_async_callback(self._spread.close)
            await stack.enter_async_context(self._batcher.running())
            self._exit_stack = stack.pop_all()
        self._loop = asyncio.get_running_loop()
        return self

    async def __aexit__(self, *exception: Any) -> None:
        try:
            await self._exit_stack.__aexit__(*exception)
        finally:
            self._loop = None

    def _record(self, answer: Floats) -> dict[str, Any]:
        """One row of `predict_table`. A frame would take twenty times as long as all the rest."""
        record = {"prediction": _first(self._predictor.decide(answer, self.classes))}
        calibration = self._predictor.calibration
        if calibration and self.classes is not None:
            names = [f"probability_{label}" for label in self.classes]
            record.update(zip(names, calibration.probabilities(answer)[0].tolist(), strict=True))
        return record

    def _open_batcher(self) -> Batcher:
        if self._loop is None or self._batcher is None:
            raise InputError("Use a predictor inside its block: `async with result.predictor()`.")
        if self._loop is not asyncio.get_running_loop():
            raise InputError("A predictor must be awaited on the event loop that opened it.")
        return self._batcher

    async def _answer(self, rows: Any) -> Floats:
        """The model's own answer, with a row for each of `rows`."""
        batcher = self._open_batcher()
        return await batcher.submit(await self._encoder.encode(rows))

    async def _spread_and_answer(self, rows: Any, levels: Sequence[float]) -> tuple[Spread, Floats]:
        batcher = self._open_batcher()
        intervals.require_regression(self._saved.summary)
        inputs = await self._encoder.encode(rows)
        spread = await self._spread.get(batcher.model)
        intervals.warn_of_far_levels(spread, levels)
        return spread, await batcher.submit(inputs, tuple(spread.model_levels))


def _first(labels: Labels) -> Any:
    """The first label, as a plain Python value that JSON can hold."""
    return labels[0].item() if labels.dtype.kind in "biufU" else labels[0]


def _like(rows: Any, matrix: Floats) -> Floats:
    """One row out for one row in."""
    return matrix[0] if is_one_row(rows) else matrix
