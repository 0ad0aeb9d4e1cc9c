"""Asking saved contexts about new rows, in batches. A remote model's answers are cached."""

import warnings
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from contextvars import ContextVar
from dataclasses import dataclass

from vipcop_remote.backend import Backend
from vipcop_remote.core.context import Floats, digest
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import VipcopWarning
from vipcop_remote.report.cost_estimate import CostEstimate, cost_estimate
from vipcop_remote.runs.folder import SavedRun
from vipcop_remote.scoring.budget import Amount, Budget
from vipcop_remote.scoring.cache import CacheJournal, answer_cache, cache_journal_path
from vipcop_remote.scoring.connection import Connection
from vipcop_remote.scoring.journal import when_free
from vipcop_remote.scoring.session import Session, open_session
from vipcop_remote.workflows.saved_model import (
    SavedModel,
    no_answers,
    open_model,
    require_fit as require_fit,
    start_journal,
)


@dataclass
class _SharedSession:
    """The first prediction of a `fitting_once` block opens the model, and the block closes it."""

    exit_stack: AsyncExitStack
    model: SavedModel | None = None


_shared_session: ContextVar[_SharedSession | None] = ContextVar("shared_session", default=None)


@asynccontextmanager
async def fitting_once() -> AsyncIterator[None]:
    """A block whose predictions share one session, so that the contexts are uploaded once.

    It is for the pieces of one long table: they must be awaited in turn, on the same result. The
    first one's budget holds for them all, and so does its model version.
    """
    async with AsyncExitStack() as exit_stack:
        token = _shared_session.set(_SharedSession(exit_stack))
        try:
            yield
        finally:
            _shared_session.reset(token)


@dataclass(frozen=True, eq=False)
class Prediction:
    """Some encoded rows, to be predicted by a saved run."""

    saved: SavedRun
    connection: Connection
    queries: Floats
    any_model: bool
    """Whether the user chose this backend, so that it need not be the run's own model."""
    levels: tuple[float, ...] = ()
    """Quantile levels. If the model has quantiles, each answer is the mean and then those."""

    async def answers(self, budget: Budget) -> tuple[Floats, int]:
        """The model's own answers, and the calls that they cost just now."""
        if not len(self.queries):
            return no_answers(self.saved), 0
        shared = _shared_session.get()
        if shared and shared.model:
            return await self._next_answers(shared.model)
        async with AsyncExitStack() as own_stack:
            stack = shared.exit_stack if shared else own_stack
            session, key = await stack.enter_async_context(self._session(budget))
            model = SavedModel(self.saved, session, will_ask_again=shared is not None)
            if shared:
                shared.model = model
            ask = model.ask_any_version if self.any_model else model.ask
            answer = await ask(self.queries, key, self.levels)
            warning = model.version_warning()
            if warning:
                warnings.warn(warning, VipcopWarning, stacklevel=1)
            return answer, session.tracker.new_calls

    async def ask(self, session: Session, key: str) -> Floats:
        """Ask on a search's own session. `key` names the contexts, queries and model there."""
        return await SavedModel(self.saved, session).ask(self.queries, key, self.levels)

    async def estimate_cost(
        self,
        earlier: CostEstimate | None = None,
        earlier_rows: int = 0,
    ) -> CostEstimate:
        """What `answers` would cost, added to the estimate for a file's `earlier` batches."""
        calls = earlier.calls if earlier else 0
        tokens = (earlier.tokens or 0) if earlier else 0
        async with self._session(Budget(), dry=True) as (session, key):
            model = SavedModel(self.saved, session)
            batches = await model.batches(self.queries, key, self.levels)
            cost = await session.cost([batch.request for batch in batches])
            calls += cost.calls
            tokens += cost.tokens
            context = f"the {len(self.saved.y):,} chosen rows with their labels"
            sends = f"{context}, and the {earlier_rows + len(self.queries):,} to predict"
            columns = self.saved.summary.column_names
            return await cost_estimate(session, Amount(calls, tokens), sends, columns, [])

    async def _next_answers(self, model: SavedModel) -> tuple[Floats, int]:
        """The answers for a later piece of a long table."""
        assert model.saved is self.saved, "a `fitting_once` block is for one result"
        session = model.session
        calls_before = session.tracker.new_calls
        session.journal.answers.clear()  # the cache has them, so the journal need not grow
        answer = await model.ask(self.queries, await self._key(session.backend), self.levels)
        return answer, session.tracker.new_calls - calls_before

    async def _key(self, backend: Backend) -> str:
        return await off_loop(digest, self.saved.fingerprint, backend.identity, self.queries.T)

    @asynccontextmanager
    async def _session(
        self,
        budget: Budget,
        dry: bool = False,
    ) -> AsyncIterator[tuple[Session, str]]:
        saved = self.saved
        async with open_model(saved, self.connection, self.any_model, budget.seconds) as backend:
            key = await self._key(backend)
            has_file = backend.host and not dry
            path = cache_journal_path(digest(key, saved.summary.run_id)) if has_file else None
            with closing(await when_free(CacheJournal, path)) as journal:
                if dry and backend.host:
                    journal.answers.cache = answer_cache()
                    journal.answers.is_recording = False
                start_journal(journal, saved, backend, self.any_model)
                opening = open_session(self.connection, backend, journal, budget, dry=dry)
                async with opening as session:
                    yield session, key
