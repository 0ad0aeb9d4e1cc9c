"""Asking a saved context about new rows: in batches, under a budget, and journalled where calls are paid for."""

import logging
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import partial

import numpy as np

from vipcop_remote.backend import Shape
from vipcop_remote.context import Floats, digest
from vipcop_remote.errors import RunFolderError, VipcopError
from vipcop_remote.report.quote import Quote, quote
from vipcop_remote.runs.folder import Saved
from vipcop_remote.runtime.budget import Budget
from vipcop_remote.runtime.cache import prediction_journal
from vipcop_remote.runtime.connection import Connection
from vipcop_remote.runtime.journal import journal_when_free
from vipcop_remote.runtime.questions import Ask, ask_all
from vipcop_remote.runtime.session import Session, open_backend, open_session
from vipcop_remote.runtime.tariff import batch_size
from vipcop_remote.schema import categorical_positions
from vipcop_remote.threads import off_loop

log = logging.getLogger("vipcop_remote")


async def raw_answers(saved: Saved, connection: Connection, queries: Floats, budget: Budget) -> tuple[Floats, int]:
    """The model's own answers for these encoded rows, and the calls that they cost just now."""
    classes = saved.summary.classes and len(saved.summary.classes)
    if not len(queries):
        return np.zeros((0, classes) if classes else 0), 0
    async with _batches(saved, connection, queries, budget, dry=False) as (session, asks):
        answers = []
        for outcome in await ask_all(session, asks, classes or None):
            if isinstance(outcome, VipcopError):
                raise outcome
            answers.append(outcome)
        return np.concatenate(answers), session.account.new_calls


async def prediction_quote(saved: Saved, connection: Connection, queries: Floats) -> Quote:
    async with _batches(saved, connection, queries, Budget(), dry=True) as (session, asks):
        unpaid = [ask for ask in asks if session.journal.outcome(ask.key) is None]
        names = [column.name for column in saved.summary.columns]
        tokens = sum([await session.price(ask.shape) for ask in unpaid])
        sends = f"the context's {len(saved.y):,} rows with their labels, and the {len(queries):,} rows to predict"
        return await quote(session, len(unpaid), tokens, sends, names, [])


@asynccontextmanager
async def _batches(
    saved: Saved, connection: Connection, queries: Floats, budget: Budget, dry: bool
) -> AsyncIterator[tuple[Session, list[Ask]]]:
    summary, (rows, columns) = saved.summary, saved.x.shape
    async with open_backend(connection, summary.task, summary.model.recipe) as backend:
        if backend.identity != summary.model.identity:
            change = (
                f"The context was chosen and calibrated for {summary.model.name}, and the model is now {backend.name}"
            )
            if connection.from_run_folder:
                raise RunFolderError(f"{change}. To use that model anyway, name it with --backend or backend=.")
            log.warning("%s, or has other settings.", change)
        backend.limits.check(backend.name, rows, columns, len(np.unique(saved.y)) if summary.classes else 0)
        key = await off_loop(digest, saved.fingerprint, backend.identity, queries.T)
        path = prediction_journal(digest(key, summary.run_id)) if backend.host else None
        with closing(await journal_when_free(path if path and (not dry or path.exists()) else None)) as journal:
            async with open_session(connection, backend, journal, budget, dry=dry) as session:
                if version := backend.identity == summary.model.identity and summary.model_version:
                    journal.freeze("model_version", version)
                size = journal.fact("batch") or await batch_size(session, rows, max(1, len(queries)), columns)
                journal.set_fact("batch", size)
                parts = [queries[at * size : (at + 1) * size] for at in range(math.ceil(len(queries) / size))]
                categorical = categorical_positions(summary.columns)
                yield (
                    session,
                    [
                        Ask(
                            f"{key}-{at}",
                            Shape(rows, len(part), columns),
                            saved.y,
                            categorical,
                            partial(_copies, saved, part),
                        )
                        for at, part in enumerate(parts)
                    ],
                )


def _copies(saved: Saved, queries: Floats) -> tuple[Floats, Floats]:
    return saved.x.copy(), queries.copy()  # some estimators scale their input in place
