"""The size of a context where the user gives none. It follows from the model's limits and prices.

A context is paid for again with every prediction. So it grows beyond the default only while
predicting costs about the same, both for a single row and for a large batch.
"""

import functools
import math
from collections.abc import Awaitable, Callable
from dataclasses import replace

from vipcop_remote.backend import Limits, Shape
from vipcop_remote.data.problem import Problem
from vipcop_remote.scoring.session import Session
from vipcop_remote.search.spanning import fitting_rows
from vipcop_remote.search.verdicts import ContextSize

DEFAULT_SIZE = ContextSize(rows=1000, columns=100)  # the paper's, and what a CPU can bear
SAME_PRICE = 1.1  # a price that is at most this many times another is about the same
SAME_PRICE_IF_WHOLE = 1.25  # the whole table may cost more, since it saves the search's price
# Where every cell is billed, a tenth more buys a tenth more rows. That is no bargain.
WORTH_GROWING = 1.2
PRECISION = 1.02  # each further halving of the gap would cost more price requests


def table_size(problem: Problem) -> ContextSize:
    """The rows and columns that a context needs to hold the whole table."""
    original = problem.without_synthetic()
    rows = int((problem.labelled < problem.original_rows).sum())
    return ContextSize(rows, len(original.usable))


async def size_for_models(
    sessions: list[Session],
    problem: Problem,
    *,
    rows: int | None,
    columns: int | None,
    may_grow: bool,
) -> ContextSize:
    """The size of a search's contexts.

    Args:
        sessions: The main model's, and then any search backend's. They are asked only for prices.
        problem: The typed table.
        rows: The user's `max_rows`, which stays as it is unless it is None.
        columns: The same for `max_columns`.
        may_grow: Whether to go beyond the default. It is always cut down to the models' limits.
    """
    table = table_size(problem)
    sizes: list[ContextSize] = []
    for session in sessions:
        limits = session.backend.limits
        width = columns or min(DEFAULT_SIZE.columns, limits.columns or DEFAULT_SIZE.columns)
        filled_width = min(width, table.columns) if may_grow else width  # columns may be made
        size = ContextSize(rows or limits.most_rows(DEFAULT_SIZE.rows, filled_width), width)
        if may_grow:
            size = await grown(session, size, table, in_rows=not rows, in_columns=not columns)
        if not rows:
            size = replace(size, rows=await fitting_rows(session, problem, size.rows, size.columns))
        if may_grow and not sizes and table.within(size) == table:
            return size  # there will be no search, so only the main model matters
        sizes.append(size)
    return functools.reduce(ContextSize.within, sizes)


async def grown(
    session: Session,
    size: ContextSize,
    table: ContextSize,
    *,
    in_rows: bool = True,
    in_columns: bool = True,
) -> ContextSize:
    """The largest context that the model takes for about the price of this one.

    Rows grow first, since a search is good at finding the few columns that matter.

    Args:
        session: It is asked only for prices.
        size: The size to start from. It is returned if nothing larger is worth having.
        table: The size of the whole table.
        in_rows: Whether the rows may grow. They do not where the model's limit is unknown.
        in_columns: The same for the columns.
    """
    limits = session.backend.limits
    start = size.within(table)
    most = ContextSize(
        table.rows if in_rows and (limits.rows or limits.cells) else start.rows,
        table.columns if in_columns and limits.columns else start.columns,
    )
    if most == start or not await _has_known_cost(session, start):
        return size

    async def is_affordable(larger: ContextSize, factor: float = SAME_PRICE) -> bool:
        if not takes(limits, larger):
            return False
        for queries in (1, session.backend.query_rows):
            allowed = factor * await _cost(session, start, queries)
            if await _cost(session, larger, queries) > allowed:
                return False
        return True

    if most == table and await is_affordable(table, SAME_PRICE_IF_WHOLE):
        return size.at_least(table)
    most_rows = limits.most_rows(most.rows, start.columns)
    rows = await _largest(start.rows, most_rows, lambda n: is_affordable(replace(start, rows=n)))
    most_columns = min(most.columns, limits.columns or most.columns)
    columns = await _largest(start.columns, most_columns, lambda n: is_affordable(ContextSize(rows, n)))
    return size.at_least(ContextSize(rows, columns))


async def largest_at_same_price(
    session: Session,
    size: ContextSize,
    table: ContextSize,
) -> ContextSize | None:
    """What a user could send in place of a context of this size, if anything larger.

    A size that has grown already is not grown again, since its price would creep up.
    """
    size = size.within(table)
    largest = await grown(session, size.within(DEFAULT_SIZE), table)
    return largest if largest != size and size.within(largest) == size else None


def is_worth_a_call(problem: Problem, size: ContextSize, larger: ContextSize) -> bool:
    """Whether the larger context would hold clearly more of the training rows' cells."""
    training = ContextSize(len(problem.original_train), table_size(problem).columns)
    return larger.within(training).cells >= WORTH_GROWING * size.within(training).cells


def takes(limits: Limits, size: ContextSize) -> bool:
    """Whether a context of this size breaks none of the known limits."""
    is_narrow_enough = size.columns <= (limits.columns or size.columns)
    return is_narrow_enough and limits.most_rows(size.rows, size.columns) == size.rows


async def prediction_price(session: Session, size: ContextSize, queries: int) -> int:
    """The tokens for predicting this many rows, or 0 where the model states no prices."""
    calls, shape = _calls_for(session.backend.limits, size, queries)
    return calls * await session.price(shape)


def _calls_for(limits: Limits, size: ContextSize, queries: int) -> tuple[int, Shape]:
    """A larger context may leave room for fewer queries, and so need more calls."""
    in_a_call = limits.most_queries(queries, size.rows, size.columns)
    calls = math.ceil(queries / in_a_call)
    return calls, Shape(size.rows, math.ceil(queries / calls), size.columns)


async def _has_known_cost(session: Session, size: ContextSize) -> bool:
    """A service that states no price may still bill by size, and a CPU takes longer."""
    return session.backend.roomy or await prediction_price(session, size, 1) > 0


async def _cost(session: Session, size: ContextSize, queries: int) -> int:
    """The price of a prediction in tokens or, where there are none, in calls."""
    calls, shape = _calls_for(session.backend.limits, size, queries)
    return calls * (await session.price(shape) or 1)


async def _largest(least: int, most: int, is_affordable: Callable[[int], Awaitable[bool]]) -> int:
    """The largest affordable count, by bisection on a log scale. `least` if it is barely larger."""
    if most <= least:
        return least
    if await is_affordable(most):
        return most
    low = math.ceil(WORTH_GROWING * least)
    if low >= most or not await is_affordable(low):
        return least
    high = most
    while high > PRECISION * low + 1:
        middle = math.ceil(math.sqrt(low * high))
        if await is_affordable(middle):
            low = middle
        else:
            high = middle
    return low
