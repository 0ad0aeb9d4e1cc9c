"""Asking saved contexts about new rows: in batches, under a budget, and journalled where calls are paid for."""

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
from vipcop_remote.report.cost_estimate import CostEstimate, quote
from vipcop_remote.runs.folder import SavedRun
from vipcop_remote.runs.summary import Part
from vipcop_remote.scoring.budget import Budget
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
        backend.require_fit(len(part.rows), len(part.columns), saved.summary.task, saved.y[part.rows])


@dataclass(frozen=True, eq=False)
class Prediction:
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
        """Some batches had been answered by the old version. They are asked again, within the same budget."""
        session.switch_version(version)
        return await self.ask(session, key)

    def _warn_of_version(self, session: Session) -> None:
        summary = self.saved.summary
        version = session.journal.answers.version()
        same_backend = session.backend.identity == summary.model.identity  # else `_check_model` has warned
        if same_backend and version and summary.model_version and version != summary.model_version:
            warnings.warn(
                f"The context was chosen and calibrated for version {summary.model_version} of {summary.model.name}, "
                f"and these answers come from {version}.",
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

    async def quote(self, earlier: CostEstimate | None = None, earlier_rows: int = 0) -> CostEstimate:
        """With the quote for a file's `earlier` batches added in."""
        calls, tokens = (earlier.calls, earlier.tokens or 0) if earlier else (0, 0)
        async with self._session(Budget(), dry=True) as (session, key):
            for request in (await self._requests(session, key))[1]:
                if request.needs_call and session.journal.answers.get(request.key) is None:
                    calls, tokens = calls + 1, tokens + await session.price(request.shape)
            rows = earlier_rows + len(self.queries)
            sends = f"the {len(self.saved.y):,} chosen rows with their labels, and the {rows:,} to predict"
            return await quote(session, calls, tokens, sends, self.saved.summary.column_names, [])

    @asynccontextmanager
    async def _session(self, budget: Budget, dry: bool) -> AsyncIterator[tuple[Session, str]]:
        summary, connection = self.saved.summary, self.connection
        async with open_backend(connection, summary.task, summary.model.recipe, budget.seconds) as backend:
            self._check_model(backend)
            key = await off_loop(digest, self.saved.fingerprint, backend.identity, self.queries.T)
            path = cache_journal_path(digest(key, summary.run_id)) if backend.host else None
            if dry and path and not await off_loop(os.path.exists, path):  # a quote leaves no file behind
                path = None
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
            now = "its settings have changed" if backend.name == model.name else f"the model is now {backend.name}"
            change = f"The context was chosen and calibrated for {model.name}, and {now}."
            was_handed_over = self.any_model or model.recipe is None  # an object is never rebuilt from a folder
            if not was_handed_over:
                raise RunFolderError(f"{change} To use that model anyway, name it with --backend or backend=.")
            warnings.warn(change, VipcopWarning, stacklevel=1)
        require_fit(self.saved, backend)

    async def _requests(self, session: Session, key: str) -> tuple[list[tuple[Part, Ints]], list[PendingRequest]]:
        predictor, journal = self.saved.summary.predictor, session.journal
        every = np.arange(len(self.queries))
        shares = await off_loop(share_out, predictor.router, len(predictor.parts), self.queries, every)
        batches, requests = [], []
        for at, (part, share) in enumerate(zip(predictor.parts, shares, strict=True)):
            if not len(share):
                continue
            rows, columns = len(part.rows), len(part.columns)
            size = journal.load(BatchSize, at).batch or await batch_size(session, rows, len(share), columns)
            journal.freeze(BatchSize(size), at)
            categorical = categorical_positions([predictor.columns[position] for position in part.columns])
            for start in range(0, len(share), size):
                batches.append((part, batch := share[start : start + size]))
                shape, tables = Shape(rows, len(batch), columns), partial(self._tables, part, batch)
                y = self.saved.y[part.rows]
                requests.append(PendingRequest(f"{key} {at} {start}", shape, y, self._classes, categorical, tables))
        return batches, requests

    def _tables(self, part: Part, batch: Ints) -> tuple[Floats, Floats]:
        return self.saved.x[np.ix_(part.rows, part.columns)], self.queries[np.ix_(batch, np.array(part.columns))]
