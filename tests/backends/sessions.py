"""A bare session, for requests that a `Scorer` does not make."""

import uuid
from contextlib import asynccontextmanager, closing

from tests.fakes.models import neighbours, table
from vipcop_remote import Budget
from vipcop_remote.backend import Shape
from vipcop_remote.scoring.journal import Journal
from vipcop_remote.scoring.pending import PendingRequest
from vipcop_remote.scoring.session import open_backend, open_session

X, Y = table(200, classes=0)
CONTEXT_ROWS = 40


@asynccontextmanager
async def session_on(connection):
    with closing(Journal()) as journal:
        async with (
            open_backend(connection, "regression") as backend,
            open_session(connection, backend, journal, Budget(), counts_tokens=False) as session,
        ):
            yield session


async def ask(session, rows, context=0, quantiles=()):
    """The answer for these rows of X, from the kept context that starts at row `context`."""
    x, y = _context(context)
    request = PendingRequest(
        uuid.uuid4().hex,
        Shape(CONTEXT_ROWS, len(rows), X.shape[1]),
        y,
        None,
        (),
        lambda: (x, X[rows]),
        context_key=f"context {context}",
        quantiles=quantiles,
    )
    (answer,) = await session.answer([request])
    return answer


def expected(rows, context=0):
    return neighbours(*_context(context), X[rows], classify=False)


def _context(start):
    return X[start : start + CONTEXT_ROWS], Y[start : start + CONTEXT_ROWS]
