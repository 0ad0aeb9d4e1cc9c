"""Sizing a search for its backend and its budget."""

from dataclasses import dataclass

import numpy as np

from vipcop_remote.backend import Backend, Shape
from vipcop_remote.core.context import Ints
from vipcop_remote.data.problem import NONE, Problem
from vipcop_remote.errors import InputError
from vipcop_remote.scoring.budget import Budget
from vipcop_remote.scoring.pricing import search_queries
from vipcop_remote.scoring.scorer import Scorer
from vipcop_remote.scoring.session import Session
from vipcop_remote.search.chance import ChanceWatch
from vipcop_remote.search.sampling import stratified
from vipcop_remote.search.spanning import prepare_budget, round_queries, share_budget
from vipcop_remote.search.state import Search
from vipcop_remote.search.verdicts import ContextSize

OPEN_ENDED_CALLS = 256  # what a strategy plans for when only time is capped
# A search leaves a tenth of its budget, up to three calls, for further draws of the baselines.
CALLS_A_RESERVED_DRAW = 10
MOST_RESERVED_DRAWS = 3


@dataclass(frozen=True)
class SearchSize:
    """Journalled state: what follows from the prices and the budget at a search's first start.

    Both may have changed by a resume, which must still ask what the journal recorded.
    """

    queries: int = 0
    planned_calls: int = 0


def context_size(problem: Problem, max_rows: int, max_columns: int) -> tuple[int, int]:
    """The rows and columns of a context: the user's maximum, or all that there are."""
    return min(int(max_rows), len(problem.train)), min(int(max_columns), len(problem.usable))


def require_size(backend: Backend, problem: Problem, max_rows: int, max_columns: int) -> None:
    """Refuse a context size that the model does not take, or that cannot hold what it must."""
    classes = NONE if problem.classes is None else np.unique(problem.y[problem.train])
    rows = min(max_rows, len(problem.labelled))
    columns = min(max_columns, len(problem.usable))
    backend.require_fit(rows, columns)
    kept = len(problem.kept)
    if kept > max_columns:
        raise InputError(f"{kept:,} columns must be kept, and max_columns is {max_columns:,}.")
    if len(classes) > max_rows:
        context = f"A context of {max_rows:,} rows"
        raise InputError(f"{context} cannot hold all {len(classes):,} classes.")


async def query_count(session: Session, problem: Problem, max_rows: int, max_columns: int) -> int:
    """The rows to ask about in a round. Where it can, the final check fits a call too."""
    backend = session.backend
    rows, columns = context_size(problem, max_rows, max_columns)
    under_a_cap = await round_queries(session, problem, rows, columns)
    if under_a_cap:
        return under_a_cap
    most_in_check = backend.limits.most_queries(2 * backend.query_rows, rows, columns)
    return max(1, min(most_in_check // 2, await search_queries(session, rows, columns)))


async def start_search(
    problem: Problem,
    session: Session,
    max_rows: int,
    max_columns: int,
    *,
    seed: int,
    check_calls: int,
    queries: int | None = None,
    largest: ContextSize | None = None,
    proxy: Session | None = None,
) -> Search:
    """Build a `Search` and its `Scorer`. It asks for prices, and makes no paid call.

    Args:
        problem: The typed and split table.
        session: The main backend, with its journal and budget.
        max_rows: The most rows in a context.
        max_columns: The most columns in a context.
        seed: For all the search's randomness.
        check_calls: The calls that the first round of the final check needs.
        queries: The rows to ask about in a call. By default, what suits each backend's prices.
        largest: A larger context at the same price, for the final check to try.
        proxy: A cheaper backend that answers the first rounds, with a budget of its own.
    """
    rows, columns = context_size(problem, max_rows, max_columns)
    await prepare_budget(session, problem, rows, columns, check_calls)
    queries = session.journal.load(SearchSize).queries or queries
    if not queries:
        sessions = [session, proxy] if proxy else [session]
        queries = min([await query_count(each, problem, rows, columns) for each in sessions])

    rng = np.random.default_rng([seed, 1])
    validation = _at_most(queries, problem.validation, problem, rng)
    holdout = _at_most(queries, problem.holdout, problem, rng)

    in_round = Shape(rows, queries, columns)
    contexts = check_calls + (1 if largest else 0)
    spanned = await share_budget(session, problem, in_round, holdout, contexts, OPEN_ENDED_CALLS)
    if spanned:
        holdout = spanned.holdout
        check_calls = spanned.check_contexts
        planned_calls = spanned.search_contexts
    else:
        affordable = _affordable_calls(session.tracker.budget, await session.price(in_round))
        if check_calls > 1:  # the final check has baselines
            draws = min(MOST_RESERVED_DRAWS, affordable // CALLS_A_RESERVED_DRAW)
            check_calls += max(draws, 1 if largest else 0)  # the largest context is the first
        planned_calls = max(0, affordable - check_calls)
    size = session.journal.freeze(SearchSize(queries, planned_calls))
    proxy_calls = proxy.tracker.budget.calls if proxy else None
    return Search(
        problem=problem,
        scorer=Scorer.on_session(problem, session, validation=validation, proxy=proxy),
        rows=rows,
        columns=columns,
        calls=size.planned_calls + (proxy_calls or 0),
        queries=queries,
        validation=validation,
        holdout=holdout,
        rng=rng,
        chance=ChanceWatch(problem),
        check_calls=check_calls,
        largest=largest,
        notes=spanned.notes if spanned else [],
    )


def _at_most(count: int, rows: Ints, problem: Problem, rng: np.random.Generator) -> Ints:
    return stratified(rows, count, problem.strata, rng) if len(rows) > count else rows


def _affordable_calls(budget: Budget, price: int) -> int:
    caps = []
    if budget.calls is not None:
        caps.append(budget.calls)
    if budget.tokens is not None:
        caps.append(budget.tokens // price)
    return int(min(caps, default=OPEN_ENDED_CALLS))
