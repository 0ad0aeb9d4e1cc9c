"""Sizing a search for its backend and its budget."""

import numpy as np

from vipcop_remote.backend import Backend, Shape
from vipcop_remote.data.problem import NONE, Problem
from vipcop_remote.errors import InputError
from vipcop_remote.scoring.pricing import search_queries
from vipcop_remote.scoring.session import Session
from vipcop_remote.search.chance import ChanceWatch
from vipcop_remote.search.sampling import stratified
from vipcop_remote.search.state import Search

OPEN_ENDED_CALLS = 256  # what a strategy plans for when only time is capped
# A search leaves a tenth of its budget, up to three calls, for further draws of the baselines.
CALLS_A_RESERVED_DRAW = 10
MOST_RESERVED_DRAWS = 3


def context_size(problem: Problem, max_rows: int, max_columns: int) -> tuple[int, int]:
    return min(int(max_rows), len(problem.train)), min(int(max_columns), len(problem.usable))


def require_size(backend: Backend, problem: Problem, max_rows: int, max_columns: int) -> None:
    classes = NONE if problem.classes is None else np.flatnonzero(np.bincount(problem.y[problem.train]))
    size = min(max_rows, len(problem.labelled)), min(max_columns, len(problem.usable))
    backend.require_fit(*size, problem.task, classes)
    if len(problem.kept) > max_columns:
        raise InputError(f"{len(problem.kept):,} columns must be kept, and max_columns is {max_columns:,}.")
    if len(classes) > max_rows:
        raise InputError(f"A context of {max_rows:,} rows cannot hold all {len(classes):,} classes.")


async def query_count(session: Session, problem: Problem, max_rows: int, max_columns: int) -> int:
    """The rows to ask about in a round. The final check asks about twice as many."""
    backend, (rows, columns) = session.backend, context_size(problem, max_rows, max_columns)
    most = backend.limits.most_queries(2 * backend.query_rows, rows, columns) // 2
    return max(1, min(most, await search_queries(session, rows, columns)))


async def start_search(
    problem: Problem, session: Session, max_rows: int, max_columns: int, seed: int, later_calls: int, queries: int = 0
) -> Search:
    """What follows from the tariff and the budget is frozen in the journal, so that a resumed search replays."""
    journal, budget = session.journal, session.account.own.budget
    rows, columns = context_size(problem, max_rows, max_columns)
    queries = journal.freeze(
        "queries", journal.fact("queries") or queries or await query_count(session, problem, rows, columns)
    )
    rng = np.random.default_rng([seed, 1])
    validation, holdout = (
        stratified(part, queries, problem.strata, rng) if len(part) > queries else part
        for part in (problem.validation, problem.holdout)
    )
    price = await session.price(Shape(rows, queries, columns))
    caps = [cap for cap in (budget.calls, budget.tokens and budget.tokens // price) if cap is not None]
    cap = int(min(caps, default=OPEN_ENDED_CALLS))
    if later_calls > 1:  # the final check has baselines
        later_calls += min(MOST_RESERVED_DRAWS, cap // CALLS_A_RESERVED_DRAW)
    calls = journal.freeze("planned_calls", max(0, cap - later_calls))
    chance = ChanceWatch(problem)
    return Search(problem, session, rows, columns, calls, queries, validation, holdout, rng, chance, later_calls)
