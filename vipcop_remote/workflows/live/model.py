"""Answering a live predictor's batches on one session, for as long as the service runs."""

import asyncio
import uuid
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vipcop_remote.core.context import Floats
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import ModelFailed, VipcopWarning
from vipcop_remote.runs.folder import SavedRun
from vipcop_remote.scoring.pricing import BATCH_CELLS, BATCH_ROWS
from vipcop_remote.scoring.session import Session
from vipcop_remote.workflows.live.journal import LiveJournal
from vipcop_remote.workflows.live.pacing import Pacer
from vipcop_remote.workflows.queries import with_made_columns
from vipcop_remote.workflows.saved_model import SavedContext, SavedModel

MADE_ON_THE_LOOP = 500  # rows; a booster's columns for more would hold up the other callers
FAILURES_BEFORE_PROBE = 2  # batches in a row; one failure is not worth a call to explain it


@dataclass(eq=False, slots=True)
class Job:
    """One caller's encoded rows, and where their answer goes."""

    inputs: Floats
    levels: tuple[float, ...]
    """Empty, or the run's one list of levels. Its answer may have quantiles even if empty."""
    answer: asyncio.Future[Floats]

    def fail(self, error: Exception) -> None:
        if not self.answer.done():
            self.answer.set_exception(error)


class _ModelDown(Exception):
    """The model fails on a row of its own context too, so no caller's row is to blame."""

    def __init__(self, failure: ModelFailed) -> None:
        self.failure = failure


class LiveModel(SavedModel):
    """A saved model whose fits are kept, and which a failure does not stop for good.

    Attributes:
        batch_rows: The most rows that are merged into one batch.
        concurrency: The most batches that are under way at once.
        pacer: Says when the next batch may start.
    """

    def __init__(self, saved: SavedRun, session: Session, any_model: bool) -> None:
        super().__init__(saved, session, will_ask_again=True)
        self.batch_rows = min(map(self._most_queries, self.contexts))
        self.concurrency = session.connection.concurrency
        self.pacer = Pacer(session.connection.throttle.windows.get("predict", []))
        self._ask = self.ask_any_version if any_model else self.ask
        self._failures_in_a_row = 0
        self._last_warning: str | None = None

    def resume(self) -> None:
        """Try again after whatever stopped the session, such as an outage or a spent quota."""
        if self.session.is_stopped:
            self.session.resume()

    def starting(self, jobs: Sequence[Job]) -> None:
        """Note that a batch is about to be served."""
        calls = len(self.contexts)
        if self.saved.summary.predictor.router:
            calls = min(calls, sum(len(job.inputs) for job in jobs))
        self.pacer.starting(calls)

    async def serve(self, jobs: Sequence[Job]) -> None:
        """Give each job its answer, or the error that left it without one."""
        session = self.session
        self.resume()  # the pacer has held this batch back for long enough
        calls_before = session.tracker.calls
        try:
            await self._answer_or_split(jobs)
        except Exception as error:
            if session.is_stopped or isinstance(error, _ModelDown):
                self.pacer.outage(was_billed=session.tracker.calls > calls_before)
            for job in jobs:
                job.fail(error.failure if isinstance(error, _ModelDown) else error)
        finally:
            assert isinstance(session.journal, LiveJournal)
            session.journal.trim()

    async def _answer_or_split(self, jobs: Sequence[Job]) -> None:
        """If the model fails on a batch, halve it until the failure has only one caller."""
        jobs = [job for job in jobs if not job.answer.done()]
        if not jobs:
            return
        try:
            await self._answer(jobs)
        except ModelFailed as failure:
            self._failures_in_a_row += 1
            if self._failures_in_a_row >= FAILURES_BEFORE_PROBE:
                await self._probe(failure)
            if len(jobs) == 1:
                jobs[0].fail(failure)
                return
        else:
            return
        middle = len(jobs) // 2
        await self._answer_or_split(jobs[:middle])
        await self._answer_or_split(jobs[middle:])

    async def _answer(self, jobs: Sequence[Job]) -> None:
        summary = self.saved.summary
        inputs = np.concatenate([job.inputs for job in jobs])
        if len(inputs) <= MADE_ON_THE_LOOP:
            queries = with_made_columns(summary, inputs)
        else:
            queries = await off_loop(with_made_columns, summary, inputs)
        answer = await self._call(queries, max(job.levels for job in jobs))
        start = 0
        for job in jobs:
            if not job.answer.done():
                job.answer.set_result(answer[start : start + len(job.inputs)])
            start += len(job.inputs)

    async def _probe(self, failure: ModelFailed) -> None:
        """Tell a bad row from a broken model, on which halving would pay for every caller."""
        try:
            await self._call(self.saved.x[:1], ())
        except ModelFailed:
            raise _ModelDown(failure) from None

    async def _call(self, queries: Floats, levels: tuple[float, ...]) -> Floats:
        answer = await self._ask(queries, uuid.uuid4().hex, levels)
        self._failures_in_a_row = 0
        self.pacer.answered()
        warning = self.version_warning()
        if warning and warning != self._last_warning:
            self._last_warning = warning
            warnings.warn(warning, VipcopWarning, stacklevel=1)
        return answer

    async def _cut(self, context: SavedContext, queries: int, key: str) -> tuple[int, str]:
        """By the limits alone, since asking for prices would take longer than the call."""
        return self._most_queries(context), f"{key} {context.number}"

    def _most_queries(self, context: SavedContext) -> int:
        columns = len(context.columns)
        wanted = max(1, min(BATCH_ROWS, BATCH_CELLS // columns))
        return self.session.backend.limits.most_queries(wanted, len(context.rows), columns)
