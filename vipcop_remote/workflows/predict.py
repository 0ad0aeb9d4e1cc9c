"""Asking saved contexts about new rows, in batches. A remote model's answers are journalled."""

import os
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from vipcop_remote.backend import Backend, Shape
from vipcop_remote.core.context import Floats, Ints, digest
from vipcop_remote.core.routing import combine, reweighted, share_out
from vipcop_remote.core.schema.columns import categorical_positions
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import RunFolderError, VipcopError, VipcopWarning
from vipcop_remote.report.cost_estimate import CostEstimate, cost_estimate
from vipcop_remote.runs.folder import SavedRun
from vipcop_remote.runs.summary import Part
from vipcop_remote.scoring.budget import Amount, Budget
from vipcop_remote.scoring.cache import CacheJournal, cache_journal_path
from vipcop_remote.scoring.connection import Connection
from vipcop_remote.scoring.journal import when_free
from vipcop_remote.scoring.pending import PendingRequest
from vipcop_remote.scoring.pricing import batch_size
from vipcop_remote.scoring.session import Session, open_backend, open_session
from vipcop_remote.scoring.versions import ModelChanged, latest_version


@dataclass(frozen=True)
class BatchSize:
    """Journalled state, for each context: a resumed prediction must cut the same batches."""

    batch: int = 0


def require_fit(saved: SavedRun, backend: Backend) -> None:
    for part in saved.summary.predictor.parts:
        labels = saved.y[part.rows]
        backend.require_fit(len(part.rows), len(part.columns), saved.summary.task, labels)


@dataclass(frozen=True, eq=False)
class Prediction:
    """Some encoded rows, to be predicted by a saved run."""

    saved: SavedRun
    connection: Connection
    queries: Floats
    any_model: bool
    """Whether the user chose this backend, so that it need not be the run's own model."""

    async def answers(self, budget: Budget) -> tuple[Floats, int]:
        """The model's own answers, and the calls that they cost just now."""
        if not len(self.queries):
            return np.zeros((0, self._classes) if self._classes else 0), 0
        async with self._session(budget, dry=False) as (session, key):
            try:
                answer = await self.ask(session, key)
            except ModelChanged as change:
                if not self.any_model:
                    raise
                answer = await self._ask_new_version(session, key, change.version)
            self._warn_of_version(session)
            return answer, session.tracker.new_calls

    async def _ask_new_version(self, session: Session, key: str, version: str) -> Floats:
        """Ask again, within the same budget, for the batches that the old version had answered."""
        session.switch_version(version)
        return await self.ask(session, key)

    def _warn_of_version(self, session: Session) -> None:
        summary = self.saved.summary
        if session.backend.identity != summary.model.identity:
            return  # `_check_model` has warned
        version = session.journal.answers.version()
        if version and summary.model_version and version != summary.model_version:
            warnings.warn(
                f"The context was chosen and calibrated for version {summary.model_version} of "
                f"{summary.model.name}, and these answers come from {version}.",
                VipcopWarning,
                stacklevel=1,
            )

    async def ask(self, session: Session, key: str) -> Floats:
        """`key` names these contexts, queries and model in the session's journal."""
        batches, requests = await self._requests(session, key)
        answers = []
        for (part, _), outcome in zip(batches, await session.answer(requests), strict=True):
            if isinstance(outcome, VipcopError):
                raise outcome
            answers.append(reweighted(outcome, part.class_weights))
        return await off_loop(combine, [rows for _, rows in batches], answers, len(self.queries))

    @property
    def _classes(self) -> int | None:
        return len(self.saved.summary.classes) if self.saved.summary.classes else None

    async def estimate_cost(
        self,
        earlier: CostEstimate | None = None,
        earlier_rows: int = 0,
    ) -> CostEstimate:
        """What `answers` would cost, added to the estimate for a file's `earlier` batches."""
        calls = earlier.calls if earlier else 0
        tokens = (earlier.tokens or 0) if earlier else 0
        async with self._session(Budget(), dry=True) as (session, key):
            _, requests = await self._requests(session, key)
            for request in requests:
                if request.needs_call and session.journal.answers.get(request.key) is None:
                    calls += 1
                    tokens += await session.price(request.shape)
            context = f"the {len(self.saved.y):,} chosen rows with their labels"
            sends = f"{context}, and the {earlier_rows + len(self.queries):,} to predict"
            columns = self.saved.summary.column_names
            return await cost_estimate(session, Amount(calls, tokens), sends, columns, [])

    @asynccontextmanager
    async def _session(self, budget: Budget, dry: bool) -> AsyncIterator[tuple[Session, str]]:
        summary = self.saved.summary
        connection = self.connection
        opening = open_backend(connection, summary.task, summary.model.recipe, budget.seconds)
        async with opening as backend:
            self._check_model(backend)
            key = await off_loop(digest, self.saved.fingerprint, backend.identity, self.queries.T)
            path = cache_journal_path(digest(key, summary.run_id)) if backend.host else None
            if dry and path and not await off_loop(os.path.exists, path):
                path = None  # a dry run leaves no file behind
            with closing(await when_free(CacheJournal, path)) as journal:
                if summary.model_version and not self.any_model:
                    journal.restart(summary.model_version, may_switch=False)
                else:
                    journal.restart(latest_version(backend, summary.task), may_switch=True)
                async with open_session(connection, backend, journal, budget, dry=dry) as session:
                    yield session, key

    def _check_model(self, backend: Backend) -> None:
        model = self.saved.summary.model
        if backend.identity != model.identity:
            now = f"the model is now {backend.name}"
            if backend.name == model.name:
                now = "its settings have changed"
            change = f"The context was chosen and calibrated for {model.name}, and {now}."
            # A backend that is an object is never rebuilt from a folder, so the user passed it.
            if not self.any_model and model.recipe is not None:
                advice = "To use that model anyway, name it with --backend or backend=."
                raise RunFolderError(f"{change} {advice}")
            warnings.warn(change, VipcopWarning, stacklevel=1)
        require_fit(self.saved, backend)

    async def _requests(
        self,
        session: Session,
        key: str,
    ) -> tuple[list[tuple[Part, Ints]], list[PendingRequest]]:
        """Each batch, as a context and the queries that go to it, and the request for each."""
        predictor = self.saved.summary.predictor
        parts = predictor.parts
        all_rows = np.arange(len(self.queries))
        shares = await off_loop(share_out, predictor.router, len(parts), self.queries, all_rows)
        batches = []
        requests = []
        for number, (part, share) in enumerate(zip(parts, shares, strict=True)):
            if not len(share):
                continue
            size = session.journal.load(BatchSize, number).batch
            if not size:
                size = await batch_size(session, len(part.rows), len(share), len(part.columns))
                session.journal.freeze(BatchSize(size), number)
            columns = [predictor.columns[position] for position in part.columns]
            for start in range(0, len(share), size):
                batch = share[start : start + size]
                request = PendingRequest(
                    key=f"{key} {number} {start}",
                    shape=Shape(len(part.rows), len(batch), len(part.columns)),
                    y=self.saved.y[part.rows],
                    n_classes=self._classes,
                    categorical=categorical_positions(columns),
                    tables=partial(self._tables, part, batch),
                )
                batches.append((part, batch))
                requests.append(request)
        return batches, requests

    def _tables(self, part: Part, batch: Ints) -> tuple[Floats, Floats]:
        context = self.saved.x[np.ix_(part.rows, part.columns)]
        return context, self.queries[np.ix_(batch, np.array(part.columns))]
