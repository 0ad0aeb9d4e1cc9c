"""From a context and queries to a backend's request, and from its answer back to the full list of classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from vipcop_remote.backend import Request, Shape
from vipcop_remote.core.context import Context, Floats, Ints, digest
from vipcop_remote.core.metrics import Labels
from vipcop_remote.core.schema.columns import categorical_positions
from vipcop_remote.core.schema.offsets import offset_for
from vipcop_remote.core.threads import off_loop
from vipcop_remote.data.problem import Problem
from vipcop_remote.errors import VipcopError
from vipcop_remote.scoring.session import Outcome, Question, Session


@dataclass(frozen=True)
class Ask:
    """One context and its queries. `tables` gives the context's features and the queries', when they are needed."""

    key: str
    shape: Shape
    y: Labels
    categorical: tuple[int, ...]
    tables: Callable[[], tuple[Floats, Floats]]
    queries_key: str = ""


async def answers(
    session: Session, problem: Problem, pairs: list[tuple[Context, Ints]], round_: int | None = None
) -> list[Outcome]:
    """What the model says, given each context, about the rows of the problem that come with it."""

    latest: dict[str, Floats] = {}

    def tables(context: Context, queries: Ints, key: str) -> tuple[Floats, Floats]:
        if (asked := latest.get(key)) is None:
            latest.clear()
            asked = latest[key] = np.ascontiguousarray(problem.cells(queries, context.columns))
        return np.ascontiguousarray(problem.cells(context.rows, context.columns)), asked.copy()

    def ask(context: Context, queries: Ints) -> Ask:
        key = digest(problem.fingerprint, queries, context.columns)
        return Ask(
            digest(shared, queries, context.rows, context.columns),
            Shape(len(context.rows), len(queries), len(context.columns)),
            problem.y[context.rows],
            categorical_positions([problem.columns[position] for position in context.columns]),
            partial(tables, context, queries, key),
            key,
        )

    shared = digest(problem.fingerprint, session.backend.identity)
    asks = await off_loop(lambda: [ask(*pair) for pair in pairs])
    return await ask_all(session, asks, None if problem.classes is None else len(problem.classes), round_)


async def ask_all(
    session: Session, asks: Sequence[Ask], classes: int | None, round_: int | None = None
) -> list[Outcome]:
    """Answers with a column for each of `classes`, or numbers. A context with one label costs no call."""
    varied = [bool(np.ptp(ask.y)) for ask in asks]
    questions = [_question(ask, classes) for ask, needed in zip(asks, varied, strict=True) if needed]
    paid = iter(await session.ask(questions, round_))
    return [_widen(ask, next(paid) if needed else None, classes) for ask, needed in zip(asks, varied, strict=True)]


def _question(ask: Ask, classes: int | None) -> Question:
    offset = offset_for(ask.y) if classes is None else 0.0  # a model in float32 would blur such labels

    def build() -> Request:
        x, queries = ask.tables()
        if classes is None:
            return Request("regression", x, ask.y - offset, queries, ask.categorical, ask.queries_key)
        return Request(
            "classification", x, np.unique(ask.y, return_inverse=True)[1], queries, ask.categorical, ask.queries_key
        )

    # Answers are stored without the offset, so they must not pass for answers to the labels as given.
    return Question(digest(ask.key, "offset") if offset else ask.key, ask.shape, build)


def _widen(ask: Ask, outcome: Outcome | None, classes: int | None) -> Outcome:
    if isinstance(outcome, VipcopError):
        return outcome
    if classes is None:
        return np.full(ask.shape.queries, ask.y[0]) if outcome is None else outcome + offset_for(ask.y)
    answer = np.zeros((ask.shape.queries, classes))
    answer[:, np.unique(ask.y)] = 1 if outcome is None else outcome
    return answer
