"""A saved run's contexts on an open session: from encoded rows to requests, and back to answers.

Batch prediction, the live predictor and a warm start all ask through `SavedModel`.
"""

import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from vipcop_remote.backend import Backend, Shape
from vipcop_remote.core.context import Floats, Ints, digest
from vipcop_remote.core.routing import combine, reweighted, share_out
from vipcop_remote.core.schema.columns import categorical_positions
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import RunFolderError, VipcopError, VipcopWarning
from vipcop_remote.runs.folder import SavedRun
from vipcop_remote.runs.summary import Part
from vipcop_remote.scoring.cache import CacheJournal
from vipcop_remote.scoring.connection import Connection
from vipcop_remote.scoring.pending import PendingRequest, names_of
from vipcop_remote.scoring.pricing import batch_size
from vipcop_remote.scoring.session import Session, open_backend
from vipcop_remote.scoring.versions import ModelChanged, latest_version

ROWS_ON_THE_LOOP = 10_000  # fewer are routed and combined in less time than a thread takes to start


def require_fit(saved: SavedRun, backend: Backend) -> None:
    for part in saved.summary.predictor.parts:
        backend.require_fit(len(part.rows), len(part.columns))


def no_answers(saved: SavedRun) -> Floats:
    """The answer for a table without rows."""
    classes = saved.summary.classes
    return np.zeros((0, len(classes)) if classes else 0)


@asynccontextmanager
async def open_model(
    saved: SavedRun,
    connection: Connection,
    any_model: bool,
    seconds: float | None,
) -> AsyncIterator[Backend]:
    """Open the backend, and refuse it unless it is the run's own model or the user chose it."""
    summary = saved.summary
    model = summary.model
    async with open_backend(connection, summary.task, model.recipe, seconds) as backend:
        if backend.identity != model.identity:
            now = f"the model is now {backend.name}"
            if backend.name == model.name:
                now = "its settings have changed"
            change = f"The context was chosen and calibrated for {model.name}, and {now}."
            # A backend that is an object is never rebuilt from a folder, so the user passed it.
            if not any_model and model.recipe is not None:
                advice = "To use that model anyway, name it with --backend or backend=."
                raise RunFolderError(f"{change} {advice}")
            warnings.warn(change, VipcopWarning, stacklevel=1)
        require_fit(saved, backend)
        yield backend


def start_journal(journal: CacheJournal, saved: SavedRun, backend: Backend, any_model: bool) -> None:
    """Hold the journal to the run's model version, unless the user chose the backend."""
    summary = saved.summary
    if summary.model_version and not any_model:
        journal.restart(summary.model_version, may_switch=False)
    else:
        journal.restart(latest_version(backend, summary.task), may_switch=True)


class SavedContext:
    """One context, with what every request about it needs."""

    def __init__(self, saved: SavedRun, number: int, part: Part) -> None:
        columns = [saved.summary.predictor.columns[position] for position in part.columns]
        self.number = number
        self.class_weights = part.class_weights
        self.rows = np.array(part.rows)
        self.columns = np.array(part.columns)
        self.categorical = categorical_positions(columns)
        self.names = names_of(columns, saved.summary.target, saved.classes)
        self.y = saved.y[self.rows]
        self._saved = saved

    @cached_property
    def key(self) -> str:
        """It tells the contexts of one saved table apart."""
        summary = self._saved.summary
        return digest(summary.run_id, summary.target, self.rows, self.columns, self.y)

    def shape(self, queries: int) -> Shape:
        return Shape(len(self.rows), queries, len(self.columns))

    def tables(self, queries: Floats, rows: Ints) -> tuple[Floats, Floats]:
        """Fresh copies of the context and of these queries, since a model may write into them."""
        return self._x.copy(), queries[np.ix_(rows, self.columns)]

    @cached_property
    def _x(self) -> Floats:
        """Gathering the cells takes several times as long as copying them."""
        return np.ascontiguousarray(self._saved.x[np.ix_(self.rows, self.columns)])


class Batch(NamedTuple):
    """Some rows of the queries, and the request that asks one context about them."""

    context: SavedContext
    rows: Ints
    request: PendingRequest


@dataclass(frozen=True)
class BatchSize:
    """Journalled state, for each context: a resumed prediction must cut the same batches."""

    batch: int = 0


class SavedModel:
    """Asks a saved run's contexts about encoded rows.

    Args:
        saved: The run.
        session: Every call goes through it.
        will_ask_again: Whether more tables will follow, so that the backend should keep its fits.
    """

    def __init__(self, saved: SavedRun, session: Session, *, will_ask_again: bool = False) -> None:
        self.saved = saved
        self.session = session
        parts = saved.summary.predictor.parts
        self.contexts = [SavedContext(saved, number, part) for number, part in enumerate(parts)]
        self._will_ask_again = will_ask_again

    async def ask(self, queries: Floats, key: str, levels: tuple[float, ...] = ()) -> Floats:
        """The model's own answers, combined over the contexts.

        Args:
            queries: At least one row, in the columns of the saved table.
            key: Names the saved table, the queries and the model in the session's journal.
            levels: See `Prediction.levels`.
        """
        batches = await self.batches(queries, key, levels)
        outcomes = await self.session.answer([batch.request for batch in batches])
        answers = []
        for batch, outcome in zip(batches, outcomes, strict=True):
            if isinstance(outcome, VipcopError):
                raise outcome
            answers.append(reweighted(outcome, batch.context.class_weights))
        combining = partial(combine, [batch.rows for batch in batches], answers, len(queries))
        return combining() if len(queries) < ROWS_ON_THE_LOOP else await off_loop(combining)

    async def ask_any_version(self, queries: Floats, key: str, levels: tuple[float, ...]) -> Floats:
        """Like `ask`. If the model changes, what the old version had answered is asked again."""
        try:
            return await self.ask(queries, key, levels)
        except ModelChanged as change:
            self.session.switch_version(change.version)
        return await self.ask(queries, key, levels)

    async def batches(self, queries: Floats, key: str, levels: tuple[float, ...]) -> list[Batch]:
        """Route the queries, and cut each context's share into requests."""
        router = self.saved.summary.predictor.router
        routing = partial(share_out, router, len(self.contexts), queries, np.arange(len(queries)))
        shares = routing() if len(queries) < ROWS_ON_THE_LOOP else await off_loop(routing)
        classes = self.saved.summary.classes
        if not self.session.backend.has_quantiles:
            levels = ()
        batches = []
        for context, share in zip(self.contexts, shares, strict=True):
            if not len(share):
                continue
            size, name = await self._cut(context, len(share), key)
            is_kept = self._will_ask_again or len(share) > size
            for start in range(0, len(share), size):
                rows = share[start : start + size]
                request = PendingRequest(
                    key=f"{name} {start}",
                    shape=context.shape(len(rows)),
                    y=context.y,
                    n_classes=len(classes) if classes else None,
                    categorical=context.categorical,
                    tables=partial(context.tables, queries, rows),
                    context_key=context.key if is_kept else "",
                    quantiles=levels,
                    names=context.names,
                )
                batches.append(Batch(context, rows, request))
        return batches

    def version_warning(self) -> str | None:
        """What to tell the user if the answers come from another version than the run's."""
        summary = self.saved.summary
        if self.session.backend.identity != summary.model.identity:
            return None  # `open_model` has warned
        version = self.session.journal.answers.version()
        if not version or not summary.model_version or version == summary.model_version:
            return None
        return (
            f"The context was chosen and calibrated for version {summary.model_version} of "
            f"{summary.model.name}, and these answers come from {version}."
        )

    async def _cut(self, context: SavedContext, queries: int, key: str) -> tuple[int, str]:
        """The batch size for a context's share of the queries, and the start of its requests' keys.

        The size is recorded, since other batches would be paid for again if the prices changed.
        """
        journal = self.session.journal
        choose = partial(batch_size, self.session, *context.shape(queries))
        if not isinstance(journal, CacheJournal):
            size = journal.load(BatchSize, context.number).batch or await choose()
            journal.freeze(BatchSize(size), context.number)
            return size, f"{key} {context.number}"
        name = digest(key, context.key, str(context.number))
        size = await journal.answers.batch_size(name, choose)
        return size, f"{name} {size}"
